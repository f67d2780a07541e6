package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const firstFetchWithSessions = 7

// A fetchSession numbers the requests of one session as a client does.
type fetchSession struct {
	*session
	id, epoch int32
}

func openFetchSession(s *session, topics ...kmsg.FetchRequestTopic) *fetchSession {
	s.t.Helper()
	return &fetchSession{s, ask(s, "open", inSession(0, 0, fetch(topics...))).SessionID, 0}
}

func inSession(id, epoch int32, req *kmsg.FetchRequest) *kmsg.FetchRequest {
	req.SessionID, req.SessionEpoch = id, epoch
	return req
}

func (f *fetchSession) next(changed ...kmsg.FetchRequestTopic) *kmsg.FetchRequest {
	f.epoch++
	return inSession(f.id, f.epoch, fetch(changed...))
}

func (f *fetchSession) forget(t topic, partitions ...int32) *kmsg.FetchRequest {
	req := f.next()
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}}
	return req
}

func TestFetchSessionSendsOnlyChanges(t *testing.T) {
	compareFrom(t, kmsg.Fetch, firstFetchWithSessions, func(s *session) {
		orders, events := s.topic("orders", 2), s.topic("events", 1)
		s.write(orders, 0, batchOf("a"))
		f := openFetchSession(s, from(orders, position(0, 0), position(1, 0)))

		ask(s, "the position has not moved", f.next())
		ask(s, "it has", f.next(from(orders, position(0, 1))))
		woken := send(s, waiting(forever, 1, f.next()))
		s.write(orders, 1, batchOf("b"))
		s.answerBesideAppend("a remembered partition gains a record", woken)
		// If Kafka sent the older high watermark with that record, it sends the new one now.
		call(s, f.next(from(orders, position(1, 1))))
		ask(s, "add an empty partition", f.next(from(events, position(0, 0))))
		s.requireOK(call(s, deleteRecords(orders, 0, 1)).Topics[0].Partitions[0].ErrorCode)
		ask(s, "only the start has moved", f.next())
		ask(s, "forget a partition", f.forget(orders, 1, 7))
		s.write(orders, 1, batchOf("c"))
		ask(s, "it gains a record", f.next())
		ask(s, "out of range", f.next(from(orders, position(0, 9))))
		ask(s, "an error is repeated", f.next())
		ask(s, "back in range", f.next(from(orders, position(0, 1))))
		ask(s, "add a missing topic", f.next(from(s.missingTopic(), position(0, 0))))
		ask(s, "forget it", f.forget(s.missingTopic(), 0))
		ask(s, "forget another", f.forget(orders, 0))
		ask(s, "forget the last", f.forget(events, 0))
		ask(s, "an emptied session", f.next())
	})
}

func TestFetchSessionTakesPartitionsInTurn(t *testing.T) {
	compareFrom(t, kmsg.Fetch, firstFetchWithSessions, func(s *session) {
		orders := s.topic("orders", 3)
		f := openFetchSession(s, from(orders, position(0, 0), position(1, 0), position(2, 0)))
		for partition := range int32(3) {
			s.write(orders, partition, batchOf("a"))
		}
		for _, label := range []string{"first", "second", "third", "fourth"} {
			ask(s, label, edited(f.next(), func(r *kmsg.FetchRequest) { r.MaxBytes = 1 }))
		}
	})
}

func TestFetchSessionChecksIDAndEpoch(t *testing.T) {
	compareFrom(t, kmsg.Fetch, firstFetchWithSessions, func(s *session) {
		orders := s.topic("orders", 1)
		all := from(orders, position(0, 0))
		f := openFetchSession(s, all)
		ask(s, "a skipped epoch", inSession(f.id, 2, fetch(all)))
		ask(s, "a negative epoch", inSession(f.id, -2, fetch(all)))
		ask(s.fork(), "the right epoch, on another connection", f.next())
		ask(s, "a repeated epoch", inSession(f.id, 1, fetch(all)))
		ask(s, "an unknown session", inSession(-5, 1, fetch(all)))
		ask(s, "an epoch without a session", inSession(0, 1, fetch(all)))
		ask(s, "open one with no partitions", inSession(0, 0, fetch()))

		replaced := ask(s, "replace it", inSession(f.id, 0, fetch(all))).SessionID
		ask(s, "the old one is gone", f.next())
		ask(s, "close the new one", inSession(replaced, -1, fetch(all)))
		ask(s, "that is gone too", inSession(replaced, 1, fetch()))
	})
}

func TestFetchSessionKeepsToNamesOrIDs(t *testing.T) {
	compareFrom(t, kmsg.Fetch, 12, func(s *session) {
		const lastWithNames = 12
		f := openFetchSession(s, from(s.topic("orders", 1), position(0, 0)))
		if s.version == lastWithNames {
			s.pin(kmsg.Fetch, lastWithNames+1)
		} else {
			s.pin(kmsg.Fetch, lastWithNames)
		}
		ask(s, "the other way of naming topics", f.next())
	})
}

func TestFetchSessionNoticesADeletedTopic(t *testing.T) {
	compareFrom(t, kmsg.Fetch, firstFetchWithSessions, func(s *session) {
		orders := s.topic("orders", 1)
		f := openFetchSession(s, from(orders, position(0, 0)))
		s.requireOK(call(s, deleteTopics(orders.name)).Topics[0].ErrorCode)
		s.settle()
		ask(s, "deleted", f.next())
		s.write(s.topic("orders", 1), 0, batchOf("of the new topic"))
		ask(s, "created again", f.next())
	})
}

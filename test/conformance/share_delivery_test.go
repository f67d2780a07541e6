package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestShareFetchAcquires(t *testing.T) {
	compare(t, kmsg.ShareFetch, func(s *session) {
		jobs := s.topic("jobs", 1)
		s.write(jobs, 0, batchOf("a", "b", "c"), batchOf("d", "e", "f"), batchOf("g", "h", "i"), batchOf("j", "k", "l"), batchOf("m"))
		q := s.queue("workers", jobs, "share.record.lock.duration.ms=45000")
		a, b := q.fetcher("a"), q.fetcher("b")
		a.ask("up to a batch's end", a.fetch(4))
		b.ask("one byte", edited(b.fetch(10), func(r *kmsg.ShareFetchRequest) { r.MaxBytes = 1 }))
		b.ask("a strict limit, from version 2", edited(b.fetch(2), func(r *kmsg.ShareFetchRequest) { r.ShareAcquireMode = 1 }))
		a.ask("the rest, with acceptances", a.fetch(10, acking(0, 2, ackAccept)))
		a.ask("nothing left", briefly(a.fetch(10)))
		a.ask("a release", a.fetch(0, acking(3, 5, ackRelease, ackReject, ackRelease)))
		b.ask("what was released", b.fetch(10))

		b.ask("the last request", edited(b.fetch(0, acking(6, 8, ackAccept)), func(r *kmsg.ShareFetchRequest) { r.ShareSessionEpoch = -1 }))
		a.ask("what a closed session held", a.fetch(10))
		s.write(jobs, 0, batchOf("n"))
		a.ask("forgetting", edited(a.fetch(10), func(r *kmsg.ShareFetchRequest) {
			r.Topics = nil
			r.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: jobs.id, Partitions: []int32{0}}}
		}))
	})
}

func TestShareFetchRefuses(t *testing.T) {
	compare(t, kmsg.ShareFetch, func(s *session) {
		jobs := s.topic("jobs", 1)
		s.write(jobs, 0, batchOf("a"))
		q := s.queue("workers", jobs)
		try := func(label string, edit func(*kmsg.ShareFetchRequest)) {
			w := q.fetcher(strings.ReplaceAll(label, " ", "-"))
			w.ask(label, edited(w.fetch(1), edit))
		}
		try("no group", func(r *kmsg.ShareFetchRequest) { r.GroupID = nil })
		try("no member", func(r *kmsg.ShareFetchRequest) { r.MemberID = nil })
		try("a long member id", func(r *kmsg.ShareFetchRequest) { r.MemberID = new(strings.Repeat("m", 37)) })
		try("no session", func(r *kmsg.ShareFetchRequest) { r.ShareSessionEpoch = 1 })
		try("no session to close", func(r *kmsg.ShareFetchRequest) { r.ShareSessionEpoch = -1 })
		try("a missing topic", func(r *kmsg.ShareFetchRequest) { r.Topics[0].TopicID = s.missingTopic().id })
		try("a missing partition", func(r *kmsg.ShareFetchRequest) { r.Topics[0].Partitions[0].Partition = 1 })
		try("no partitions", func(r *kmsg.ShareFetchRequest) { r.Topics = nil })
		if s.version >= 2 {
			try("a renewal that fetches", func(r *kmsg.ShareFetchRequest) { r.IsRenewAck = true })
		}

		w := q.fetcher("w")
		w.ask("opening", w.fetch(1))
		for _, epoch := range []int32{0, 2, -2} {
			w.ask(fmt.Sprint("acknowledging at epoch ", epoch), edited(w.fetch(0, acking(0, 0, ackAccept)), func(r *kmsg.ShareFetchRequest) { r.ShareSessionEpoch = epoch }))
			w.epoch--
		}
		w.ask("the session lives", w.fetch(0, acking(0, 0, ackAccept)))

		stranger := q.fetcher("stranger")
		code := call(s, edited(stranger.fetch(1), func(r *kmsg.ShareFetchRequest) { r.GroupID = new(s.name("unknown")) })).Topics[0].Partitions[0].ErrorCode
		s.codesDiffer(kafkaFails, code, kerr.UnknownServerError, kerr.UnknownTopicOrPartition)
	})
}

func acknowledgements(api kmsg.Key) script {
	return func(s *session) {
		jobs := s.topic("jobs", 1)
		s.write(jobs, 0, batchOf("a", "b", "c", "d", "e", "f"), batchOf("g", "h"))
		q := s.queue("workers", jobs, "share.delivery.count.limit=2")
		a, b := q.fetcher("a"), q.fetcher("b")
		a.acquire(6)
		b.acquire(2)
		a.send(api, "backwards", acking(3, 2, ackAccept))
		a.send(api, "overlapping", acking(0, 2, ackAccept), acking(1, 3, ackAccept))
		a.send(api, "no types", acking(0, 0))
		a.send(api, "too few types", acking(0, 2, ackAccept, ackAccept))
		a.send(api, "an unknown type", acking(0, 0, 5))
		a.send(api, "past the end", acking(0, 0, ackAccept), acking(8, 9, ackAccept))
		a.send(api, "another's", acking(0, 0, ackAccept), acking(6, 7, ackAccept))
		a.send(api, "a renewal, from version 2", acking(0, 5, ackRenew))
		a.send(api, "one of each", acking(0, 4, ackAccept, ackGap, ackRelease, ackReject, ackAccept))
		a.send(api, "again", acking(4, 4, ackAccept))
		a.send(api, "what was released", acking(2, 2, ackAccept))
		a.send(api, "below the start", acking(0, 1, ackRelease))
		s.note("the second delivery", b.acquire(10))
		b.send(api, "at the limit", acking(2, 2, ackRelease))
		a.send(api, "the rest", acking(5, 5, ackAccept))
		b.ask("nothing left", briefly(b.fetch(10)))
	}
}

func TestShareFetchAcknowledges(t *testing.T) {
	compare(t, kmsg.ShareFetch, acknowledgements(kmsg.ShareFetch))
}

func TestShareAcknowledge(t *testing.T) {
	compare(t, kmsg.ShareAcknowledge, acknowledgements(kmsg.ShareAcknowledge))
}

func TestShareAcknowledgeAndSessions(t *testing.T) {
	compare(t, kmsg.ShareAcknowledge, func(s *session) {
		jobs := s.topic("jobs", 1)
		s.write(jobs, 0, batchOf("a", "b", "c"))
		q := s.queue("workers", jobs, "share.renew.acknowledge.enable=false")
		a, b, c := q.fetcher("a"), q.fetcher("b"), q.fetcher("c")
		a.acquire(3)
		try := func(label string, steps int32, edit func(*kmsg.ShareAcknowledgeRequest)) {
			ask(a.s, label, edited(a.acknowledge(acking(0, 0, ackAccept)), edit))
			a.epoch += steps - 1
		}
		try("no group", 0, func(r *kmsg.ShareAcknowledgeRequest) { r.GroupID = nil })
		try("no member", 0, func(r *kmsg.ShareAcknowledgeRequest) { r.MemberID = new("") })
		try("no session", 0, func(r *kmsg.ShareAcknowledgeRequest) { r.MemberID = new("other") })
		try("opening", 0, func(r *kmsg.ShareAcknowledgeRequest) { r.ShareSessionEpoch = 0 })
		try("a wrong epoch", 0, func(r *kmsg.ShareAcknowledgeRequest) { r.ShareSessionEpoch++ })
		try("a missing topic", 1, func(r *kmsg.ShareAcknowledgeRequest) { r.Topics[0].TopicID = s.missingTopic().id })
		try("a missing partition", 1, func(r *kmsg.ShareAcknowledgeRequest) { r.Topics[0].Partitions[0].Partition = 1 })
		ask(a.s, "a renewal that is not allowed", a.acknowledge(acking(0, 0, ackRenew)))
		ask(a.s, "a renewal that is not announced", edited(a.acknowledge(acking(0, 0, ackRenew)), func(r *kmsg.ShareAcknowledgeRequest) { r.IsRenewAck = false }))
		try("closing", 0, func(r *kmsg.ShareAcknowledgeRequest) { r.ShareSessionEpoch = -1 })
		try("closed", 0, func(*kmsg.ShareAcknowledgeRequest) {})
		s.note("after the session closed", b.acquire(3))
		_ = b.s.conn.Close()
		s.note("after the connection closed", c.acquire(3))
	})
}

func TestShareFetchStartsWhereItsGroupSays(t *testing.T) {
	compareFrom(t, kmsg.ShareFetch, 2, func(s *session) {
		jobs := s.topic("jobs", 1)
		const hour = 3_600_000
		s.write(jobs, 0, batchOf("a"), batchOf("b").at(t0+23*hour), batchOf("c"))
		w := s.queue("recent", jobs, "share.auto.offset.reset=by_duration:PT2H").fetcher("w")
		s.note("by duration", w.acquire(10))
	})
}

func TestShareFetchAndTransactions(t *testing.T) {
	compareFrom(t, kmsg.ShareFetch, 2, func(s *session) {
		jobs := s.topic("jobs", 1)
		p := s.startProducer(kip890, "payments")
		for _, o := range []outcome{aborts, commits} {
			p.write(jobs, "a", "b")
			p.end(o)
		}
		w := s.queue("workers", jobs, "share.isolation.level=read_committed").fetcher("w")
		var offsets []int64
		for _, r := range w.acquire(10) {
			for offset := r.FirstOffset; offset <= r.LastOffset; offset++ {
				offsets = append(offsets, offset)
			}
		}
		s.differs("Markers in a share group", offsets, []int64{2, 3, 4, 5}, []int64{3, 4})
	})
}

func TestShareFetchAtTheLimitOfRecordsInFlight(t *testing.T) {
	compareFrom(t, kmsg.ShareFetch, 2, func(s *session) {
		jobs := s.topic("jobs", 1)
		sixty := batchOf(slices.Repeat([]string{"a"}, 60)...)
		s.write(jobs, 0, sixty, sixty, sixty)
		w := s.queue("workers", jobs, "share.partition.max.record.locks=100").fetcher("w")
		s.note("up to the limit", w.acquire(500))
		w.ask("at the limit", briefly(w.fetch(500)))
		ask(w.s, "all but the first", w.acknowledge(acking(1, 119, ackAccept)))
		var more bool
		for _, t := range call(w.s, briefly(w.fetch(500))).Topics {
			more = more || len(t.Partitions[0].AcquiredRecords) > 0
		}
		s.differs("Records in flight", more, false, true)
	})
}

func TestDeadLetters(t *testing.T) {
	compareFrom(t, kmsg.ShareAcknowledge, 2, func(s *session) {
		jobs := s.topic("jobs", 1)
		created := call(s.stage(), createTopics(newTopic("dlq."+s.name("jobs"), 1, 1, "errors.deadletterqueue.group.enable=true"))).Topics[0]
		s.requireOK(created.ErrorCode)
		dead := topic{created.Topic, created.TopicID}
		s.awaitWritable(dead, 1)
		s.write(jobs, 0, batchOf("a", "b"))
		for i, copies := range []string{"true", "false"} {
			w := s.queue("copy-"+copies, jobs, "errors.deadletterqueue.topic.name="+dead.name, "errors.deadletterqueue.copy.record.enable="+copies, "share.delivery.count.limit=2").fetcher("w")
			for j, acks := range []shareAck{acking(0, 1, ackReject, ackRelease), acking(1, 1, ackRelease)} {
				w.acquire(2)
				ask(w.s, "giving up", w.acknowledge(acks))
				s.note("the dead letter", s.awaitRecord(dead, int64(2*i+j)))
			}
		}
	})
}

// awaitRecord returns the key, value and headers of the record that begins a batch.
func (s *session) awaitRecord(t topic, offset int64) (fields []string) {
	s.t.Helper()
	var whole [][]byte
	s.await(t.name+" has a record", func() bool {
		whole, _ = splitBatches(call(s.stage(), fetch(from(t, position(0, offset)))).Topics[0].Partitions[0].RecordBatches)
		return len(whole) > 0
	})
	var b kmsg.RecordBatch
	var r kmsg.Record
	if b.ReadFrom(whole[0]) != nil || r.ReadFrom(b.Records) != nil {
		s.t.Fatalf("%s: the record does not decode", s.target.name)
	}
	fields = []string{s.bytes(r.Key), s.bytes(r.Value)}
	for _, h := range r.Headers {
		fields = append(fields, h.Key+"="+string(h.Value))
	}
	return fields
}

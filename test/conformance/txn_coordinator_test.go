package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxTxnTimeoutMillis = 900_000 // the default of transaction.max.timeout.ms

func TestFindCoordinatorOfTransactions(t *testing.T) {
	compareFrom(t, kmsg.FindCoordinator, 1, func(s *session) {
		payments := s.transactionalID("payments")
		ask(s, "an id", findTxnCoordinator(payments))
		ask(s, "the empty id", findTxnCoordinator(""))
		ask(s, "several", findTxnCoordinator(payments, s.transactionalID("refunds"), payments))
	})
}

func TestInitProducerIDChecksItsRequest(t *testing.T) {
	compare(t, kmsg.InitProducerID, func(s *session) {
		s.newProducer() // Kafka refuses until it has a block of ids
		for _, timeout := range []int32{-1, 0, 1, maxTxnTimeoutMillis, maxTxnTimeoutMillis + 1} {
			label := fmt.Sprint("a timeout of ", timeout)
			p := &producer{name: s.transactionalID(label)}
			ask(s, label, initProducer(p.name, timeout))
			s.noteTxn(label, p)
		}
		ask(s, "a long id", initProducer(s.transactionalID(strings.Repeat("é", 2000)), longMillis))

		p := s.startProducer(kip890, "payments")
		ask(s, "another timeout", initProducer(p.name, longMillis+1))
		ask(s, "an id without an epoch", edited(p.bumpEpoch(), func(r *kmsg.InitProducerIDRequest) { r.ProducerEpoch = -1 }))
		ask(s, "an epoch without an id", edited(p.bumpEpoch(), func(r *kmsg.InitProducerIDRequest) { r.ProducerID = -1 }))
		s.noteTxn("afterwards", p)
	})
}

// askInit sends InitProducerId as a client does, until it is not told to wait, and records that answer.
func (s *session) askInit(label string, req *kmsg.InitProducerIDRequest) {
	s.t.Helper()
	var resp *kmsg.InitProducerIDResponse
	s.finalCode(func() int16 {
		resp = call(s, req)
		return resp.ErrorCode
	})
	s.record(label, resp)
	s.note(label+": afterwards", s.settledTxn(*req.TransactionalID))
}

func TestInitProducerIDDuringATransaction(t *testing.T) {
	compareAlone(t, kmsg.InitProducerID, func(s *session) {
		orders := s.topic("orders", 1)
		p := s.producerIn(txnOngoing, kip890, "payments", orders)
		s.codesDiffer("A transaction that is ending", call(s, initProducer(p.name, longMillis)).ErrorCode, kerr.ConcurrentTransactions, nil)
		if s.version >= 3 {
			p = s.producerIn(txnOngoing, kip890, "refunds", orders)
			s.note("an earlier epoch", errorName(s.finalCode(func() int16 { return call(s, p.as(anEarlierEpoch).bumpEpoch()).ErrorCode })))
			s.differs("InitProducerId with a wrong epoch", s.settledTxn(p.name).State, txnAborted, txnOngoing)
		}
	})
}

func TestInitProducerIDFencesInEachState(t *testing.T) {
	compare(t, kmsg.InitProducerID, func(s *session) {
		orders := s.topic("orders", 1)
		for _, protocol := range txnProtocols {
			s.eachTxnState(protocol, orders, func(fresh func(string) *producer) {
				p := fresh("a new instance")
				s.askInit("it starts", initProducer(p.name, longMillis))
				s.note("the old one commits", call(p.stage, p.endTxn(commits)))
				s.note("the old one aborts", call(p.stage, p.endTxn(aborts)))
				if s.version >= 3 {
					ask(s, "the old one recovers", p.bumpEpoch())
				}
			})
		}
		s.noteCommitted("in the end", orders)
	})
}

func TestInitProducerIDBumpsAnEpochInEachState(t *testing.T) {
	compareFrom(t, kmsg.InitProducerID, 3, func(s *session) {
		orders := s.topic("orders", 1)
		for _, protocol := range txnProtocols {
			s.eachTxnState(protocol, orders, func(fresh func(string) *producer) {
				for _, who := range identities {
					p := fresh(who.label)
					req := p.as(who).bumpEpoch()
					if req.ProducerEpoch != p.epoch && s.describeTxn(p.name).State == string(txnOngoing) {
						continue // see TestInitProducerIDDuringATransaction
					}
					s.askInit("a bump", req)
					s.askInit("its retry", req)
				}
			})
		}
	})
}

func TestAddPartitionsToTxnInEachState(t *testing.T) {
	compare(t, kmsg.AddPartitionsToTxn, func(s *session) {
		orders := s.topic("orders", 2)
		s.eachTxnState(s.protocolOf(kmsg.AddPartitionsToTxn), orders, func(fresh func(string) *producer) {
			for _, who := range identities {
				p := fresh(who.label)
				if s.version >= 4 {
					ask(s, "verify", p.as(who).verifyPartitions(partitionsOf(orders, 0, 1)))
				}
				ask(s, "add", p.as(who).addPartitions(partitionsOf(orders, 0, 1)))
				s.noteTxn("afterwards", p)
			}
		})
	})
}

func TestAddPartitionsToTxnIsAllOrNothing(t *testing.T) {
	compare(t, kmsg.AddPartitionsToTxn, func(s *session) {
		orders, events := s.topic("orders", 2), s.topic("events", 1)
		try := func(label string, topics ...kmsg.OffsetFetchRequestGroupTopic) {
			p := s.startProducer(beforeKIP890, label)
			ask(s, label, p.addPartitions(topics...))
			s.noteTxn(label, p)
		}
		try("two topics", partitionsOf(orders, 0, 1), partitionsOf(events, 0))
		try("a missing topic", partitionsOf(orders, 0), partitionsOf(s.missingTopic(), 0))
		try("missing partitions", partitionsOf(orders, 2, 0, -1))
		try("a partition twice", partitionsOf(orders, 0, 0))
		try("no partitions", partitionsOf(orders))
		try("no topics")
		s.groupName("group") // which creates the topic
		try("an internal topic", partitionsOf(topic{name: "__consumer_offsets"}, 0))

		p := s.startProducer(beforeKIP890, "payments")
		ask(s, "the empty id", edited(new(*p), func(p *producer) { p.name = "" }).addPartitions(partitionsOf(orders, 0)))
		if s.version >= 4 {
			other := s.startProducer(beforeKIP890, "refunds")
			ask(s, "two transactions", edited(p.addPartitions(partitionsOf(orders, 0)), func(r *kmsg.AddPartitionsToTxnRequest) {
				r.Transactions = append(r.Transactions, other.verifyPartitions(partitionsOf(orders, 0)).Transactions...)
			}))
		}
	})
}

func TestAddOffsetsToTxnInEachState(t *testing.T) {
	compare(t, kmsg.AddOffsetsToTxn, func(s *session) {
		orders, group := s.topic("orders", 1), s.groupName("group")
		s.eachTxnState(beforeKIP890, orders, func(fresh func(string) *producer) {
			for _, who := range identities {
				p := fresh(who.label)
				ask(s, "add", p.as(who).addOffsets(group))
				s.noteTxn("afterwards", p)
			}
		})
		p := s.startProducer(beforeKIP890, "payments")
		ask(s, "the empty group id", p.addOffsets(""))
		ask(s, "the same again", p.addOffsets(""))
		s.noteTxn("afterwards", p)
		ask(s, "the empty id", edited(p.addOffsets(group), func(r *kmsg.AddOffsetsToTxnRequest) { r.TransactionalID = "" }))
	})
}

func TestEndTxnInEachState(t *testing.T) {
	compare(t, kmsg.EndTxn, func(s *session) {
		orders := s.topic("orders", 1)
		s.eachTxnState(s.protocolOf(kmsg.EndTxn), orders, func(fresh func(string) *producer) {
			for _, o := range outcomes {
				for _, who := range identities {
					p := fresh(string(o) + ", " + who.label)
					ask(s, "the end", p.as(who).endTxn(o))
					s.noteTxn("afterwards", p)
					ask(s, "its retry", p.as(who).endTxn(o))
					s.noteTxn("after that", p)
				}
			}
		})
		ask(s, "the empty id", new(producer).endTxn(commits))
	})
}

// A client changes protocol when it learns that the cluster has.
func TestEndTxnWritesMarkersUnderEitherProtocol(t *testing.T) {
	compare(t, kmsg.EndTxn, func(s *session) {
		orders, events := s.topic("orders", 1), s.topic("events", 1)
		for _, protocol := range txnProtocols {
			for _, o := range outcomes {
				label := string(protocol) + ", " + string(o)
				p := s.startProducer(protocol, label)
				p.write(orders, "a", "b")
				s.requireOK(call(s.stageFor(beforeKIP890), p.addPartitions(partitionsOf(events, 0))).Topics[0].Partitions[0].ErrorCode)
				ask(s, label, p.endTxn(o))
				s.noteTxn(label, p)
			}
		}
		s.noteCommitted("where records were written", orders)
		s.noteCommitted("where none was", events)
	})
}

func TestEndTxnThatArrivesLate(t *testing.T) {
	compare(t, kmsg.EndTxn, func(s *session) {
		orders := s.topic("orders", 1)
		for _, o := range outcomes {
			p := s.startProducer(s.protocolOf(kmsg.EndTxn), string(o))
			p.write(orders, "first")
			late := p.endTxn(o)
			p.end(o)
			p.write(orders, "second")
			ask(s, "a late "+string(o), late)
			s.noteTxn("afterwards", p)
		}
		s.noteCommitted("in the end", orders)
	})
}

func TestEndTxnOutlivesADeletedTopic(t *testing.T) {
	compareFrom(t, kmsg.EndTxn, 4, func(s *session) {
		orders, events := s.topic("orders", 1), s.topic("events", 1)
		p := s.startProducer(s.protocolOf(kmsg.EndTxn), "payments")
		p.write(orders, "a")
		p.write(events, "b")
		s.requireOK(call(s, deleteTopics(events.name)).Topics[0].ErrorCode)
		s.settle()
		s.noteTxn("before", p)
		ask(s, "commit", p.endTxn(commits))
		s.noteTxn("afterwards", p)
		s.noteCommitted("the topic that is left", orders)
	})
}

func TestEndTxnAfterTheTimeout(t *testing.T) {
	compare(t, kmsg.EndTxn, func(s *session) {
		orders := s.topic("orders", 1)
		timedOut := func(label string) *producer {
			p := s.startProducer(s.protocolOf(kmsg.EndTxn), label)
			p.init(1)
			// One request opens the transaction, since a second might find it aborted.
			call(p.stage, p.addPartitions(partitionsOf(orders, 0)))
			s.await("the timeout", func() bool { return s.describeTxn(p.name).State == string(txnAborted) })
			s.noteTxn(label, p)
			return p
		}
		for _, o := range outcomes {
			p := timedOut(string(o))
			ask(s, string(o), p.endTxn(o))
			s.note("it enrols", call(s.stageFor(beforeKIP890), p.addPartitions(partitionsOf(orders, 0))))
			s.note("it writes", call(p.stage, p.produce(orders, 0, p.batch(0, "late"))))
			s.askInit("it recovers", p.bumpEpoch())
		}
		s.noteCommitted("in the end", orders)
	})
}

package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Scripts that write to a partition outside their transaction run alone. Kafka checks concurrent
// writes together, and gives each the error code that suits the version of the first.

func TestProduceInEachTransactionState(t *testing.T) {
	compareAloneFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 2)
		s.eachTxnState(s.protocolOf(kmsg.Produce), orders, func(fresh func(string) *producer) {
			for _, who := range identities {
				p := fresh(who.label)
				sender := p.as(who)
				ask(s, "to a new partition", sender.produce(orders, 1, sender.batch(0, "a")))
				ask(s, "to the scene's partition", sender.produce(orders, 0, sender.batch(p.sequence(orders, 0), "b")))
				s.noteTxn("afterwards", p)
			}
		})
	})
}

func TestProduceChecksSequencesInATransaction(t *testing.T) {
	compareAloneFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 3)
		p := s.startProducer(s.protocolOf(kmsg.Produce), "payments")
		try := func(label string, partition int32, b batch) {
			p.enrol(orders, partition)
			ask(s, label, p.produce(orders, partition, b))
		}
		s.write(orders, 2, batchOf("plain"))
		try("midway, in an empty log", 1, p.batch(5, "a"))
		try("midway", 2, p.batch(5, "a"))
		first := p.batch(0, "a", "b")
		try("the first", 0, first)
		try("the first again", 0, first)
		try("a gap", 0, p.batch(3, "d"))
		try("the next, outside the transaction", 0, batchOf("c").from(p.id, p.epoch, 2))
		try("the next", 0, p.batch(2, "c"))
		p.end(commits)

		try("a new transaction that carries on", 0, p.batch(3, "d"))
		try("a new transaction from zero", 0, p.batch(0, "e"))
		p.end(aborts)
		s.noteCommitted("in the end", orders)
		ask(s, "a retry after the end", p.produce(orders, 0, first))
	})
}

func TestProduceAfterARefusedFirstBatch(t *testing.T) {
	compareAloneFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 1)
		p := s.startProducer(s.protocolOf(kmsg.Produce), "payments")
		p.enrol(orders, 0)
		ask(s, "no sequence", p.produce(orders, 0, p.batch(-1, "a")))
		code := call(s, p.produce(orders, 0, p.batch(0, "a"))).Topics[0].Partitions[0].ErrorCode
		s.codesDiffer("A transaction's first batch is refused", code, kerr.OutOfOrderSequenceNumber, nil)
	})
}

func TestProduceRefusesInATransaction(t *testing.T) {
	compareAloneFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 2)
		p := s.startProducer(s.protocolOf(kmsg.Produce), "payments")
		p.enrol(orders, 0)
		named := func(id *string) *kmsg.ProduceRequest {
			return edited(p.produce(orders, 0, p.batch(0, "a")), func(r *kmsg.ProduceRequest) { r.TransactionID = id })
		}
		ask(s, "no transactional id", named(nil))
		ask(s, "the empty id", named(new("")))
		ask(s, "another's id", named(&s.startProducer(kip890, "refunds").name))
		ask(s, "a missing topic", p.produce(s.missingTopic(), 0, p.batch(0, "a")))
		ask(s, "a missing partition", p.produce(orders, 2, p.batch(0, "a")))
		ask(s, "a plain batch under an id", p.produce(orders, 1, batchOf("plain")))
		s.noteTxn("after those", p)
		ask(s, "a marker", p.produce(orders, 0, p.batch(0, "a").with(func(b *batch) {
			b.Attributes |= controlBit
			b.records[0].Key, b.records[0].Value = []byte{0, 0, 0, 1}, make([]byte, 6)
		})))
		ask(s, "two partitions", edited(p.produce(orders, 0, p.batch(0, "a")), func(r *kmsg.ProduceRequest) {
			r.Topics[0].Partitions = append(r.Topics[0].Partitions, p.produce(orders, 1, p.batch(0, "b")).Topics[0].Partitions...)
		}))
		s.noteTxn("in the end", p)
	})
}

func TestProduceByAFencedInstance(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 2)
		p := s.startProducer(s.protocolOf(kmsg.Produce), "payments")
		p.write(orders, "a")
		old := *p
		p.init(longMillis)
		ask(s, "where it has a marker", old.produce(orders, 0, old.batch(1, "b")))
		ask(s, "where it has none", old.produce(orders, 1, old.batch(0, "b")))
		p.write(orders, "c")
		ask(s, "into its successor's transaction", old.produce(orders, 0, old.batch(1, "b")))
		p.end(commits)
		s.noteCommitted("in the end", orders)
	})
}

// interleave fills partition 0 as below, and returns the producer whose transaction is open.
// Offset n has the time t0+n, but for markers.
//
//	0 plain   1 A       2 B        3 A        4 B aborts   5 B   6 A commits
//	7 plain   8 A       9 B aborts 10 B open  11 A aborts  12 plain
func (s *session) interleave(orders topic) (open *producer) {
	a, b := s.startProducer(beforeKIP890, "A"), s.startProducer(kip890, "B")
	write := func(p *producer, offset int64) {
		p.writeBatch(orders, 0, p.batch(p.sequence(orders, 0), fmt.Sprint(offset)).at(t0+offset))
	}
	s.write(orders, 0, batchOf("0").at(t0))
	write(a, 1)
	write(b, 2)
	write(a, 3)
	b.end(aborts)
	write(b, 5)
	a.end(commits)
	s.write(orders, 0, batchOf("7").at(t0+7))
	write(a, 8)
	b.end(aborts)
	write(b, 10)
	a.end(aborts)
	s.write(orders, 0, batchOf("12").at(t0+12))
	return b
}

func TestFetchCommitted(t *testing.T) {
	compare(t, kmsg.Fetch, func(s *session) {
		orders := s.topic("orders", 2)
		open := s.interleave(orders)
		ask(s, "everything", fetch(from(orders, position(0, 0))))
		for offset := range int64(15) {
			ask(s, fmt.Sprint("from ", offset), fetchCommitted(from(orders, position(0, offset))))
		}
		ask(s, "an empty log and a missing one", fetchCommitted(from(orders, position(1, 0), position(2, 0))))
		for _, offset := range []int64{0, 2, 7} {
			one := position(0, offset)
			one.PartitionMaxBytes = 1
			got := call(s, fetchCommitted(from(orders, one))).Topics[0].Partitions[0]
			relevant := withoutLaterAborts(got)
			s.differs("Aborted transactions in a fetch", len(got.AbortedTransactions) > len(relevant.AbortedTransactions), true, false)
			s.note(fmt.Sprint("one batch from ", offset), relevant)
		}
		s.requireOK(call(s, deleteRecords(orders, 0, 6)).Topics[0].Partitions[0].ErrorCode)
		ask(s, "after a deletion within a transaction", fetchCommitted(from(orders, position(0, 6))))
		s.requireOK(call(s, deleteRecords(orders, 0, 11)).Topics[0].Partitions[0].ErrorCode)
		ask(s, "after a deletion within the open one", fetchCommitted(from(orders, position(0, 11))))
		open.end(aborts)
		ask(s, "after its end", fetchCommitted(from(orders, position(0, 11))))
	})
}

func TestFetchCommittedWaitsForTheMarker(t *testing.T) {
	compare(t, kmsg.Fetch, func(s *session) {
		orders := s.topic("orders", 1)
		p := s.startProducer(kip890, "payments")
		for i, o := range outcomes {
			p.write(orders, "a")
			waiting := send(s, edited(fetchCommitted(from(orders, position(0, int64(3*i)))), func(r *kmsg.FetchRequest) {
				r.MinBytes, r.MaxWaitMillis = 1, patienceMillis
			}))
			p.write(orders, "b")
			p.end(o)
			waiting.answer(string(o))
		}
	})
}

func TestListOffsetsCommitted(t *testing.T) {
	compareFrom(t, kmsg.ListOffsets, 2, func(s *session) {
		orders := s.topic("orders", 1)
		p := s.startProducer(kip890, "payments")
		both := func(label string) {
			for _, time := range []int64{latest, earliest, t0, t0 + 1, t0 + 2} {
				ask(s, fmt.Sprint(label, ", committed, ", s.number("", time)), listCommitted(orders, offsetAt(0, time)))
				ask(s, fmt.Sprint(label, ", all, ", s.number("", time)), listOffsets(orders, offsetAt(0, time)))
			}
			ask(s, label+", committed, the highest time", listCommitted(orders, offsetAt(0, maxTimestamp)))
		}
		s.write(orders, 0, batchOf("a").at(t0))
		p.writeBatch(orders, 0, p.batch(0, "b").at(t0+1))
		s.write(orders, 0, batchOf("c").at(t0+2))
		both("open")
		p.end(aborts)
		both("aborted")
	})
}

func TestWriteTxnMarkers(t *testing.T) {
	compare(t, kmsg.WriteTxnMarkers, func(s *session) {
		for _, transactionVersion := range []int8{0, 2} {
			for i, who := range identities {
				s.scene = fmt.Sprintf("transaction version %d, %s: ", transactionVersion, who.label)
				orders := s.topic(fmt.Sprint("orders-", transactionVersion, "-", i), 1)
				marker := s.producerIn(txnOngoing, kip890, s.scene, orders).as(who).marker(aborts, orders, 0)
				marker.TransactionVersion = transactionVersion
				ask(s, "a marker", writeMarkers(marker))
				ask(s, "the same again", writeMarkers(marker))
				s.noteCommitted("afterwards", orders)
			}
		}
	})
}

func TestWriteTxnMarkersFencesCoordinators(t *testing.T) {
	compare(t, kmsg.WriteTxnMarkers, func(s *session) {
		orders := s.topic("orders", 1)
		p := s.producerIn(txnOngoing, beforeKIP890, "payments", orders)
		for _, epoch := range []int32{5, 4, -1, 5, 6} {
			marker := p.marker(commits, orders, 0)
			marker.CoordinatorEpoch = epoch
			ask(s, fmt.Sprint("coordinator epoch ", epoch), writeMarkers(marker))
		}
		s.noteCommitted("afterwards", orders)
	})
}

func TestWriteTxnMarkersAnswersEachPartitionAlone(t *testing.T) {
	compare(t, kmsg.WriteTxnMarkers, func(s *session) {
		orders := s.topic("orders", 2)
		p, other := s.producerIn(txnOngoing, kip890, "payments", orders), s.producerIn(txnOngoing, kip890, "refunds", orders)
		ask(s, "no markers", writeMarkers())
		ask(s, "a missing topic", writeMarkers(p.marker(aborts, s.missingTopic(), 0)))
		ask(s, "present and missing partitions", writeMarkers(p.marker(aborts, orders, 2, 0, -1)))
		ask(s, "two producers", writeMarkers(other.marker(commits, orders, 0), p.marker(aborts, orders, 1)))
		s.noteCommitted("afterwards", orders)
	})
}

func TestDescribeProducers(t *testing.T) {
	compare(t, kmsg.DescribeProducers, func(s *session) {
		orders := s.topic("orders", 2)
		s.interleave(orders)
		idempotent := s.newProducer()
		s.aliasProducer(idempotent, "idempotent")
		s.write(orders, 0, batchOf("a", "b").from(idempotent, 2, 7))
		ask(s, "a busy partition and an empty one", describeProducers(orders, 0, 1))
		ask(s, "missing partitions", describeProducers(orders, 2, -1))
		ask(s, "a partition twice", describeProducers(orders, 1, 1))
		ask(s, "no partitions", describeProducers(orders))
		ask(s, "a missing topic", describeProducers(s.missingTopic(), 0))
		ask(s, "an invalid name", describeProducers(topic{name: "a b"}, 0))
		ask(s, "no topics", new(kmsg.DescribeProducersRequest))
	})
}

package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestInitProducerIDHandsOutNewIDs(t *testing.T) {
	compare(t, kmsg.InitProducerID, func(s *session) {
		s.newProducer() // Kafka refuses until it has a block of ids
		again := func(id int64, epoch int16) *kmsg.InitProducerIDRequest {
			return &kmsg.InitProducerIDRequest{ProducerID: id, ProducerEpoch: epoch}
		}
		first := ask(s, "a first", kmsg.NewPtrInitProducerIDRequest())
		ask(s, "a second", kmsg.NewPtrInitProducerIDRequest())
		ask(s, "the first again", again(first.ProducerID, first.ProducerEpoch))
		ask(s, "an id without an epoch", again(first.ProducerID, -1))
		ask(s, "an epoch without an id", again(-1, 0))
		ask(s, "an empty transactional id", edited(again(-1, -1), func(r *kmsg.InitProducerIDRequest) { r.TransactionalID = new("") }))
	})
}

func TestProduceRecognisesRetries(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders, producer := s.topic("orders", 1), s.newProducer()
		try := func(label string, sequence int32, values ...string) {
			ask(s, label, produce(orders, 0, batchOf(values...).from(producer, 0, sequence).encode()))
		}
		for i := range int32(6) {
			try(fmt.Sprint("batch ", i), 2*i, "a", "b")
		}
		try("the last again", 10, "a", "b")
		try("the fifth from last again", 2, "a", "b")
		try("the sixth from last again", 0, "a", "b")
		try("half of the last again", 10, "a")
		try("overlapping the last", 11, "b", "c")
		try("a gap", 13, "d")
		try("the next", 12, "c")
		s.noteLog("the log", orders)
	})
}

func TestProduceFencesOldProducerEpochs(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders, producer := s.topic("orders", 1), s.newProducer()
		try := func(label string, epoch int16, sequence int32) {
			ask(s, label, produce(orders, 0, batchOf("a").from(producer, epoch, sequence).encode()))
		}
		try("the first", 1, 0)
		try("an older epoch", 0, 1)
		try("a newer epoch that carries on", 2, 1)
		try("a newer epoch from zero", 2, 0)
		try("a retry from the epoch before", 1, 0)
		s.noteLog("the log", orders)
	})
}

func TestProduceTakesAnUnknownProducerAtAnySequence(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders, producer, other := s.topic("orders", 2), s.newProducer(), s.newProducer()
		ask(s, "midway, in an empty log", produce(orders, 1, batchOf("a").from(producer, 0, 40).encode()))
		s.write(orders, 0, batchOf("a"))
		ask(s, "midway", produce(orders, 0, batchOf("b").from(producer, 3, 40).encode()))
		ask(s, "across the highest sequence", produce(orders, 0, batchOf("c", "d").from(other, 0, math.MaxInt32).encode()))
		ask(s, "after the wrap", produce(orders, 0, batchOf("e").from(other, 0, 1).encode()))
		ask(s, "delete every record", deleteRecords(orders, 0, -1))
		ask(s, "a retry of a deleted batch", produce(orders, 0, batchOf("b").from(producer, 3, 40).encode()))
		ask(s, "a gap after the deletion", produce(orders, 0, batchOf("f").from(producer, 3, 50).encode()))
	})
}

func TestProduceRepeatsTheAppendTimeOfARetry(t *testing.T) {
	compareFrom(t, kmsg.Produce, 13, func(s *session) {
		orders := s.topic("orders", 1, "message.timestamp.type=LogAppendTime")
		req := func() *kmsg.ProduceRequest { return produce(orders, 0, batchOf("a").from(1<<40, 0, 0).encode()) }
		first, second := ask(s, "first", req()), ask(s, "again", req())
		s.note("the same time", first.Topics[0].Partitions[0].LogAppendTime == second.Topics[0].Partitions[0].LogAppendTime)
	})
}

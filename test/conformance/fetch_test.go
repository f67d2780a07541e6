package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
)

// forever is a wait that fails the script if it runs its course, since reading
// the answer times out first.
const forever = 5 * time.Minute

func waiting(wait time.Duration, minBytes int32, req *kmsg.FetchRequest) *kmsg.FetchRequest {
	req.MaxWaitMillis, req.MinBytes = int32(wait.Milliseconds()), minBytes
	return req
}

func TestFetchReturnsWholeBatches(t *testing.T) {
	compare(t, kmsg.Fetch, func(s *session) {
		orders, events := s.topic("orders", 2), s.topic("events", 1)
		s.write(orders, 0, batchOf("a", "b"), batchOf("c").compressed(kgo.CodecGzip))
		s.write(events, 0, batchOf("x"))

		ask(s, "from the start", fetch(from(orders, position(0, 0))))
		ask(s, "from within a batch", fetch(from(orders, position(0, 1))))
		ask(s, "from the last batch", fetch(from(orders, position(0, 2))))
		ask(s, "at the end", fetch(from(orders, position(0, 3))))
		ask(s, "in the order asked", fetch(from(orders, position(1, 0), position(0, 2)), from(events, position(0, 0))))
		ask(s, "a topic in two places", fetch(from(orders, position(1, 0)), from(events, position(0, 1)), from(orders, position(0, 3))))
		ask(s, "a partition twice", fetch(from(orders, position(0, 0), position(0, 2))))
		ask(s, "committed records", edited(fetch(from(orders, position(0, 2), position(1, 0))), func(r *kmsg.FetchRequest) { r.IsolationLevel = 1 }))
		ask(s, "from a rack", edited(fetch(from(events, position(0, 0))), func(r *kmsg.FetchRequest) { r.Rack = "east" }))
		ask(s, "no topics", fetch())
		ask(s, "no partitions", fetch(from(orders)))
	})
}

func TestFetchRefusesWithoutWaiting(t *testing.T) {
	compare(t, kmsg.Fetch, func(s *session) {
		orders := s.topic("orders", 2)
		s.write(orders, 0, batchOf("a"))
		try := func(label string, topics ...kmsg.FetchRequestTopic) {
			ask(s, label, waiting(forever, 1, fetch(topics...)))
		}
		try("past the end", from(orders, position(0, 2)))
		try("a negative offset", from(orders, position(0, -1)))
		try("a missing partition", from(orders, position(2, 0)))
		try("a negative partition", from(orders, position(-1, 0)))
		try("a missing topic", from(s.missingTopic(), position(0, 0)))
		try("one empty and one past the end", from(orders, position(1, 0), position(0, 2)))
		try("one missing and one with records", from(s.missingTopic(), position(0, 0)), from(orders, position(0, 0)))
		try("no topics")
	})
}

func TestFetchChecksLeaderEpochs(t *testing.T) {
	compareFrom(t, kmsg.Fetch, 9, func(s *session) {
		orders := s.topic("orders", 2)
		s.write(orders, 0, batchOf("a", "b"))
		try := func(label string, partition int32, offset int64, current, lastFetched int32) {
			p := position(partition, offset)
			p.CurrentLeaderEpoch, p.LastFetchedEpoch = current, lastFetched
			ask(s, label, fetch(from(orders, p)))
		}
		try("the current epoch", 0, 2, 0, -1)
		try("a later epoch", 0, 2, 1, -1)
		try("an earlier epoch", 0, 2, -2, -1)
		try("in step", 0, 2, 0, 0)
		try("diverged past the end", 0, 5, 0, 0)
		try("last fetched in a later epoch", 0, 1, 0, 3)
		try("last fetched from an empty log", 1, 0, 0, 0)
	})
}

func TestFetchObeysLimitsAfterTheFirstBatch(t *testing.T) {
	compare(t, kmsg.Fetch, func(s *session) {
		orders := s.topic("orders", 3)
		one := batchOf("a")
		size := int32(len(one.encode()))
		s.write(orders, 1, one, one, one)
		s.write(orders, 2, one, one, one)
		limited := func(total, each int32) *kmsg.FetchRequest {
			req := fetch(from(orders, position(0, 0), position(2, 0), position(1, 0)))
			req.MaxBytes = total
			for i := range req.Topics[0].Partitions {
				req.Topics[0].Partitions[i].PartitionMaxBytes = each
			}
			return req
		}
		for _, limit := range []int32{0, 1, size - 1, size, 2 * size, 4 * size} {
			ask(s, fmt.Sprintf("%d bytes in all", limit), limited(limit, mebibyte))
			ask(s, fmt.Sprintf("%d bytes of each", limit), limited(mebibyte, limit))
		}
		ask(s, "a negative limit in all", limited(-1, mebibyte))
		s.codesDiffer(kafkaFails, call(s, limited(mebibyte, -1)).Topics[0].Partitions[1].ErrorCode, kerr.UnknownServerError, nil)

		_, rest := splitBatches(call(s, limited(mebibyte, size+20)).Topics[0].Partitions[1].RecordBatches)
		s.differs("Partial batches", len(rest), 20, 0)
	})
}

func TestFetchSendsLargeBatchesIntact(t *testing.T) {
	compare(t, kmsg.Fetch, func(s *session) {
		orders := s.topic("orders", 2)
		s.write(orders, 0, batchOf(strings.Repeat("large", 60_000)), batchOf("small"))
		s.write(orders, 1, batchOf(strings.Repeat("other", 30_000)))
		ask(s, "both partitions", fetch(from(orders, position(0, 0), position(1, 0))))
	})
}

// answerBesideAppend records the answer to a fetch that an append may have met. Kafka can then send
// a record with the high watermark from before it, which is corrected here. Ours is left as it is.
func (s *session) answerBesideAppend(label string, fetched pending[*kmsg.FetchResponse]) {
	s.t.Helper()
	resp, ok := fetched.receive()
	require.True(s.t, ok, "%s closed the connection", s.target.name)
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			p := &topic.Partitions[i]
			for batch, err := range record.Split(p.RecordBatches) {
				require.NoError(s.t, err)
				if s.target == reference && p.HighWatermark <= batch.LastOffset() {
					p.HighWatermark = batch.LastOffset() + 1
					p.LastStableOffset = p.HighWatermark
				}
			}
		}
	}
	s.record(label, resp)
}

func TestFetchWaitsForEnoughBytes(t *testing.T) {
	compare(t, kmsg.Fetch, func(s *session) {
		orders := s.topic("orders", 2)
		size := int32(len(batchOf("a").encode()))
		const wait = 100 * time.Millisecond
		timed := func(label string, minBytes int32) {
			began := time.Now()
			ask(s, label, waiting(wait, minBytes, fetch(from(orders, position(0, 0)))))
			s.note(label+": waited", time.Since(began) > wait*9/10)
		}
		timed("nothing comes", 1)
		ask(s, "no minimum", waiting(forever, 0, fetch(from(orders, position(0, 0)))))

		woken := send(s, waiting(forever, 2*size, fetch(from(orders, position(0, 0), position(1, 0)))))
		s.write(orders, 0, batchOf("a"))
		s.write(orders, 1, batchOf("b"))
		s.answerBesideAppend("two appends make the minimum", woken)
		timed("too little comes", 2*size)
	})
}

func TestFetchSendsZstdAtEveryVersion(t *testing.T) {
	compare(t, kmsg.Fetch, func(s *session) {
		byTopic, byProducer := s.topic("by-topic", 1, "compression.type=zstd"), s.topic("by-producer", 1)
		s.write(byTopic, 0, batchOf("a"))
		s.write(byProducer, 0, batchOf("a").compressed(kgo.CodecZstd))
		ask(s, "the topic's codec", fetch(from(byTopic, position(0, 0))))
		ask(s, "the producer's codec", fetch(from(byProducer, position(0, 0))))
	})
}

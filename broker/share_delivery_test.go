package broker_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/wiring"
)

func TestAShareFetchWaitsForRecordsAndForLocksToEnd(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		a, b, c := q.worker(1), q.worker(1), q.worker(1)
		waitFor := func(w *worker, want string, after time.Duration, event func()) {
			t.Helper()
			req := w.request(10, 0)
			req.MaxWaitMillis = 300_000
			began := time.Now()
			time.AfterFunc(time.Second, event)
			assert.Equal(t, want, describeAcquired(w.answers(req)[0]))
			assert.Equal(t, after, time.Since(began).Truncate(time.Second))
		}
		waitFor(a, "0-2×1", time.Second, func() { q.seed(3) })
		waitFor(b, "1-1×2", time.Second, func() { a.ack(0, 2, wiring.AckAccept, wiring.AckRelease, wiring.AckRenew) })
		waitFor(c, "1-1×3", time.Second, func() { _ = b.Close() })
		c.ack(1, 1, wiring.AckAccept)
		waitFor(c, "2-2×2", 29*time.Second, func() {})
		assert.ErrorIs(t, a.try(2, 2, wiring.AckAccept), kerr.InvalidRecordState)
		c.ack(2, 2, wiring.AckReject)
		assert.EqualValues(t, 3, q.startOffset())
		assert.Equal(t, wiring.DeliveryStats{Sessions: 2, Partitions: 1, Delivered: 6, Accepted: 2, Released: 1, Rejected: 1, Expired: 2}, q.stats(1))

		time.Sleep(3 * time.Minute)
		assert.Zero(t, q.stats(1).Partitions, "an unused share partition is forgotten")
		q.seed(1)
		assert.Equal(t, "3-3×1", c.fetch(10))
	})
}

func TestAShareFetchSendsOnlyTheBatchesThatItAcquires(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		for range 8 {
			q.seed(10)
		}
		w := q.worker(1)
		sent := func(req *kmsg.ShareFetchRequest) (acquired string, baseOffsets []int64) {
			answer := w.answers(req)[0]
			for b, err := range record.Split(answer.Records) {
				require.NoError(t, err)
				require.NoError(t, b.CheckCRC())
				baseOffsets = append(baseOffsets, b.BaseOffset())
			}
			return describeAcquired(answer), baseOffsets
		}
		assert.Equal(t, "0-49×1", w.fetch(41))
		for _, offset := range []int64{3, 7, 38} {
			w.ack(offset, offset, wiring.AckRelease)
		}
		strict := w.request(5, 0)
		strict.ShareAcquireMode = 1
		acquired, batches := sent(strict)
		assert.Equal(t, "3-3×2 7-7×2 38-38×2 50-51×1", acquired)
		assert.Equal(t, []int64{0, 30, 50}, batches)

		tiny := w.request(100, 0)
		tiny.MaxBytes = 1
		acquired, batches = sent(tiny)
		assert.Equal(t, "52-59×1", acquired)
		assert.Equal(t, []int64{50}, batches)

		patient := w.request(100, 0)
		patient.MinBytes = 10_000
		began := time.Now()
		acquired, _ = sent(patient)
		assert.Equal(t, "60-79×1", acquired)
		assert.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond)
	})
}

func TestPartitionsTakeTurnsInAShareSession(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		put := q.useWide(5)
		w := q.worker(1)
		w.answers(w.request(1, 0, 1, 2, 3, 4))
		for i := range int32(8) {
			put(i%2, 0)
		}
		served := map[int32]int{}
		for range 4 {
			served[w.answers(w.request(1))[0].Partition]++
		}
		assert.Equal(t, map[int32]int{0: 2, 1: 2}, served)
	})
}

func TestADeposedLeaderDeliversNothing(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.seed(5)
		q.seed(5)
		old := q.worker(1)
		require.Equal(t, "0-4×1", old.fetch(1))
		old.ack(1, 1, wiring.AckAccept)
		q.MoveController(2)
		q.Isolate(1)
		successor := q.worker(q.WaitLeader("t", 0))
		q.WaitISR(wiring.ShareStateTopic, 0, 2, 3)
		assert.Equal(t, "0-0×2 2-4×2 5-9×1", successor.fetch(100), "the delivery count survives")
		successor.ack(2, 9, wiring.AckAccept)

		require.True(t, q.Broker(1).Stats().Leading > 0, "it has not heard")
		assert.Empty(t, old.fetch(100))
		assert.ErrorIs(t, old.try(0, 0, wiring.AckAccept), kerr.RequestTimedOut)
		assert.Empty(t, old.fetch(100))

		q.Heal()
		q.WaitISR("t", 0)
		answer := old.answers(old.request(100, 0))[0]
		assert.Equal(t, kerr.NotLeaderForPartition.Message, describeAcquired(answer))
		assert.EqualValues(t, q.WaitLeader("t", 0), answer.CurrentLeader.LeaderID)
		assert.Zero(t, q.startOffset(), "its acceptance was fenced")
	})
}

func TestDeliveriesWaitForTheShareCoordinator(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.seed(5)
		q.seed(5)
		w := q.worker(1)
		require.Equal(t, "0-4×1", w.fetch(1))
		q.MoveController(2)
		q.Cut(1, 3)
		assert.Empty(t, w.fetch(1))
		assert.ErrorIs(t, w.try(0, 4, wiring.AckAccept), kerr.RequestTimedOut)
		q.Heal()
		time.Sleep(20 * time.Second)
		w.ack(0, 4, wiring.AckAccept)
		assert.Equal(t, "5-9×1", w.fetch(1), "the fetch that failed does not count")
	})
}

func TestAResetOfOffsetsReachesALoadedSharePartition(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.seed(5)
		q.seed(5)
		w := q.worker(1)
		require.Equal(t, "0-4×1", w.fetch(1))

		q.reset(0, 2, 8)
		assert.Empty(t, w.fetch(10), "the old state is fenced")
		assert.Equal(t, "8-9×1", w.fetch(10))
		w.ack(8, 9, wiring.AckAccept)

		q.reset(0, 3, 6)
		w = q.worker(1)
		assert.Equal(t, "6-9×1", w.fetch(10), "a new session has the state checked")
		w.ack(6, 9, wiring.AckAccept)

		q.reset(0, 4, 7)
		time.Sleep(10 * time.Second)
		assert.Equal(t, "7-9×1", w.fetch(10), "and so does time")
	})
}

func TestWhereAShareGroupStarts(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		for _, age := range []time.Duration{time.Hour, time.Minute} {
			q.Seed("t", broker.Record{Time: time.Now().Add(-age)}, broker.Record{Time: time.Now().Add(-age)})
		}
		for i, c := range []struct{ reset, want string }{
			{"earliest", "0-3×1"}, {"by_duration:PT10M", "2-3×1"}, {"by_duration:P100000D", "0-3×1"}, {"by_duration:PT0S", ""}, {"latest", ""},
		} {
			q.set(map[string]string{"share.auto.offset.reset": c.reset})
			q.reset(0, int32(2+i), share.NoOffset)
			w := q.worker(1)
			assert.Equal(t, c.want, w.fetch(10), c.reset)
		}

		q.seed(2)
		q.Stop(1)
		assert.Equal(t, "4-5×1", q.worker(q.WaitLeader("t", 0)).fetch(10), "the next leader does not choose again")
	})
}

func TestAShareGroupSkipsMarkersAndAbortedRecords(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.set(map[string]string{"share.isolation.level": "read_committed"})
		client := q.Client(kgo.TransactionalID("x"), kgo.DefaultProduceTopic("t"))
		begin := func() {
			require.NoError(t, client.BeginTransaction())
			require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("in a transaction")).FirstErr())
		}
		begin()
		q.seed(1)
		w := q.worker(1)
		assert.Empty(t, w.fetch(10), "the transaction is open")
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryAbort))
		begin()
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
		time.Sleep(time.Second)

		assert.Equal(t, "1-1×1 3-3×1", w.fetch(10))
		w.ack(1, 1, wiring.AckAccept)
		w.ack(3, 3, wiring.AckAccept)
		assert.EqualValues(t, 5, q.startOffset())
	})
}

func TestRecordsDeletedUnderAShareGroupAreReported(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		for range 4 {
			q.seed(5)
		}
		w := q.worker(1)
		require.Equal(t, "0-4×1", w.fetch(1))
		var before kadm.Offsets
		before.Add(kadm.Offset{Topic: "t", At: 12})
		deleted, err := kadm.NewClient(q.Client()).DeleteRecords(t.Context(), before)
		require.NoError(t, errors.Join(err, deleted.Error()))

		assert.Equal(t, "12-19×1", w.fetch(10))
		w.ack(0, 4, wiring.AckAccept)
		assert.EqualValues(t, 7, q.stats(1).Lost)
		assert.EqualValues(t, 12, q.startOffset())
		w.ack(0, 4, wiring.AckRelease)
		assert.EqualValues(t, 12, q.startOffset())
	})
}

func TestAShareGroupPassesOverWhatCompactionHasRemoved(t *testing.T) {
	withQueue(t, brokertest.Config{Settings: map[string]string{"log.cleaner.backoff.ms": "1000"}}, func(t *testing.T, q *queue) {
		q.CreateTopic(broker.Topic{Name: "c", Assignment: []ids{{1}}, Settings: map[string]string{"cleanup.policy": "compact", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0"}})
		q.use("c")
		put := func(key string) {
			q.Seed("c", broker.Record{Key: []byte(key), Value: []byte("v")})
			time.Sleep(2 * time.Second)
		}
		put("a")
		put("b")
		w := q.worker(1)
		require.Equal(t, "0-1×1", w.fetch(10))
		w.ack(0, 1, wiring.AckRelease)
		for _, key := range []string{"a", "a", "c"} {
			put(key)
		}
		require.Len(t, q.Read("c")[0], 3, "compaction has run")

		assert.Equal(t, "1-1×2 3-4×1", w.fetch(10))
		w.ack(1, 1, wiring.AckAccept)
		assert.EqualValues(t, 3, q.startOffset())
		assert.Zero(t, q.stats(1).Lost)
	})
}

func TestRecordsThatReuseOffsetsAfterAnUncleanElectionAreDelivered(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{1, 2}}, Settings: map[string]string{"min.insync.replicas": "1", "unclean.leader.election.enable": "true"}})
		q.use("u")
		q.Seed("u", numberedRecords(3)...)
		q.Stop(2)
		q.Seed("u", numberedRecords(3)...)
		w := q.worker(1)
		require.Equal(t, "0-5×1", w.fetch(10))
		w.ack(0, 5, wiring.AckAccept)
		q.Stop(1)
		q.Restart(2)
		require.EqualValues(t, 2, q.WaitLeader("u", 0))
		q.WaitISR(wiring.ShareStateTopic, 0, 2, 3)
		q.Seed("u", numberedRecords(5)...)

		assert.Equal(t, "3-7×1", q.worker(2).fetch(10))
		assert.EqualValues(t, 3, q.startOffset())
	})
}

func TestAMalformedShareRequestLeavesItsSession(t *testing.T) {
	withQueue(t, brokertest.Config{Settings: map[string]string{"group.share.max.share.sessions": "1"}}, func(t *testing.T, q *queue) {
		q.seed(3)
		w := q.worker(1)
		require.Equal(t, "0-2×1", w.fetch(10))
		accepting := func() *kmsg.ShareFetchRequest {
			req := w.request(10, 0)
			req.Topics[0].Partitions[0].AcknowledgementBatches = []kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{{LastOffset: 2, AcknowledgeTypes: []int8{wiring.AckAccept}}}
			return req
		}
		for want, edits := range map[*kerr.Error][]func(*kmsg.ShareFetchRequest){
			kerr.InvalidRequest: {
				func(r *kmsg.ShareFetchRequest) { r.ShareSessionEpoch = 0 },
				func(r *kmsg.ShareFetchRequest) { r.IsRenewAck = true },
				func(r *kmsg.ShareFetchRequest) { r.ShareAcquireMode = 2 },
				func(r *kmsg.ShareFetchRequest) { r.MemberID = new(strings.Repeat("m", 37)) },
			},
			kerr.InvalidShareSessionEpoch: {func(r *kmsg.ShareFetchRequest) { r.ShareSessionEpoch++ }},
			kerr.ShareSessionLimitReached: {func(r *kmsg.ShareFetchRequest) { r.MemberID, r.ShareSessionEpoch, r.Topics = new("other"), 0, nil }},
		} {
			for _, edit := range edits {
				req := accepting()
				w.epoch--
				edit(req)
				assert.ErrorIs(t, kerr.ErrorForCode(w.do(req).(*kmsg.ShareFetchResponse).ErrorCode), want)
			}
		}

		req := accepting()
		req.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: q.topicID, Partitions: []int32{0}}}
		q.seed(1)
		answer := w.answers(req)[0]
		assert.Zero(t, answer.AcknowledgeErrorCode)
		assert.Empty(t, describeAcquired(answer))
		synctest.Wait()
		assert.EqualValues(t, 3, q.startOffset(), "a partition is acknowledged before it is forgotten")
	})
}

func TestLosingTheRightToATopicStopsAShareSession(t *testing.T) {
	t.Parallel()
	var denied atomic.Bool
	authorizer := auth.AuthorizerFunc(func(_ context.Context, action auth.Action) bool { return !denied.Load() || action.Resource != theTopic })
	b := start(t, broker.Config{Listen: "127.0.0.1:0", Authorizer: authorizer})
	produce(t, b, "t", valued("a")...)
	topic, _ := b.Controller().Metadata().Topic("t")
	w := &worker{rawConn: dialRaw(t, new(net.Dialer).DialContext, b.Addr()), q: &queue{topicID: topic.ID}, id: "m"}
	require.Zero(t, w.answers(w.request(0, 0))[0].ErrorCode)
	require.ErrorIs(t, w.try(0, 0, wiring.AckAccept), kerr.InvalidRecordState)

	denied.Store(true)
	assert.Equal(t, kerr.TopicAuthorizationFailed.Message, describeAcquired(w.answers(w.request(1))[0]))
	assert.ErrorIs(t, w.try(0, 0, wiring.AckAccept), kerr.TopicAuthorizationFailed)
}

// useWide points the queue at a new topic whose partitions are all on broker 1, and returns a function
// that appends a record to one of them.
func (q *queue) useWide(partitions int) (put func(partition int32, bytes int)) {
	q.CreateTopic(broker.Topic{Name: "wide", Assignment: slices.Repeat([]ids{{1}}, partitions)})
	q.use("wide")
	client := q.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	return func(partition int32, bytes int) {
		require.NoError(q.t, client.ProduceSync(q.t.Context(), &kgo.Record{Topic: "wide", Partition: partition, Value: make([]byte, bytes)}).FirstErr())
	}
}

// served returns the partitions of which a fetch is given records.
func (w *worker) served(req *kmsg.ShareFetchRequest) (partitions []int32) {
	for _, answer := range w.answers(req) {
		if len(answer.AcquiredRecords) > 0 {
			partitions = append(partitions, answer.Partition)
		}
	}
	return partitions
}

func TestALargeBatchIsNotStarvedByOtherPartitions(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		put := q.useWide(3)
		w := q.worker(1)
		require.Empty(t, w.served(w.request(10, 0, 1, 2)))
		put(2, 5000)
		var served []int32
		for range 3 {
			put(0, 1)
			put(1, 1)
			req := w.request(10)
			req.MaxBytes = 1000
			served = append(served, w.served(req)...)
		}
		assert.Contains(t, served, int32(2))
	})
}

func TestFailingRecordsAreDeliveredApartFromOtherPartitions(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		put := q.useWide(3)
		fetchAndCrash := func() []int32 {
			w := q.worker(1)
			defer synctest.Wait()
			defer w.Close()
			return w.served(w.request(10, 0, 1, 2))
		}
		require.Empty(t, fetchAndCrash())
		put(0, 1)
		put(1, 1)
		for range 3 {
			require.Equal(t, []int32{0, 1}, fetchAndCrash())
		}
		put(2, 1)
		var served [][]int32
		for range 3 {
			served = append(served, fetchAndCrash())
		}
		assert.ElementsMatch(t, [][]int32{{0}, {1}, {2}}, served)
	})
}

func TestAWaitingShareFetchFollowsItsGroupsSettings(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		w := q.worker(1)
		req := w.request(1, 0)
		req.MaxWaitMillis = 20_000
		given := make(chan string, 1)
		go func() { given <- describeAcquired(w.answers(req)[0]) }()
		time.Sleep(time.Second)

		q.set(map[string]string{"share.isolation.level": "read_committed"})
		client := q.Client(kgo.TransactionalID("x"), kgo.DefaultProduceTopic("t"))
		require.NoError(t, client.BeginTransaction())
		require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("in a transaction")).FirstErr())
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryAbort))
		assert.Empty(t, <-given)
	})
}

// deposeFirstLeader has broker 2 take a topic of three records from broker 1, which is cut off.
func (q *queue) deposeFirstLeader() {
	q.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{1, 2}}, Settings: map[string]string{"min.insync.replicas": "1"}})
	q.use("u")
	q.Seed("u", numberedRecords(3)...)
	q.MoveController(2)
	q.Isolate(1)
	require.EqualValues(q.t, 2, q.WaitLeader("u", 0))
	q.WaitISR(wiring.ShareStateTopic, 0, 2, 3)
}

func TestADeposedLeaderDeliversNothingAfterAResetOfOffsets(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.deposeFirstLeader()
		q.reset(0, 2, 0)

		q.Mend(1, 3)
		time.Sleep(10 * time.Second)
		require.Empty(t, q.worker(1).fetch(10), "it has not heard, or it would give an error")
		assert.NotEmpty(t, q.worker(2).fetch(10))
	})
}

func TestADeposedLeaderDoesNotUndoAResetOfOffsets(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.deposeFirstLeader()
		q.Seed("u", numberedRecords(3)...)
		q.reset(0, 2, 6)

		q.Mend(1, 3)
		time.Sleep(10 * time.Second)
		require.Empty(t, q.worker(1).fetch(10), "it has not heard, or it would give an error")
		assert.EqualValues(t, 6, q.startOffset())
		assert.Empty(t, q.worker(2).fetch(10))
	})
}

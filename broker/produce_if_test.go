package broker_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/log/record"
)

func TestProduceIfTestsAnOrdinaryTopicThroughAFailover(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		ctx, b := t.Context(), c.Broker(3)
		event := broker.Record{Key: theKey, Value: []byte("event")}
		produce(t, b, "t", event, broker.Record{Key: []byte("other"), Value: []byte("v")})
		_, err := b.ProduceIf(ctx, "t", broker.LastIs(theKey, -1), event)
		requireConflict(t, err, 0)
		first, err := b.ProduceIf(ctx, "t", broker.LastIs(theKey, 0), event, event)
		require.NoError(t, err)
		require.EqualValues(t, 2, first)

		c.Crash(1)
		_, err = b.ProduceIf(ctx, "t", broker.LastIs(theKey, 2), event)
		requireConflict(t, err, 3)
		for _, end := range []int64{3, 5} {
			_, err = b.ProduceIf(ctx, "t", broker.EndIs(0, end), valued("no")...)
			requireConflict(t, err, 4)
		}
		first, err = b.ProduceIf(ctx, "t", broker.EndIs(0, 4), valued("last")...)
		require.NoError(t, err)
		require.EqualValues(t, 4, first)
		require.Equal(t, []string{"event", "v", "event", "event", "last"}, valuesOf(read(t, b)))
	})
}

func TestProduceIfRefusesWhatItCannotWriteWhole(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "two", Partitions: 2})
		refusal := func(topic string, cond broker.Condition, records ...broker.Record) error {
			_, err := c.Broker(2).ProduceIf(t.Context(), topic, cond, records...)
			require.ErrorIs(t, err, broker.ErrNotWritten)
			return err
		}
		one := broker.Record{Key: theKey, Value: make([]byte, 600<<10)}
		elsewhere := []byte("a")
		for record.Partition(elsewhere, 2) == record.Partition(theKey, 2) {
			elsewhere[0]++
		}
		require.ErrorContains(t, refusal("t", broker.Condition{}, one), "neither")
		require.ErrorContains(t, refusal("t", broker.EndIs(0, -1), one), "offset is -1")
		require.ErrorContains(t, refusal("t", broker.EndIs(0, 0)), "needs a record")
		require.ErrorContains(t, refusal("two", broker.LastIs(elsewhere, -1), one), "another partition")
		require.ErrorIs(t, refusal("t", broker.EndIs(1, 0), one), controller.ErrUnknownTopic)
		require.ErrorIs(t, refusal("t", broker.EndIs(0, 0), one, one), kerr.MessageTooLarge)
		require.Empty(t, read(t, c.Broker(1)))
	})
}

// A produceTrap gives a verdict on the next conditional Produce, and keeps a copy of each.
type produceTrap struct {
	mu      sync.Mutex
	verdict broker.Verdict
	seen    []*kmsg.ProduceRequest
}

func (trap *produceTrap) configure(cfg *broker.Config) {
	cfg.Intercept = func(_ context.Context, r broker.Request) (v broker.Verdict) {
		req, ok := r.Body.(*kmsg.ProduceRequest)
		if !ok || req.Topics[0].Partitions[0].UnknownTags.Len() == 0 {
			return v
		}
		copied := &kmsg.ProduceRequest{Version: req.Version}
		if err := copied.ReadFrom(req.AppendTo(nil)); err != nil {
			panic(err)
		}
		trap.mu.Lock()
		defer trap.mu.Unlock()
		trap.seen = append(trap.seen, copied)
		v, trap.verdict = trap.verdict, v
		return v
	}
}

func (trap *produceTrap) set(v broker.Verdict) {
	trap.mu.Lock()
	defer trap.mu.Unlock()
	trap.verdict = v
	trap.seen = nil
}

func (trap *produceTrap) requests() []*kmsg.ProduceRequest {
	trap.mu.Lock()
	defer trap.mu.Unlock()
	return slices.Clone(trap.seen)
}

func TestRetryIsNoConflictWithItselfAfterCompactionAndAFailover(t *testing.T) {
	trap := new(produceTrap)
	inTableCluster(t, brokertest.Config{Brokers: 4, Configure: trap.configure}, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(3)
		writer, other := tableOn(t, c.Broker(4)), tableOn(t, c.Broker(3))
		trap.set(broker.Verdict{LoseResponse: true})
		waiting := inBackground(func() (int64, error) { return writer.PutIf(t.Context(), theKey, []byte("mine"), -1) })
		synctest.Wait()
		c.Cut(4, 1)
		c.Cut(4, 2)
		require.Equal(t, "mine", other.get("k"))
		for range 10 {
			other.put("k", "theirs")
		}
		c.Compact("kv")
		require.Len(t, c.Read("kv")[0], 1)
		c.Crash(1)
		c.Crash(2)
		c.Restart(2)
		require.Empty(t, waiting)
		c.Heal()
		require.Equal(t, writeOutcome{offset: 0}, <-waiting)
		require.Equal(t, "theirs", writer.get("k"))
		require.Greater(t, len(trap.requests()), 1)
	})
}

func TestLateCopyOfARefusedBatchIsRefusedToo(t *testing.T) {
	trap := new(produceTrap)
	inTableCluster(t, brokertest.Config{Configure: trap.configure}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(2))
		present := table.put("k", "v")
		trap.set(broker.Verdict{Disconnect: true})
		_, err := table.PutIf(t.Context(), theKey, []byte("refused"), -1)
		requireConflict(t, err, present)
		late := trap.requests()[0]
		table.delete("k")

		arrive := func(at int) error {
			resp, err := late.RequestWith(t.Context(), c.Client().Broker(at))
			require.NoError(t, err)
			return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
		}
		require.ErrorIs(t, arrive(1), kerr.InvalidUpdateVersion)
		c.MoveLeader("kv", 0, 3)
		require.ErrorIs(t, arrive(3), kerr.FencedLeaderEpoch)
		require.Equal(t, "absent", table.get("k"))
	})
}

func TestConflictUsesNoSequenceNumber(t *testing.T) {
	trap := new(produceTrap)
	inTableCluster(t, brokertest.Config{Configure: trap.configure}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(2))
		for _, offset := range []int64{-1, -1, 7, 0} {
			_, _ = table.PutIf(t.Context(), theKey, []byte("v"), offset)
		}
		var sequences []int32
		producers := map[int64]bool{}
		for _, req := range trap.requests() {
			batch := record.Batch(req.Topics[0].Partitions[0].Records)
			sequences = append(sequences, batch.BaseSequence())
			producers[batch.ProducerID()] = true
		}
		require.Equal(t, []int32{0, 1, 1, 1}, sequences)
		require.Len(t, producers, 1)
		require.Len(t, c.Read("kv")[0], 2)
	})
}

func TestConflictWaitsForItsCauseAndHoldsUpNoAppend(t *testing.T) {
	inTableCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(4)
		onLeader, table := tableOn(t, c.Broker(1)), tableOn(t, c.Broker(4))
		c.Hold(2)
		c.Hold(3)
		_, err := onLeader.Put(within(t, time.Second), theKey, []byte("never committed"))
		require.ErrorIs(t, err, broker.ErrOutcomeUnknown)
		conflicting := inBackground(func() (int64, error) { return table.PutIf(t.Context(), theKey, []byte("mine"), -1) })
		time.Sleep(time.Second)
		behind := inBackground(func() (int64, error) { return table.PutIf(t.Context(), []byte("other"), nil, -1) })
		time.Sleep(time.Second)
		require.Empty(t, conflicting)
		for _, s := range c.Broker(1).Stats().Replicas {
			require.True(t, s.Topic != "kv" || s.End == 2, "the log ends at %d", s.End)
		}

		c.Crash(1)
		c.Heal()
		require.NoError(t, (<-conflicting).err)
		require.NoError(t, (<-behind).err)
		require.Equal(t, "mine", table.get("k"))
	})
}

// The follower could be elected next, with a copy of the batch from an earlier leader.
func TestConflictWaitsForAFollowerThatTheLeaderHasNotCompared(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(2))
		present := table.put("k", "v")
		time.Sleep(time.Second)
		release := c.Hold(1)
		c.MoveLeader("kv", 0, 2)
		waiting := inBackground(func() (int64, error) { return table.PutIf(t.Context(), theKey, nil, -1) })
		require.Equal(t, "v", table.get("k"))
		time.Sleep(time.Second)
		require.Empty(t, waiting)
		release()
		requireConflict(t, (<-waiting).err, present)
	})
}

func TestConflictAfterTheRetryWindowLeavesTheOutcomeUnknown(t *testing.T) {
	trap := new(produceTrap)
	cfg := brokertest.Config{Configure: trap.configure, Settings: map[string]string{"producer.id.expiration.ms": "50"}}
	inTableCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(2))
		table.put("k", "v")
		trap.set(broker.Verdict{Disconnect: true})
		_, err := table.PutIf(t.Context(), theKey, nil, -1)
		require.ErrorIs(t, err, broker.ErrOutcomeUnknown)
		require.NotErrorIs(t, err, broker.ErrConflict)
	})
}

func TestConditionNeedsTheRightToReadAndMustBeWellFormed(t *testing.T) {
	t.Parallel()
	b := guarded(t, auth.ACLs{}, nil)
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: theTopic.Name}))
	grant(t, b, "writer", may(brokerkit.OpWrite, theTopic))
	grant(t, b, "both", may(brokerkit.OpWrite, theTopic), may(brokerkit.OpRead, theTopic))
	send := func(user string, edit func(*kmsg.ProduceRequest, *kmsg.ProduceRequestTopicPartition)) error {
		req := produceRequest(t, theTopic.Name, "v")
		req.Version = 12
		part := &req.Topics[0].Partitions[0]
		fetchtag.SetCondition(part, fetchtag.Condition{LeaderEpoch: -1})
		if edit != nil {
			edit(req, part)
		}
		resp, err := ask(t, b, user, req)
		require.NoError(t, err)
		return kerr.ErrorForCode(resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)
	}
	require.ErrorIs(t, send("writer", nil), kerr.TopicAuthorizationFailed)
	require.ErrorIs(t, send("both", func(req *kmsg.ProduceRequest, _ *kmsg.ProduceRequestTopicPartition) { req.Acks = 1 }), kerr.InvalidRecord)
	require.ErrorIs(t, send("both", func(_ *kmsg.ProduceRequest, part *kmsg.ProduceRequestTopicPartition) {
		part.UnknownTags.Set(fetchtag.Conditional, []byte{0})
	}), kerr.InvalidRequest)
	require.NoError(t, send("both", nil))
	require.ErrorIs(t, send("both", nil), kerr.InvalidUpdateVersion)
}

// resendIf sends copies of a conditional write of theKey to broker 1, as if the producers from firstID on had had
// no answer to earlier ones. It returns how many got each error.
func resendIf(t *testing.T, c *brokertest.Cluster, topic string, offset, firstID, producers int64) map[error]int {
	t.Helper()
	described, _ := c.Broker(1).Controller().Metadata().Topic(topic)
	req := kmsg.NewPtrProduceRequest()
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: topic, TopicID: described.ID}}
	fetchtag.AllowRepeats(req)
	for id := range producers {
		opts := record.BatchOptions{DefaultTime: time.Now(), Producer: &record.Producer{ID: firstID + id}}
		batch, err := record.AppendBatch(nil, opts, broker.Record{Key: theKey, Value: []byte("resent")})
		require.NoError(t, err)
		part := kmsg.ProduceRequestTopicPartition{Records: batch}
		fetchtag.SetCondition(&part, fetchtag.Condition{Key: theKey, Offset: offset, LeaderEpoch: -1, Resent: true})
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, part)
	}
	resp, err := req.RequestWith(t.Context(), c.Client().Broker(1))
	require.NoError(t, err)
	outcomes := map[error]int{}
	for _, part := range resp.Topics[0].Partitions {
		outcomes[kerr.ErrorForCode(part.ErrorCode)]++
	}
	return outcomes
}

// One caller that gives up can break the connection, and all the others then send their batches again.
func TestThousandsOfResentConflictsAreAllReportedAndRemembered(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		const producers = 2000
		table := tableOn(t, b)
		table.put("k", "v")
		conflicts := map[error]int{kerr.InvalidUpdateVersion: producers}
		require.Equal(t, conflicts, resendIf(t, c, "kv", -1, 1000, producers))
		table.delete("k")
		require.Equal(t, conflicts, resendIf(t, c, "kv", -1, 1000, producers))
		require.Equal(t, "absent", table.get("k"))
	})
}

func TestResentConflictsAreLimitedAsProducersAre(t *testing.T) {
	cfg := brokertest.Config{Settings: map[string]string{"producer.max.count": "20"}}
	onOneBroker(t, cfg, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		table := tableOn(t, b)
		replaced := table.put("k", "old")
		table.put("k", "new")
		produce(t, b, "other", broker.Record{Key: theKey, Value: []byte("v")})
		conflict, noRoom := kerr.InvalidUpdateVersion, kerr.RequestTimedOut

		require.Equal(t, map[error]int{conflict: 20, noRoom: 1}, resendIf(t, c, "kv", -1, 1000, 21))
		require.Equal(t, map[error]int{conflict: 30}, resendIf(t, c, "kv", replaced, 2000, 30), "these can never pass")
		require.Equal(t, map[error]int{conflict: 16, noRoom: 1}, resendIf(t, c, "other", -1, 3000, 17))
		time.Sleep(11 * time.Minute)
		require.Equal(t, map[error]int{conflict: 20, noRoom: 1}, resendIf(t, c, "kv", -1, 4000, 21))
	})
}

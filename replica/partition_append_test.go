package replica

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

func TestEachAcksLevelWaitsForItsDisks(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		leader, follower := c.stall(1), c.stall(3)
		defer leader()
		defer follower()
		none, one, all := c.append(1, AcksNone, "a"), c.append(1, AcksLeader, "b"), c.append(1, AcksAll, "c")
		ready := func() []bool {
			c.pass(time.Second)
			return []bool{none.Ready(), one.Ready(), all.Ready()}
		}
		require.Equal(t, []bool{true, false, false}, ready())
		require.Equal(t, int64(3), c.on(2).Status().End, "followers read ahead of the leader's sync")
		leader()
		require.Equal(t, []bool{true, true, false}, ready())
		require.Zero(t, c.on(1).Status().HighWatermark)
		follower()
		require.Equal(t, []bool{true, true, true}, ready())
		require.NoError(t, wait(all))
		require.Equal(t, int64(3), c.on(3).Status().HighWatermark)
	})
}

func TestACommitWaitsForNoTimer(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		for range 20 {
			require.True(t, c.append(1, AcksAll, "a").Ready())
		}
	})
}

func TestAcknowledgedRecordsSurviveAPowerCutEverywhere(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		require.NoError(t, wait(c.append(1, AcksAll, "a", "b")))
		for id := range c.brokers {
			c.cutPower(id)
		}
		c.start(3)
		c.elect(3)
		c.requireLogs("a b", 3)
		require.Equal(t, int64(2), c.on(3).Status().HighWatermark)
	})
}

func TestALazyFlushPolicyWaitsForNoDisk(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.set("flush.messages", "1000")
		for id := range c.brokers {
			defer c.stall(id)()
		}
		require.True(t, c.append(1, AcksAll, "a").Ready())
	})
}

func TestTheISRShrinksAroundALaggardAndGrowsWhenItReturns(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.isolate(3)
		c.locked(func() { c.loseReplies, c.deaf = 2, ids{1} })
		pending := c.append(1, AcksAll, "a")
		c.pass(maxLag - time.Second)
		require.False(t, pending.Ready())
		require.NoError(t, wait(pending))
		require.Equal(t, ids{1, 2}, c.isr())

		c.heal()
		require.Equal(t, ids{1, 2, 3}, c.isr())
		c.requireLogs("a", 1, 2, 3)
	})
}

func TestAStalledLeaderEvictsNobody(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		resume := c.stall(1)
		defer resume()
		pending := c.append(1, AcksAll, "a")
		c.pass(3 * maxLag)
		resume()
		require.NoError(t, wait(pending))
		require.Zero(t, c.states[0].PartitionEpoch)
	})
}

func TestMinInsyncReplicas(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.set("min.insync.replicas", "2")
		c.commit(1, "a")
		c.isolate(2, 3)
		require.ErrorIs(t, wait(c.append(1, AcksAll, "b")), ErrNotEnoughReplicasAfterAppend)
		_, err := c.on(1).Append(batchOf(t, nil, "refused"), AppendOptions{})
		require.ErrorIs(t, err, ErrNotEnoughReplicas)
		require.NoError(t, wait(c.append(1, AcksLeader, "c")))
		require.Equal(t, "a", consume(t, c.on(1), 0))

		c.heal()
		require.Equal(t, "a b c", consume(t, c.on(1), 0))
	})
}

func TestAWaitingProduceFailsWithItsLeadershipAndIsCut(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		c.isolate(1)
		pending := c.append(1, AcksAll, "lost")
		c.elect(2, 3)
		c.commit(2, "b", "c")
		c.heal()
		require.Equal(t, int64(3), c.on(1).Status().HighWatermark)
		require.ErrorIs(t, wait(pending), ErrNotLeader, "though the watermark has passed its offset")
		c.requireLogs("a b c", 1, 2, 3)
	})
}

func TestAZombieLeaderCommitsNothingAndLearnsOfItsEnd(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.locked(func() { c.deaf = ids{1} })
		c.elect(2, 3)
		require.ErrorIs(t, wait(c.append(1, AcksAll, "lost")), ErrNotLeader)
		require.False(t, c.on(1).Status().Leading)
		c.requireLogs("", 2, 3)
	})
}

func TestARetryIsRecognisedAfterFailoverAndAnsweredOnceCommitted(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		send := func(p *Partition, sequence int32, acks Acks) (Pending, error) {
			return p.Append(batchOf(t, &record.Producer{ID: 7, Sequence: sequence}, "b", "c"), AppendOptions{Acks: acks})
		}
		c.isolate(3)
		_, err := send(c.on(1), 0, AcksAll)
		require.NoError(t, err)
		c.pass(time.Second)
		c.elect(2, 3)

		retry, err := send(c.on(2), 0, AcksLeader)
		require.NoError(t, err)
		require.Equal(t, []any{true, int64(1), int64(2)}, []any{retry.Duplicate, retry.First, retry.Last})
		c.pass(time.Second)
		require.False(t, retry.Ready())
		c.heal()
		require.NoError(t, wait(retry))
		c.requireLogs("a b c", 1, 2, 3)

		_, err = send(c.on(2), 9, AcksAll)
		require.ErrorIs(t, err, log.ErrOutOfOrderSequence)
	})
}

func TestABadAppendIsRefusedWithItsCause(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.set("max.message.bytes", "100")
		corrupt := batchOf(t, nil, "a")
		corrupt[len(corrupt)-1]++
		_, err := c.on(1).Append(corrupt, AppendOptions{})
		require.ErrorIs(t, err, record.ErrCorrupt)
		_, err = c.on(2).Append(corrupt, AppendOptions{})
		require.ErrorIs(t, err, ErrNotLeader)
		_, err = c.on(1).Append(batchOf(t, nil, string(make([]byte, 100))), AppendOptions{})
		require.ErrorIs(t, err, record.ErrTooLarge)
		_, err = c.on(1).Append(batchOf(t, nil, "a"), AppendOptions{Acks: 7})
		require.ErrorContains(t, err, "7 is not a value of Acks")
		c.requireLogs("", 1, 2, 3)
	})
}

func TestACallCanLowerTheLimitOnDecompression(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		batch, err := record.AppendBatch(nil, record.BatchOptions{Codec: record.Gzip}, record.Record{Value: make([]byte, 1000)})
		require.NoError(t, err)
		_, err = c.on(1).Append(batch, AppendOptions{MaxDecompressedBytes: 999})
		require.ErrorIs(t, err, record.ErrTooLarge)
		pending, err := c.on(1).Append(batch, AppendOptions{MaxDecompressedBytes: 2000})
		require.NoError(t, err)
		require.Zero(t, pending.First)
	})
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.isolate(3)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, c.append(1, AcksAll, "a").Wait(ctx), context.DeadlineExceeded)
		require.Empty(t, c.on(1).waiters)
	})
}

func TestAJournalServesOneEpochAndReplaysOnlyOnceAllIsCommitted(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		old := c.on(1).Journal(0)
		c.isolate(3)
		committed, err := old.Append(record.Record{Value: []byte("a")})
		require.NoError(t, err)
		c.pass(time.Second)
		c.elect(2, 3)
		require.ErrorIs(t, committed(t.Context()), ErrNotLeader)
		_, err = old.Append(record.Record{Value: []byte("late")})
		require.ErrorIs(t, err, ErrFencedEpoch)

		replayed := make(chan string, 2)
		go func() {
			defer close(replayed)
			for rec, err := range c.on(2).Journal(1).Replay(t.Context()) {
				if err != nil {
					t.Error(err)
				}
				replayed <- string(rec.Value)
			}
		}()
		c.pass(time.Second)
		require.Empty(t, replayed)
		c.heal()
		require.Equal(t, []string{"a", ""}, []string{<-replayed, <-replayed})
	})
}

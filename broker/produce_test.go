package broker_test

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
)

func TestKeysLandWhereAKafkaClientPutsThemAndKeylessCallsRotate(t *testing.T) {
	b := start(t, broker.Config{Settings: map[string]string{"num.partitions": "7"}})
	client, err := b.Client(kgo.ProducerLinger(0))
	require.NoError(t, err)
	defer client.Close()
	var ours []broker.Record
	var theirs []*kgo.Record
	for i := range 100 {
		key := fmt.Append([]byte{}, "key", i)[:i%6]
		ours, theirs = append(ours, broker.Record{Key: key}), append(theirs, &kgo.Record{Topic: "t", Key: key})
	}
	receipts := produce(t, b, "t", ours...)
	require.NoError(t, client.ProduceSync(t.Context(), theirs...).FirstErr())
	for i, r := range receipts {
		require.Equal(t, theirs[i].Partition, r.Partition, "key %q", theirs[i].Key)
	}
	for i := range int32(9) {
		receipts := produce(t, b, "t", valued("a", "b")...)
		require.Equal(t, []int32{i % 7, i % 7}, []int32{receipts[0].Partition, receipts[1].Partition})
	}
}

func TestProduceSplitsWhatIsLargeAndRefusesWhatIsTooLarge(t *testing.T) {
	b := start(t, broker.Config{Settings: map[string]string{"auto.create.topics.enable": "false"}})
	_, err := b.Produce(t.Context(), "t", valued("a")...)
	require.ErrorIs(t, err, controller.ErrUnknownTopic)
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t"}))
	large := broker.Record{Value: make([]byte, 700<<10)}
	require.EqualValues(t, 2, produce(t, b, "t", large, large, large)[2].Offset)

	_, err = b.Produce(t.Context(), "t", large, broker.Record{Value: make([]byte, 2<<20)})
	require.ErrorIs(t, err, kerr.MessageTooLarge)
	require.ErrorIs(t, err, broker.ErrNotWritten)
	require.Len(t, read(t, b), 3)
}

func TestFollowReportsWhatItCannotGive(t *testing.T) {
	b := start(t, broker.Config{})
	first := func(topic string, partition int32, from int64) error {
		for _, err := range b.Follow(t.Context(), topic, partition, from) {
			return err
		}
		return nil
	}
	produce(t, b, "t", valued("a", "b")...)
	require.ErrorIs(t, first("none", 0, 0), controller.ErrUnknownTopic)
	require.ErrorIs(t, first("t", 1, 0), controller.ErrUnknownTopic)
	require.ErrorIs(t, first("t", 0, 3), kerr.OffsetOutOfRange)

	client, err := b.Client()
	require.NoError(t, err)
	defer client.Close()
	_, err = kadm.NewClient(client).DeleteRecords(t.Context(), kadm.OffsetsList{{Topic: "t", At: 1}}.Offsets())
	require.NoError(t, err)
	require.ErrorIs(t, first("t", 0, 0), kerr.OffsetOutOfRange)
	require.Equal(t, []string{"b"}, valuesOf(read(t, b)))
}

func TestClientFreeCallsGoThroughFailoversWithoutDuplicates(t *testing.T) {
	inCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		const writers, each = 4, 150
		b := c.Broker(4) // which has no replica
		var running sync.WaitGroup
		for w := range writers {
			running.Go(func() {
				for i := range each {
					_, err := b.Produce(t.Context(), "t", valued(fmt.Sprint(w, " ", i))...)
					assert.NoError(t, err)
					time.Sleep(7 * time.Millisecond)
				}
			})
		}
		running.Go(func() {
			var next [writers]int
			for r, err := range b.Follow(t.Context(), "t", 0, 0) {
				var w, i int
				_, _ = fmt.Sscan(string(r.Value), &w, &i)
				if !assert.NoError(t, err) || !assert.Equal(t, next[w], i) || r.Offset == writers*each-1 {
					return
				}
				next[w]++
			}
		})
		for round := range 6 {
			time.Sleep(70 * time.Millisecond)
			// With a follower held, the leader has records that it cannot acknowledge.
			leader := c.WaitLeader("t", 0)
			c.Hold(leader%3 + 1)
			time.Sleep(14 * time.Millisecond)
			if round%2 == 0 {
				c.Crash(leader)
				c.Restart(leader)
			} else {
				c.Isolate(leader)
				c.WaitLeader("t", 0)
			}
			c.Heal()
			c.WaitISR("t", 0)
		}
		running.Wait()
		require.Len(t, c.Read("t")[0], writers*each)
	})
}

func TestAnErrorSaysWhetherTheRecordMayHaveBeenWritten(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		try := func(value string) error {
			ctx, cancel := context.WithTimeout(t.Context(), 5050*time.Millisecond) // between two tries
			defer cancel()
			_, err := c.Broker(1).Produce(ctx, "t", valued(value)...)
			return err
		}
		c.Hold(2)
		err := try("in doubt")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NotErrorIs(t, err, broker.ErrNotWritten)
		c.Heal()

		c.Stop(2)
		c.Stop(3)
		c.WaitISR("t", 0, 1)
		err = try("refused")
		require.ErrorIs(t, err, broker.ErrNotWritten)
		require.ErrorIs(t, err, kerr.NotEnoughReplicas)
		c.Restart(2)
		c.Seed("t", valued("last")...)
		require.Equal(t, []string{"in doubt", "last"}, valuesOf(c.Read("t")[0]))
	})
}

func TestFollowNoticesWhatAnUncleanElectionLost(t *testing.T) {
	cfg := brokertest.Config{Brokers: 4, Settings: map[string]string{"min.insync.replicas": "1", "unclean.leader.election.enable": "true"}}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		next, stop := iter.Pull2(c.Broker(4).Follow(t.Context(), "t", 0, 0))
		defer stop()
		c.Stop(2)
		c.Stop(3)
		c.Seed("t", valued("doomed")...)
		_, err, _ := next()
		require.NoError(t, err)
		c.Crash(1)
		c.Restart(2)
		c.Seed("t", valued("x", "y")...)
		_, err, _ = next()
		require.ErrorIs(t, err, broker.ErrTruncated)
	})
}

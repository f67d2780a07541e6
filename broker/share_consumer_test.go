package broker_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

// A ledger is what franz-go's share consumers have seen of partition 0.
type ledger struct {
	mu        sync.Mutex
	delivered map[int64]bool
	confirmed map[int64]bool
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.delivered)
}

// consume accepts each poll's records, and waits to hear whether that was confirmed.
func (l *ledger) consume(ctx context.Context, t *testing.T, client *kgo.Client, failed *atomic.Bool) {
	for ctx.Err() == nil {
		records := client.PollFetches(ctx).Records()
		l.mu.Lock()
		for _, r := range records {
			assert.False(t, l.confirmed[r.Offset], "offset %d is delivered after it was accepted", r.Offset)
			l.delivered[r.Offset] = true
		}
		l.mu.Unlock()
		time.Sleep(200 * time.Millisecond)
		client.MarkAcks(kgo.AckAccept)
		if client.FlushAcks(ctx) != nil || failed.Swap(false) {
			continue
		}
		l.mu.Lock()
		for _, r := range records {
			l.confirmed[r.Offset] = true
		}
		l.mu.Unlock()
	}
}

func TestShareConsumersCarryOnThroughFailovers(t *testing.T) {
	settings := map[string]string{"offsets.topic.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1"}
	inCluster(t, brokertest.Config{Settings: settings}, func(t *testing.T, c *brokertest.Cluster) {
		c.SetGroupSettings("g", map[string]string{"share.auto.offset.reset": "earliest"})
		const total = 600
		for range total / 20 {
			c.Seed("t", numberedRecords(20)...)
		}
		l := &ledger{delivered: map[int64]bool{}, confirmed: map[int64]bool{}}
		ctx, stop := context.WithCancel(t.Context())
		var consumers sync.WaitGroup
		defer consumers.Wait()
		defer stop()
		for range 3 {
			var failed atomic.Bool
			client := c.Client(kgo.ShareGroup("g"), kgo.ConsumeTopics("t"), kgo.ShareMaxRecords(7), kgo.ShareMaxRecordsStrict(),
				kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
					if !results.Ok() {
						failed.Store(true)
					}
				}))
			consumers.Go(func() { l.consume(ctx, t, client, &failed) })
		}
		reach := func(n int) {
			require.Eventually(t, func() bool { return l.count() >= n }, 5*time.Minute, 50*time.Millisecond)
		}
		for i := range 3 {
			reach(100 + 150*i)
			leader := c.WaitLeader("t", 0)
			require.Less(t, l.count(), total)
			c.Crash(leader)
			c.Restart(leader)
			c.WaitLeader("t", 0)
		}
		reach(total)
		stop()
		consumers.Wait()
		assert.Greater(t, len(l.confirmed), total/2)
	})
}

func TestAShareConsumerIsSentItsBatchBySendfile(t *testing.T) {
	t.Parallel()
	b := start(t, broker.Config{Listen: "127.0.0.1:0", Settings: map[string]string{"offsets.topic.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1"}})
	require.NoError(t, b.SetGroupSettings(t.Context(), "g", map[string]string{"share.auto.offset.reset": "earliest"}))
	const size = 100_000
	for range 3 {
		produce(t, b, "t", broker.Record{Value: make([]byte, size)})
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.ShareGroup("g"), kgo.ConsumeTopics("t"), kgo.ShareMaxRecords(1), kgo.ShareMaxRecordsStrict())
	require.NoError(t, err)
	require.Len(t, client.PollFetches(t.Context()).Records(), 1)
	client.Close()

	stats := b.Stats()
	assert.InDelta(t, size*stats.Deliveries.Delivered, stats.FetchedBytes, 500)
	if runtime.GOOS == "linux" {
		assert.Eventually(t, func() bool { return b.Stats().SendfileBytes >= size }, time.Minute, time.Millisecond)
	}
}

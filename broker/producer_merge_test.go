package broker_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestCallersThatShareARequestKeepTheirOwnOutcomes(t *testing.T) {
	var shared atomic.Int32
	loseTheFirstShared := func(_ context.Context, r broker.Request) broker.Verdict {
		req, isProduce := r.Body.(*kmsg.ProduceRequest)
		return broker.Verdict{LoseResponse: isProduce && len(req.Topics[0].Partitions) > 1 && shared.Add(1) == 1}
	}
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) { cfg.Intercept = loseTheFirstShared }}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "keyed", Settings: map[string]string{"cleanup.policy": "compact"}})
		leader := c.WaitLeader("keyed", 0)
		written := map[int64]string{}
		var mu sync.Mutex
		produce := func(key []byte) {
			receipts, err := c.Broker(leader).Produce(t.Context(), "keyed", broker.Record{Key: key, Value: key})
			if key == nil {
				assert.ErrorIs(t, err, kerr.InvalidRecord)
				return
			}
			assert.NoError(t, err)
			mu.Lock()
			defer mu.Unlock()
			written[receipts[0].Offset] = string(key)
		}
		rounds := 0
		for ; shared.Load() < 2; rounds++ {
			require.Less(t, rounds, 100, "no request was shared")
			release := c.Hold(leader%3 + 1)
			var callers sync.WaitGroup
			callers.Go(func() { produce(nil) })
			for i := range 50 {
				callers.Go(func() { produce(fmt.Append(nil, rounds, "-", i)) })
			}
			synctest.Wait()
			release()
			callers.Wait()
		}
		stored := map[int64]string{}
		for _, r := range c.Read("keyed")[0] {
			stored[r.Offset] = string(r.Key)
		}
		require.Len(t, stored, 50*rounds)
		require.Equal(t, written, stored)
	})
}

package brokertest_test

import (
	"context"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestCompactLeavesEachKeysLastRecordOnEveryReplica(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "users", Settings: map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "1000"}})
		for _, v := range []string{"a1", "b1", "a2", "c1", "a3"} {
			c.Seed("users", broker.Record{Key: []byte(v[:1]), Value: []byte(v)})
		}
		c.Seed("users", broker.Record{Key: []byte("c")})
		c.Compact("users")
		require.Equal(t, []string{"b1", "a3", ""}, values(c.Read("users")[0]))

		time.Sleep(2 * time.Second)
		c.Compact("users")
		for id := brokerkit.BrokerID(1); id <= 3; id++ {
			c.MoveLeader("users", 0, id)
			require.Equal(t, []string{"b1", "a3"}, values(c.Read("users")[0]))
		}
	})
}

func TestApplyRetentionDeletesWhatTheLimitsAllow(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		old := broker.Record{Value: []byte("old"), Time: time.Now().AddDate(0, 0, -8)}
		c.Seed("orders", old)
		c.Seed("orders", old, old, value("new"))
		c.ApplyRetention("orders")
		c.ApplyRetention("orders")
		require.Equal(t, []string{"new"}, values(c.Read("orders")[0]))

		c.CreateTopic(broker.Topic{Name: "large", Settings: map[string]string{"retention.bytes": "2000"}})
		for range 5 {
			c.Seed("large", value(strings.Repeat("x", 1000)))
		}
		c.ApplyRetention("large")
		c.ApplyRetention("large")
		left := c.Read("large")[0]
		require.Len(t, left, 2)
		require.EqualValues(t, 3, left[0].Offset)

		require.ErrorContains(t, c.Broker(1).Compact(t.Context(), "orders"), "cleanup.policy")
	})
}

func TestApplyRetentionAllowsForRecordsThatGoMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delayed atomic.Bool
		delayFetch := func(cfg *broker.Config) {
			cfg.Intercept = func(_ context.Context, req broker.Request) broker.Verdict {
				if req.Body.Key() == kmsg.Fetch.Int16() && !delayed.Swap(true) {
					time.Sleep(2 * time.Second)
				}
				return broker.Verdict{}
			}
		}
		c := brokertest.Start(t, brokertest.Config{
			InMemory: true, Settings: map[string]string{"log.retention.check.interval.ms": "1000"},
			Configure: delayFetch,
		})
		c.Seed("orders", broker.Record{Value: []byte("old"), Time: time.Now().AddDate(0, 0, -8)})
		c.ApplyRetention("orders")
		require.True(t, delayed.Load())
		require.Empty(t, c.Read("orders")[0])
	})
}

func TestBrokersListenOnFixedPorts(t *testing.T) {
	first := brokertest.Start(t, brokertest.Config{Brokers: 2})
	addrs := first.Addrs()
	var ports []int
	for _, addr := range addrs {
		ports = append(ports, int(netip.MustParseAddrPort(addr).Port()))
	}
	_, err := brokertest.Launch(brokertest.Config{Ports: ports})
	require.ErrorContains(t, err, addrs[0])
	_, err = brokertest.Launch(brokertest.Config{Ports: ports, Brokers: 3})
	require.ErrorContains(t, err, "2 ports for 3 brokers")
	_, err = brokertest.Launch(brokertest.Config{Ports: ports, InMemory: true})
	require.ErrorContains(t, err, "InMemory")
	first.Close()

	c := brokertest.Start(t, brokertest.Config{Ports: ports})
	require.Equal(t, addrs, c.Addrs())
	c.Restart(2)
	require.Equal(t, addrs, c.Addrs())
}

func TestDeletingWhatRetentionHasAlreadyDeletedSucceeds(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "orders", Settings: map[string]string{"retention.ms": "60000", "segment.ms": "1000"}})
		c.Seed("orders", value("old"))
		c.Seed("orders", broker.Record{Value: []byte("kept"), Time: time.Now().Add(30 * time.Minute)})
		time.Sleep(6 * time.Minute)
		require.Equal(t, []string{"kept"}, values(c.Read("orders")[0]))
		deleted, err := kadm.NewClient(c.Client()).DeleteRecords(t.Context(), kadm.Offsets{"orders": {0: {Topic: "orders", At: 1}}})
		require.NoError(t, err)
		require.NoError(t, deleted["orders"][0].Err)
	})
}

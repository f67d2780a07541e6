package broker_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestABrokerWithNoRoomForTheWriteThatFailedIsFullAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{Brokers: 1, InMemory: true, LogLevel: slog.LevelWarn})
		c.Disk(1).SetCapacity(8 << 20)
		c.CreateTopic(broker.Topic{Name: "t"})
		for range 30 {
			c.Seed("t", valued(bigValue)...)
		}
		c.Disk(1).SetCapacity(c.Disk(1).Used() + 700<<10)
		c.Restart(1)
		require.False(t, c.Broker(1).Stats().DiskFull, "a small disk is not a full one")

		c.Disk(1).SetCapacity(c.Disk(1).Used() + 400<<10)
		require.ErrorContains(t, produceSoon(t, c.Broker(1), "t", strings.Repeat("x", 900<<10)), "the disk is full")
		require.True(t, c.Broker(1).Stats().DiskFull)
		c.Restart(1)
		require.True(t, c.Broker(1).Stats().DiskFull)

		waysToFreeSpace["a lower retention"](t, c, kadm.NewClient(c.Client()))
		time.Sleep(soon)
		requireWholeReserve(t, c, 1)
	})
}

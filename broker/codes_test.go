package broker_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestTheTimeoutOfAProduceCoversOnlyTheFollowers(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "alone", Assignment: []ids{{1}}})
		conn := dialLeader(t, c)
		withoutTimeout := func(topic string) []int16 {
			req := produceRequest(t, topic, "v")
			req.TimeoutMillis = 0
			return conn.results(req)
		}
		syncs := make(chan struct{}, 100)
		c.Disk(1).Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpSync && (strings.Contains(call.Name, "alone-0") || strings.HasSuffix(call.Name, ".wal")) {
				time.Sleep(time.Millisecond)
				select {
				case syncs <- struct{}{}:
				default:
				}
			}
			return nil
		})
		for range 50 {
			require.Equal(t, []int16{0}, withoutTimeout("alone"))
		}
		require.GreaterOrEqual(t, len(syncs), 50, "each was answered only after a slow sync")
		require.Len(t, c.Read("alone")[0], 50)

		c.Cut(1, 3)
		require.Equal(t, []int16{kerr.RequestTimedOut.Code}, withoutTimeout("t"))
	})
}

func TestOldClientsAreNotSentAStorageError(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "alone", Assignment: []ids{{1}}})
		produce(t, c.Broker(1), "alone", valued("a")...)
		c.Disk(1).Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpRead && (strings.Contains(call.Name, "alone-0") || strings.HasSuffix(call.Name, ".wal")) {
				return syscall.EIO
			}
			return nil
		})
		conn := dialLeader(t, c)
		for version, want := range map[int16]*kerr.Error{
			4: kerr.NotLeaderForPartition, 5: kerr.NotLeaderForPartition, 6: kerr.KafkaStorageError, 11: kerr.KafkaStorageError,
		} {
			req := fetchRequest(0, 0, 1)
			req.Version, req.Topics[0].Topic = version, "alone"
			req.Topics[0].Partitions[0].PartitionMaxBytes = 1 // so that a header must be read
			require.Equal(t, want.Code, exchange[*kmsg.FetchResponse](conn, req).Topics[0].Partitions[0].ErrorCode, "version %d", version)
		}
	})
}

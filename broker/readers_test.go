package broker_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// A stuck reader holds the oldest segment, which the writer goes on to fill, roll and delete.
func TestAReaderThatIsStuckHoldsUpNoWriter(t *testing.T) {
	for name, onDisk := range map[string]bool{"on the disk": true, "on its connection": false} {
		t.Run(name, func(t *testing.T) {
			settings := map[string]string{"log.segment.bytes": "2097152", "log.retention.bytes": "2097152", "log.retention.check.interval.ms": "1000"}
			inCluster(t, brokertest.Config{Settings: settings}, func(t *testing.T, c *brokertest.Cluster) {
				leader, records := c.Broker(1), bulk()
				produce(t, leader, "t", records[:900]...)
				synctest.Wait()

				var stalled atomic.Bool
				spin := make(chan struct{})
				resume := sync.OnceFunc(func() { close(spin) })
				defer resume()
				c.Disk(1).Intercept(func(call vfs.Call) error {
					if onDisk && call.Op == vfs.OpRead && strings.HasSuffix(call.Name, ".log") && !stalled.Swap(true) {
						<-spin
					}
					return nil
				})
				asked := kmsg.NewFetchRequestTopicPartition()
				asked.PartitionMaxBytes = 1 << 20
				fetch := kmsg.NewPtrFetchRequest()
				fetch.Version, fetch.Topics = 11, []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
				reader := dialRaw(t, c.Dial, leader.Addr())
				reader.send(frame(fetch, 1))
				synctest.Wait()
				require.Equal(t, onDisk, stalled.Load())

				produce(t, leader, "t", records...)
				time.Sleep(time.Minute)
				for _, err := range leader.Records(t.Context(), "t", 0, 0) {
					require.ErrorIs(t, err, kerr.OffsetOutOfRange)
				}
				produce(t, leader, "t", broker.Record{})

				resume()
				resp := &kmsg.FetchResponse{Version: fetch.Version}
				reader.receive(resp)
				require.Greater(t, len(resp.Topics[0].Partitions[0].RecordBatches), 900<<10)
			})
		})
	}
}

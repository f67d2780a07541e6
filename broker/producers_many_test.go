package broker_test

import (
	"flag"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/log/record"
)

var producerPartitions = flag.Int("producer-partitions", 10, "how many partitions TestThreeHundredProducersRetryOnEveryPartition writes to")

// A broker is meant to take this load with -producer-partitions 2000.
func TestThreeHundredProducersRetryOnEveryPartition(t *testing.T) {
	const producers = 300
	b := start(t, broker.Config{Listen: "127.0.0.1:0"})
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t", Partitions: int32(*producerPartitions)}))
	conn := dialRaw(t, new(net.Dialer).DialContext, b.Addr())
	ids := make([]int64, producers)
	for i := range ids {
		conn.send(frame(&kmsg.InitProducerIDRequest{Version: 1}, 0))
		resp := kmsg.InitProducerIDResponse{Version: 1}
		conn.receive(&resp)
		require.Zero(t, resp.ErrorCode)
		ids[i] = resp.ProducerID
	}

	// Each retry is sent once every producer has written, and must get its original's offset.
	for _, round := range []string{"first", "retry"} {
		for offset, id := range ids {
			batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now(), Producer: &record.Producer{ID: id}}, valued("v")...)
			require.NoError(t, err)
			req := produceRequest(t, "t", "")
			req.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, *producerPartitions)
			for i := range req.Topics[0].Partitions {
				req.Topics[0].Partitions[i] = kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: batch}
			}
			conn.send(frame(req, 0))
			resp := kmsg.ProduceResponse{Version: 7}
			conn.receive(&resp)
			require.Len(t, resp.Topics[0].Partitions, *producerPartitions)
			for _, p := range resp.Topics[0].Partitions {
				if p.ErrorCode != 0 || p.BaseOffset != int64(offset) {
					t.Fatalf("%s of producer %d on partition %d: error %d, offset %d", round, offset, p.Partition, p.ErrorCode, p.BaseOffset)
				}
			}
		}
	}
}

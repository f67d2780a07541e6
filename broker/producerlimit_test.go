package broker_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log/record"
)

func TestANewProducerPastTheLimitIsPutOffAndNobodyIsForgotten(t *testing.T) {
	const limit = 20
	limited(t, map[string]string{"producer.max.count": "20"}, func(t *testing.T, c *brokertest.Cluster, logs *logBuffer) {
		from := func(id int64, sequence int32) *kmsg.ProduceRequest {
			batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: id, Sequence: sequence}}, valued("v")...)
			require.NoError(t, err)
			req := produceRequest(t, "t", "")
			req.Topics[0].Partitions[0].Records = batch
			return req
		}
		conn := dialLeader(t, c)
		for id := range int64(limit) {
			require.Equal(t, []int16{0}, conn.results(from(id, 0)))
		}

		// The second batch must not overtake the first, which it could if room came between them.
		conn.send(slices.Concat(frame(from(limit, 0), 0), frame(from(limit, 1), 1)))
		resp := kmsg.ProduceResponse{Version: 7}
		conn.receive(&resp)
		require.Equal(t, kerr.RequestTimedOut.Code, resp.Topics[0].Partitions[0].ErrorCode)
		conn.requireClosedUnanswered()
		require.Contains(t, logs.String(), "producer.max.count")

		time.Sleep(9 * time.Minute)
		conn = dialLeader(t, c)
		for id := range int64(limit) {
			require.Equal(t, []int16{0}, conn.results(from(id, 0)))
		}
		require.Len(t, read(t, c.Broker(1)), limit)

		time.Sleep(2 * time.Minute)
		require.Equal(t, []int16{0}, conn.results(from(limit, 0)))
		require.Len(t, read(t, c.Broker(1)), limit+1)
	})
}

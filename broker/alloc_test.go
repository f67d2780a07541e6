package broker_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/log/record"
)

// exchanger returns a function that sends a request and reads the response, and itself
// allocates nothing.
func exchanger(t *testing.T, addr string, req kmsg.Request) func() (body []byte) {
	conn := dialRaw(t, new(net.Dialer).DialContext, addr)
	request, response := frame(req, 0), make([]byte, 1<<20)
	return func() []byte {
		_, err := conn.Write(request)
		if err == nil {
			_, err = io.ReadFull(conn.Conn, response[:4])
		}
		size := binary.BigEndian.Uint32(response)
		if err == nil {
			_, err = io.ReadFull(conn.Conn, response[:size])
		}
		if err != nil {
			t.Fatal(err)
		}
		return response[4:size]
	}
}

// fewestAllocs discounts background work, and the runs in which a pool was empty, which
// the race detector brings about on purpose.
func fewestAllocs(exchange func() []byte) int {
	fewest := math.Inf(1)
	for range 40 {
		fewest = min(fewest, testing.AllocsPerRun(1, func() { exchange() }))
	}
	return int(fewest)
}

func TestAllocationsPerRequestDoNotDependOnItsRecords(t *testing.T) {
	perProduce, perFetch := 12, 16
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		// The compiler then makes the temporary slice in append(s, make(...)...), as kmsg decodes arrays.
		perProduce, perFetch = perProduce+2, perFetch+2
	}
	b := start(t, broker.Config{Listen: "127.0.0.1:0", Settings: map[string]string{"log.flush.interval.messages": "1000000000"}})
	for _, records := range []int{1, 5000} {
		topic := fmt.Sprint("t", records)
		produce(t, b, topic, valued("first")...)
		batch, err := record.AppendBatch(nil, record.BatchOptions{}, slices.Repeat(valued("value"), records)...)
		require.NoError(t, err)

		write := produceRequest(t, topic, "")
		write.Topics[0].Partitions[0].Records = batch
		exchange, written := exchanger(t, b.Addr(), write), kmsg.ProduceResponse{Version: write.Version}
		require.LessOrEqual(t, fewestAllocs(exchange), perProduce)
		require.NoError(t, written.ReadFrom(exchange()))
		require.Greater(t, written.Topics[0].Partitions[0].BaseOffset, int64(records))

		from := kmsg.NewFetchRequestTopicPartition()
		from.FetchOffset, from.PartitionMaxBytes = 1, int32(len(batch))
		read := kmsg.NewPtrFetchRequest()
		read.Version, read.Topics = 11, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{from}}}
		exchange, fetched := exchanger(t, b.Addr(), read), kmsg.FetchResponse{Version: read.Version}
		require.LessOrEqual(t, fewestAllocs(exchange), perFetch)
		require.NoError(t, fetched.ReadFrom(exchange()))
		require.Len(t, fetched.Topics[0].Partitions[0].RecordBatches, len(batch))
	}
}

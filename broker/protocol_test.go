package broker_test

import (
	"context"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica"
)

// bulk is 4 MiB of records.
func bulk() []broker.Record { return slices.Repeat([]broker.Record{{Value: make([]byte, 1024)}}, 4096) }

func requireSendfile(t *testing.T, b *broker.Broker, atLeast int64) {
	t.Helper()
	require.Eventually(t, func() bool { return b.Stats().SendfileBytes+b.Stats().CopiedBytes >= atLeast }, time.Minute, time.Millisecond)
	if runtime.GOOS == "linux" {
		require.Greater(t, b.Stats().SendfileBytes, 100*b.Stats().CopiedBytes)
	}
}

func TestBulkFetchesLeaveBySendfileOverTCPAndAreCopiedInMemory(t *testing.T) {
	b := start(t, broker.Config{Listen: ":0"})
	produce(t, b, "t", bulk()...)
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.ConsumeTopics("t"))
	require.NoError(t, err)
	defer client.Close()
	for n := 0; n < len(bulk()); {
		fetches := client.PollFetches(t.Context())
		require.NoError(t, fetches.Err())
		n += fetches.NumRecords()
	}
	size := b.Stats().Replicas[0].Size
	requireSendfile(t, b, size)

	before := b.Stats()
	require.Len(t, read(t, b), len(bulk()))
	require.NoError(t, b.Close())
	require.Equal(t, before.SendfileBytes, b.Stats().SendfileBytes)
	require.Equal(t, before.CopiedBytes+size, b.Stats().CopiedBytes)
}

func TestFollowersAreServedBySendfile(t *testing.T) {
	store := local.New()
	t.Cleanup(func() { _ = store.Close() })
	var brokers []*broker.Broker
	for id := range brokerkit.BrokerID(2) {
		brokers = append(brokers, start(t, broker.Config{ID: id, Listen: ":0", Store: store}))
		require.NoError(t, brokers[id].Ready(t.Context()))
	}
	require.NoError(t, brokers[0].CreateTopic(t.Context(), broker.Topic{Name: "t", Assignment: []ids{{0, 1}}}))
	produce(t, brokers[1], "t", bulk()...)
	requireSendfile(t, brokers[0], 4<<20)
}

func TestPipelinedProducesShareASyncAndAreAnsweredInOrder(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{1}}})
		c.Seed("u", valued("first")...)
		synctest.Wait() // for the write-ahead log, whose creation takes syncs too
		gate, syncs := make(chan struct{}), new(atomic.Int64)
		c.Disk(1).Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpSync && (strings.HasSuffix(call.Name, ".log") || strings.HasSuffix(call.Name, ".wal")) {
				syncs.Add(1)
				<-gate
			}
			return nil
		})
		conn := dialRaw(t, c.Dial, c.Addrs()[0])
		for i := range int32(20) {
			conn.send(frame(produceRequest(t, "t", strings.Repeat("x", 1<<19>>i)), i))
		}
		latest := &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1}}},
		}}
		conn.send(frame(latest, 20))
		synctest.Wait()
		status := replicaOf(c.Broker(1))
		close(gate)
		require.Equal(t, []int64{0, 20}, []int64{status.HighWatermark, status.End})

		for i := range int32(20) {
			resp := &kmsg.ProduceResponse{Version: 7}
			require.Equal(t, i, conn.receive(resp))
			require.EqualValues(t, i, resp.Topics[0].Partitions[0].BaseOffset)
		}
		resp := &kmsg.ListOffsetsResponse{Version: 1}
		conn.receive(resp)
		require.EqualValues(t, 20, resp.Topics[0].Partitions[0].Offset)
		require.LessOrEqual(t, syncs.Load(), int64(2))
	})
}

func TestAMalformedFrameClosesOnlyItsConnection(t *testing.T) {
	b := start(t, broker.Config{Listen: ":0"})
	produce(t, b, "t", valued("first")...)
	dial := new(net.Dialer).DialContext
	bystander := dialRaw(t, dial, b.Addr())
	whole := frame(produceRequest(t, "t", "never"), 0)
	for name, data := range map[string][]byte{
		"negative size": {0xff, 0xff, 0xff, 0xff, 0, 0},
		"huge size":     {0x7f, 0xff, 0xff, 0xff, 0, 0},
		"HTTP":          []byte("GET / HTTP/1.1\r\n\r\n"),
		"short header":  {0, 0, 0, 6, 0, 3, 0, 1, 0, 0},
		"unknown API":   {0, 0, 0, 10, 0x03, 0xe7, 0, 0, 0, 0, 0, 1, 0xff, 0xff},
		"old version":   frame(&kmsg.ProduceRequest{Version: 2}, 0),
		"short body":    append([]byte{0, 0, 0, 40}, whole[4:44]...),
	} {
		conn := dialRaw(t, dial, b.Addr())
		conn.send(slices.Concat(frame(&kmsg.MetadataRequest{Version: 1}, 7), data))
		require.EqualValues(t, 7, conn.receive(&kmsg.MetadataResponse{Version: 1}), "%s: the request before it is answered", name)
		rest, _ := io.ReadAll(conn)
		require.Empty(t, rest, name)

		bystander.send(frame(&kmsg.MetadataRequest{Version: 1}, 8))
		require.EqualValues(t, 8, bystander.receive(&kmsg.MetadataResponse{Version: 1}), name)
	}
	require.Equal(t, []string{"first"}, valuesOf(read(t, b)))
}

func TestAnInterceptorCanChangeAnswerOrAmendAndItsPanicCostsOneConnection(t *testing.T) {
	b := start(t, broker.Config{Intercept: func(_ context.Context, req broker.Request) (v broker.Verdict) {
		produce, ok := req.Body.(*kmsg.ProduceRequest)
		if !ok {
			return v
		}
		switch topic := &produce.Topics[0].Topic; *topic {
		case "alias":
			*topic = "t"
			v.Amend = func(resp kmsg.Response) { resp.(*kmsg.ProduceResponse).Topics[0].Topic = "alias" }
		case "answered":
			v.Response = &kmsg.ProduceResponse{ThrottleMillis: 5}
		case "bug":
			panic("a bug in the hook")
		}
		return v
	}})
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t"}))
	conn, resp := dialRaw(t, b.Dial, b.Addr()), &kmsg.ProduceResponse{Version: 7}
	for i, topic := range []string{"alias", "answered", "bug"} {
		conn.send(frame(produceRequest(t, topic, topic), int32(i)))
	}
	require.Zero(t, conn.receive(resp))
	require.Equal(t, "alias", resp.Topics[0].Topic)
	require.EqualValues(t, 1, conn.receive(resp))
	require.EqualValues(t, 5, resp.ThrottleMillis)
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	require.Equal(t, []string{"alias"}, valuesOf(read(t, b)))
}

// franz-go fails a produce if a new connection ends in EOF, and retries after a reset.
func TestAStoppingBrokerResetsNewConnections(t *testing.T) {
	b := start(t, broker.Config{Listen: ":0"})
	dial := new(net.Dialer).DialContext
	fresh, settled := dialRaw(t, dial, b.Addr()), dialRaw(t, dial, b.Addr())
	fresh.send(frame(&kmsg.ApiVersionsRequest{}, 0))
	fresh.receive(&kmsg.ApiVersionsResponse{})
	for range 2 { // the second answer shows that the first has been noted
		settled.send(frame(&kmsg.MetadataRequest{Version: 1}, 0))
		settled.receive(&kmsg.MetadataResponse{Version: 1})
	}
	require.NoError(t, b.Close())
	_, err := io.ReadAll(fresh)
	require.ErrorAs(t, err, new(*os.SyscallError))
	_, err = io.ReadAll(settled)
	require.NoError(t, err)
}

// replicaOf returns the status of a broker's replica of topic t.
func replicaOf(b *broker.Broker) replica.Status {
	all := b.Stats().Replicas
	return all[slices.IndexFunc(all, func(s replica.Status) bool { return s.Topic == "t" })]
}

func TestAStoppingBrokerResetsNewConnectionsInMemoryToo(t *testing.T) {
	b := start(t, broker.Config{})
	conn := dialRaw(t, b.Dial, b.Addr())
	require.NoError(t, b.Close())
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

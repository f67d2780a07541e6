package broker_test

import (
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log/record"
)

// limited is inCluster with some settings, and the brokers' log.
func limited(t *testing.T, settings map[string]string, test func(*testing.T, *brokertest.Cluster, *logBuffer)) {
	logs := new(logBuffer)
	cfg := brokertest.Config{Settings: settings, Configure: func(cfg *broker.Config) { cfg.Logger = logs.logger() }}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) { test(t, c, logs) })
}

func dialLeader(t *testing.T, c *brokertest.Cluster) rawConn { return dialRaw(t, c.Dial, c.Addrs()[0]) }

func (c rawConn) requireClosedUnanswered() {
	c.t.Helper()
	answer, _ := io.ReadAll(c)
	require.Empty(c.t, answer)
}

// results sends a Produce and returns the code for each partition.
func (c rawConn) results(req *kmsg.ProduceRequest) (codes []int16) {
	c.t.Helper()
	resp := kmsg.ProduceResponse{Version: req.Version}
	c.send(frame(req, 0))
	c.receive(&resp)
	for _, p := range resp.Topics[0].Partitions {
		codes = append(codes, p.ErrorCode)
	}
	return codes
}

func fetchRequest(offset int64, wait time.Duration, partitions int32) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxWaitMillis, req.Topics = 11, 1, int32(wait.Milliseconds()), []kmsg.FetchRequestTopic{{Topic: "t"}}
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 10<<20
	req.Topics[0].Partitions = slices.Repeat([]kmsg.FetchRequestTopicPartition{p}, int(partitions))
	return req
}

func TestARequestPastALimitIsClosedAtOnceAndTheLogNamesTheSetting(t *testing.T) {
	settings := map[string]string{"socket.request.max.bytes": "500000", "request.max.elements": "1000", "request.max.memory.bytes": "1048576"}
	limited(t, settings, func(t *testing.T, c *brokertest.Cluster, logs *logBuffer) {
		topic := []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t"}}
		quoted := []kmsg.DeleteRecordsRequestTopic{{Topic: strings.Repeat("n", 30_000), Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 100)}}
		for line, req := range map[string]kmsg.Request{
			`socket.request.max.bytes is 500000`:                            produceRequest(t, "t", strings.Repeat("v", 500_000)),
			`DescribeGroups .*request.max.elements, which is 1000`:          &kmsg.DescribeGroupsRequest{Groups: make([]string, 1001)},
			`DescribeConfigs: .*request.max.memory.bytes, which is 1048576`: &kmsg.DescribeConfigsRequest{Version: 1, Resources: slices.Repeat(topic, 1000)},
			`DeleteRecords: .*request.max.memory.bytes`:                     &kmsg.DeleteRecordsRequest{Topics: quoted},
		} {
			conn, began := dialLeader(t, c), time.Now()
			_, _ = conn.Write(frame(req, 0))
			conn.requireClosedUnanswered()
			require.Zero(t, time.Since(began))
			require.Regexp(t, line, logs.String())
		}
		conn, resp := dialLeader(t, c), kmsg.DescribeGroupsResponse{}
		conn.send(frame(&kmsg.DescribeGroupsRequest{Groups: make([]string, 1000)}, 0))
		conn.receive(&resp)
		require.Len(t, resp.Groups, 1000)
	})
}

func TestRequestsLargerThanTheWholeBudgetAreServedInTurn(t *testing.T) {
	settings := map[string]string{"queued.max.request.bytes": "1", "message.max.bytes": "5000000"}
	limited(t, settings, func(t *testing.T, c *brokertest.Cluster, logs *logBuffer) {
		var pipeline []byte
		for _, size := range []int{3 << 20, 10, 20_000, 20_000, 1 << 20} {
			pipeline = append(pipeline, frame(produceRequest(t, "t", strings.Repeat("v", size)), 0)...)
		}
		conns := []rawConn{dialLeader(t, c), dialLeader(t, c), dialLeader(t, c)}
		for _, conn := range conns {
			go conn.Write(pipeline) //nolint:errcheck // the responses show how it went
		}
		for _, conn := range slices.Repeat(conns, 5) {
			resp := kmsg.ProduceResponse{Version: 7}
			conn.receive(&resp)
			require.Zero(t, resp.Topics[0].Partitions[0].ErrorCode)
		}
		require.Len(t, read(t, c.Broker(2)), 15)
		require.NotContains(t, logs.String(), "has stalled")
	})
}

func TestStalledClientsHoldUpNeitherAProducerNorReplication(t *testing.T) {
	for name, sent := range map[string][]byte{
		"tricklers":    append(kbin.AppendInt32(nil, 1<<20), make([]byte, 10_000)...),
		"deaf readers": bytes.Repeat(frame(fetchRequest(0, 0, 1), 0), 3),
	} {
		t.Run(name, func(t *testing.T) {
			limited(t, map[string]string{"queued.max.request.bytes": "2097152"}, func(t *testing.T, c *brokertest.Cluster, logs *logBuffer) {
				large := produceRequest(t, "t", strings.Repeat("v", 900_000))
				require.Equal(t, []int16{0}, dialLeader(t, c).results(large))
				var stalled []rawConn
				for range 50 {
					stalled = append(stalled, dialLeader(t, c))
					stalled[len(stalled)-1].send(sent)
				}
				synctest.Wait()

				began := time.Now()
				require.Equal(t, []int16{0}, dialLeader(t, c).results(produceRequest(t, "t", "small")))
				require.Zero(t, time.Since(began))
				require.Equal(t, []int16{0}, dialLeader(t, c).results(large))
				require.Less(t, time.Since(began), 5*time.Second, "it waits for an eviction at each step, and not for the backlog")
				require.Contains(t, logs.String(), "others wait for its share of queued.max.request.bytes")
				require.Zero(t, c.Broker(1).Stats().ISRShrinks)
			})
		})
	}
}

func TestAWaitingFetchIsAnsweredEarlyWhenOthersNeedItsMemory(t *testing.T) {
	limited(t, map[string]string{"queued.max.request.bytes": "260000"}, func(t *testing.T, c *brokertest.Cluster, logs *logBuffer) {
		waiting, began := dialLeader(t, c), time.Now()
		req := fetchRequest(0, time.Hour, 100)
		req.MinBytes = 1 << 20
		waiting.send(frame(req, 0))
		synctest.Wait()
		dialLeader(t, c).send(append(kbin.AppendInt32(nil, 1<<20), make([]byte, 10_000)...)) // takes the place past the limit
		synctest.Wait()
		require.Equal(t, []int16{0}, dialLeader(t, c).results(produceRequest(t, "t", strings.Repeat("v", 100_000))))
		waiting.receive(&kmsg.FetchResponse{Version: 11})
		require.Less(t, time.Since(began), time.Second)
		require.NotContains(t, logs.String(), "has stalled")
	})
}

func TestClientsCannotTakeTheConnectionsOfBrokersOrOfTheProgram(t *testing.T) {
	limited(t, map[string]string{"max.connections": "3"}, func(t *testing.T, c *brokertest.Cluster, logs *logBuffer) {
		var seated rawConn
		for range 3 {
			seated = dialLeader(t, c)
			require.Equal(t, []int16{0}, seated.results(produceRequest(t, "t", "seated")))
		}
		for range 300 { // more than may be on trial
			dialLeader(t, c)
		}
		late := dialLeader(t, c)
		late.send(frame(kmsg.NewPtrApiVersionsRequest(), 0))
		_, err := late.Read(make([]byte, 1))
		require.ErrorIs(t, err, syscall.ECONNRESET)
		require.Contains(t, logs.String(), "max.connections, which is 3")

		c.Crash(2)
		c.Restart(2)
		produce(t, c.Broker(1), "t", valued("own")...)
		c.WaitISR("t", 0, 1, 2, 3)

		require.NoError(t, seated.Close())
		synctest.Wait()
		require.Equal(t, []int16{0}, dialLeader(t, c).results(produceRequest(t, "t", "in its place")))
	})
}

func TestALoneBrokerRefusesAConnectionPastTheLimitAtOnce(t *testing.T) {
	logs := new(logBuffer)
	b := start(t, broker.Config{Listen: ":0", Logger: logs.logger(), Settings: map[string]string{"max.connections": "1"}})
	dialRaw(t, new(net.Dialer).DialContext, b.Addr())
	late, err := net.Dial("tcp", b.Addr())
	if err == nil {
		defer late.Close()
		_, err = late.Read(make([]byte, 1))
	}
	require.Error(t, err)
	require.Eventually(t, func() bool { return strings.Contains(logs.String(), "max.connections, which is 1") }, time.Minute, time.Millisecond)
}

func TestOneProduceCanHoldOnlyAFewBombs(t *testing.T) {
	const limit, partitions = 112 << 20, 4
	limited(t, map[string]string{"message.max.decompressed.bytes": "117440512"}, func(t *testing.T, c *brokertest.Cluster, _ *logBuffer) {
		c.CreateTopic(broker.Topic{Name: "wide", Assignment: slices.Repeat([]ids{{1}}, partitions)})
		send := func(batch []byte) []int16 {
			req := produceRequest(t, "wide", "")
			req.Topics[0].Partitions = nil
			for p := range int32(partitions) {
				req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch})
			}
			return dialLeader(t, c).results(req)
		}
		zeros := func(n int) []byte {
			batch, err := record.AppendBatch(nil, record.BatchOptions{Codec: record.Zstd}, broker.Record{Value: make([]byte, n)})
			require.NoError(t, err)
			return batch
		}
		require.Equal(t, []int16{0, 0, 0, 0}, send(zeros(3<<20)), "a batch too large for the first lane takes the next")

		// A zstd frame that states its size is refused for that, which spares the test the work.
		bomb := slices.Concat(zeros(1)[:record.HeaderSize], []byte{0x28, 0xb5, 0x2f, 0xfd, 0x80, 0, 1, 0, 0, limit >> 24, 1, 0, 0})
		kbin.AppendInt32(bomb[:8], int32(len(bomb)-12))
		resealBatch(bomb)
		tooLarge, again := kerr.MessageTooLarge.Code, kerr.RequestTimedOut.Code
		require.Equal(t, []int16{tooLarge, tooLarge, again, again}, send(bomb))
	})
}

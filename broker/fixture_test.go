package broker_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log/record"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type ids = []brokerkit.BrokerID

// start runs a lone broker, in a temporary directory unless one is given.
func start(t *testing.T, cfg broker.Config) *broker.Broker {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	b, err := broker.Start(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return b
}

// inCluster runs a test on synctest's clock, with a topic "t" on brokers 1, 2 and 3.
func inCluster(t *testing.T, cfg brokertest.Config, test func(*testing.T, *brokertest.Cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg.Brokers, cfg.InMemory = max(cfg.Brokers, 3), true
		c := brokertest.Start(t, cfg)
		c.CreateTopic(broker.Topic{Name: "t", Assignment: []ids{{1, 2, 3}}})
		test(t, c)
	})
}

func valued(values ...string) (records []broker.Record) {
	for _, v := range values {
		records = append(records, broker.Record{Value: []byte(v)})
	}
	return records
}

func valuesOf(records []broker.Record) (values []string) {
	for _, r := range records {
		values = append(values, string(r.Value))
	}
	return values
}

func produce(t *testing.T, b *broker.Broker, topic string, records ...broker.Record) []broker.Receipt {
	t.Helper()
	receipts, err := b.Produce(t.Context(), topic, records...)
	require.NoError(t, err)
	return receipts
}

func read(t *testing.T, b *broker.Broker) (records []broker.Record) {
	t.Helper()
	for r, err := range b.Records(t.Context(), "t", 0, broker.Earliest) {
		require.NoError(t, err)
		records = append(records, r)
	}
	return records
}

// rawConn sends requests exactly as given, at versions that are not flexible.
type rawConn struct {
	net.Conn
	t *testing.T
}

func dialRaw(t *testing.T, dial func(context.Context, string, string) (net.Conn, error), addr string) rawConn {
	t.Helper()
	conn, err := dial(t.Context(), "tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return rawConn{conn, t}
}

func frame(req kmsg.Request, correlationID int32) []byte {
	return kmsg.NewRequestFormatter().AppendRequest(nil, req, correlationID)
}

func (c rawConn) send(data []byte) {
	c.t.Helper()
	_, err := c.Write(data)
	require.NoError(c.t, err)
}

func (c rawConn) receive(resp kmsg.Response) (correlationID int32) {
	c.t.Helper()
	var head [8]byte
	_, err := io.ReadFull(c, head[:])
	require.NoError(c.t, err)
	body := make([]byte, binary.BigEndian.Uint32(head[:])-4)
	_, err = io.ReadFull(c, body)
	require.NoError(c.t, err)
	require.NoError(c.t, resp.ReadFrom(body))
	return int32(binary.BigEndian.Uint32(head[4:]))
}

func produceRequest(t *testing.T, topic, value string) *kmsg.ProduceRequest {
	batch, err := record.AppendBatch(nil, record.BatchOptions{}, valued(value)...)
	require.NoError(t, err)
	return &kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
	}}
}

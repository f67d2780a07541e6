package broker_test

import (
	"errors"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/wiring"
)

// beginWriting leaves a transaction open, with one record in t-0.
func beginWriting(t *testing.T, client *kgo.Client, value string) {
	t.Helper()
	require.NoError(t, client.BeginTransaction())
	require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte(value)}).FirstErr())
}

func collectValues(t *testing.T, records iter.Seq2[broker.Record, error]) (values string) {
	t.Helper()
	for r, err := range records {
		require.NoError(t, err)
		values += string(r.Value)
	}
	return values
}

// transactionalProduce is a request of the older protocol for t-0.
func transactionalProduce(t *testing.T, id string, from record.Producer) *kmsg.ProduceRequest {
	from.Transactional = true
	batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: &from}, valued("v")...)
	require.NoError(t, err)
	req := produceRequest(t, "t", "")
	req.TransactionID = &id
	req.Topics[0].Partitions[0].Records = batch
	return req
}

func (c rawConn) produceOutcome() error {
	resp := &kmsg.ProduceResponse{Version: 7}
	c.receive(resp)
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func TestGoReadersSeeOnlyCommittedTransactions(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		b, client := c.Broker(2), c.Client(kgo.TransactionalID("x"))
		beginWriting(t, client, "a")
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryAbort))
		beginWriting(t, client, "b")
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
		beginWriting(t, client, "c")
		c.Seed("t", valued("d")...)

		require.Equal(t, []string{"b"}, valuesOf(c.Read("t")[0]))
		require.Equal(t, "abcd", collectValues(t, b.RecordsUncommitted(t.Context(), "t", 0, broker.Earliest)))
		require.Empty(t, collectValues(t, b.Records(t.Context(), "t", 0, 5)), "an offset behind an open transaction is in range")

		followed := make(chan string, 8)
		go func() {
			for r, err := range b.Follow(t.Context(), "t", 0, broker.Earliest) {
				if err == nil {
					followed <- string(r.Value)
				}
			}
		}()
		require.Equal(t, "b", <-followed)
		synctest.Wait()
		require.Empty(t, followed)
		ended := time.Now()
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryAbort))
		require.Equal(t, "d", <-followed)
		require.Less(t, time.Since(ended), time.Second, "the marker wakes a fetch that waits")
	})
}

func TestAToolFindsAndAbortsAnOpenTransaction(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		beginWriting(t, c.Client(kgo.TransactionalID("x")), "a")
		c.Seed("t", valued("b")...)
		tool := c.Client().Broker(1)
		described, err := (&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "t", Partitions: []int32{0}}}}).RequestWith(t.Context(), tool)
		require.NoError(t, err)
		producers := described.Topics[0].Partitions[0].ActiveProducers
		p := producers[slices.IndexFunc(producers, func(p kmsg.DescribeProducersResponseTopicPartitionActiveProducer) bool {
			return p.CurrentTxnStartOffset == 0
		})]

		abort := &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.ProducerID, ProducerEpoch: int16(p.ProducerEpoch), Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{0, 9}}},
		}}}
		written, err := abort.RequestWith(t.Context(), tool)
		require.NoError(t, err)
		results := written.Markers[0].Topics[0].Partitions
		require.Equal(t, []int16{0, kerr.UnknownTopicOrPartition.Code}, []int16{results[0].ErrorCode, results[1].ErrorCode})
		require.Equal(t, []string{"b"}, valuesOf(c.Read("t")[0]))
	})
}

func TestPipelinedBatchesStayInOrderWhenTheCoordinatorCannotBeAsked(t *testing.T) {
	cfg := brokertest.Config{Settings: map[string]string{"transaction.state.log.num.partitions": "1"}}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		client := c.Client()
		init, err := (&kmsg.InitProducerIDRequest{TransactionalID: new("x"), TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}).RequestWith(t.Context(), client)
		require.NoError(t, err)
		require.Zero(t, init.ErrorCode)
		c.MoveLeader(wiring.TransactionsTopic, 0, 2)
		conn := dialRaw(t, c.Dial, c.Broker(1).Addr())
		send := func(sequence int32) {
			conn.send(frame(transactionalProduce(t, "x", record.Producer{ID: init.ProducerID, Epoch: init.ProducerEpoch, Sequence: sequence}), 0))
		}
		added, err := (&kmsg.AddPartitionsToTxnRequest{
			TransactionalID: "x", ProducerID: init.ProducerID, ProducerEpoch: init.ProducerEpoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{0}}},
		}).RequestWith(t.Context(), client)
		require.NoError(t, err)
		require.Zero(t, added.Topics[0].Partitions[0].ErrorCode)

		c.Cut(1, 2)
		send(0)
		require.ErrorIs(t, conn.produceOutcome(), kerr.NotEnoughReplicas)
		c.Heal()
		c.WaitISR("t", 0, 1, 2, 3)
		send(1)
		require.ErrorIs(t, conn.produceOutcome(), kerr.OutOfOrderSequenceNumber)
		for sequence := range int32(3) {
			send(sequence)
		}
		for range 3 {
			require.NoError(t, conn.produceOutcome())
		}
	})
}

func TestATransactionalBatchNeedsTheRightToItsID(t *testing.T) {
	b := start(t, broker.Config{Listen: "127.0.0.1:0", Security: broker.Security{Authenticator: anyPassword}, Authorizer: auth.ACLs{}})
	produce(t, b, "t", valued("a")...)
	rule := may(brokerkit.OpWrite, theTopic)
	rule.Principal = "User:ann"
	refusals, err := b.Controller().AddACLs(t.Context(), []brokerkit.ACL{rule})
	require.NoError(t, errors.Join(append(refusals, err)...))
	for _, req := range []*kmsg.ProduceRequest{produceRequest(t, "t", "b"), transactionalProduce(t, "x", record.Producer{ID: 7})} {
		resp, err := ask(t, b, "ann", req)
		require.NoError(t, err)
		require.Equal(t, req.TransactionID != nil, refused(resp))
	}
	require.Equal(t, []string{"a", "b"}, valuesOf(read(t, b)))
}

func TestReadIncludesATransactionWhoseCommitHasReturned(t *testing.T) {
	cfg := brokertest.Config{Settings: map[string]string{"transaction.state.log.num.partitions": "1"}}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		client := c.Client(kgo.TransactionalID("x"))
		beginWriting(t, client, "a")
		c.Disk(3).Intercept(func(call vfs.Call) error {
			if ext := filepath.Ext(call.Name); call.Op == vfs.OpSync && (ext == ".log" || ext == ".wal") {
				time.Sleep(100 * time.Millisecond) // on synctest's clock
			}
			return nil
		})
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
		require.Zero(t, replicaOf(c.Broker(1)).LastStable, "the marker is still on its way")
		require.Equal(t, []string{"a"}, valuesOf(c.Read("t")[0]))
	})
}

func TestCommittedFetchesLeaveBySendfile(t *testing.T) {
	b := start(t, broker.Config{Listen: "127.0.0.1:0", Settings: map[string]string{"transaction.state.log.num.partitions": "1"}})
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.AllowAutoTopicCreation(), kgo.TransactionalID("x"),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	require.NoError(t, err)
	defer client.Close()
	const size = 900 << 10
	for _, value := range []string{"a", "b", "c"} {
		beginWriting(t, client, strings.Repeat(value, size))
		require.NoError(t, client.EndTransaction(t.Context(), value != "b"))
	}

	consumer, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	require.NoError(t, err)
	defer consumer.Close()
	var got []byte
	for len(got) < 2 {
		fetches := consumer.PollFetches(t.Context())
		require.NoError(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, r.Value[0]) })
	}
	require.Equal(t, "ac", string(got))
	requireSendfile(t, b, 3*size)
}

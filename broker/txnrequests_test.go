package broker_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/log/record"
)

func TestABatchWhosePartitionAppearsDuringItsRequestCanBeSentAgain(t *testing.T) {
	t.Parallel()
	started := make(chan *broker.Broker, 1)
	createLate := sync.OnceFunc(func() { assert.NoError(t, (<-started).CreateTopic(t.Context(), broker.Topic{Name: "late"})) })
	b := start(t, broker.Config{
		Listen: "127.0.0.1:0", Settings: map[string]string{"transaction.state.log.num.partitions": "1"},
		Authorizer: auth.AuthorizerFunc(func(_ context.Context, action auth.Action) bool {
			if action.Operation == brokerkit.OpWrite && action.Resource.Name == "t" {
				createLate()
			}
			return true
		}),
	})
	started <- b
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t"}))
	client, err := b.Client(kgo.TransactionalID("x"))
	require.NoError(t, err)
	defer client.Close()
	id, epoch, err := client.ProducerID(t.Context())
	require.NoError(t, err)

	req := transactionalProduce(t, "x", record.Producer{ID: id, Epoch: epoch})
	req.Version = 12
	req.Topics = append(req.Topics, req.Topics[0])
	req.Topics[0].Topic = "late"
	for _, want := range []error{kerr.UnknownTopicOrPartition, nil} {
		resp, err := ask(t, b, "", req)
		require.NoError(t, err)
		require.ErrorIs(t, kerr.ErrorForCode(resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode), want)
	}
}

func TestNoMarkerIsWrittenBeforeFormatTwo(t *testing.T) {
	t.Parallel()
	store := local.New()
	t.Cleanup(func() { _ = store.Close() })
	_, err := store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: []byte("1")}}})
	require.NoError(t, err)
	b := start(t, broker.Config{Store: store, Listen: "127.0.0.1:0", Settings: map[string]string{"default.replication.factor": "1"}})
	require.NoError(t, b.Ready(t.Context()))
	produce(t, b, "t", valued("a")...)

	resp, err := ask(t, b, "", &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: 7, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: []int32{0}}},
	}}})
	require.NoError(t, err)
	code := resp.(*kmsg.WriteTxnMarkersResponse).Markers[0].Topics[0].Partitions[0].ErrorCode
	require.ErrorIs(t, kerr.ErrorForCode(code), kerr.UnsupportedVersion)
	require.EqualValues(t, 1, produce(t, b, "t", valued("b")...)[0].Offset)
}

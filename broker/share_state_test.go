package broker_test

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/wiring"
)

func TestShareStateWaitsForFormat2AndThenNeedsNoSettings(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"}
	require.NoError(t, start(t, cfg).Close())
	store, err := local.Open(filepath.Join(cfg.Dir, "metadata.db"))
	require.NoError(t, err)
	_, err = store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: []byte("1")}}})
	require.NoError(t, errors.Join(err, store.Close()))

	b := start(t, cfg)
	topic, err := b.Controller().EnsureTopic(t.Context(), controller.TopicSpec{Name: "t", Partitions: 1})
	require.NoError(t, err)
	find := func() kmsg.FindCoordinatorResponseCoordinator {
		key := share.Key{Group: "g", TopicID: topic.ID}
		resp, err := ask(t, b, "", &kmsg.FindCoordinatorRequest{Version: 6, CoordinatorType: 2, CoordinatorKeys: []string{key.String()}})
		require.NoError(t, err)
		return resp.(*kmsg.FindCoordinatorResponse).Coordinators[0]
	}
	initialize := func(id brokerkit.TopicID) error {
		resp, err := ask(t, b, "", sampleRequest(kmsg.InitializeShareGroupState, 0, id))
		require.NoError(t, err)
		return kerr.ErrorForCode(resp.(*kmsg.InitializeShareGroupStateResponse).Topics[0].Partitions[0].ErrorCode)
	}
	require.Contains(t, *find().ErrorMessage, "brokerkit store format raise STORE 2")
	require.ErrorIs(t, initialize(topic.ID), kerr.UnsupportedVersion)
	_, created := b.Controller().Metadata().Topic(wiring.ShareStateTopic)
	require.False(t, created)

	require.NoError(t, b.Controller().RaiseFormat(t.Context(), 2))
	require.Eventually(t, func() bool { return find().ErrorCode == 0 && initialize(topic.ID) == nil }, time.Minute, time.Millisecond)
	_, err = b.Produce(t.Context(), wiring.ShareStateTopic, broker.Record{Value: []byte("x")})
	require.ErrorContains(t, err, "only the share coordinator writes")
}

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
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
)

func TestAConsumerGroupShowsOnlyTopicsThatMayBeDescribed(t *testing.T) {
	t.Parallel()
	b := start(t, broker.Config{
		Listen: ":0", Security: broker.Security{Authenticator: anyPassword}, Authorizer: auth.ACLs{},
		Settings: map[string]string{"offsets.topic.num.partitions": "1", "group.consumer.assignment.interval.ms": "0"},
	})
	produce(t, b, "t", valued("a")...)
	produce(t, b, "secret", valued("a")...)
	_, err := b.Groups().EnsureTopic(t.Context())
	require.NoError(t, err)
	grant(t, b, "member", may(brokerkit.OpRead, theGroup), may(brokerkit.OpDescribe, theTopic))
	grant(t, b, "watcher", may(brokerkit.OpDescribe, theGroup))

	join := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: "a", SubscribedTopicRegex: new(".*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	require.Eventually(t, func() bool {
		resp, err := ask(t, b, "member", join)
		require.NoError(t, err)
		assignment := resp.(*kmsg.ConsumerGroupHeartbeatResponse).Assignment
		return assignment != nil && len(assignment.Topics) > 0
	}, time.Minute, time.Millisecond)

	describe := func(user string) kmsg.ConsumerGroupDescribeResponseGroup {
		resp, err := ask(t, b, user, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}})
		require.NoError(t, err)
		return resp.(*kmsg.ConsumerGroupDescribeResponse).Groups[0]
	}
	target := describe("member").Members[0].TargetAssignment.TopicPartitions
	require.Len(t, target, 1)
	require.Equal(t, "t", target[0].Topic)
	hidden := describe("watcher")
	require.Equal(t, kerr.TopicAuthorizationFailed.Code, hidden.ErrorCode)
	require.Empty(t, hidden.Members)
}

func TestConsumerGroupsWaitForFormatTwo(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Settings: map[string]string{"offsets.topic.num.partitions": "1"}}
	require.NoError(t, start(t, cfg).Close())
	store, err := local.Open(filepath.Join(cfg.Dir, "metadata.db"))
	require.NoError(t, err)
	_, err = store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: []byte("1")}}})
	require.NoError(t, errors.Join(err, store.Close()))

	b := start(t, cfg)
	client, err := b.Client()
	require.NoError(t, err)
	defer client.Close()
	consumer := newRawConsumer(t, client, "g", "a", "", "t")
	refusal := consumer.beat()
	require.Equal(t, kerr.UnsupportedVersion.Code, refusal.ErrorCode)
	require.Contains(t, *refusal.ErrorMessage, "brokerkit store format raise STORE 2")
	groups, err := b.Groups().List(t.Context())
	require.NoError(t, err)
	require.Empty(t, groups)

	require.NoError(t, b.Controller().RaiseFormat(t.Context(), 2))
	require.Eventually(t, func() bool { return b.Controller().Metadata().Format == 2 }, time.Minute, time.Millisecond)
	require.Zero(t, consumer.beat().ErrorCode)
}

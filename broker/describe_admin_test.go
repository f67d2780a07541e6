package broker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
)

func TestDescribingPartitionsCountsAsRequestTime(t *testing.T) {
	slow := auth.AuthorizerFunc(func(context.Context, auth.Action) bool {
		time.Sleep(10 * time.Millisecond)
		return true
	})
	onMemoryPort(t, broker.Config{Authorizer: slow}, func(t *testing.T, b *broker.Broker, p *memoryPort) {
		produce(t, b, "t", valued("a")...)
		setQuota(t, b, everyone, brokerkit.RequestPercentage, 1)
		resp := rawConn{t: t, Conn: p.dial(hostA)}.do(kmsg.NewPtrDescribeTopicPartitionsRequest()).(*kmsg.DescribeTopicPartitionsResponse)
		require.Len(t, resp.Topics, 1)
		require.Positive(t, resp.ThrottleMillis)
	})
}

type storeWithPanickingVoters struct{ controller.Store }

func (storeWithPanickingVoters) ListVoters(context.Context) ([]controller.VoterStatus, error) {
	panic("a secret")
}

func TestAPanicInListingVotersIsLoggedAndNotSent(t *testing.T) {
	logs := new(logBuffer)
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) {
		cfg.Store = storeWithPanickingVoters{cfg.Store}
		cfg.Logger = logs.logger()
	}}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		topic := kmsg.DescribeQuorumRequestTopic{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}
		req := &kmsg.DescribeQuorumRequest{Version: 2, Topics: []kmsg.DescribeQuorumRequestTopic{topic}}
		resp := dialLeader(t, c).do(req).(*kmsg.DescribeQuorumResponse)
		require.NotContains(t, *resp.ErrorMessage, "a secret")
		require.Equal(t, kerr.UnknownServerError.Code, resp.ErrorCode)
		require.Contains(t, logs.String(), "a secret")
	})
}

package cluster

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

const transactionsCommand = "org.apache.kafka.tools.TransactionsCommand"

func TestKafkasToolAdministersTransactions(t *testing.T) {
	c := cluster{workload.Start(t, "", backend.RaftURL(t, 3), 3), t, kafka.StartTools(t)}
	ctx, admin := workload.Patient(t), kadm.NewClient(c.Client())
	_, err := admin.CreateTopic(ctx, 1, -1, nil, "orders")
	require.NoError(t, err)
	open := func(id string) (producerID int64) {
		client := c.Client(kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
		require.NoError(t, client.BeginTransaction())
		rec, err := client.ProduceSync(ctx, &kgo.Record{Topic: "orders", Timestamp: time.Now().Add(-time.Hour)}).First()
		require.NoError(t, err)
		return rec.ProducerID
	}
	awaitStable := func(want int64) {
		workload.Eventually(t, "the last stable offset", func(ctx context.Context) error {
			offsets, err := admin.ListCommittedOffsets(ctx, "orders")
			if got := offsets["orders"][0].Offset; err == nil && got != want {
				return fmt.Errorf("it is %d, not %d", got, want)
			}
			return err
		})
	}
	payments, refunds := open("payments"), open("refunds")

	out := c.tool(1, transactionsCommand, "list")
	require.Regexp(t, fmt.Sprintf(`payments\s+[123]\s+%d\s+Ongoing`, payments), out)
	require.Regexp(t, fmt.Sprintf(`refunds\s+[123]\s+%d\s+Ongoing`, refunds), out)
	require.Regexp(t, fmt.Sprintf(`[123]\s+payments\s+%d\s+0\s+Ongoing\s+600000\s+\d+\s+\d+\s+orders-0`, payments),
		c.tool(2, transactionsCommand, "describe", "--transactional-id", "payments"))
	require.Regexp(t, fmt.Sprintf(`\n%d\s+0\s+-1\s+0\s+\d+\s+1\s`, refunds),
		c.tool(3, transactionsCommand, "describe-producers", "--topic", "orders", "--partition", "0"))
	// Both look old on the partition, but their coordinators know of them.
	require.NotContains(t, c.tool(1, transactionsCommand, "find-hanging", "--topic", "orders"), "orders")

	awaitStable(0)
	c.tool(2, transactionsCommand, "abort", "--topic", "orders", "--partition", "0", "--start-offset", "0")
	awaitStable(1)
	c.tool(3, transactionsCommand, "forceTerminateTransaction", "--transactionalId", "refunds")
	awaitStable(4)

	out = c.tool(2, quorumCommand, "describe", "--status")
	require.Regexp(t, `LeaderId:\s+[123]\nLeaderEpoch:\s+[1-9]\d*\nHighWatermark:\s+[1-9]`, out)
	require.Equal(t, 3, strings.Count(out, "CONTROLLER://127.0.0.1:"), out)
	require.Equal(t, 2, strings.Count(c.tool(3, quorumCommand, "describe", "--replication"), "Follower"))
}

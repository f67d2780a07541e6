package install_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/zookeeper"
)

// Only the addresses and the directory are changed. The root module runs the file for Kafka 4.
func TestAFileForKafka3ServesAGroupAndATransaction(t *testing.T) {
	servers, err := zookeeper.Launch(1)
	require.NoError(t, err)
	t.Cleanup(servers[0].Close)
	b := serve.Start(t, serve.Config{
		Args:     []string{filepath.Join(root, "cmd", "brokerkit", "testdata", "kafka3.properties")},
		Settings: map[string]string{"zookeeper.connect": servers[0].Addr + "/orders"},
	})
	user, program := shell{t: t, env: []string{"BROKERKIT_BROKERS=" + b.Addr}}, serve.Binary(t)
	produce := user.command(program, "produce", "orders")
	produce.Stdin = strings.NewReader("placed\n")
	proc.MustRun(t, produce)
	require.Equal(t, "placed", user.run(program, "consume", "orders", "--group", "billing"))
	require.Contains(t, user.run(program, "topics", "describe", "orders"), "PartitionCount: 2\tReplicationFactor: 1")

	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.TransactionalID("shop"), kgo.DefaultProduceTopic("orders"))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.BeginTransaction())
	require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("paid")).FirstErr())
	require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
	require.Contains(t, user.run(program, "transactions", "list"), "shop")
	b.Stop()
}

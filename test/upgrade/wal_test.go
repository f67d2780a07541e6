package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/internal/testing/formatstest"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

// produceAndKill appends ten records to orders-0, each with a sync of its own, and kills the broker.
func produceAndKill(t *testing.T, b *serve.Broker) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.DefaultProduceTopic("orders"))
	require.NoError(t, err)
	defer client.Close()
	for range 10 {
		require.NoError(t, client.ProduceSync(workload.Patient(t), kgo.StringRecord("placed")).FirstErr())
	}
	b.Kill()
}

func startWithOrders(t *testing.T, program string) *serve.Broker {
	t.Helper()
	b := serve.Start(t, serve.Config{Program: program})
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr))
	require.NoError(t, err)
	defer client.Close()
	_, err = kadm.NewClient(client).CreateTopic(workload.Patient(t), 1, 1, nil, "orders")
	require.NoError(t, err)
	return b
}

func TestTheLastReleaseRefusesALogThatCrashedWithTheWALInUse(t *testing.T) {
	t.Parallel()
	last, current := serve.LastRelease(t), serve.Binary(t)
	b := startWithOrders(t, current)
	produceAndKill(t, b)
	require.FileExists(t, filepath.Join(b.Dir, "pool.wal", "0.wal"))
	partition := b.PartitionDir("orders", 0)

	formatstest.Untouched(t, b.Dir, func() {
		b.Program = last
		b.Respawn()
		require.ErrorContains(t, b.Process().Wait(), "format 2")
		for _, command := range []string{"verify", "dump", "repair"} {
			_, err := proc.Run(exec.Command(last, "log", command, partition))
			require.ErrorContains(t, err, "format 2", command)
		}
	})

	// Away from the broker's directory, or in a program's own pool, only the log's checkpoint says so.
	alone := t.TempDir()
	require.NoError(t, os.CopyFS(alone, os.DirFS(partition)))
	formatstest.Untouched(t, alone, func() {
		for _, command := range []string{"verify", "repair"} {
			_, err := proc.Run(exec.Command(last, "log", command, alone))
			require.ErrorContains(t, err, "format 2", command)
		}
	})

	b.Program = current
	b.Restart()
	b.Stop()
	require.NoDirExists(t, filepath.Join(b.Dir, "pool.wal"))
	alone = t.TempDir()
	require.NoError(t, os.CopyFS(alone, os.DirFS(partition)))
	require.Contains(t, proc.MustRun(t, exec.Command(last, "log", "verify", alone)), "end offset 10")
}

func TestAtFormatOneNoWALIsUsedAndTheLastReleaseRecoversACrash(t *testing.T) {
	t.Parallel()
	last := serve.LastRelease(t)
	b := startWithOrders(t, last)
	produceAndKill(t, b)
	for _, program := range []string{serve.Binary(t), last} {
		b.Program = program
		b.Restart()
		produceAndKill(t, b)
		require.NoDirExists(t, filepath.Join(b.Dir, "pool.wal"))
	}
	require.Contains(t, proc.MustRun(t, exec.Command(last, "log", "verify", b.PartitionDir("orders", 0))), "end offset 30")
}

package kafka_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
)

func TestTopicsSurviveARestart(t *testing.T) {
	k := kafka.Start(t, kafka.Config{Settings: kafka.Eager()})
	kafka.Run(t, kafka.TopicCommand, "--bootstrap-server", k.Addr, "--create", "--topic", "orders")
	k.Stop(t)
	require.DirExists(t, k.PartitionDir("orders", 0))

	k.Restart(t)
	require.Equal(t, "orders\n", kafka.Run(t, kafka.TopicCommand, "--bootstrap-server", k.Addr, "--list"))
}

func TestJavaSourceSeesKafkasClasses(t *testing.T) {
	source := filepath.Join(t.TempDir(), "Main.java")
	require.NoError(t, os.WriteFile(source, []byte(`class Main { public static void main(String[] a) {
		System.out.print(new org.apache.kafka.common.TopicPartition(a[0], 3));
	} }`), 0o600))
	require.Equal(t, "orders-3", kafka.Run(t, source, "orders"))
}

package conformance

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
)

// Kafka's disks fail a directory at a time, and ours a log at a time, so no one script suits
// both. This holds Kafka to its side. TestOldClientsAreNotSentAStorageError in package broker
// has ours.
func TestKafkaHidesAStorageErrorOnlyFromOldFetches(t *testing.T) {
	t.Parallel()
	root, settings := t.TempDir(), kafka.Eager()
	settings["log.dirs"] = filepath.Join(root, "a") + "," + filepath.Join(root, "b")
	settings["metadata.log.dir"] = filepath.Join(root, "metadata")
	k := kafka.Start(t, kafka.Config{Settings: settings})
	s := newSession(t, &target{name: "Kafka", addr: k.Addr}, noAPI, 0, "")
	orders := s.topic("orders", 1)
	s.awaitWritable(orders, 1)
	s.write(orders, 0, batchOf("a"))

	found, err := filepath.Glob(filepath.Join(root, "?", "orders-0"))
	require.NoError(t, err)
	require.Len(t, found, 1)
	require.NoError(t, os.Rename(filepath.Dir(found[0]), filepath.Join(root, "gone")))
	fetched := func(version int16) error {
		s.pin(kmsg.Fetch, version)
		return kerr.ErrorForCode(call(s, fetch(from(orders, position(0, 0)))).Topics[0].Partitions[0].ErrorCode)
	}
	s.await("the directory fails", func() bool { return fetched(6) != nil })

	require.Equal(t, kerr.NotLeaderForPartition, fetched(4))
	require.Equal(t, kerr.NotLeaderForPartition, fetched(5))
	require.Equal(t, kerr.KafkaStorageError, fetched(6))
	for _, version := range []int16{3, 4} {
		s.pin(kmsg.Produce, version)
		require.Equal(t, kerr.KafkaStorageError.Code, call(s, produce(orders, 0, batchOf("b").encode())).Topics[0].Partitions[0].ErrorCode, "Produce v%d", version)
	}
	s.pin(kmsg.ListOffsets, 1)
	require.Equal(t, kerr.KafkaStorageError.Code, call(s, listOffsets(orders, offsetAt(0, latest))).Topics[0].Partitions[0].ErrorCode)
}

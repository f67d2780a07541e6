package broker_test

import (
	"errors"
	"flag"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/brokerkit/brokerkit/broker"
)

var lives = flag.Int("lives", 100, "how many times TestStartingAndClosingLeaksNothing starts a broker")

// The test is not parallel, since it counts what the whole process holds.
func TestStartingAndClosingLeaksNothing(t *testing.T) {
	cfg := broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"}
	b := start(t, cfg)
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t", Settings: map[string]string{"segment.bytes": "1048576"}}))
	for range 3 * 128 {
		produce(t, b, "t", valued(strings.Repeat("x", 8<<10))...)
	}
	require.NoError(t, b.Close())

	goroutines, files := goleak.IgnoreCurrent(), descriptors(t)
	var heap uint64
	for life := range *lives {
		liveOnce(t, cfg, life)
		// Looking each time leaves no room for a finalizer to tidy up.
		require.Subset(t, files, descriptors(t), "life %d", life)
		require.Empty(t, mappings(t, cfg.Dir), "life %d", life)
		if life == *lives/10 {
			heap = liveHeap()
		}
	}
	goleak.VerifyNone(t, goroutines)
	require.Less(t, liveHeap(), heap+1<<20)
}

// liveOnce starts a broker, and stops it while it has files mapped and clients waiting.
func liveOnce(t *testing.T, cfg broker.Config, life int) {
	b, err := broker.Start(t.Context(), cfg)
	require.NoError(t, err)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", b.Addr())
	require.NoError(t, err)
	client := rawConn{conn, t}

	client.send(frame(produceRequest(t, "t", "v"), 1))
	produced := kmsg.ProduceResponse{Version: 7}
	client.receive(&produced)
	require.EqualValues(t, 3*128+life, produced.Topics[0].Partitions[0].BaseOffset)

	fetch := func(offset int64) []byte {
		return frame(&kmsg.FetchRequest{Version: 4, ReplicaID: -1, MaxWaitMillis: 60_000, MinBytes: 1, MaxBytes: 1 << 20,
			Topics: []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{{FetchOffset: offset, PartitionMaxBytes: 64 << 10}}}},
		}, 2)
	}
	client.send(fetch(50))
	client.receive(&kmsg.FetchResponse{Version: 4})
	require.NotEmpty(t, mappings(t, cfg.Dir), "a sealed index should be mapped")
	client.send(fetch(produced.Topics[0].Partitions[0].BaseOffset + 1)) // it waits

	switch life % 4 {
	case 1:
		for _, err := range b.Records(t.Context(), "t", 0, broker.Latest) {
			require.NoError(t, err)
		}
	case 2:
		_, err := broker.Start(t.Context(), cfg)
		require.Error(t, err, "the directory is in use")
	case 3:
		require.NoError(t, b.Shutdown(t.Context()))
	}
	require.NoError(t, errors.Join(b.Close(), conn.Close()))
}

// descriptors lists what the process has open.
func descriptors(t *testing.T) (open []string) {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, e := range entries {
		if target, err := os.Readlink(filepath.Join("/proc/self/fd", e.Name())); err == nil { // the listing's own is gone
			open = append(open, target)
		}
	}
	return open
}

// mappings lists the files under dir that the process has mapped.
func mappings(t *testing.T, dir string) (mapped []string) {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, dir) {
			mapped = append(mapped, line)
		}
	}
	return mapped
}

func liveHeap() uint64 {
	runtime.GC()
	runtime.GC() // pools keep their contents through one
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

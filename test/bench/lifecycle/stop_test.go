package lifecycle

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

const (
	toStop    = "s to stop"
	stopLimit = 2
)

var alone = flag.Bool("alone", false, "leave the bare system calls out of BenchmarkCleanStop")

// BenchmarkCleanStop stops a broker on default settings as soon as each of its 10,000 partitions has
// acknowledged a record. Kafka's stop is in [BenchmarkPartitions], which has to wait for it anyway.
func BenchmarkCleanStop(b *testing.B) {
	topics := sized(100, 1)
	ours := func(b *testing.B) measure.Sample {
		c := newCrowd(b, rival.Brokerkit, rival.Config{Synced: true}, topics)
		defer c.retire()
		c.create()
		endProfile := c.Profile()
		began := time.Now() // Nothing is synced first: what the broker has left unwritten is part of its stop.
		c.Stop(1)
		took := time.Since(began)
		endProfile()
		c.start()
		requireStored(b, c.Cluster, c.records)
		return measure.Sample{toStop: took.Seconds()}
	}
	if *alone {
		measure.Alone(b, ours)
		return
	}
	bare := func(b *testing.B) measure.Sample {
		return measure.Sample{toStop: syncFiles(b, topics*topicSize).Seconds()}
	}
	measure.Compare(b, "10,000 partitions just written to, default settings",
		measure.Contenders{measure.Ours: ours, measure.Bare: bare},
		measure.Metric{Unit: toStop, Cost: true, Limit: stopLimit, Against: measure.Bare})
}

// syncFiles writes 1 KiB to each of so many files, and times syncing and closing them, many at once.
func syncFiles(b *testing.B, count int) time.Duration {
	const workers = 32
	dir, files := b.TempDir(), make([]*os.File, count)
	for i := range files {
		var err error
		files[i], err = os.Create(filepath.Join(dir, strconv.Itoa(i)))
		require.NoError(b, err)
	}
	syscall.Sync()
	for _, f := range files {
		_, err := f.Write(make([]byte, 1024))
		require.NoError(b, err)
	}
	var syncing sync.WaitGroup
	began := time.Now()
	for share := range slices.Chunk(files, count/workers+1) {
		syncing.Go(func() {
			for _, f := range share {
				if err := errors.Join(f.Sync(), f.Close()); err != nil {
					b.Error(err)
				}
			}
		})
	}
	syncing.Wait()
	return time.Since(began)
}

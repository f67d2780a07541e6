package embedded

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/measure"
)

// A pipeline is one stream of records on disk, unsynced, with a way in and a way out.
type pipeline struct {
	// produce sends the load, and returns once all of it is acknowledged.
	produce func(context.Context, load) error
	// consume passes each value to take, until that returns false.
	consume func(ctx context.Context, take func(value []byte) bool) error
	close   func()
}

// A load is a number of values, each random but for its place, with which it begins.
type load struct {
	values []byte
	size   int
}

func newLoad(count, size int) load {
	l := load{make([]byte, count*size), size}
	_, _ = rand.NewChaCha8([32]byte{}).Read(l.values)
	for i := range count {
		binary.BigEndian.PutUint64(l.value(i), uint64(i))
	}
	return l
}

func (l load) count() int         { return len(l.values) / l.size }
func (l load) value(i int) []byte { return l.values[i*l.size : (i+1)*l.size] }

// pass times the load's way through a pipeline, with the producer and the consumer running
// at once. Every value must come out, whole and in order.
func (l load) pass(open func(b *testing.B, dir string) pipeline) measure.Contender {
	return func(b *testing.B) measure.Sample {
		dir := b.TempDir()
		defer os.RemoveAll(dir)
		p := open(b, dir)
		defer p.close()
		ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
		defer cancel()
		runtime.GC()

		began, produced, arrived := time.Now(), make(chan error, 1), 0
		go func() { produced <- p.produce(ctx, l) }()
		err := p.consume(ctx, func(value []byte) bool {
			if string(value) != string(l.value(arrived)) {
				return false
			}
			arrived++
			return arrived < l.count()
		})
		require.NoError(b, <-produced)
		took := time.Since(began)
		require.NoError(b, err)
		require.Equal(b, l.count(), arrived, "a record is out of place or damaged")
		return measure.Sample{"records/s": float64(arrived) / took.Seconds()}
	}
}

func BenchmarkInProcess(b *testing.B) {
	for _, c := range []struct {
		peer, work   string
		ours, theirs func(*testing.B, string) pipeline
		// The load is so many records of 100 B, or of 1 KiB.
		small, large int
		target       float64
		// warmUps are not timed. The first passes are slow, while the machine maps new memory.
		warmUps int
	}{
		{"kfake", "through franz-go", brokerByClient, kfakeByClient, 1_000_000, 250_000, 1.2, 3},
		{"NATS", "each by its own API", brokerByCalls, jetStream, 400_000, 200_000, 5, 1},
	} {
		for _, size := range []struct {
			name         string
			bytes, count int
		}{{"100 B", 100, c.small}, {"1 KiB", 1024, c.large}} {
			b.Run(fmt.Sprintf("%s/bytes=%d", c.peer, size.bytes), func(b *testing.B) {
				l := newLoad(sized(size.count, 2000), size.bytes)
				ours, theirs := l.pass(c.ours), l.pass(c.theirs)
				for range sized(c.warmUps, 0) {
					ours(b)
					theirs(b)
				}
				measure.Compare(b, fmt.Sprintf("Produce and consume in one process, %s, %s", c.work, size.name),
					measure.Contenders{measure.Ours: ours, c.peer: theirs},
					measure.Metric{Unit: "records/s", Target: c.target})
			})
		}
	}
}

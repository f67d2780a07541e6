package lifecycle

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

const (
	kafka = "Kafka"
	mib   = 1 << 20
)

func TestMain(m *testing.M) { measure.Main(m) }

// sized returns full, or with -short a token amount.
func sized[T any](full, token T) T {
	if testing.Short() {
		return token
	}
	return full
}

// connect returns a client that waits for as little as it can, so that a delay is the brokers'.
func connect(b *testing.B, c *rival.Cluster, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(c.Addrs()...), kgo.DisableClientMetrics(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 5 * time.Millisecond }),
		kgo.RequestRetries(1<<20), kgo.UnknownTopicRetries(-1), kgo.ProduceRequestTimeout(proc.Patience))...)
	require.NoError(b, err)
	return client
}

func patient(b *testing.B) context.Context {
	ctx, cancel := context.WithTimeout(b.Context(), proc.Patience)
	b.Cleanup(cancel)
	return ctx
}

// timed begins with nothing waiting for the disk, so that work pays for no earlier writes.
func timed(work func()) time.Duration {
	syscall.Sync()
	began := time.Now()
	work()
	return time.Since(began)
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// A place is one partition.
type place struct {
	topic     string
	partition int32
}

// requireStored reads each partition from its start, and requires every acknowledged record
// to be at the offset that it was given.
func requireStored(b *testing.B, c *rival.Cluster, acked []*kgo.Record) {
	require.NotEmpty(b, acked)
	values := map[place]map[int64]string{}
	from := map[string]map[int32]kgo.Offset{}
	for _, r := range acked {
		at := place{r.Topic, r.Partition}
		if from[r.Topic] == nil {
			from[r.Topic] = map[int32]kgo.Offset{}
		}
		if values[at] == nil {
			values[at], from[r.Topic][r.Partition] = map[int64]string{}, kgo.NewOffset().At(0)
		}
		require.Empty(b, values[at][r.Offset], "%v gave offset %d twice", at, r.Offset)
		values[at][r.Offset] = string(r.Value)
	}
	client := connect(b, c, kgo.ConsumePartitions(from), kgo.FetchMaxWait(100*time.Millisecond))
	defer client.Close()
	for ctx, left := patient(b), len(acked); left > 0; {
		fetches := client.PollFetches(ctx)
		require.NoError(b, fetches.Err(), "with %d acknowledged records unread", left)
		for r := range fetches.RecordsAll() {
			if want, ok := values[place{r.Topic, r.Partition}][r.Offset]; ok {
				require.Equal(b, want, string(r.Value), "%s-%d at %d", r.Topic, r.Partition, r.Offset)
				left--
			}
		}
	}
}

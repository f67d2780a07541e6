package files

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// entry is a record as both a client and package log can give it.
type entry struct {
	Offset, Time int64
	Key, Value   string
	Tombstone    bool
	Headers      int
}

func entriesOf(recs []log.Record) (entries []entry) {
	for _, r := range recs {
		entries = append(entries, entry{r.Offset, r.Time.UnixMilli(), string(r.Key), string(r.Value), r.Value == nil, len(r.Headers)})
	}
	return entries
}

func newClient(t *testing.T, addr string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addr), kgo.MetadataMinAge(50*time.Millisecond))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// consume returns what Kafka serves of a topic under read_committed.
func consume(t *testing.T, k *kafka.Broker, topic string) (entries []entry) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	defer cancel()
	client := newClient(t, k.Addr, kgo.ConsumeTopics(topic), kgo.KeepControlRecords(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	for done := false; !done; {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			for _, r := range p.Records {
				if done = r.Offset == p.LastStableOffset-1; !r.Attrs.IsControl() {
					entries = append(entries, entry{r.Offset, r.Timestamp.UnixMilli(), string(r.Key), string(r.Value), r.Value == nil, len(r.Headers)})
				}
			}
		})
	}
	return entries
}

// produce writes n requests of records that do not compress, so that segments fill.
func produce(t *testing.T, client *kgo.Client, topic string, n int) {
	t.Helper()
	rng := rand.New(rand.NewPCG(uint64(n), 1))
	for range n {
		recs := make([]*kgo.Record, 1+rng.IntN(12))
		for i := range recs {
			recs[i] = &kgo.Record{Topic: topic, Key: fmt.Append(nil, rng.IntN(300)), Headers: []kgo.RecordHeader{{Key: "h"}}}
			for n := rng.IntN(200); n > 10; n-- {
				recs[i].Value = fmt.Append(recs[i].Value, rng.Uint64())
			}
		}
		require.NoError(t, client.ProduceSync(t.Context(), recs...).FirstErr())
	}
}

// fillKafka gives Kafka a plain, a compacted and a transactional topic.
func fillKafka(t *testing.T, k *kafka.Broker) {
	admin := kadm.NewClient(newClient(t, k.Addr))
	for topic, policy := range map[string]string{"plain": "delete", "compacted": "compact", "transactional": "delete"} {
		_, err := admin.CreateTopic(t.Context(), 1, 1, map[string]*string{
			"cleanup.policy": &policy, "segment.bytes": new("1048576"), "min.cleanable.dirty.ratio": new("0.001"),
		}, topic)
		require.NoError(t, err)
	}
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		client := newClient(t, k.Addr, kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(0))
		produce(t, client, "plain", 60)
		produce(t, client, "compacted", 60)
	}
	client := newClient(t, k.Addr, kgo.TransactionalID("writer"), kgo.ProducerLinger(0))
	for i := range 6 {
		require.NoError(t, client.BeginTransaction())
		produce(t, client, "transactional", 25+i)
		require.NoError(t, client.EndTransaction(t.Context(), i%3 != 0))
	}
	// Kafka has finished a transaction once the next can write, and compacting once its
	// checkpoint has reached the active segment.
	produce(t, newClient(t, k.Addr), "transactional", 1)
	require.Eventually(t, func() bool {
		segments := glob(t, k.PartitionDir("compacted", 0), "*.log")
		var active int64
		_, _ = fmt.Sscanf(filepath.Base(segments[len(segments)-1]), "%d.log", &active)
		text, _ := os.ReadFile(filepath.Join(k.LogDir, "cleaner-offset-checkpoint"))
		return string(text) == fmt.Sprintf("0\n1\ncompacted 0 %d\n", active)
	}, proc.Patience, 50*time.Millisecond)
}

// crashWhilePadded extends a log until its segment is padded, and leaves that file as
// kill -9 would. It returns all that the log holds.
func crashWhilePadded(t *testing.T, dir string) []entry {
	l, err := log.Open(dir, log.Options{})
	require.NoError(t, err)
	segments := glob(t, dir, "*.log")
	active := segments[len(segments)-1]
	var image []byte
	require.Eventually(t, func() bool {
		for i := 0; i < 50 && err == nil; i++ {
			_, err = l.Append(log.Record{Value: []byte("padded")})
		}
		image, _ = os.ReadFile(active)
		return err != nil || bytes.HasSuffix(image, make([]byte, 1<<10))
	}, proc.Patience, time.Millisecond)
	require.NoError(t, err)
	entries := entriesOf(readAll(t, l))
	require.NoError(t, l.Close())
	require.NoError(t, os.WriteFile(active, image, 0o600))

	out, _ := kafka.Command(t, kafka.DumpLogSegments, "--files", active).CombinedOutput() // it stops at the zeros
	require.Contains(t, string(out), fmt.Sprintf("lastOffset: %d ", l.EndOffset()-1))
	return entries
}

func TestWeReadAndExtendWhatKafkaWrote(t *testing.T) {
	k := kafka.Start(t, kafka.Config{Settings: kafka.Eager()})
	fillKafka(t, k)
	fillInterleaved(t, k)
	requireOnlyCommitted(t, k.PartitionDir("interleaved", 0), log.Options{ReadOnly: true})
	want := map[string][]entry{}
	for _, topic := range []string{"plain", "compacted", "transactional"} {
		want[topic] = consume(t, k, topic)
		live, err := log.Open(k.PartitionDir(topic, 0), log.Options{ReadOnly: true})
		require.NoError(t, err)
		require.Equal(t, want[topic], entriesOf(readAll(t, live)), "%s, beside a running Kafka", topic)
		require.Equal(t, topic != "plain", int64(len(want[topic])) < live.EndOffset(), "%s has gaps", topic)
		require.NoError(t, live.Close())
	}

	// A killed Kafka leaves its active indexes padded with zeros.
	k.Kill()
	requireSameTxnIndex(t, k.PartitionDir("transactional", 0))
	requireSameTxnIndex(t, k.PartitionDir("interleaved", 0))
	requireOnlyCommitted(t, k.PartitionDir("interleaved", 0), log.Options{})
	sealed := glob(t, k.PartitionDir("plain", 0), "00000000000000000000.*index")
	kafkas := map[string][]byte{}
	for _, name := range sealed {
		var err error
		kafkas[name], err = os.ReadFile(name)
		require.NoError(t, err)
	}
	for topic := range want {
		l, err := log.Open(k.PartitionDir(topic, 0), log.Options{SegmentBytes: 1 << 20})
		require.NoError(t, err)
		require.Zero(t, l.Recovery().TornBytes)
		require.Equal(t, want[topic], entriesOf(readAll(t, l)), topic)
		for i := range 30 {
			_, err := l.Append(log.Record{Key: fmt.Append(nil, "ours", i), Value: make([]byte, 50<<10)})
			require.NoError(t, err)
		}
		want[topic] = entriesOf(readAll(t, l))
		require.NoError(t, l.Close())
	}
	want["plain"] = crashWhilePadded(t, k.PartitionDir("plain", 0))
	for name, data := range kafkas {
		rebuilt, err := os.ReadFile(name)
		require.NoError(t, err)
		require.NotEmpty(t, data)
		require.Equal(t, data, rebuilt, "%s, as we rebuilt it", name)
	}

	k.Restart(t)
	for _, topic := range []string{"plain", "transactional"} {
		require.Equal(t, want[topic], consume(t, k, topic), "%s, back in Kafka", topic)
	}
}

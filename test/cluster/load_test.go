package cluster

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	topic      = "load"
	partitions = 6
)

// load is an idempotent producer with acks=all and a consumer group, both running all
// the time. A record's value is its number within its partition, so every record is
// there once and in order exactly if each is at the offset that it names.
type load struct {
	*cluster
	producer *kgo.Client
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu                           sync.Mutex
	sent, acknowledged, consumed [partitions]int64
}

func valueAt(offset int64) []byte { return fmt.Appendf(nil, "%0200d", offset) }

func (c *cluster) startLoad() *load {
	l := &load{cluster: c, producer: c.client(
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(2000), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
	)}
	_, err := kadm.NewClient(l.producer).CreateTopic(patient(c.t), partitions, -1, nil, topic)
	require.NoError(c.t, err)
	var producing context.Context
	producing, l.stop = context.WithCancel(c.t.Context())
	l.running.Go(func() { l.produce(producing) })

	consumer, done := c.client(kgo.ConsumerGroup("always"), kgo.ConsumeTopics(topic), kgo.AutoCommitInterval(100*time.Millisecond)), make(chan struct{})
	go func() {
		defer close(done)
		for c.t.Context().Err() == nil {
			consumer.PollFetches(c.t.Context()).EachRecord(l.consume)
		}
	}()
	c.t.Cleanup(func() {
		<-done
		l.running.Wait()
	})
	return l
}

func (l *load) produce(ctx context.Context) {
	pace := time.NewTicker(5 * time.Millisecond)
	defer pace.Stop()
	for ; ctx.Err() == nil; <-pace.C {
		for i := range int32(4 * partitions) {
			l.mu.Lock()
			p, want := i%partitions, l.sent[i%partitions]
			l.sent[p]++
			l.mu.Unlock()
			l.producer.Produce(l.t.Context(), &kgo.Record{Topic: topic, Partition: p, Value: valueAt(want)}, func(r *kgo.Record, err error) {
				if l.t.Context().Err() != nil || l.t.Failed() {
					return
				}
				assert.NoError(l.t, err)
				assert.Equal(l.t, want, r.Offset, "partition %d", p)
				l.mu.Lock()
				defer l.mu.Unlock()
				l.acknowledged[p]++
			})
		}
	}
}

// consume allows a record to come again after a rebalance, but none to be passed over.
func (l *load) consume(r *kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.t.Failed() {
		assert.Equal(l.t, valueAt(r.Offset), r.Value)
		assert.LessOrEqual(l.t, r.Offset, l.consumed[r.Partition])
	}
	l.consumed[r.Partition] = max(l.consumed[r.Partition], r.Offset+1)
}

// awaitProgress returns once every partition has acknowledged records not yet sent.
func (l *load) awaitProgress() {
	l.t.Helper()
	l.mu.Lock()
	from := l.sent
	l.mu.Unlock()
	eventually(l.t, "acknowledgements", func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for p := range partitions {
			if l.acknowledged[p] < from[p]+100 && !l.t.Failed() {
				return fmt.Errorf("they have reached %v from %v", l.acknowledged, from)
			}
		}
		return nil
	})
	require.False(l.t, l.t.Failed())
}

// finish checks every record, and that the replicas hold the same batches.
func (l *load) finish() {
	l.stop()
	l.running.Wait()
	require.NoError(l.t, l.producer.Flush(patient(l.t)))
	eventually(l.t, "the group to read everything", func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.consumed != l.sent || l.acknowledged != l.sent {
			return fmt.Errorf("sent %v, acknowledged %v, consumed %v", l.sent, l.acknowledged, l.consumed)
		}
		return nil
	})
	reader, ctx := l.client(kgo.ConsumeTopics(topic)), patient(l.t)
	for next := [partitions]int64{}; next != l.sent; {
		for r := range reader.PollFetches(ctx).RecordsAll() {
			require.Equal(l.t, valueAt(next[r.Partition]), r.Value)
			next[r.Partition]++
		}
		require.NoError(l.t, ctx.Err())
	}
	l.healthy()
	for p := range int32(partitions) {
		first := batches(l.t, l.brokers[0].PartitionDir(topic, p))
		require.Greater(l.t, int64(len(first)), 200*l.sent[p])
		for _, b := range l.brokers[1:] {
			require.True(l.t, bytes.Equal(first, batches(l.t, b.PartitionDir(topic, p))), "the replicas of partition %d differ", p)
		}
	}
	l.t.Logf("%d records a partition", slices.Max(l.sent[:]))
}

// resume joins a group, checks that each partition begins at the offset given, reads on
// and commits. It returns the offsets committed.
func (l *load) resume(group string, from [partitions]int64) (to [partitions]int64) {
	l.t.Helper()
	client, ctx := l.client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit()), patient(l.t)
	defer client.Close()
	to = from
	for seen := map[int32]bool{}; len(seen) < partitions; {
		for r := range client.PollFetches(ctx).RecordsAll() {
			require.Equal(l.t, to[r.Partition], r.Offset, "partition %d", r.Partition)
			seen[r.Partition], to[r.Partition] = true, r.Offset+1
		}
		require.NoError(l.t, ctx.Err())
	}
	require.NoError(l.t, client.CommitUncommittedOffsets(ctx))
	return to
}

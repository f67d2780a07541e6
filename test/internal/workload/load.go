package workload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// The load's topic, and how many partitions it has.
const (
	Topic      = "load"
	Partitions = 6
)

// Offsets holds one offset for each partition of [Topic].
type Offsets [Partitions]int64

// Load is an idempotent producer with acks=all and a consumer group, both running all
// the time. A record's value is its number within its partition, so every record is
// there once and in order exactly if each is at the offset that it names.
type Load struct {
	*Cluster
	producer *kgo.Client
	stop     context.CancelFunc
	running  sync.WaitGroup

	mu                           sync.Mutex
	sent, acknowledged, consumed Offsets
}

func valueAt(offset int64) []byte { return fmt.Appendf(nil, "%0200d", offset) }

// StartLoad creates the topic and runs the load until [Load.Finish].
func (c *Cluster) StartLoad() *Load {
	l := &Load{Cluster: c, producer: c.Client(
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(2000), kgo.ProducerLinger(0), kgo.UnknownTopicRetries(-1),
	)}
	_, err := kadm.NewClient(l.producer).CreateTopic(Patient(c.t), Partitions, -1, nil, Topic)
	require.NoError(c.t, err)
	var producing context.Context
	producing, l.stop = context.WithCancel(c.t.Context())
	l.running.Go(func() { l.produce(producing) })

	consumer, done := c.Client(kgo.ConsumerGroup("always"), kgo.ConsumeTopics(Topic), kgo.AutoCommitInterval(100*time.Millisecond)), make(chan struct{})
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

func (l *Load) produce(ctx context.Context) {
	pace := time.NewTicker(5 * time.Millisecond)
	defer pace.Stop()
	for ; ctx.Err() == nil; <-pace.C {
		for i := range int32(4 * Partitions) {
			l.mu.Lock()
			p, want := i%Partitions, l.sent[i%Partitions]
			l.sent[p]++
			l.mu.Unlock()
			l.producer.Produce(l.t.Context(), &kgo.Record{Topic: Topic, Partition: p, Value: valueAt(want)}, func(r *kgo.Record, err error) {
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
func (l *Load) consume(r *kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.t.Failed() {
		assert.Equal(l.t, valueAt(r.Offset), r.Value)
		assert.LessOrEqual(l.t, r.Offset, l.consumed[r.Partition])
	}
	l.consumed[r.Partition] = max(l.consumed[r.Partition], r.Offset+1)
}

// AwaitProgress returns once every partition has acknowledged records not yet sent.
func (l *Load) AwaitProgress() {
	l.t.Helper()
	l.mu.Lock()
	from := l.sent
	l.mu.Unlock()
	Eventually(l.t, "acknowledgements", func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for p := range Partitions {
			if l.acknowledged[p] < from[p]+100 && !l.t.Failed() {
				return fmt.Errorf("they have reached %v from %v", l.acknowledged, from)
			}
		}
		return nil
	})
	require.False(l.t, l.t.Failed())
}

// Finish checks every record, and that the replicas hold the same batches.
func (l *Load) Finish() {
	l.stop()
	l.running.Wait()
	require.NoError(l.t, l.producer.Flush(Patient(l.t)))
	Eventually(l.t, "the group to read everything", func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.consumed != l.sent || l.acknowledged != l.sent {
			return fmt.Errorf("sent %v, acknowledged %v, consumed %v", l.sent, l.acknowledged, l.consumed)
		}
		return nil
	})
	reader, ctx := l.Client(kgo.ConsumeTopics(Topic)), Patient(l.t)
	for next := (Offsets{}); next != l.sent; {
		for r := range reader.PollFetches(ctx).RecordsAll() {
			require.Equal(l.t, valueAt(next[r.Partition]), r.Value)
			next[r.Partition]++
		}
		require.NoError(l.t, ctx.Err())
	}
	l.Healthy()
	for p := range int32(Partitions) {
		Eventually(l.t, "the replicas' files to match", func(context.Context) error { return l.compareFiles(p) })
	}
	l.t.Logf("%d records a partition", slices.Max(l.sent[:]))
}

// compareFiles may fail for a moment, since a segment lags its broker's write buffer.
func (l *Load) compareFiles(p int32) error {
	first, err := Batches(l.Brokers[0].PartitionDir(Topic, p))
	if err != nil || int64(len(first)) <= 200*l.sent[p] {
		return errors.Join(err, fmt.Errorf("partition %d has only %d bytes", p, len(first)))
	}
	for _, b := range l.Brokers[1:] {
		if other, err := Batches(b.PartitionDir(Topic, p)); err != nil || !bytes.Equal(first, other) {
			return errors.Join(err, fmt.Errorf("the replicas of partition %d differ", p))
		}
	}
	return nil
}

// Resume joins a group, checks that each partition begins at the offset given, reads on
// and commits. It returns the offsets committed.
func (l *Load) Resume(group string, from Offsets) (to Offsets) {
	l.t.Helper()
	client, ctx := l.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics(Topic), kgo.DisableAutoCommit()), Patient(l.t)
	defer client.Close()
	to = from
	for seen := map[int32]bool{}; len(seen) < Partitions; {
		for r := range client.PollFetches(ctx).RecordsAll() {
			require.Equal(l.t, to[r.Partition], r.Offset, "partition %d", r.Partition)
			seen[r.Partition], to[r.Partition] = true, r.Offset+1
		}
		require.NoError(l.t, ctx.Err())
	}
	require.NoError(l.t, client.CommitUncommittedOffsets(ctx))
	return to
}

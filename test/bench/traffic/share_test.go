package traffic

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// queueWorkers is also the number of the queue's partitions.
const queueWorkers = 4

// A queue is a topic and a share group of franz-go consumers on their default settings. They stay
// in the group, but poll only while a run is timed.
type queue struct {
	brokers  *brokers
	topic    string
	orders   [][]byte
	producer *kgo.Client
	workers  []*kgo.Client
	// refused is the error of an acknowledgement that was not confirmed.
	refused atomic.Pointer[error]
}

func (all *sides) shareGroups(b *testing.B) {
	where := map[int]string{1: "one broker", 3: "three replicas"}[all.size]
	on := func(c *brokers) measure.Contender {
		q := startQueue(b, c)
		return func(b *testing.B) measure.Sample {
			count := sized(400_000, 400)
			offsetSum := q.fill(b, count)
			flushDisk()
			defer q.confirm(b)
			return c.measured(b, func() int64 {
				q.drain(b, count, offsetSum)
				return int64(count)
			})
		}
	}
	all.compareDefaults(b, "Four share consumers acknowledging, default against default, "+where, on, nil,
		measure.Metric{Unit: records, Target: 1.5}, measure.Metric{Unit: cpuPerRecord, Cost: true})
}

// startQueue returns once every worker gets records.
func startQueue(b *testing.B, c *brokers) *queue {
	q := &queue{brokers: c}
	q.topic = c.createTopic(layout{partitions: queueWorkers, replicas: len(c.Addrs()), synced: c.syncs})
	random := rand.New(rand.NewPCG(1, 2))
	for range 4096 {
		q.orders = append(q.orders, appendOrder(nil, random))
	}
	// The batches are those of Java's producer, since a worker acquires whole batches.
	q.producer = q.newClient(b, kgo.DefaultProduceTopic(q.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(16<<10), kgo.ProducerBatchCompression(kgo.NoCompression()))
	q.startAtEarliest(b)
	for range sized(queueWorkers, 1) {
		q.workers = append(q.workers, q.newClient(b, kgo.ShareGroup(q.topic), kgo.ConsumeTopics(q.topic), kgo.ShareAckCallback(q.acknowledged)))
	}
	require.NoError(b, c.Process(1).Await(func() error {
		count := sized(40_000, 40)
		taken := q.drain(b, count, q.fill(b, count))
		q.confirm(b)
		if slices.Min(taken) != slices.Max(taken) {
			return fmt.Errorf("the workers took %v records", taken)
		}
		return nil
	}))
	return q
}

func (q *queue) newClient(b *testing.B, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(q.brokers.Addrs()...))...)
	require.NoError(b, err)
	b.Cleanup(client.Close)
	return client
}

func (q *queue) startAtEarliest(b *testing.B) {
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: q.topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: kmsg.StringPtr("earliest")}},
	}}}
	resp, err := req.RequestWith(b.Context(), q.producer)
	require.NoError(b, err)
	require.NoError(b, kerr.ErrorForCode(resp.Resources[0].ErrorCode))
}

func (q *queue) acknowledged(_ *kgo.Client, results kgo.ShareAckResults) {
	for _, result := range results {
		if result.Err != nil {
			q.refused.Store(&result.Err)
		}
	}
}

// fill adds count records, and returns the sum of their offsets.
func (q *queue) fill(b *testing.B, count int) (offsetSum int64) {
	recs := make([]*kgo.Record, count)
	for i := range recs {
		recs[i] = &kgo.Record{Partition: int32(i % queueWorkers), Value: q.orders[i%len(q.orders)]}
	}
	require.NoError(b, q.producer.ProduceSync(b.Context(), recs...).FirstErr())
	for _, r := range recs {
		offsetSum += r.Offset
	}
	return offsetSum
}

// drain returns how many records each worker took, once all are taken and accepted.
func (q *queue) drain(b *testing.B, count int, offsetSum int64) []int {
	ctx, cancel := context.WithTimeout(b.Context(), proc.Patience)
	defer cancel()
	var (
		running    sync.WaitGroup
		total, sum atomic.Int64
		taken      = make([]int, len(q.workers))
	)
	for i, worker := range q.workers {
		running.Go(func() {
			for ctx.Err() == nil {
				var polled, offsets int64
				for r := range worker.PollFetches(ctx).RecordsAll() {
					polled++
					offsets += r.Offset
				}
				worker.MarkAcks(kgo.AckAccept)
				taken[i] += int(polled)
				sum.Add(offsets)
				if total.Add(polled) >= int64(count) {
					cancel()
				}
			}
		})
	}
	running.Wait()
	require.EqualValues(b, count, total.Load())
	require.Equal(b, offsetSum, sum.Load(), "other records came than were sent")
	return taken
}

// confirm checks that every acknowledgement has succeeded. It is not timed, since a worker's last
// waits behind a fetch that finds nothing.
func (q *queue) confirm(b *testing.B) {
	ctx, cancel := context.WithTimeout(b.Context(), proc.Patience)
	defer cancel()
	for _, worker := range q.workers {
		require.NoError(b, worker.FlushAcks(ctx))
	}
	if refused := q.refused.Load(); refused != nil {
		require.NoError(b, *refused)
	}
}

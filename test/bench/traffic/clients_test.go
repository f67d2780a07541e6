package traffic

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

const (
	pipelinePartitions = 100
	pipelineProducers  = 2
	pipelineRate       = 20_000 // records a second, from all producers
)

// A pipeline is franz-go producers and a consumer group on their default settings. A value begins
// with the time at which it was due to be produced, so a producer that is held up hides no delay.
type pipeline struct {
	brokers *brokers
	topic   string
	epoch   time.Time
	orders  [][]byte
	arrived chan struct{} // has room for one signal

	mu        sync.Mutex
	latencies []time.Duration
	dueSum    time.Duration // of the records that have arrived, to tell them from any others
	failure   error
}

func (all *sides) clients(b *testing.B) {
	on := func(c *brokers) measure.Contender {
		p := startPipeline(b, c)
		if c == all.kafka && !testing.Short() {
			// Code is compiled after a number of calls, which producers that linger take minutes to make.
			all.warm(b, p.contender(b, kgo.ProducerLinger(0)))
		}
		return p.contender(b)
	}
	all.compareDefaults(b, fmt.Sprintf("franz-go producers and a group, default against default, %d replicas, %d partitions", all.size, pipelinePartitions), on, nil,
		measure.Metric{Unit: p50, Cost: true},
		measure.Metric{Unit: p99, Cost: true, Target: 1},
		measure.Metric{Unit: cpuPerRecord, Cost: true, Target: 2})
}

// startPipeline returns once each member of the group has its share of the partitions.
func startPipeline(b *testing.B, c *brokers) *pipeline {
	partitions, members := sized(pipelinePartitions, 4), sized(2, 1)
	p := &pipeline{brokers: c, epoch: time.Now(), arrived: make(chan struct{}, 1)}
	p.topic = c.createTopic(layout{partitions: partitions, replicas: len(c.Addrs()), synced: c.syncs})
	random := rand.New(rand.NewPCG(1, 2))
	for range 4096 {
		p.orders = append(p.orders, appendOrder(nil, random))
	}

	owned := make([]atomic.Int64, members)
	for i := range owned {
		count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
			return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
				owned[i].Add(int64(sign * len(moved[p.topic])))
			}
		}
		go p.consume(p.newClient(b, kgo.ConsumerGroup(p.topic), kgo.ConsumeTopics(p.topic),
			kgo.OnPartitionsAssigned(count(1)), kgo.OnPartitionsRevoked(count(-1))))
	}
	require.NoError(b, c.Process(1).Await(func() error {
		for i := range owned {
			if n := owned[i].Load(); n != int64(partitions/members) {
				return fmt.Errorf("a member has %d partitions", n)
			}
		}
		return nil
	}))
	return p
}

func (p *pipeline) newClient(b *testing.B, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(p.brokers.Addrs()...))...)
	require.NoError(b, err)
	b.Cleanup(client.Close)
	return client
}

func (p *pipeline) consume(client *kgo.Client) {
	for {
		fetches := client.PollFetches(context.Background())
		if fetches.IsClientClosed() {
			return
		}
		now := time.Since(p.epoch)
		p.mu.Lock()
		for r := range fetches.RecordsAll() {
			due := time.Duration(binary.BigEndian.Uint64(r.Value))
			p.latencies = append(p.latencies, now-due)
			p.dueSum += due
		}
		p.mu.Unlock()
		p.report(fetches.Err())
	}
}

// report wakes the run, after noting any error.
func (p *pipeline) report(err error) {
	if err != nil {
		p.mu.Lock()
		p.failure = err
		p.mu.Unlock()
	}
	select {
	case p.arrived <- struct{}{}:
	default:
	}
}

func (p *pipeline) contender(b *testing.B, opts ...kgo.Opt) measure.Contender {
	var producers []*kgo.Client
	for range pipelineProducers {
		producers = append(producers, p.newClient(b, opts...))
	}
	return func(b *testing.B) measure.Sample {
		p.run(b, producers, sampleTime()/10) // connections may be new, or have been closed as idle
		var took []time.Duration
		sample := p.brokers.measured(b, func() int64 {
			took = p.run(b, producers, 2*sampleTime())
			return int64(len(took))
		})
		slices.Sort(took)
		sample[p50] = float64(took[len(took)/2].Microseconds())
		sample[p99] = float64(took[len(took)*99/100].Microseconds())
		return sample
	}
}

// run produces at the fixed rate for that long, and returns each record's time to its consumer.
func (p *pipeline) run(b *testing.B, producers []*kgo.Client, length time.Duration) []time.Duration {
	const interval = time.Second / pipelineRate
	failed := func(_ *kgo.Record, err error) {
		if err != nil {
			p.report(err)
		}
	}
	count, began := int(length/interval), time.Since(p.epoch)
	var dueSum time.Duration
	for i := range count {
		due := began + time.Duration(i)*interval
		if early := due - time.Since(p.epoch); early > 0 {
			time.Sleep(max(early, time.Millisecond))
		}
		order := p.orders[i%len(p.orders)]
		value := append(binary.BigEndian.AppendUint64(make([]byte, 0, 8+len(order)), uint64(due)), order...)
		producers[i%len(producers)].Produce(b.Context(), &kgo.Record{Topic: p.topic, Key: strconv.AppendInt(nil, int64(i), 10), Value: value}, failed)
		dueSum += due
	}
	return p.await(b, count, dueSum)
}

// await returns the latencies once so many records have arrived, and readies the next run.
func (p *pipeline) await(b *testing.B, count int, dueSum time.Duration) []time.Duration {
	for deadline := time.After(proc.Patience); ; {
		p.mu.Lock()
		took, sum, err := p.latencies, p.dueSum, p.failure
		if len(took) >= count {
			p.latencies, p.dueSum = nil, 0
		}
		p.mu.Unlock()
		require.NoError(b, err)
		if len(took) >= count {
			require.Equal(b, count, len(took), "records came twice")
			require.Equal(b, dueSum, sum, "other records came than were sent")
			return took
		}
		select {
		case <-p.arrived:
		case <-deadline:
			b.Fatalf("%d of %d records arrived", len(took), count)
		}
	}
}

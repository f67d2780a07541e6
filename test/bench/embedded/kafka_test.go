package embedded

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
)

const (
	topic = "t"
	// window is how many records a producer hands over at a time.
	window = 500
)

func unsyncedBroker(b *testing.B, dir string) *broker.Broker {
	ours, err := broker.Start(b.Context(), broker.Config{Dir: dir, Settings: map[string]string{"log.flush.interval.messages": strconv.Itoa(math.MaxInt64)}})
	require.NoError(b, err)
	require.NoError(b, ours.CreateTopic(b.Context(), broker.Topic{Name: topic}))
	return ours
}

// brokerByCalls uses Produce, one call at a time, and Follow.
func brokerByCalls(b *testing.B, dir string) pipeline {
	ours := unsyncedBroker(b, dir)
	return pipeline{
		produce: func(ctx context.Context, l load) error {
			records := make([]broker.Record, 0, window)
			for i := range l.count() {
				if records = append(records, broker.Record{Value: l.value(i)}); len(records) == window || i == l.count()-1 {
					if _, err := ours.Produce(ctx, topic, records...); err != nil {
						return err
					}
					records = records[:0]
				}
			}
			return nil
		},
		consume: func(ctx context.Context, take func([]byte) bool) error {
			for r, err := range ours.Follow(ctx, topic, 0, 0) {
				if err != nil || !take(r.Value) {
					return err
				}
			}
			return nil
		},
		close: func() { require.NoError(b, ours.Close()) },
	}
}

func brokerByClient(b *testing.B, dir string) pipeline {
	ours := unsyncedBroker(b, dir)
	return byClient(b, func() { require.NoError(b, ours.Close()) }, kgo.SeedBrokers(ours.Addr()), kgo.Dialer(ours.Dial))
}

func kfakeByClient(b *testing.B, dir string) pipeline {
	var network kfake.VirtualNetwork
	c, err := kfake.NewCluster(kfake.Ports(9092), kfake.SeedTopics(1, topic), kfake.ListenFn(network.Listen), kfake.DataDir(dir))
	require.NoError(b, err)
	return byClient(b, c.Close, kgo.SeedBrokers(c.ListenAddrs()...), kgo.Dialer(network.DialContext))
}

// byClient uses two franz-go clients. They have their default settings, but do not try to
// compress what is random.
func byClient(b *testing.B, stop func(), reach ...kgo.Opt) pipeline {
	producer, err := kgo.NewClient(append(reach, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	require.NoError(b, err)
	consumer, err := kgo.NewClient(append(reach, kgo.ConsumeTopics(topic))...)
	require.NoError(b, err)
	return pipeline{
		produce: func(ctx context.Context, l load) error {
			var failure error
			promise := func(_ *kgo.Record, err error) { failure = cmp.Or(failure, err) } // called in turn
			for first := 0; first < l.count(); first += window {
				// The client is the bottleneck, so spare it an allocation and the clock for each record.
				records, now := make([]kgo.Record, min(window, l.count()-first)), time.Now()
				for i := range records {
					records[i].Value, records[i].Timestamp = l.value(first+i), now
					producer.Produce(ctx, &records[i], promise)
				}
			}
			if err := producer.Flush(ctx); err != nil {
				return err
			}
			return failure
		},
		consume: func(ctx context.Context, take func([]byte) bool) error {
			for {
				fetches := consumer.PollFetches(ctx)
				if err := fetches.Err(); err != nil {
					return err
				}
				for r := range fetches.RecordsAll() {
					if !take(r.Value) {
						return nil
					}
				}
			}
		},
		close: func() {
			producer.Close()
			consumer.Close()
			stop()
		},
	}
}

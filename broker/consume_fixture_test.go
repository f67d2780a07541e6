package broker_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

// A runningConsumer is a call of Consume that records the messages which its handler is given.
type runningConsumer struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	mu   sync.Mutex
	seen []broker.Message
}

func groupOf(topics ...string) broker.Consumer { return broker.Consumer{Group: "g", Topics: topics} }

// startConsumer starts a consumer. A nil handler accepts everything.
func startConsumer(t *testing.T, b *broker.Broker, cfg broker.Consumer, handle broker.Handler) *runningConsumer {
	ctx, cancel := context.WithCancel(t.Context())
	r := &runningConsumer{t: t, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.err = b.Consume(ctx, cfg, func(ctx context.Context, m broker.Message) error {
			r.mu.Lock()
			r.seen = append(r.seen, m)
			r.mu.Unlock()
			if handle == nil {
				return nil
			}
			return handle(ctx, m)
		})
	}()
	t.Cleanup(func() { <-r.done })
	return r
}

// values returns the values of the messages so far, with the attempt after each that is not the first.
func (r *runningConsumer) values() (values []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.seen {
		value := string(m.Value)
		if m.Attempt != 1 {
			value += "#" + strconv.Itoa(m.Attempt)
		}
		values = append(values, value)
	}
	return values
}

func (r *runningConsumer) await(value string) {
	r.t.Helper()
	awaitCondition(r.t, "the message "+value, func() bool { return slices.Contains(r.values(), value) })
}

// result waits for Consume to return.
func (r *runningConsumer) result() error {
	r.t.Helper()
	select {
	case <-r.done:
	case <-time.After(2 * time.Minute):
		r.t.Fatal("Consume has not returned")
	}
	return r.err
}

func (r *runningConsumer) stop() {
	r.t.Helper()
	r.cancel()
	require.ErrorIs(r.t, r.result(), context.Canceled)
}

// awaitCondition polls, which costs no time on synctest's clock.
func awaitCondition(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// fill produces n records to each of a topic's partitions, with values such as "0.0", and returns the values.
func fill(t *testing.T, b *broker.Broker, topic string, partitions int32, n int) (values []string) {
	t.Helper()
	for partition := range partitions {
		var some []string
		for i := range n {
			some = append(some, fmt.Sprintf("%d.%d", partition, i))
		}
		_, err := b.ProduceTo(t.Context(), topic, partition, valued(some...)...)
		require.NoError(t, err)
		values = append(values, some...)
	}
	return values
}

// requireCommitted checks the offset of group "g" in the first partition of "t".
func requireCommitted(t *testing.T, b *broker.Broker, want int64) {
	t.Helper()
	offset, err := b.CommittedOffset(t.Context(), "g", "t", 0)
	require.NoError(t, err)
	require.Equal(t, want, offset)
}

// onOneBroker runs a test on synctest's clock, with one broker and a topic "t" of two partitions.
func onOneBroker(t *testing.T, cfg brokertest.Config, test func(*testing.T, *brokertest.Cluster, *broker.Broker)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg.InMemory = true
		c := brokertest.Start(t, cfg)
		c.CreateTopic(broker.Topic{Name: "t", Partitions: 2})
		test(t, c, c.Broker(1))
	})
}

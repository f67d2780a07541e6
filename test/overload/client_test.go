//go:build linux

package overload

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// A client is franz-go with its defaults. In each round trip it produces numbered records,
// some large enough to need the broker's budget, and reads them back in a group.
type client struct {
	*kgo.Client
	stop           context.CancelFunc
	done           chan error
	trips, slowest atomic.Int64
}

func startClient(t *testing.T, addr string) *client {
	cl, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.DefaultProduceTopic("good"), kgo.ConsumeTopics("good"), kgo.ConsumerGroup("good"))
	require.NoError(t, err)
	t.Cleanup(cl.Close)
	ctx, stop := context.WithCancel(t.Context())
	c := &client{Client: cl, stop: stop, done: make(chan error, 1)}
	go func() {
		var err error
		for ; err == nil && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			err = c.roundTrip(t.Context())
		}
		c.done <- err
	}()
	return c
}

var recordSizes = []int{100, 200_000, 100}

func (c *client) roundTrip(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, proc.Patience)
	defer cancel()
	began, next := time.Now(), uint64(c.trips.Load())*uint64(len(recordSizes))
	var records []*kgo.Record
	for i, size := range recordSizes {
		value := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(value)
		binary.BigEndian.PutUint64(value, next+uint64(i))
		records = append(records, &kgo.Record{Value: value})
	}
	if err := c.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	for end := next + uint64(len(records)); next < end; {
		fetches := c.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, r := range fetches.Records() {
			if got := binary.BigEndian.Uint64(r.Value); got != next || r.Offset != int64(next) {
				return fmt.Errorf("read record %d at offset %d, where %d was due", got, r.Offset, next)
			}
			next++
		}
	}
	if err := c.CommitUncommittedOffsets(ctx); err != nil {
		return err
	}
	c.slowest.Store(max(c.slowest.Load(), int64(time.Since(began))))
	c.trips.Add(1)
	return nil
}

// advances returns a check that passes once n more round trips are done.
func (c *client) advances(n int64) func() error {
	goal := c.trips.Load() + n
	return func() error {
		if short := goal - c.trips.Load(); short > 0 && len(c.done) == 0 {
			return fmt.Errorf("the well-behaved client is %d round trips short", short)
		}
		return nil // finish reports a failure
	}
}

func (c *client) takeSlowest() time.Duration {
	return time.Duration(c.slowest.Swap(0)).Round(time.Millisecond)
}

func (c *client) finish(t *testing.T) {
	c.stop()
	require.NoError(t, <-c.done)
	t.Logf("%d round trips", c.trips.Load())
	c.Close()
}

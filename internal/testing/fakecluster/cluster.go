// Package fakecluster runs real controller nodes on any store, with a transport in
// memory and replicas that hold no records. It works in and out of a synctest bubble.
package fakecluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// waitTimeout bounds every wait. Reaching it fails the test.
const waitTimeout = 2 * time.Minute

// A Cluster is brokers that share a store. They are closed when the test ends.
type Cluster struct {
	// Configure, unless nil, adjusts each broker before it starts.
	Configure func(*controller.Config)

	t     testing.TB
	store controller.Store

	mu        sync.Mutex
	brokers   map[brokerkit.BrokerID]*Broker
	intercept Interceptor
	logged    bytes.Buffer
}

// A Broker is one run of one broker.
type Broker struct {
	*controller.Node
	ID       brokerkit.BrokerID
	Replicas *Replicas
	Link     *Link
}

// An Interceptor handles each request between brokers. It may call deliver any number of times, to
// drop, pass on or repeat the request.
type Interceptor func(ctx context.Context, from brokerkit.BrokerID, req []byte, deliver func() ([]byte, error)) ([]byte, error)

// New returns a cluster with no brokers.
func New(t testing.TB, store controller.Store) *Cluster {
	return &Cluster{t: t, store: store, brokers: map[brokerkit.BrokerID]*Broker{}}
}

// Start starts each broker in turn, on the disk that it had before if any, and
// waits until it is ready.
func (c *Cluster) Start(ids ...brokerkit.BrokerID) {
	c.t.Helper()
	for _, id := range ids {
		disk := NewDisk()
		if last := c.Broker(id); last != nil {
			disk = last.Replicas.Disk
		}
		b, err := c.Launch(id, disk)
		if err == nil {
			err = b.Ready(c.Context())
		}
		if err != nil {
			c.t.Fatalf("start broker %d: %v", id, err)
		}
	}
}

// Launch registers a broker on the given disk, and does not wait for it.
func (c *Cluster) Launch(id brokerkit.BrokerID, disk *Disk) (*Broker, error) {
	b := &Broker{ID: id, Link: newLink(c.store)}
	cfg := controller.Config{
		ID: id, Addr: addr(id), Store: b.Link, Transport: transport{c, id},
		Logger: slog.New(slog.NewTextHandler(logWriter{c}, nil)).With("on", id),
	}
	if c.Configure != nil {
		c.Configure(&cfg)
	}
	var err error
	if b.Node, err = controller.New(cfg); err != nil {
		return nil, err
	}
	b.Replicas = newReplicas(id, disk, b.Node)
	c.t.Cleanup(func() {
		_ = b.Close()
		b.Replicas.stop()
		b.Link.ExpireSessions()
	})
	if err := b.Start(c.Context(), b.Replicas); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.brokers[id] = b
	return b, nil
}

// Crash stops the broker without telling the store, so its ephemeral keys remain until they expire.
func (b *Broker) Crash() {
	b.Link.Cut()
	_ = b.Close()
}

// Broker returns the latest run of a broker, or nil.
func (c *Cluster) Broker(id brokerkit.BrokerID) *Broker {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.brokers[id]
}

// Running returns the brokers that have not stopped, in order of id.
func (c *Cluster) Running() []*Broker {
	c.mu.Lock()
	defer c.mu.Unlock()
	var running []*Broker
	for _, id := range slices.Sorted(maps.Keys(c.brokers)) {
		select {
		case <-c.brokers[id].Done():
		default:
			running = append(running, c.brokers[id])
		}
	}
	return running
}

// Context returns a context that ends with the test, or after two minutes.
func (c *Cluster) Context() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
	c.t.Cleanup(cancel)
	return ctx
}

// Await waits until describe returns want for the metadata of every running broker.
func (c *Cluster) Await(want string, describe func(*controller.Metadata) string) {
	c.t.Helper()
	ctx := c.Context()
	for _, b := range c.Running() {
		for changed := b.Changed(); describe(b.Metadata()) != want; changed = b.Changed() {
			select {
			case <-changed:
			case <-ctx.Done():
				c.t.Fatalf("broker %d has %q, want %q\n%s", b.ID, describe(b.Metadata()), want, c.Logged())
			}
		}
	}
}

// AwaitPartition waits for a state such as "replicas=[1 2] isr=[2] leader=2", or "gone".
func (c *Cluster) AwaitPartition(tp brokerkit.TopicPartition, want string) {
	c.t.Helper()
	c.Await(want, func(m *controller.Metadata) string {
		s, ok := m.Partition(tp)
		if !ok {
			return "gone"
		}
		return fmt.Sprintf("replicas=%v isr=%v leader=%d", s.Replicas, s.ISR, s.Leader)
	})
}

// Intercept passes every later request between brokers through f. Nil stops that.
func (c *Cluster) Intercept(f Interceptor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.intercept = f
}

// Logged returns all that the brokers have logged.
func (c *Cluster) Logged() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.logged.String()
}

type logWriter struct{ c *Cluster }

func (w logWriter) Write(line []byte) (int, error) {
	w.c.mu.Lock()
	defer w.c.mu.Unlock()
	return w.c.logged.Write(line)
}

func addr(id brokerkit.BrokerID) string { return fmt.Sprintf("broker-%d.invalid:9092", id) }

type transport struct {
	c    *Cluster
	from brokerkit.BrokerID
}

func (t transport) RoundTrip(ctx context.Context, to string, req []byte) ([]byte, error) {
	deliver := func() ([]byte, error) {
		for _, b := range t.c.Running() {
			if addr(b.ID) == to {
				return b.Handle(ctx, req)
			}
		}
		return nil, errors.New("connection refused")
	}
	t.c.mu.Lock()
	intercept := t.c.intercept
	t.c.mu.Unlock()
	if intercept == nil {
		return deliver()
	}
	return intercept(ctx, t.from, req, deliver)
}

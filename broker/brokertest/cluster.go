// Package brokertest runs real replicated clusters inside a test.
//
// The brokers are those of package broker. What surrounds them is in memory and under
// the test's control: disks that can lose power, links that can be cut, and the store.
// A cluster starts in milliseconds, and shares nothing with any other.
//
//	c := brokertest.Start(t, brokertest.Config{Brokers: 3})
//	c.CreateTopic(broker.Topic{Name: "orders"})
//	c.Crash(c.WaitLeader("orders", 0))
//
// Methods return no errors: they fail the test, so call them from its goroutine.
package brokertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Config describes a cluster. The zero value is one broker on a loopback port.
type Config struct {
	// Brokers is their number. Ids count from 1. Zero selects 1, or one for each of Ports.
	Brokers int
	// Ports, unless empty, has each broker's loopback port, for an application whose
	// configuration cannot be changed. Otherwise free ports are chosen.
	Ports []int
	// InMemory opens no port, so clients must connect through [Cluster.Dial]. A cluster
	// inside a testing/synctest bubble needs it.
	InMemory bool
	// Settings holds broker settings under Kafka's names.
	Settings map[string]string
	// Assignors is each broker's [broker.Config.Assignors].
	Assignors []coordinator.ServerAssignor
	// Configure, unless nil, may change a broker's configuration each time that it
	// starts. Its store, disk and connections must stay the cluster's, though they may
	// be wrapped.
	Configure func(*broker.Config)
	// LogLevel is the least level that reaches the test's log.
	LogLevel slog.Level
	// Patience bounds each wait. Zero selects a minute.
	Patience time.Duration
}

// settings returns the defaults that suit a test, under the caller's own.
func (cfg *Config) settings() map[string]string {
	replicas := strconv.Itoa(min(cfg.Brokers, 3))
	settings := map[string]string{
		"default.replication.factor":                   replicas,
		"offsets.topic.replication.factor":             replicas,
		"offsets.topic.num.partitions":                 strconv.Itoa(cfg.Brokers),
		"transaction.state.log.num.partitions":         strconv.Itoa(cfg.Brokers),
		"share.coordinator.state.topic.num.partitions": strconv.Itoa(cfg.Brokers),
		"broker.session.timeout.ms":                    "500",
		// Leadership does not return to a restarted broker in the middle of a test.
		"leader.return.delay.ms": "300000",
		// A fetch within a session does not name its partitions, so no fault could match it.
		"max.incremental.fetch.session.cache.slots": "0",

		"group.consumer.min.session.timeout.ms":    "1",
		"group.consumer.min.heartbeat.interval.ms": "1",
		"group.share.min.session.timeout.ms":       "1",
		"group.share.min.heartbeat.interval.ms":    "1",
		"group.share.min.record.lock.duration.ms":  "1000",
	}
	maps.Copy(settings, cfg.Settings)
	return settings
}

// Cluster is a running cluster. It is safe for concurrent use, except that one broker
// must not be started or stopped by two goroutines at once.
type Cluster struct {
	t testing.TB // nil after Launch
	*cluster
}

type cluster struct {
	cfg    Config
	logger *slog.Logger
	store  *local.Store
	faults faults

	// mu guards the nodes and the network.
	mu    sync.Mutex
	nodes []*node
	network
	// forcedController, unless zero, is the only broker that may become the controller.
	forcedController brokerkit.BrokerID
}

// A node is a broker's machine: the address and the disk, which outlast the broker's process.
type node struct {
	id   brokerkit.BrokerID
	addr string
	disk *vfs.Mem
	// process is nil while the broker is down.
	process *process
	// sessions holds those of its store sessions that have not ended, from this process or an earlier one.
	sessions map[*session]struct{}
}

// Start starts a cluster, returns once every broker is ready, and closes it when the
// test ends. The brokers log to the test.
func Start(t testing.TB, cfg Config) *Cluster {
	t.Helper()
	c, err := launch(cfg, t.Output())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c.For(t)
}

// Launch is [Start] for TestMain. The caller closes the cluster, and each test gets at
// it through [Cluster.For]. It logs nothing, and methods called on the result itself
// panic where they would fail a test.
func Launch(cfg Config) (*Cluster, error) { return launch(cfg, io.Discard) }

// For returns the same cluster, with methods that fail the given test.
func (c *Cluster) For(t testing.TB) *Cluster { return &Cluster{t, c.cluster} }

func launch(cfg Config, output io.Writer) (*Cluster, error) {
	if cfg.Brokers < 0 || cfg.Patience < 0 {
		return nil, fmt.Errorf("brokertest: Brokers is %d and Patience %v, and neither may be negative", cfg.Brokers, cfg.Patience)
	}
	cfg.Brokers = cmp.Or(cfg.Brokers, len(cfg.Ports), 1)
	if len(cfg.Ports) > 0 && cfg.InMemory {
		return nil, errors.New("brokertest: Ports is set, and InMemory opens none")
	}
	if len(cfg.Ports) > 0 && len(cfg.Ports) != cfg.Brokers {
		return nil, fmt.Errorf("brokertest: there are %d ports for %d brokers", len(cfg.Ports), cfg.Brokers)
	}
	cfg.Patience = cmp.Or(cfg.Patience, time.Minute)
	cfg.Settings = cfg.settings()
	c := &Cluster{cluster: &cluster{
		cfg: cfg, store: local.New(), network: newNetwork(),
		logger: slog.New(slog.NewTextHandler(output, &slog.HandlerOptions{Level: cfg.LogLevel})),
	}}
	for i := range cfg.Brokers {
		n := &node{id: brokerkit.BrokerID(i + 1), addr: "127.0.0.1:0", disk: vfs.NewMem(), sessions: map[*session]struct{}{}}
		if cfg.InMemory {
			n.addr = fmt.Sprintf("broker-%d.invalid:9092", n.id)
		}
		if len(cfg.Ports) > 0 {
			n.addr = fmt.Sprintf("127.0.0.1:%d", cfg.Ports[i])
		}
		c.nodes = append(c.nodes, n)
	}
	if err := c.startAll(); err != nil {
		c.Close()
		return nil, fmt.Errorf("brokertest: %w", err)
	}
	return c, nil
}

func (c *cluster) startAll() error {
	ctx, cancel := context.WithTimeout(context.Background(), c.cfg.Patience)
	defer cancel()
	for _, n := range c.nodes {
		if err := c.startBroker(ctx, n); err != nil {
			return err
		}
	}
	if err := c.poll(ctx, c.checkAllRegistered); err != nil {
		return err
	}
	// Create the offsets topic, and wait until every broker knows its leader. Otherwise the test's first
	// group could be sent to a broker that is not yet ready to coordinate it.
	topic, err := c.running()[1].Groups().EnsureTopic(ctx)
	if errors.Is(err, controller.ErrInvalidReplicationFactor) {
		return nil // the settings may ask for too many replicas on purpose, to test that case
	} else if err != nil {
		return err
	}
	return c.poll(ctx, func(context.Context) error {
		_, err := c.agreedState(topic.Partitions[0].TopicPartition)
		return err
	})
}

// checkAllRegistered returns nil once every broker knows of every other.
func (c *cluster) checkAllRegistered(context.Context) error {
	for id, b := range c.running() {
		if n := len(b.Controller().Metadata().Brokers); n < len(c.nodes) {
			return cmp.Or(b.Err(), fmt.Errorf("broker %d knows of %d brokers", id, n))
		}
	}
	return nil
}

// Close stops every broker. Closing again does nothing.
func (c *Cluster) Close() {
	var closing sync.WaitGroup
	for _, n := range c.nodes {
		if proc := c.kill(n); proc != nil {
			closing.Go(proc.close)
		}
	}
	closing.Wait()
	for _, n := range c.nodes {
		c.endSessions(n)
	}
	_ = c.store.Close() // In memory, it cannot fail.
}

// Addrs returns the brokers' addresses in order of id. They stay the same across restarts.
func (c *Cluster) Addrs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	addrs := make([]string, len(c.nodes))
	for i, n := range c.nodes {
		addrs[i] = n.addr
	}
	return addrs
}

// Broker returns a broker that is running. After a restart it is another value.
func (c *Cluster) Broker(id brokerkit.BrokerID) *broker.Broker {
	c.helper()()
	b := c.running()[c.node(id).id]
	if b == nil {
		c.fatalf("broker %d is not running", id)
	}
	return b
}

// Disk returns a broker's disk, to fill, fail or damage. Its data is in [Dir]. After a
// crash or a wipe it is another value.
func (c *Cluster) Disk(id brokerkit.BrokerID) *vfs.Mem {
	c.helper()()
	n := c.node(id)
	c.mu.Lock()
	defer c.mu.Unlock()
	return n.disk
}

// Dir is each broker's data directory on its [Cluster.Disk].
const Dir = "/data"

// node returns a broker's machine, and fails the test if there is no such broker.
func (c *Cluster) node(id brokerkit.BrokerID) *node {
	c.helper()()
	if id < 1 || int(id) > len(c.nodes) {
		c.fatalf("there is no broker %d: ids run from 1 to %d", id, len(c.nodes))
	}
	return c.nodes[id-1]
}

func (c *cluster) running() map[brokerkit.BrokerID]*broker.Broker {
	c.mu.Lock()
	defer c.mu.Unlock()
	brokers := map[brokerkit.BrokerID]*broker.Broker{}
	for _, n := range c.nodes {
		if n.process != nil && n.process.broker != nil {
			brokers[n.id] = n.process.broker
		}
	}
	return brokers
}

// helper returns the test's Helper method. Callers write c.helper()(), because Helper marks only the
// function that calls it directly.
func (c *Cluster) helper() func() {
	if c.t == nil {
		return func() {}
	}
	return c.t.Helper
}

func (c *Cluster) fatalf(format string, args ...any) {
	c.helper()()
	if c.t == nil {
		panic("brokertest: " + fmt.Sprintf(format, args...))
	}
	c.t.Fatalf("brokertest: "+format, args...)
}

// do runs a step with Config.Patience as its timeout, and fails the test if it fails.
func (c *Cluster) do(what string, step func(context.Context) error) {
	c.helper()()
	ctx, cancel := context.WithTimeout(context.Background(), c.cfg.Patience)
	defer cancel()
	if err := step(ctx); err != nil {
		c.fatalf("%s: %v", what, err)
	}
}

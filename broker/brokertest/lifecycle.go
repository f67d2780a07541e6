package brokertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// A process is one run of a broker, from its start until it stops or crashes. The cluster's lock guards
// it.
type process struct {
	node     *node
	broker   *broker.Broker // nil while it starts
	listener *queueListener
	// port is nil in memory, and while the broker is cut off from clients.
	port      net.Listener
	accepting sync.WaitGroup
	// dead is set when the process is killed. Its goroutines may still be running, but can no longer reach
	// the network or the store.
	dead bool
}

func (proc *process) close() {
	if proc.broker != nil {
		_ = proc.broker.Close() // It may fail because its disk is gone, and it logs any other failure.
	}
	proc.accepting.Wait()
}

func (c *cluster) startBroker(ctx context.Context, n *node) error {
	proc := &process{node: n, listener: newQueueListener()}
	c.mu.Lock()
	if n.process != nil {
		c.mu.Unlock()
		return errors.New("it is running")
	}
	n.process = proc
	err := c.openPortLocked(proc)
	cfg := broker.Config{
		ID: n.id, Dir: Dir, FS: n.disk, Advertise: n.addr, Listener: proc.listener, Settings: maps.Clone(c.cfg.Settings), Logger: c.logger,
		Store: &storeLink{c, proc}, Assignors: slices.Clone(c.cfg.Assignors),
		Dial: func(ctx context.Context, _, addr string) (net.Conn, error) { return c.dialPeer(ctx, proc, addr) },
	}
	c.networkChangedLocked()
	c.mu.Unlock()

	var b *broker.Broker
	if err == nil {
		if c.cfg.Configure != nil {
			c.cfg.Configure(&cfg)
		}
		cfg.Intercept = c.interceptor(n.id, cfg.Intercept)
		b, err = broker.Start(ctx, cfg)
	}
	if err != nil {
		c.kill(n).close()
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	proc.broker = b
	return nil
}

// kill cuts a broker's process off from the network and the store for good. It returns the process, if
// there was one, for the caller to close.
func (c *cluster) kill(n *node) *process {
	c.mu.Lock()
	defer c.mu.Unlock()
	proc := n.process
	if proc != nil {
		proc.dead = true
		n.process = nil
		c.networkChangedLocked()
		proc.closePortLocked()
	}
	return proc
}

// Stop shuts a broker down as SIGTERM would: it hands its leaderships over, syncs its
// logs and ends its session.
func (c *Cluster) Stop(id brokerkit.BrokerID) {
	c.helper()()
	b := c.Broker(id)
	c.do(fmt.Sprint("stop broker ", id), func(ctx context.Context) error {
		_ = b.Shutdown(ctx) // Not every leadership can always be handed over.
		c.kill(c.nodes[id-1]).close()
		return b.Err()
	})
}

// Crash cuts a broker's power. Whatever it had not synced is lost, and the others
// notice once its session times out.
func (c *Cluster) Crash(id brokerkit.BrokerID) {
	c.helper()()
	n := c.node(id)
	proc := c.kill(n)
	if proc == nil {
		c.fatalf("crash broker %d: it is not running", id)
	}
	c.mu.Lock()
	n.disk = n.disk.PowerLoss(nil)
	c.mu.Unlock()
	proc.close()
}

// Wipe gives a broker an empty disk, crashing it first if it runs. It stays down until
// [Cluster.Restart].
func (c *Cluster) Wipe(id brokerkit.BrokerID) {
	c.helper()()
	n := c.node(id)
	if c.running()[id] != nil {
		c.Crash(id)
	}
	c.endSessions(n) // or the new disk would look like another broker with the same id
	c.mu.Lock()
	defer c.mu.Unlock()
	n.disk = vfs.NewMem()
}

// Restart starts a broker that is down, stopping it first if it is not, and returns once
// it serves clients. It may not have caught up yet. It must be able to reach the store.
func (c *Cluster) Restart(id brokerkit.BrokerID) {
	c.helper()()
	n := c.node(id)
	if c.running()[id] != nil {
		c.Stop(id)
	}
	c.do(fmt.Sprint("restart broker ", id), func(ctx context.Context) error {
		if err := c.startBroker(ctx, n); err != nil {
			return err
		}
		return c.running()[id].Ready(ctx)
	})
}

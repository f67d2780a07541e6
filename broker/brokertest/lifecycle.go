package brokertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// life is one run of a broker's process. The cluster's lock guards it.
type life struct {
	node   *node
	broker *broker.Broker // nil while it starts
	lobby  *lobby
	// port is nil in memory, and while the broker is cut off from clients.
	port      net.Listener
	accepting sync.WaitGroup
	// dead is set when the process ends. What is left of it reaches nothing.
	dead bool
}

func (l *life) close() {
	if l.broker != nil {
		_ = l.broker.Close() // Its disk may be gone, and its logs say the rest.
	}
	l.accepting.Wait()
}

func (c *cluster) boot(ctx context.Context, n *node) error {
	l := &life{node: n, lobby: newLobby()}
	c.mu.Lock()
	if n.life != nil {
		c.mu.Unlock()
		return errors.New("it is running")
	}
	n.life = l
	err := c.openPortLocked(l)
	cfg := broker.Config{
		ID: n.id, Dir: Dir, FS: n.disk, Advertise: n.addr, Listener: l.lobby, Settings: maps.Clone(c.cfg.Settings), Logger: c.logger,
		Store: &storeLink{c, l},
		Dial:  func(ctx context.Context, _, addr string) (net.Conn, error) { return c.dialPeer(ctx, l, addr) },
	}
	c.changedLocked()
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
	l.broker = b
	return nil
}

// kill cuts a broker off for good, and returns its life, if it had one, to be closed.
func (c *cluster) kill(n *node) *life {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := n.life
	if l != nil {
		l.dead = true
		n.life = nil
		c.changedLocked()
		l.closePortLocked()
	}
	return l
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
	l := c.kill(n)
	if l == nil {
		c.fatalf("crash broker %d: it is not running", id)
	}
	c.mu.Lock()
	n.disk = n.disk.PowerLoss(nil)
	c.mu.Unlock()
	l.close()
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
		if err := c.boot(ctx, n); err != nil {
			return err
		}
		return c.running()[id].Ready(ctx)
	})
}

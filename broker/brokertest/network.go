package brokertest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/memconn"
)

// Besides a broker's id, these can be one end of a link.
const (
	// Store is where brokers register and the controller keeps its decisions.
	Store brokerkit.BrokerID = -2
	// Clients is every client.
	Clients brokerkit.BrokerID = -3
)

// link is two ends, the lower first.
type link [2]brokerkit.BrokerID

func linkOf(a, b brokerkit.BrokerID) link { return link{min(a, b), max(a, b)} }

// network records who can reach whom. Brokers always connect to each other through memory, and clients
// through memory or a loopback port. Every connection is a [trackedConn], so that cutting a link or
// killing a broker can close it. The cluster's lock guards all of this.
type network struct {
	cuts map[link]bool
	// held holds the brokers that may not fetch as followers.
	held  map[brokerkit.BrokerID]bool
	conns map[*trackedConn]struct{}
	// changed is closed, and replaced, whenever a link or a broker comes or goes.
	changed chan struct{}
}

func newNetwork() network {
	return network{map[link]bool{}, map[brokerkit.BrokerID]bool{}, map[*trackedConn]struct{}{}, make(chan struct{})}
}

// networkChangedLocked applies a change to the links or the processes. It resets the connections that are
// no longer allowed, starts or stops the expiry of store sessions, and wakes whatever waits on the
// network.
func (c *cluster) networkChangedLocked() {
	for tc := range c.conns {
		if tc.to.dead || tc.from != nil && tc.from.dead || c.cuts[tc.link] || tc.fetching && c.held[tc.from.node.id] {
			_ = tc.SetLinger(0)
			tc.closeLocked()
		}
	}
	for _, n := range c.nodes {
		for s := range n.sessions {
			s.updateExpiryLocked()
		}
	}
	close(c.changed)
	c.changed = make(chan struct{})
}

// Cut breaks the link between two brokers, or between a broker and [Store] or [Clients].
// Its connections close, and new ones hang, or for clients are refused.
func (c *Cluster) Cut(a, b brokerkit.BrokerID) {
	c.helper()()
	c.setLinks(true, c.link(a, b))
}

// Mend undoes one [Cluster.Cut].
func (c *Cluster) Mend(a, b brokerkit.BrokerID) {
	c.helper()()
	c.setLinks(false, c.link(a, b))
}

// Isolate cuts a broker off from the other brokers and the store. Clients still reach
// it, unless [Clients] is given too.
func (c *Cluster) Isolate(id brokerkit.BrokerID, also ...brokerkit.BrokerID) {
	c.helper()()
	links := []link{c.link(id, Store)}
	for _, n := range c.nodes {
		if n.id != id {
			links = append(links, linkOf(id, n.id))
		}
	}
	for _, end := range also {
		links = append(links, c.link(id, end))
	}
	c.setLinks(true, links...)
}

// Hold keeps a broker from fetching as a follower, until [Cluster.Heal] or release. It
// stays registered, and stays in each ISR until replica.lag.time.max.ms has passed. It
// has no effect if the brokers use TLS among themselves, which hides what they ask.
func (c *Cluster) Hold(id brokerkit.BrokerID) (release func()) {
	c.helper()()
	c.node(id)
	set := func(held bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.held[id] = held
		c.networkChangedLocked()
	}
	set(true)
	return func() { set(false) }
}

// Heal mends every link, and releases every broker that is held.
func (c *Cluster) Heal() {
	c.helper()()
	c.mu.Lock()
	clear(c.held)
	var links []link
	for l := range c.cuts {
		links = append(links, l)
	}
	c.mu.Unlock()
	c.setLinks(false, links...)
}

func (c *Cluster) link(a, b brokerkit.BrokerID) link {
	c.helper()()
	l := linkOf(a, b)
	c.node(l[1]) // fails the test unless the broker exists
	if l[0] != Store && l[0] != Clients {
		c.node(l[0])
	}
	if a == b {
		c.fatalf("broker %d has no link to itself", a)
	}
	return l
}

func (c *Cluster) setLinks(cut bool, links ...link) {
	c.helper()()
	var err error
	c.mu.Lock()
	for _, l := range links {
		if cut {
			c.cuts[l] = true
		} else {
			delete(c.cuts, l)
		}
		if proc := c.nodes[l[1]-1].process; proc != nil && l[0] == Clients && cut {
			proc.closePortLocked()
		} else if proc != nil && l[0] == Clients {
			err = errors.Join(err, c.openPortLocked(proc))
		}
	}
	c.networkChangedLocked()
	c.mu.Unlock()
	if err != nil {
		c.fatalf("%v", err)
	}
}

// openPortLocked listens for clients on the broker's address, if it should.
func (c *cluster) openPortLocked(proc *process) error {
	if c.cfg.InMemory || proc.port != nil {
		return nil
	}
	port, err := net.Listen("tcp", proc.node.addr)
	if err != nil {
		return err
	}
	proc.port = port
	proc.node.addr = port.Addr().String()
	if c.cuts[linkOf(proc.node.id, Clients)] {
		proc.closePortLocked()
		return nil
	}
	proc.accepting.Go(func() {
		for conn, err := port.Accept(); err == nil; conn, err = port.Accept() {
			if tc := c.track(conn, nil, proc); tc != nil {
				_ = proc.listener.enqueue(context.Background(), trackedSocket{tc, conn.(syscall.Conn)})
			}
		}
	})
	return nil
}

func (proc *process) closePortLocked() {
	if proc.port != nil {
		_ = proc.port.Close()
		proc.port = nil
	}
}

// Dial connects a client to a broker through memory. It suits franz-go's Dialer option,
// and kafka-go's Dialer.DialFunc and Transport.Dial.
func (c *Cluster) Dial(ctx context.Context, _, addr string) (net.Conn, error) {
	return c.dialPeer(ctx, nil, addr)
}

// ProxyDialer is [Cluster.Dial] in the form that sarama's Net.Proxy.Dialer takes.
type ProxyDialer struct{ cluster *cluster }

// ProxyDialer returns the dialer for sarama.
func (c *Cluster) ProxyDialer() ProxyDialer { return ProxyDialer{c.cluster} }

// Dial connects to a broker through memory.
func (d ProxyDialer) Dial(_, addr string) (net.Conn, error) {
	return d.cluster.dialPeer(context.Background(), nil, addr)
}

// dialPeer connects a broker's process, or a client if from is nil, to an address. Across a cut link a
// broker's dial hangs until the link is mended, and a client's is refused.
func (c *cluster) dialPeer(ctx context.Context, from *process, addr string) (net.Conn, error) {
	fail := func(err error) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("%s: %w", addr, err)}
	}
	for {
		c.mu.Lock()
		var to *process
		hangs := false
		changed := c.changed
		if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.addr == addr }); i >= 0 {
			to = c.nodes[i].process
			hangs = from != nil && !from.dead && c.cuts[linkOf(from.node.id, c.nodes[i].id)]
		}
		c.mu.Unlock()
		if !hangs {
			near, far := memconn.Pipe()
			tc := c.track(near, from, to)
			if tc == nil {
				return fail(syscall.ECONNREFUSED)
			}
			if err := to.listener.enqueue(ctx, far); err != nil {
				_ = tc.Close()
				return fail(err)
			}
			return tc, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fail(ctx.Err())
		}
	}
}

package brokertest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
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

// network is who can reach whom. Brokers always reach each other through memory.
type network struct {
	cuts  map[link]bool
	held  map[brokerkit.BrokerID]bool
	wires map[*wire]struct{}
	// changed is closed, and replaced, whenever a link or a broker comes or goes.
	changed chan struct{}
}

func newNetwork() network {
	return network{map[link]bool{}, map[brokerkit.BrokerID]bool{}, map[*wire]struct{}{}, make(chan struct{})}
}

// changedLocked ends what the network no longer allows, and wakes whatever waits on it.
func (c *cluster) changedLocked() {
	for w := range c.wires {
		if w.to.dead || w.from != nil && w.from.dead || c.cuts[w.link] || w.fetching && c.held[w.from.node.id] {
			_ = w.SetLinger(0)
			w.closeLocked()
		}
	}
	for _, n := range c.nodes {
		for s := range n.sessions {
			s.reviewLocked()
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
		c.changedLocked()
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
	c.node(l[1])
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
		c.cuts[l] = cut
		if !cut {
			delete(c.cuts, l)
		}
		if life := c.nodes[l[1]-1].life; life != nil && l[0] == Clients && cut {
			life.closePortLocked()
		} else if life != nil && l[0] == Clients {
			err = errors.Join(err, c.openPortLocked(life))
		}
	}
	c.changedLocked()
	c.mu.Unlock()
	if err != nil {
		c.fatalf("%v", err)
	}
}

// openPortLocked listens for clients on the broker's address, if it should.
func (c *cluster) openPortLocked(l *life) error {
	if c.cfg.InMemory || l.port != nil {
		return nil
	}
	port, err := net.Listen("tcp", l.node.addr)
	if err != nil {
		return err
	}
	l.port = port
	l.node.addr = port.Addr().String()
	if c.cuts[linkOf(l.node.id, Clients)] {
		l.closePortLocked()
		return nil
	}
	l.accepting.Go(func() {
		for conn, err := port.Accept(); err == nil; conn, err = port.Accept() {
			if w := c.attach(conn, nil, l); w != nil {
				_ = l.lobby.admit(context.Background(), socket{w, conn.(syscall.Conn)})
			}
		}
	})
	return nil
}

func (l *life) closePortLocked() {
	if l.port != nil {
		_ = l.port.Close()
		l.port = nil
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

// dialPeer connects a broker, or a client if that is nil, to an address.
func (c *cluster) dialPeer(ctx context.Context, from *life, addr string) (net.Conn, error) {
	fail := func(err error) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("%s: %w", addr, err)}
	}
	for {
		c.mu.Lock()
		var to *life
		hangs := false
		changed := c.changed
		if i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.addr == addr }); i >= 0 {
			to = c.nodes[i].life
			hangs = from != nil && !from.dead && c.cuts[linkOf(from.node.id, c.nodes[i].id)]
		}
		c.mu.Unlock()
		if !hangs {
			near, far := memconn.Pipe()
			w := c.attach(near, from, to)
			if w == nil {
				return fail(syscall.ECONNREFUSED)
			}
			if err := to.lobby.admit(ctx, far); err != nil {
				_ = w.Close()
				return fail(err)
			}
			return w, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fail(ctx.Err())
		}
	}
}

// wire is a connection that the network can close.
type wire struct {
	net.Conn
	cluster  *cluster
	link     link
	from, to *life // from is nil for a client
	// fetching is set once it has carried a follower's fetch.
	fetching bool
	closed   chan struct{}
}

// socket is a wire that sendfile can use.
type socket struct {
	*wire
	syscall.Conn
}

// attach puts a connection under the network's control, or resets it and returns nil.
func (c *cluster) attach(conn net.Conn, from, to *life) *wire {
	c.mu.Lock()
	defer c.mu.Unlock()
	if to != nil {
		w := &wire{Conn: conn, cluster: c, link: linkOf(Clients, to.node.id), from: from, to: to, closed: make(chan struct{})}
		if from != nil {
			w.link = linkOf(from.node.id, to.node.id)
		}
		if !to.dead && (from == nil || !from.dead) && !c.cuts[w.link] {
			c.wires[w] = struct{}{}
			return w
		}
	}
	reset(conn)
	return nil
}

// Write holds back the requests of a follower that is held.
func (w *wire) Write(p []byte) (int, error) {
	for c := w.cluster; w.from != nil && len(p) >= 6 && peer.PeerKey(binary.BigEndian.Uint16(p[4:])) == peer.ReplicaKey; {
		c.mu.Lock()
		held := c.held[w.from.node.id]
		changed := c.changed
		w.fetching = !held
		c.mu.Unlock()
		if !held {
			break
		}
		select {
		case <-changed:
		case <-w.closed:
			return 0, net.ErrClosed
		}
	}
	return w.Conn.Write(p)
}

// SetLinger lets a stopping broker reset the connection, after which clients retry.
func (w *wire) SetLinger(seconds int) error { return setLinger(w.Conn, seconds) }

func reset(conn net.Conn) {
	_ = setLinger(conn, 0)
	_ = conn.Close()
}

func setLinger(conn net.Conn, seconds int) error {
	if c, ok := conn.(interface{ SetLinger(int) error }); ok {
		return c.SetLinger(seconds)
	}
	return errors.ErrUnsupported
}

func (w *wire) Close() error {
	w.cluster.mu.Lock()
	defer w.cluster.mu.Unlock()
	w.closeLocked()
	return nil
}

func (w *wire) closeLocked() {
	if _, open := w.cluster.wires[w]; open {
		delete(w.cluster.wires, w)
		close(w.closed)
		_ = w.Conn.Close()
	}
}

// lobby is the listener that a broker is given. Both its port and its peers feed it.
type lobby struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newLobby() *lobby { return &lobby{conns: make(chan net.Conn), closed: make(chan struct{})} }

// admit waits for the broker to accept a connection. If it does not, the connection is reset.
func (l *lobby) admit(ctx context.Context, conn net.Conn) error {
	err := error(syscall.ECONNREFUSED)
	select {
	case l.conns <- conn:
		return nil
	case <-l.closed:
	case <-ctx.Done():
		err = ctx.Err()
	}
	reset(conn)
	return err
}

func (l *lobby) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *lobby) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *lobby) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

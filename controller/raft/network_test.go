package raft

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/brokerkit/brokerkit/internal/memconn"
)

// A network is in memory. What is sent to or from a host that is cut off vanishes,
// and the connection is never of use again.
type network struct {
	mu        sync.Mutex
	listeners map[string]*listener
	cut       map[string]bool
	// names stands in for DNS. An address that it lacks is its own.
	names map[string]string
	// loseReply, if set, is asked of each write that a server makes.
	loseReply func(frame []byte) bool
	// failDial, if set, is asked of each dial.
	failDial func(from, addr string) error
	// links holds the dialing end of every connection.
	links []*link
}

// reset closes the connections to and from a host, and returns how many were open.
func (n *network) reset(host string) (count int) {
	n.change(func() {
		n.links = slices.DeleteFunc(n.links, func(l *link) bool {
			if l.closed.Load() || !slices.Contains(l.ends[:], host) {
				return l.closed.Load()
			}
			_ = l.Conn.(interface{ SetLinger(int) error }).SetLinger(0)
			_ = l.Close()
			count++
			return true
		})
	})
	return count
}

func newNetwork() *network {
	return &network{listeners: map[string]*listener{}, cut: map[string]bool{}, names: map[string]string{}}
}

func (n *network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

type listener struct {
	host     string
	incoming chan net.Conn
	closed   chan struct{}
	close    func()
}

func (n *network) listen(host, addr string) net.Listener {
	l := &listener{host: host, incoming: make(chan net.Conn), closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	n.change(func() { n.listeners[addr] = l })
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error { l.close(); return nil }

func (*listener) Addr() net.Addr { return &net.TCPAddr{} }

var errRefused error = syscall.ECONNREFUSED

func (n *network) dialer(from string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, addr string) (net.Conn, error) {
		var l *listener
		var err error
		n.change(func() {
			if resolved, ok := n.names[addr]; ok {
				addr = resolved
			}
			l = n.listeners[addr]
			if n.failDial != nil {
				err = n.failDial(from, addr)
			}
		})
		if err != nil {
			return nil, err
		}
		if l == nil {
			return nil, errRefused
		}
		near, far := memconn.Pipe()
		select {
		case l.incoming <- &link{Conn: far, network: n, ends: [2]string{from, l.host}, serves: true}:
			conn := &link{Conn: near, network: n, ends: [2]string{from, l.host}}
			n.change(func() { n.links = append(n.links, conn) })
			return conn, nil
		case <-l.closed:
			return nil, errRefused
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

type link struct {
	net.Conn
	network      *network
	ends         [2]string
	serves, dead bool
	closed       atomic.Bool
}

func (l *link) Close() error {
	l.closed.Store(true)
	return l.Conn.Close()
}

func (l *link) Write(p []byte) (int, error) {
	n := l.network
	n.change(func() {
		l.dead = l.dead || n.cut[l.ends[0]] || n.cut[l.ends[1]] || l.serves && n.loseReply != nil && n.loseReply(p)
	})
	if l.dead {
		return len(p), nil
	}
	return l.Conn.Write(p)
}

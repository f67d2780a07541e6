package brokertest

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"syscall"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
)

// trackedConn is a connection that the network can close.
type trackedConn struct {
	net.Conn
	cluster  *cluster
	link     link
	from, to *process // from is nil for a client
	// fetching is set once it has carried a follower's fetch.
	fetching bool
	closed   chan struct{}
}

// A trackedSocket is a trackedConn over TCP. It exposes the descriptor, so that sendfile can use it.
type trackedSocket struct {
	*trackedConn
	syscall.Conn
}

// track puts a connection under the network's control, or resets it and returns nil.
func (c *cluster) track(conn net.Conn, from, to *process) *trackedConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if to != nil {
		tc := &trackedConn{Conn: conn, cluster: c, link: linkOf(Clients, to.node.id), from: from, to: to, closed: make(chan struct{})}
		if from != nil {
			tc.link = linkOf(from.node.id, to.node.id)
		}
		if !to.dead && (from == nil || !from.dead) && !c.cuts[tc.link] {
			c.conns[tc] = struct{}{}
			return tc
		}
	}
	reset(conn)
	return nil
}

// Write blocks a follower's requests for as long as [Cluster.Hold] applies to it.
func (tc *trackedConn) Write(p []byte) (int, error) {
	c := tc.cluster
	for tc.from != nil && isReplicaRequest(p) {
		c.mu.Lock()
		held := c.held[tc.from.node.id]
		changed := c.changed
		tc.fetching = !held
		c.mu.Unlock()
		if !held {
			break
		}
		select {
		case <-changed:
		case <-tc.closed:
			return 0, net.ErrClosed
		}
	}
	return tc.Conn.Write(p)
}

// isReplicaRequest reports whether p begins a follower's request to its leader. A request begins
// with four bytes of length and two of API key.
func isReplicaRequest(p []byte) bool {
	return len(p) >= 6 && peer.Key(binary.BigEndian.Uint16(p[4:])) == peer.ReplicaKey
}

// SetLinger lets a stopping broker reset the connection, after which clients retry.
func (tc *trackedConn) SetLinger(seconds int) error { return setLinger(tc.Conn, seconds) }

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

func (tc *trackedConn) Close() error {
	tc.cluster.mu.Lock()
	defer tc.cluster.mu.Unlock()
	tc.closeLocked()
	return nil
}

func (tc *trackedConn) closeLocked() {
	if _, open := tc.cluster.conns[tc]; open {
		delete(tc.cluster.conns, tc)
		close(tc.closed)
		_ = tc.Conn.Close()
	}
}

// A queueListener is the listener that a broker is given. It hands the broker the connections from its
// loopback port and those made through memory.
type queueListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newQueueListener() *queueListener {
	return &queueListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

// enqueue waits for the broker to accept a connection. If it does not, the connection is reset.
func (l *queueListener) enqueue(ctx context.Context, conn net.Conn) error {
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

func (l *queueListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *queueListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *queueListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

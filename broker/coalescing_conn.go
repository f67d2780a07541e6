package broker

import (
	"bufio"
	"context"
	"net"
	"runtime"
	"sync"
)

// maxCoalescedBytes is how much a [coalescingConn] holds back.
const maxCoalescedBytes = 32 << 10

// A coalescingConn sends the small requests of concurrent callers in one write. franz-go writes each by
// itself, so they would trickle in at the leader, and few would share a sync.
//
// Write only buffers, and starts a goroutine to flush. That lets the other callers run first, and uses no
// timer, so a request that comes alone is hardly delayed. If the flush fails it closes the connection, and
// the callers learn of that as they read.
type coalescingConn struct {
	net.Conn
	in *bufio.Reader
	// writing is held across each write to Conn. It is a channel, so that a wait for it works under
	// testing/synctest. It guards spare.
	writing chan struct{}
	spare   []byte

	mu      sync.Mutex
	pending []byte
}

// dialCoalescing is [Broker.Dial] for a client with many callers. A lone broker's connection makes no
// system calls and feeds no follower, and is left as it is.
func (b *Broker) dialCoalescing(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := b.Dial(ctx, network, addr)
	if err != nil || b.cfg.Store == nil {
		return conn, err
	}
	return newCoalescingConn(conn), nil
}

func newCoalescingConn(conn net.Conn) *coalescingConn {
	return &coalescingConn{Conn: conn, in: bufio.NewReader(conn), writing: make(chan struct{}, 1)}
}

func (c *coalescingConn) Read(p []byte) (int, error) { return c.in.Read(p) }

// Write must not be called concurrently.
func (c *coalescingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	if len(c.pending)+len(p) > maxCoalescedBytes {
		c.mu.Unlock()
		return c.flush(p)
	}
	defer c.mu.Unlock()
	if len(c.pending) == 0 {
		go func() {
			runtime.Gosched()
			_, _ = c.flush(nil) // a failure closes the connection
		}()
	}
	c.pending = append(c.pending, p...)
	return len(p), nil
}

// flush writes what is pending, and then p. It returns how much of p was written.
func (c *coalescingConn) flush(p []byte) (n int, err error) {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	c.mu.Lock()
	pending := c.pending
	c.pending = c.spare[:0]
	c.mu.Unlock()
	c.spare = pending

	if len(pending) > 0 {
		_, err = c.Conn.Write(pending)
	}
	if err == nil && len(p) > 0 {
		n, err = c.Conn.Write(p)
	}
	if err != nil {
		_ = c.Close()
	}
	return n, err
}

// Package relay puts a link that a test can break in front of a loopback server.
package relay

import (
	"bytes"
	"net"
	"sync"
	"testing"
	"time"
)

// A Relay forwards TCP connections to one server.
type Relay struct {
	// Addr is where clients connect.
	Addr string

	target  string
	running sync.WaitGroup

	mu     sync.Mutex
	cut    bool
	closed bool
	links  map[*link]struct{}

	latency time.Duration
	// Each request is one round trip deeper than the deepest reply that any client
	// had been given, and each reply as deep as the deepest request on its link.
	depth int
}

// A link is one connection. Its flags are guarded by the relay's mutex.
type link struct {
	client, server net.Conn
	// mute drops what the client sends, and deaf what it would hear.
	mute, deaf bool
	depth      int // of the deepest request that the server has been given
}

// Start runs a relay to target for the length of the test.
func Start(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{Addr: listener.Addr().String(), target: target, links: map[*link]struct{}{}}
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.connect(client)
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		r.mu.Lock()
		r.closed = true
		r.mu.Unlock()
		r.Heal()
		r.running.Wait()
	})
	return r
}

// Cut silently drops everything, on present and future connections, until Heal.
func (r *Relay) Cut() {
	r.each(func(l *link) { l.mute, l.deaf = true, true }, true)
}

// Hang silently drops everything on the present connections, as a firewall does
// when it forgets them. New connections work.
func (r *Relay) Hang() {
	r.each(func(l *link) { l.mute, l.deaf = true, true }, false)
}

// DropReplies lets the present connections reach the server, but not hear it.
func (r *Relay) DropReplies() {
	r.each(func(l *link) { l.deaf = true }, false)
}

// Heal closes the present connections, and lets new ones through.
func (r *Relay) Heal() { r.each((*link).close, false) }

// SetLatency holds all that is sent from now on, in each direction, for d.
func (r *Relay) SetLatency(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latency = d
}

// RoundTrips returns the length of the longest chain of requests, each sent after
// the reply to the one before, over all connections. Requests that only happen to
// follow a reply count too, so it is an upper bound, which latency makes tighter.
func (r *Relay) RoundTrips() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.depth
}

func (r *Relay) each(change func(*link), cut bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut = cut
	for l := range r.links {
		change(l)
	}
}

func (r *Relay) connect(client net.Conn) {
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		_ = client.Close()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	l := &link{client: client, server: server, mute: r.cut, deaf: r.cut}
	if r.closed {
		l.close()
		return
	}
	r.links[l] = struct{}{}
	r.running.Go(func() { r.forward(l, client, server, &l.mute) })
	r.running.Go(func() { r.forward(l, server, client, &l.deaf) })
}

// A chunk is bytes on their way.
type chunk struct {
	data  []byte
	due   time.Time
	depth int
}

// forward copies until from ends. While drop is set, even that is not passed on.
func (r *Relay) forward(l *link, from, to net.Conn, drop *bool) {
	chunks := make(chan chunk, 4096)
	r.running.Go(func() { r.receive(l, from, drop, chunks) })
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		r.mu.Lock()
		if to == l.server {
			l.depth = max(l.depth, c.depth)
		} else {
			r.depth = max(r.depth, c.depth)
		}
		r.mu.Unlock()
		_, _ = to.Write(c.data) // the other direction sees the failure
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !*drop {
		l.close()
		delete(r.links, l)
	}
}

func (r *Relay) receive(l *link, from net.Conn, drop *bool, chunks chan<- chunk) {
	defer close(chunks)
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		r.mu.Lock()
		c, dropped := chunk{bytes.Clone(buf[:n]), time.Now().Add(r.latency), l.depth}, *drop
		if from == l.client {
			c.depth = r.depth + 1
		}
		r.mu.Unlock()
		if !dropped {
			chunks <- c
		}
	}
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

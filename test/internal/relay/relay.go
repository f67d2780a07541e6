// Package relay puts a link that a test can break in front of a loopback server.
package relay

import (
	"net"
	"sync"
	"testing"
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
}

// A link is one connection. Its flags are guarded by the relay's mutex.
type link struct {
	client, server net.Conn
	// mute drops what the client sends, and deaf what it would hear.
	mute, deaf bool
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

// forward copies until from ends. While drop is set, even that is not passed on.
func (r *Relay) forward(l *link, from, to net.Conn, drop *bool) {
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		r.mu.Lock()
		dropped := *drop
		if err != nil && !dropped {
			l.close()
			delete(r.links, l)
		}
		r.mu.Unlock()
		if err != nil {
			return
		}
		if !dropped {
			_, _ = to.Write(buf[:n]) // the other direction sees the failure
		}
	}
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

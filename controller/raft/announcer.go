package raft

import (
	"context"
	"crypto/rand"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/controller/internal/lease"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// An announcer keeps a connection open to every other voter, and says on it which sessions this
// Store has. owners.go says what the voters make of that.
type announcer struct {
	client   *client
	sessions *lease.Sessions
	process  string
	running  sync.WaitGroup

	mu sync.Mutex
	// addr is where this process listens. Nothing is announced until it is known.
	addr    string
	changed chan struct{} // closed and replaced whenever there is news
}

func newAnnouncer(c *client, sessions *lease.Sessions) *announcer {
	return &announcer{client: c, sessions: sessions, process: rand.Text(), changed: make(chan struct{})}
}

// announce tells the voters now of the open sessions, and that this process listens at addr. It
// goes on telling them until the client stops. An empty addr leaves the last in place.
func (a *announcer) announce(addr string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if addr != "" && a.addr == "" && a.client.alive.Err() == nil {
		a.running.Go(a.run)
	}
	if addr != "" {
		a.addr = addr
	}
	close(a.changed)
	a.changed = make(chan struct{})
}

// repeat tells the voters again now, and dials those that were down.
func (a *announcer) repeat() { a.announce("") }

// wait returns once the announcer has stopped, which it does after the client.
func (a *announcer) wait() {
	a.repeat() // takes the lock, so any call that could still start the announcer has returned
	a.running.Wait()
}

// current returns what to announce, and a channel that is closed when there is more to say.
func (a *announcer) current() (*request, <-chan struct{}) {
	group := a.client.currentGroup()
	a.mu.Lock()
	defer a.mu.Unlock()
	news := &announcement{Process: a.process, Addr: a.addr, Sessions: a.sessions.IDs()}
	return &request{Op: opAnnounce, Group: group, Announce: news}, a.changed
}

// run keeps one goroutine for each of the other voters, as they come and go.
func (a *announcer) run() {
	stops := map[string]func(){}
	for alive := a.client.alive; alive.Err() == nil; {
		_, changed := a.current()
		voters := a.client.otherVoterAddrs()
		for addr, stop := range stops {
			if !slices.Contains(voters, addr) {
				stop()
				delete(stops, addr)
			}
		}
		for _, addr := range voters {
			if stops[addr] == nil {
				ctx, stop := withCancelCause(alive, nil)
				stops[addr] = stop
				a.running.Go(func() { a.keepConnected(ctx, addr) })
			}
		}
		select {
		case <-changed:
		case <-time.After(a.client.cfg.ElectionTimeout):
		case <-alive.Done():
		}
	}
}

// keepConnected replaces a lost connection well before the voter could take this process for dead.
func (a *announcer) keepConnected(ctx context.Context, voter string) {
	cfg := a.client.cfg
	backoff := syncx.Backoff{Min: cfg.retryPause(), Max: cfg.ElectionTimeout / 2}
	for ctx.Err() == nil {
		_, changed := a.current()
		dialing, cancel := context.WithTimeout(ctx, cfg.requestTimeout())
		conn, err := a.client.peers.dial(dialing, voter)
		cancel()
		if err != nil {
			backoff.Wait(ctx, changed)
			continue
		}
		a.announceOn(ctx, conn)
		backoff.Reset()
		backoff.Wait(ctx, nil)
	}
}

// announceOn announces whenever there is news, and at least once in each election timeout, until
// conn fails or falls silent. It then closes conn.
func (a *announcer) announceOn(ctx context.Context, conn net.Conn) {
	cfg := a.client.cfg
	var reading sync.WaitGroup
	defer reading.Wait()
	defer closeAbruptly(conn)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { closeAbruptly(conn) })()

	// The replies show only that the connection works. A voter of an earlier release sends errors.
	reading.Go(func() {
		defer cancel()
		for err := error(nil); err == nil; {
			_ = conn.SetReadDeadline(time.Now().Add(2 * cfg.requestTimeout()))
			_, err = readFrame(conn, maxLoginFrame)
		}
	})
	for ctx.Err() == nil {
		req, changed := a.current()
		if writeFrame(conn, encode(req)) != nil {
			return
		}
		select {
		case <-changed:
		case <-time.After(cfg.ElectionTimeout):
		case <-ctx.Done():
		}
	}
}

package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/brokerkit/brokerkit/controller"
)

const (
	// reconnectWait bounds how long a call waits for a connection.
	reconnectWait = 10 * time.Second
	// handshakeTimeout bounds one try at one server. The client would wait over
	// six session timeouts for a server that accepts and then hangs.
	handshakeTimeout = 3 * time.Second
	maxRedialPause   = 500 * time.Millisecond
)

var errDisconnected = errors.New("the connection was lost")

// A conn adds to the client's connection what that lacks: contexts, names
// resolved at each dial, and a close that leaves nothing running.
type conn struct {
	zk     *zk.Conn
	cfg    Config
	events <-chan zk.Event // closed when the client has stopped; it drops events, so is read for nothing else
	// watches hears every event. Without it, the conn belongs to one ZooKeeper
	// session and ends when that expires.
	watches *watches
	// alive ends when the conn is closed or its one session expires.
	alive context.Context
	end   context.CancelCauseFunc

	// Used only by the client's own goroutine.
	servers []string
	next    int
	pause   time.Duration

	mu        sync.Mutex
	socket    net.Conn
	handshake *time.Timer     // closes socket unless a session is made in time
	up        chan struct{}   // closed while there is a session
	link      context.Context // ends when the present connection does; nil without a session
	unlink    context.CancelCauseFunc
	dialErr   error
	closed    bool
	calls     sync.WaitGroup // added to under mu, until closed
}

// connect returns once a server has granted a session, or ctx has ended.
func connect(ctx context.Context, cfg Config, timeout time.Duration, ws *watches) (*conn, error) {
	c := &conn{cfg: cfg, watches: ws, up: make(chan struct{})}
	c.alive, c.end = context.WithCancelCause(context.Background())
	var err error
	c.zk, c.events, err = zk.Connect(cfg.Servers, timeout, zk.WithHostProvider((*hosts)(c)), zk.WithDialer(c.dial),
		zk.WithEventCallback(c.observe), zk.WithLogger(silence{}), zk.WithLogInfo(false))
	if err != nil {
		c.end(err)
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	if _, err = c.await(ctx); err != nil {
		err = fmt.Errorf("zookeeper: connect: %w", err)
	} else if cfg.Username != "" {
		_, err = call(ctx, c, "log in", func(_ context.Context, c *zk.Conn) (struct{}, error) {
			return struct{}{}, c.AddAuth("digest", []byte(cfg.Username+":"+cfg.Password))
		})
	}
	if err != nil {
		c.close(err)
		return nil, err
	}
	return c, nil
}

// close ends the ZooKeeper session, if a server can be told within a second or
// so. Calls fail with cause from then on.
func (c *conn) close(cause error) {
	c.end(cause)
	c.zk.Close()
	c.mu.Lock()
	c.closed = true
	c.hangUpLocked()
	c.mu.Unlock()
	for open := true; open; {
		_, open = <-c.events
	}
	c.calls.Wait()
}

func (c *conn) hangUpLocked() {
	if c.socket != nil {
		c.handshake.Stop()
		_ = c.socket.Close()
		c.socket = nil
	}
}

// await waits for a session, and returns a context that ends with its connection.
func (c *conn) await(ctx context.Context) (context.Context, error) {
	for {
		c.mu.Lock()
		link, up, dialErr := c.link, c.up, c.dialErr
		c.mu.Unlock()
		switch {
		case c.alive.Err() != nil:
			return nil, context.Cause(c.alive)
		case ctx.Err() != nil && dialErr != nil:
			return nil, fmt.Errorf("no answer from %s (%s): %w", strings.Join(c.cfg.Servers, ","), dialErr.Error(), ctx.Err())
		case ctx.Err() != nil:
			return nil, fmt.Errorf("no answer from %s: %w", strings.Join(c.cfg.Servers, ","), ctx.Err())
		case link != nil:
			return link, nil
		}
		select {
		case <-up:
		case <-ctx.Done():
		case <-c.alive.Done():
		}
	}
}

// call runs do once there is a connection. It returns early if ctx or the
// connection ends, leaving do to finish alone, so do must own all that it uses.
// It returns [controller.ErrSessionLost] only if do has not begun.
func call[T any](ctx context.Context, c *conn, what string, do func(context.Context, *zk.Conn) (T, error)) (T, error) {
	var none T
	waiting, stopWaiting := context.WithTimeout(ctx, reconnectWait)
	link, err := c.await(waiting)
	stopWaiting()
	if err != nil {
		return none, fmt.Errorf("zookeeper: %s: %w", what, err)
	}
	running, cancel := context.WithCancel(ctx)
	defer cancel()

	var result T
	done := make(chan error, 1)
	c.mu.Lock()
	if !c.closed {
		c.calls.Go(func() {
			var err error
			result, err = do(running, c.zk)
			done <- err
		})
	}
	c.mu.Unlock()

	select {
	case err = <-done:
		if err == nil {
			return result, nil
		}
	case <-ctx.Done():
		err = ctx.Err()
	case <-link.Done():
		err = errDisconnected
	}
	if errors.Is(context.Cause(c.alive), controller.ErrStoreClosed) {
		err = controller.ErrStoreClosed
	}
	return none, fmt.Errorf("zookeeper: %s: %w", what, err)
}

// observe follows the client's state.
func (c *conn) observe(event zk.Event) {
	if event.Type == zk.EventSession {
		c.mu.Lock()
		switch {
		case event.State == zk.StateHasSession && c.link == nil:
			c.handshake.Stop()
			c.link, c.unlink = context.WithCancelCause(c.alive)
			c.dialErr = nil
			close(c.up)
		case event.State == zk.StateDisconnected && c.link != nil:
			c.unlink(errDisconnected)
			c.link, c.up = nil, make(chan struct{})
		case event.State == zk.StateExpired && c.watches == nil:
			// The client would send what it has queued in a new session.
			c.end(controller.ErrSessionLost)
		}
		c.mu.Unlock()
	}
	if c.watches != nil {
		c.watches.onEvent(event)
	}
}

func (c *conn) dial(network, addr string, _ time.Duration) (net.Conn, error) {
	select {
	case <-time.After(c.pause):
		c.pause = min(2*c.pause+10*time.Millisecond, maxRedialPause)
	case <-c.alive.Done():
	}
	if err := c.alive.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.alive, handshakeTimeout)
	defer cancel()
	socket, err := c.cfg.Dial(ctx, network, addr)
	if err == nil && c.watches != nil {
		socket = &zxidHidden{Conn: socket}
	}
	if err == nil && c.watches != nil && c.watches.anyInPlace() {
		socket = newRestoring(c.alive, socket)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.hangUpLocked() // the client leaves it open after an expiry
	if c.dialErr = err; err != nil {
		return nil, err
	}
	c.socket, c.handshake = socket, time.AfterFunc(handshakeTimeout, func() { _ = socket.Close() })
	if err := c.alive.Err(); err != nil {
		c.hangUpLocked()
		return nil, err
	}
	return socket, nil
}

// hosts is a conn as the client's [zk.HostProvider].
type hosts conn

func (h *hosts) Init(servers []string) error {
	h.servers = servers
	return nil
}

func (h *hosts) Len() int { return len(h.servers) }

// Next asks the client to pause only once the conn has ended, because that is when
// the client looks whether it is closed. Until then, dial does the pausing.
func (h *hosts) Next() (server string, pause bool) {
	h.next = (h.next + 1) % len(h.servers)
	return h.servers[h.next], h.alive.Err() != nil
}

func (h *hosts) Connected() { h.pause = 0 }

// silence keeps the client from printing.
type silence struct{}

func (silence) Printf(string, ...any) {}

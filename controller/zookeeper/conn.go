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

// A conn wraps the go-zookeeper client, and adds what that lacks: contexts, host names resolved at
// each dial, and a close that leaves nothing running.
//
// The client reconnects by itself, so a conn goes through many sockets. Its three contexts nest:
// alive lasts as long as the conn, connected as long as one socket has a session, and a call's own
// as long as its caller waits.
type conn struct {
	zk     *zk.Conn
	cfg    Config
	events <-chan zk.Event // closed when the client has stopped; it drops events, so only its closing is used
	// watches receives every event of the shared connection. It is nil in the conn of a
	// [controller.Session], which ends when its one ZooKeeper session expires.
	watches *watchRegistry
	// alive ends when the conn is closed or its one session expires.
	alive context.Context
	end   context.CancelCauseFunc

	// Used only by the client's own goroutine.
	servers []string
	next    int           // index in servers
	pause   time.Duration // before the next dial

	mu             sync.Mutex
	socket         net.Conn
	handshakeTimer *time.Timer     // closes socket unless a session is made in time
	sessionReady   chan struct{}   // closed while there is a session
	connected      context.Context // ends when the present connection does; nil without a session
	disconnect     context.CancelCauseFunc
	dialErr        error
	closed         bool
	calls          sync.WaitGroup // added to under mu, until closed
}

// connect returns once a server has granted a session, or ctx has ended.
func connect(ctx context.Context, cfg Config, timeout time.Duration, ws *watchRegistry) (*conn, error) {
	c := &conn{cfg: cfg, watches: ws, sessionReady: make(chan struct{})}
	c.alive, c.end = context.WithCancelCause(context.Background())
	var err error
	c.zk, c.events, err = zk.Connect(cfg.Servers, timeout, zk.WithHostProvider((*hostProvider)(c)), zk.WithDialer(c.dial),
		zk.WithEventCallback(c.onEvent), zk.WithLogger(discardLogger{}), zk.WithLogInfo(false))
	if err != nil {
		c.end(err)
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	if _, err = c.awaitSession(ctx); err != nil {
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
	c.closeSocketLocked()
	c.mu.Unlock()
	for open := true; open; {
		_, open = <-c.events
	}
	c.calls.Wait()
}

func (c *conn) closeSocketLocked() {
	if c.socket != nil {
		c.handshakeTimer.Stop()
		_ = c.socket.Close()
		c.socket = nil
	}
}

// awaitSession waits for a session, and returns a context that ends with its connection.
func (c *conn) awaitSession(ctx context.Context) (context.Context, error) {
	for {
		c.mu.Lock()
		connected := c.connected
		up := c.sessionReady
		dialErr := c.dialErr
		c.mu.Unlock()
		switch {
		case c.alive.Err() != nil:
			return nil, context.Cause(c.alive)
		case ctx.Err() != nil && dialErr != nil:
			return nil, fmt.Errorf("no answer from %s (%s): %w", strings.Join(c.cfg.Servers, ","), dialErr.Error(), ctx.Err())
		case ctx.Err() != nil:
			return nil, fmt.Errorf("no answer from %s: %w", strings.Join(c.cfg.Servers, ","), ctx.Err())
		case connected != nil:
			return connected, nil
		}
		select {
		case <-up:
		case <-ctx.Done():
		case <-c.alive.Done():
		}
	}
}

// call waits for a connection and runs do on another goroutine, since the client's requests cannot
// be cancelled. If ctx or the connection ends, call returns and leaves do running, so do must share
// nothing with the caller. call returns [controller.ErrSessionLost] only if do has not begun.
func call[T any](ctx context.Context, c *conn, what string, do func(context.Context, *zk.Conn) (T, error)) (T, error) {
	var none T
	waiting, stopWaiting := context.WithTimeout(ctx, reconnectWait)
	connected, err := c.awaitSession(waiting)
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
	case <-connected.Done():
		err = errDisconnected
	}
	if errors.Is(context.Cause(c.alive), controller.ErrStoreClosed) {
		err = controller.ErrStoreClosed
	}
	return none, fmt.Errorf("zookeeper: %s: %w", what, err)
}

// onEvent tracks whether there is a session, and passes the client's events to the watches.
func (c *conn) onEvent(event zk.Event) {
	if event.Type == zk.EventSession {
		c.mu.Lock()
		switch {
		case event.State == zk.StateHasSession && c.connected == nil:
			c.handshakeTimer.Stop()
			c.connected, c.disconnect = context.WithCancelCause(c.alive)
			c.dialErr = nil
			close(c.sessionReady)
		case event.State == zk.StateDisconnected && c.connected != nil:
			c.disconnect(errDisconnected)
			c.connected = nil
			c.sessionReady = make(chan struct{})
		case event.State == zk.StateExpired && c.watches == nil:
			// Otherwise the client would start a new session, and send its queued requests in that.
			c.end(controller.ErrSessionLost)
		}
		c.mu.Unlock()
	}
	if c.watches != nil {
		c.watches.onEvent(event)
	}
}

// dial is the client's dialer. It backs off between attempts, and bounds the handshake.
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
		socket = &zxidMaskingConn{Conn: socket}
	}
	if err == nil && c.watches != nil && c.watches.anyArmed() {
		socket = newWatchRestoringConn(c.alive, socket)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeSocketLocked() // the client leaves it open after an expiry
	c.dialErr = err
	if err != nil {
		return nil, err
	}
	c.socket = socket
	c.handshakeTimer = time.AfterFunc(handshakeTimeout, func() { _ = socket.Close() })
	if err := c.alive.Err(); err != nil {
		c.closeSocketLocked()
		return nil, err
	}
	return socket, nil
}

// hostProvider is a conn as the client's [zk.HostProvider].
type hostProvider conn

func (h *hostProvider) Init(servers []string) error {
	h.servers = servers
	return nil
}

func (h *hostProvider) Len() int { return len(h.servers) }

// Next returns the next server. The client checks whether it has been closed only while it pauses,
// so Next asks for a pause once the conn has ended. Until then, dial does the pausing.
func (h *hostProvider) Next() (server string, pause bool) {
	h.next = (h.next + 1) % len(h.servers)
	return h.servers[h.next], h.alive.Err() != nil
}

func (h *hostProvider) Connected() { h.pause = 0 }

// discardLogger keeps the client from printing.
type discardLogger struct{}

func (discardLogger) Printf(string, ...any) {}

package server

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/guard"
)

const (
	// pipelineDepth is how many produces of one connection can wait for the disk or
	// the ISR. Beyond it, the client's own socket holds the rest back.
	pipelineDepth = 64
	// closeDelay lets a client read its last response before a close that, with requests
	// still unread, is a reset.
	closeDelay = time.Second
	// sizeAndKey is the start of every frame, which says how to read the rest.
	sizeAndKey = 6
)

// A conn is one client's connection.
//
// Requests take effect in the order of arrival. The reader appends a Produce
// itself and queues only the wait for its acknowledgement, so one sync can cover
// several. Any other request runs in the replier, after those waits, and the
// reader holds the next request back until it has. While the replier has nothing
// to do, the reader answers by itself whatever cannot have to wait for long.
type conn struct {
	net.Conn
	server   *Server
	listener Listener
	addr     string
	from     caller // with no client id
	session  saslSession
	class    connClass
	account  *membudget.Account
	in       input
	out      output

	replier    sync.WaitGroup
	hasReplier bool
	queue      chan *call
	execToken  chan struct{} // holds a token while the replier has a request other than Produce
	unanswered atomic.Int32
	answeredAt atomic.Int64 // Unix nanoseconds
	// established is set once a request other than ApiVersions has been answered.
	established atomic.Bool

	// connected ends when the client hangs up, or the replier gives up on it.
	connected  context.Context
	disconnect context.CancelFunc
}

func newConn(s *Server, nc net.Conn, l Listener) *conn {
	if l.TLS != nil {
		nc = tls.Server(nc, l.TLS)
	}
	c := &conn{
		Conn: nc, server: s, listener: l, from: caller{listener: l.Name},
		in:        input{from: nc},
		out:       output{conn: nc, server: s},
		queue:     make(chan *call, pipelineDepth),
		execToken: make(chan struct{}, 1),
	}
	c.connected, c.disconnect = context.WithCancel(s.ctx)
	return c
}

func (c *conn) setMemoryBudget(b *membudget.Budget) {
	c.account = b.Open(c.connected, c.evict, func() int64 { return deliveredBytes(underTLS(c.Conn)) })
	c.in.memory = c.account.NewClaim()
	c.out.memory = c.account.NewClaim()
}

// evict closes a connection that sits on memory for which others wait.
func (c *conn) evict() {
	if c.connected.Err() == nil {
		c.server.burstLogger.Log(slog.LevelWarn, "closing a connection", "it has stalled, and others wait for its share of queued.max.request.bytes", "from", c.addr)
		c.closeWithReset()
	}
}

// closeWithReset closes the connection with a reset, which frees its socket's buffers at once.
func (c *conn) closeWithReset() {
	resetOnClose(c.Conn)
	c.abort()
}

// Close says no goodbye in TLS, which could wait for a client that does not read.
func (c *conn) Close() error {
	return guard.Call("Conn.Close", func() error { return underTLS(c.Conn).Close() })
}

func underTLS(nc net.Conn) net.Conn {
	if secured, ok := nc.(*tls.Conn); ok {
		return secured.NetConn()
	}
	return nc
}

// resetIfNew is for when the broker stops. A client takes an orderly close of a new
// connection to mean that it lacks TLS or SASL, and gives up; after a reset it retries.
func (c *conn) resetIfNew() {
	if !c.established.Load() {
		resetOnClose(c.Conn)
	}
}

func resetOnClose(nc net.Conn) {
	if socket, ok := underTLS(nc).(interface{ SetLinger(int) error }); ok {
		_ = guard.Call("SetLinger", func() error { return socket.SetLinger(0) })
	}
}

func (c *conn) abort() {
	c.disconnect()
	_ = c.Close()
}

func (c *conn) serve() {
	growStack()
	defer c.abort()
	if err := guard.Call("RemoteAddr", c.readRemoteAddr); err != nil {
		c.logCloseReason(err)
		return
	}
	c.setMemoryBudget(c.server.clientMemory)
	defer func() {
		c.in.release()
		c.account.Close()
	}()
	if err := guard.Call("a login", c.login); err != nil {
		c.logCloseReason(err)
		return
	}
	defer func() {
		close(c.queue) // the requests before a bad one are still answered
		c.startReplier()
		c.replier.Wait()
	}()
	err := guard.Call("a request", c.readLoop)
	if c.logCloseReason(err); peer.IsHangUp(err) {
		c.disconnect()
	}
}

func (c *conn) readRemoteAddr() error {
	c.addr = c.RemoteAddr().String()
	c.from.host = c.addr
	if host, _, err := net.SplitHostPort(c.addr); err == nil {
		c.from.host = host
	}
	return nil
}

// startReplier starts the replier if the reader has done without so far. The replier is
// what closes the connection in the end.
func (c *conn) startReplier() {
	if c.hasReplier {
		return
	}
	c.hasReplier = true
	c.replier.Go(func() {
		growStack()
		defer c.abort()
		defer c.out.reset()
		c.logCloseReason(guard.Call("a request", c.replyLoop))
	})
}

// readLoop queues requests until the connection ends or one is malformed.
func (c *conn) readLoop() error {
	for first := true; ; first = false {
		size, key, err := c.awaitFrame()
		if err == nil && peer.IsKey(key) {
			err = c.authorizePeer()
		}
		if err == nil && first {
			err = c.classify(key)
		}
		if err == nil {
			err = c.account.WaitWithinLimit()
		}
		if err != nil {
			return err
		}
		next, err := c.readCall(size, key == kmsg.Produce.Int16() && c.server.Intercept == nil)
		if err == nil {
			err = c.begin(next)
		}
		if err != nil {
			return err
		}
		if next.produce != nil && next.produce.retryCause != nil {
			return c.answerAndClose(next)
		}
		if err := c.dispatch(next); err != nil {
			return err
		}
	}
}

// dispatch answers a call that has begun, or leaves that to the replier.
func (c *conn) dispatch(next *call) error {
	if c.unanswered.Add(1) == 1 && next.canServeInline() {
		return c.respond(next, c.server.Intercept == nil && c.nextIsBuffered())
	}
	c.startReplier()
	select {
	case c.queue <- next:
		return nil
	case <-c.connected.Done():
		return net.ErrClosed
	}
}

// answerAndClose answers a Produce of which a batch was put off, and reads no more. The
// producer's next batch may be on its way, and a log that does not know the producer
// would take that one first. Closing also tells a producer that wants no answers.
func (c *conn) answerAndClose(last *call) error {
	cause := last.produce.retryCause
	c.in.release()
	if err := c.dispatch(last); err != nil {
		return err
	}
	select {
	case <-time.After(closeDelay):
	case <-c.connected.Done():
	}
	return fmt.Errorf("a batch must come again before any later one: %w", cause)
}

// nextIsBuffered reports whether another whole request has arrived.
func (c *conn) nextIsBuffered() bool {
	unread := c.in.unread
	return len(unread) >= 4 && int64(binary.BigEndian.Uint32(unread)) <= int64(len(unread)-4)
}

// awaitFrame waits for the next request to begin, and consumes its size.
func (c *conn) awaitFrame() (size int, key int16, err error) {
	idle := c.server.limits.ConnectionMaxIdle
	for since := time.Now(); ; {
		if len(c.in.unread) < sizeAndKey {
			_ = c.SetReadDeadline(deadline(since, idle))
		}
		head, err := c.in.peek(4)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// A client that is waiting for us is not idle.
			if since = time.Now(); c.unanswered.Load() == 0 {
				since = time.Unix(0, c.answeredAt.Load())
			}
			if time.Since(since) < idle {
				continue
			}
		}
		if err != nil {
			return 0, 0, err
		}
		size = int(int32(binary.BigEndian.Uint32(head)))
		if limit := c.server.limits.MaxRequestBytes; size < sizeAndKey || size > limit {
			return 0, 0, fmt.Errorf("a request claims %d bytes, and socket.request.max.bytes is %d; is this Kafka's protocol, without TLS?", size, limit)
		}
		if len(c.in.unread) < 4+size {
			_ = c.SetReadDeadline(deadline(time.Now(), idle))
		}
		if head, err = c.in.peek(sizeAndKey); err != nil {
			return 0, 0, err
		}
		key = int16(binary.BigEndian.Uint16(head[4:]))
		_, err = c.in.take(4)
		return size, key, err
	}
}

// acquireExecToken takes the turn to make a request take effect.
func (c *conn) acquireExecToken(next *call) error {
	// Clients wait for the broker to join its cluster. Peers are how it joins.
	if !peer.IsKey(next.api.key) && c.server.Node.Ready(c.connected) != nil {
		c.resetIfNew()
		return net.ErrClosed
	}
	select {
	case c.execToken <- struct{}{}:
		return nil
	case <-c.connected.Done():
		return net.ErrClosed
	}
}

// begin admits a request and, if it is a Produce, appends it and gives the turn back.
func (c *conn) begin(next *call) error {
	if err := c.acquireExecToken(next); err != nil {
		return err
	}
	if renews, err := c.checkSession(next); renews || err != nil {
		return err
	}
	proceed, err := c.intercept(next)
	if req, isProduce := next.request.(*kmsg.ProduceRequest); isProduce && proceed {
		next.produce = c.server.appendProduce(c.connected, next.caller, req)
		next.request = nil // it aliases the frame, which the next read overwrites
		<-c.execToken
	}
	return err
}

// replyLoop answers the queued requests in order.
func (c *conn) replyLoop() error {
	for next := range c.queue {
		if err := c.respond(next, len(c.queue) > 0); err != nil {
			return err
		}
	}
	return c.out.flush()
}

// respond serves a call. If more are to follow at once, its response may wait to leave in
// one write with theirs.
func (c *conn) respond(next *call, more bool) error {
	if next.produce == nil || !next.produce.ready() {
		if err := c.out.flush(); err != nil {
			return err
		}
	}
	if err := c.run(next); err != nil {
		return errors.Join(err, c.out.flush())
	}
	if next.produce == nil {
		<-c.execToken
	}
	next.request, next.produce, next.payload = nil, nil, nil
	c.out.memory.Absorb(&next.memory.Claim)
	now := time.Now()
	next.api.latency.Observe(now.Sub(next.arrived))
	if !more || c.out.full() {
		if err := c.out.flush(); err != nil {
			return err
		}
		if next.api.key != kmsg.ApiVersions.Int16() {
			c.established.Store(true)
		}
	}
	c.answeredAt.Store(now.UnixNano())
	c.unanswered.Add(-1)
	return nil
}

func (c *conn) run(next *call) error {
	if next.api.cancelOnDisconnect {
		return next.serve(c.server, c.connected, next, &c.out)
	}
	c.account.BeginWork()
	defer c.account.EndWork()
	return next.serve(c.server, c.server.ctx, next, &c.out)
}

func (c *conn) logCloseReason(err error) {
	if errors.Is(err, errTooManyConnections) {
		c.server.burstLogger.Log(slog.LevelWarn, "refused a connection", "", "from", c.addr, "error", err)
	} else if errors.Is(err, errSessionExpired) {
		c.server.burstLogger.Log(slog.LevelInfo, "closing a connection", errSessionExpired.Error(), "from", c.addr, "principal", truncateName(c.from.principal))
	} else if err != nil && !peer.IsHangUp(err) {
		c.server.Logger.Warn("closing a connection", "from", c.addr, "error", err)
	}
}

// deadline returns the time limit after since, or no deadline if limit is not positive.
func deadline(since time.Time, limit time.Duration) time.Time {
	if limit <= 0 {
		return time.Time{}
	}
	return since.Add(limit)
}

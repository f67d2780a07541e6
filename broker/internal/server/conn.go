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

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/guard"
)

const (
	// pipelineDepth is how many produces of one connection can wait for the disk or
	// the ISR. Beyond it, the client's own socket holds the rest back.
	pipelineDepth = 64
	// briefWait is the longest that a request may wait with nobody watching for its
	// client to hang up. It covers the default wait of the usual clients' fetches.
	briefWait = 10 * time.Second
	// partingDelay lets a client read its last response before a close that, with requests
	// still unread, is a reset.
	partingDelay = time.Second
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
	session  session
	seat     seat
	account  *account
	in       input
	out      output

	replier    sync.WaitGroup
	hasReplier bool
	queue      chan *call
	turn       chan struct{} // holds a token while the replier has a request other than Produce
	unanswered atomic.Int32
	answeredAt atomic.Int64 // Unix nanoseconds
	// settled is set once a request other than ApiVersions has been answered.
	settled atomic.Bool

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
		in:    input{from: nc},
		out:   output{conn: nc, server: s},
		queue: make(chan *call, pipelineDepth),
		turn:  make(chan struct{}, 1),
	}
	c.connected, c.disconnect = context.WithCancel(s.ctx)
	return c
}

func (c *conn) bankWith(b *budget) {
	c.account = b.open(c.connected, c.evict, func() int64 { return deliveredBytes(underTLS(c.Conn)) })
	c.in.memory.account, c.out.memory.account = c.account, c.account
}

// evict closes a connection that sits on memory for which others wait.
func (c *conn) evict() {
	if c.connected.Err() == nil {
		c.server.bursts.Log(slog.LevelWarn, "closing a connection", "it has stalled, and others wait for its share of queued.max.request.bytes", "from", c.addr)
		c.dismiss()
	}
}

// dismiss closes the connection with a reset, which frees its socket's buffers at once.
func (c *conn) dismiss() {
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

// prepareDismissal is for when the broker stops. A client takes an orderly close of a new
// connection to mean that it lacks TLS or SASL, and gives up; after a reset it retries.
func (c *conn) prepareDismissal() {
	if !c.settled.Load() {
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
	if err := guard.Call("RemoteAddr", c.locate); err != nil {
		c.report(err)
		return
	}
	c.bankWith(c.server.clientMemory)
	defer func() {
		c.in.release()
		c.account.close()
	}()
	if err := guard.Call("a login", c.login); err != nil {
		c.report(err)
		return
	}
	defer func() {
		close(c.queue) // the requests before a bad one are still answered
		c.needReplier()
		c.replier.Wait()
	}()
	err := guard.Call("a request", c.read)
	if c.report(err); peer.IsHangUp(err) {
		c.disconnect()
	}
}

func (c *conn) locate() error {
	c.addr = c.RemoteAddr().String()
	c.from.host = c.addr
	if host, _, err := net.SplitHostPort(c.addr); err == nil {
		c.from.host = host
	}
	return nil
}

// needReplier starts the replier if the reader has done without so far. The replier is
// what closes the connection in the end.
func (c *conn) needReplier() {
	if c.hasReplier {
		return
	}
	c.hasReplier = true
	c.replier.Go(func() {
		growStack()
		defer c.abort()
		defer c.out.reset()
		c.report(guard.Call("a request", c.reply))
	})
}

// read queues requests until the connection ends or one is malformed.
func (c *conn) read() error {
	for first := true; ; first = false {
		size, key, err := c.awaitFrame()
		if err == nil && peer.IsKey(key) {
			err = c.admitPeer()
		}
		if err == nil && first {
			err = c.identify(key)
		}
		if err == nil {
			err = c.account.settle()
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
		if next.produced != nil && next.produced.putOff != nil {
			return c.finishWith(next)
		}
		if err := c.dispatch(next); err != nil {
			return err
		}
	}
}

// dispatch answers a call that has begun, or leaves that to the replier.
func (c *conn) dispatch(next *call) error {
	if c.unanswered.Add(1) == 1 && next.prompt() {
		return c.respond(next, c.server.Intercept == nil && c.nextIsBuffered())
	}
	c.needReplier()
	select {
	case c.queue <- next:
		return nil
	case <-c.connected.Done():
		return net.ErrClosed
	}
}

// finishWith answers a Produce of which a batch was put off, and reads no more. The
// producer's next batch may be on its way, and a log that does not know the producer
// would take that one first. Closing also tells a producer that wants no answers.
func (c *conn) finishWith(last *call) error {
	cause := last.produced.putOff
	c.in.release()
	if err := c.dispatch(last); err != nil {
		return err
	}
	select {
	case <-time.After(partingDelay):
	case <-c.connected.Done():
	}
	return fmt.Errorf("a batch must come again before any later one: %w", cause)
}

// prompt reports whether a call can be served without watching for its client to hang up.
func (c *call) prompt() bool {
	switch req := c.request.(type) {
	case *kmsg.FetchRequest:
		return millis(req.MaxWaitMillis) <= briefWait
	case *kmsg.JoinGroupRequest:
		return asksForMemberID(req)
	case *kmsg.SyncGroupRequest:
		return len(req.GroupAssignment) > 0 // the leader waits for no other member
	}
	// A follower ends its own poll, by sending the next.
	return !c.api.abandoned || c.api.key == int16(peer.ReplicaKey) || c.produced != nil && c.produced.ready()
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

// admit takes the turn to make a request take effect.
func (c *conn) admit(next *call) error {
	// Clients wait for the broker to join its cluster. Peers are how it joins.
	if !peer.IsKey(next.api.key) && c.server.Node.Ready(c.connected) != nil {
		c.prepareDismissal()
		return net.ErrClosed
	}
	select {
	case c.turn <- struct{}{}:
		return nil
	case <-c.connected.Done():
		return net.ErrClosed
	}
}

// begin admits a request and, if it is a Produce, appends it and gives the turn back.
func (c *conn) begin(next *call) error {
	if err := c.admit(next); err != nil {
		return err
	}
	if renews, err := c.checkSession(next); renews || err != nil {
		return err
	}
	proceed, err := c.intercept(next)
	if req, isProduce := next.request.(*kmsg.ProduceRequest); isProduce && proceed {
		next.produced = c.server.produce(c.connected, next.caller, req)
		next.request = nil // it aliases the frame, which the next read overwrites
		<-c.turn
	}
	return err
}

// reply answers the queued requests in order.
func (c *conn) reply() error {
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
	if next.produced == nil || !next.produced.ready() {
		if err := c.out.flush(); err != nil {
			return err
		}
	}
	if err := c.run(next); err != nil {
		return errors.Join(err, c.out.flush())
	}
	if next.produced == nil {
		<-c.turn
	}
	next.request, next.produced, next.payload = nil, nil, nil
	c.out.memory.absorb(&next.memory.claim)
	now := time.Now()
	next.api.took.Observe(now.Sub(next.arrived))
	if !more || c.out.full() {
		if err := c.out.flush(); err != nil {
			return err
		}
		if next.api.key != kmsg.ApiVersions.Int16() {
			c.settled.Store(true)
		}
	}
	c.answeredAt.Store(now.UnixNano())
	c.unanswered.Add(-1)
	return nil
}

func (c *conn) run(next *call) error {
	if next.api.abandoned {
		return next.api.serve(c.server, c.connected, next, &c.out)
	}
	c.account.work()
	defer c.account.rest()
	return next.api.serve(c.server, c.server.ctx, next, &c.out)
}

func (c *conn) report(err error) {
	if errors.Is(err, errTooManyConnections) {
		c.server.bursts.Log(slog.LevelWarn, "refused a connection", "", "from", c.addr, "error", err)
	} else if errors.Is(err, errSessionExpired) {
		c.server.bursts.Log(slog.LevelInfo, "closing a connection", errSessionExpired.Error(), "from", c.addr, "principal", clip(c.from.principal))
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

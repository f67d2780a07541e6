package server

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A connection's pipeline.
//
// A client may send many requests without waiting. Kafka's protocol requires that they take effect
// in the order sent, and are answered in that order. Serving them strictly one at a time would
// cost each Produce its own wait for the disk and the ISR, so the pipeline lets those waits
// overlap. It has two goroutines:
//
//   - The reader reads a frame, decodes it, takes the execution token, and runs the interceptor
//     and the authorizer. If the request is a Produce, the reader appends its batches at once,
//     straight from the input buffer, and releases the token. Only the wait for the acks is left.
//   - The replier takes calls from a queue, in order. It completes a Produce by waiting for its
//     acks. Any other request it serves in full, and then releases the token.
//
// The token lets one request at a time take effect, and the queue orders the responses. So up to
// pipelineDepth produces can be waiting, and one sync covers several. Any other request runs after
// the produces before it are acknowledged, and nothing after it begins until it has run.
//
// A hand-over between goroutines adds latency, so the reader serves a call itself when no earlier
// one is unanswered and this one cannot wait for long (see [call.canServeInline]). A call that can,
// such as a JoinGroup, goes to the replier, which leaves the reader free to notice that the client
// has hung up. The replier is started only when it is first needed.
//
// The output has no lock. The reader uses it only while conn.unanswered shows that the replier has
// nothing, and the replier is done with it before it lowers that count. The response to a Produce
// may wait there to leave in one write with the next ones, but the output is flushed before any
// call that may block.
//
// When the reader stops, the replier still answers what is queued, and then closes the connection.
// If the client has hung up, conn.connected ends, and so do the waits that were on its behalf.

const (
	// pipelineDepth is how many produces of one connection can wait for the disk or the ISR.
	// Beyond it the reader blocks, and TCP holds the client back.
	pipelineDepth = 64
	// closeDelay gives a client time to read its last response. Closing a socket that has unread
	// requests resets it, which could discard that response.
	closeDelay = time.Second
	// sizeAndKey is the length of a frame's size and API key, which say how to read the rest.
	sizeAndKey = 6
)

// startReplier starts the replier, unless it is running. The replier closes the connection when it ends.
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

// readLoop reads and dispatches requests until the connection ends or one is malformed.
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
		var used *usage
		if err == nil {
			used, err = c.throttle(size, key)
		}
		if err != nil {
			return err
		}
		// A Produce is appended before the next read, so it needs no copy unless an interceptor sees it.
		borrowed := key == kmsg.Produce.Int16() && c.server.Intercept == nil
		next, err := c.readCall(size, borrowed, used)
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
			since = time.Now()
			if c.unanswered.Load() == 0 {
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

// nextIsBuffered reports whether another whole request has arrived.
func (c *conn) nextIsBuffered() bool {
	unread := c.in.unread
	return len(unread) >= 4 && int64(binary.BigEndian.Uint32(unread)) <= int64(len(unread)-4)
}

// acquireExecToken waits until a request may take effect.
func (c *conn) acquireExecToken(next *call) error {
	// A client's request waits for the broker to join its cluster. A peer's must not, since the
	// broker may need it in order to join.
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

// begin takes the execution token for a call, and checks whether the call is allowed. If it is a
// Produce, begin also appends it and releases the token.
func (c *conn) begin(next *call) error {
	if err := c.acquireExecToken(next); err != nil {
		return err
	}
	if isReauth, err := c.checkSession(next); isReauth || err != nil {
		return err
	}
	next.usage.startWork()
	defer next.usage.chargeWork()
	proceed, err := c.intercept(next)
	if req, isProduce := next.request.(*kmsg.ProduceRequest); isProduce && proceed {
		next.produce = c.server.appendProduce(c.connected, next.caller, req)
		next.request = nil // it aliases the frame, which the next read overwrites
		<-c.execToken
	}
	return err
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

// answerAndClose answers a Produce that has a batch to be sent again, and reads no more. The
// producer's next batch may be on its way, and a log that does not know the producer yet would
// accept that one first, out of order. Closing is also the only way to tell a producer with acks=0.
func (c *conn) answerAndClose(last *call) error {
	cause := last.produce.retryCause
	c.in.release()
	if err := c.dispatch(last); err != nil {
		return err
	}
	syncx.Sleep(c.connected, closeDelay)
	return fmt.Errorf("a batch must come again before any later one: %w", cause)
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
	next.request = nil
	next.produce = nil
	next.payload = nil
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

// run calls the handler. One that waits on its client's behalf tells the account itself when it is
// working. Any other counts as work throughout.
func (c *conn) run(next *call) error {
	if u := next.usage; u != nil {
		c.out.usage = u
		defer func() {
			c.out.usage = nil
			u.finish()
		}()
		if next.api.neverWaits {
			u.startWork()
		}
	}
	if next.api.cancelOnDisconnect {
		return next.serve(c.server, c.connected, next, &c.out)
	}
	c.account.BeginWork()
	defer c.account.EndWork()
	return next.serve(c.server, c.server.ctx, next, &c.out)
}

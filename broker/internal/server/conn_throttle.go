package server

import (
	"math"
	"net"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/broker/internal/quota"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Throttling.
//
// A response tells a client that is over its quota how long to pause (KIP-219). That is only advice,
// and comes too late for the requests that are already on their way. So the reader also checks each
// request as it begins to arrive, from its header alone, and holds it back until the client's debt
// is paid. The request stays in the socket meanwhile, so it takes none of the memory that other
// clients need. Debts belong to the client and not to its connection, so neither pipelining nor
// connecting again gets round them.
//
// A client gives up on a request that is held for too long and sends it again, and the broker would
// then serve and charge both. So each hold has a bound:
//
//   - A Produce is held for up to its own timeout, and is then refused and not charged.
//   - A fetch is not held. It is answered without records: see [usage.fetchAllowance].
//   - For request time, a request is held for up to maxTimeHold, and is then served.
//   - A change to topics is refused at once: see usage_mutations.go.

const (
	minProduceHold = 5 * time.Second
	maxProduceHold = time.Minute
	maxTimeHold    = 5 * time.Second
	// recheckInterval is how soon a long hold notices that its quota has changed.
	recheckInterval = time.Second
	// maxHeadBytes covers the longest client id and transactional id.
	maxHeadBytes = 128 << 10
)

// A requestHead is what throttling needs from the start of a frame.
type requestHead struct {
	clientID string
	// patience is how long a Produce may be held.
	patience time.Duration
}

// parseHead reports false if start ends too soon.
func parseHead(start []byte) (head requestHead, ok bool) {
	r := kbin.Reader{Src: start}
	key, version := r.Int16(), r.Int16()
	r.Int32() // the correlation id
	head.clientID = textOf(r.NullableString())
	if key != kmsg.Produce.Int16() {
		return head, r.Ok()
	}
	if (&kmsg.ProduceRequest{Version: version}).IsFlexible() {
		kmsg.SkipTags(&r)
		r.CompactNullableBytes() // the transactional id
	} else {
		r.Span(max(int(r.Int16()), 0))
	}
	acks, timeout := r.Int16(), r.Int32()
	head.patience = min(max(millis(timeout), minProduceHold), maxProduceHold)
	if acks == 0 { // nobody waits for an answer, and a refusal would lose the records
		head.patience = math.MaxInt64
	}
	return head, r.Ok()
}

// peekHead waits for the start of a frame of so many bytes. If the frame is malformed it returns as
// much as it could parse, and leaves the error to the decoder.
func (c *conn) peekHead(size int) (requestHead, error) {
	for n := 256; ; n *= 2 {
		start, err := c.in.peek(min(n, size))
		if err != nil {
			return requestHead{}, err
		}
		if head, ok := parseHead(start); ok || n >= min(size, maxHeadBytes) {
			return head, nil
		}
	}
}

// throttle holds back the request that is about to be read, for as long as its client's quotas
// require. It returns the request's usage, which is nil if no quota applies.
func (c *conn) throttle(size int, key int16) (*usage, error) {
	c.in.exact = false
	md := c.server.Node.Metadata()
	if !md.HasQuotas() || c.from.trusted || peer.IsKey(key) {
		return nil, nil
	}
	head, err := c.peekHead(size)
	if err != nil {
		return nil, err
	}
	limits, found := c.limitsOf(head.clientID)
	if !found {
		return nil, nil
	}
	u := &usage{conn: c, limits: limits, worked: requestOverhead}
	if err := c.hold(min(c.server.quotas.Delay(time.Now(), &u.limits.Time), maxTimeHold)); err != nil {
		return nil, err
	}
	if key == kmsg.Produce.Int16() {
		err = c.holdProduce(u, head, size)
	}
	return u, err
}

func (c *conn) limitsOf(clientID string) (quota.Limits, bool) {
	return quota.ForClient(c.server.Node.Metadata().Quotas, strings.TrimPrefix(c.from.principal, "User:"), clientID)
}

// holdProduce charges a Produce and waits for its turn, or else sets u.refusal.
func (c *conn) holdProduce(u *usage, head requestHead, size int) error {
	s, limit := c.server, &u.limits.Produce
	for began := time.Now(); ; {
		now := time.Now()
		left := head.patience - now.Sub(began)
		// Once it is charged it no longer notices a change of the quota, so that wait must be short.
		wait, ok := s.quotas.Reserve(now, limit, float64(size), max(min(left, maxProduceHold), 0))
		if ok || left <= 0 {
			u.askToPause(limit, s.quotas.Delay(now, limit))
			c.in.exact = u.until.After(now)
		}
		switch {
		case ok:
			return c.hold(wait)
		case left <= 0:
			u.refusal = errOverQuota(limit, wait)
			return nil
		}
		if err := c.hold(min(left, recheckInterval)); err != nil {
			return err
		}
		u.limits, _ = c.limitsOf(head.clientID)
	}
}

// hold makes the reader wait. It first sends any response that was left to go out with the next.
func (c *conn) hold(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	if c.unanswered.Load() == 0 {
		if err := c.out.flush(); err != nil {
			return err
		}
	}
	if !syncx.Sleep(c.connected, d) {
		return net.ErrClosed
	}
	_ = c.SetReadDeadline(deadline(time.Now(), c.server.limits.ConnectionMaxIdle))
	return nil
}

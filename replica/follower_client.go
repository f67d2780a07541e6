package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
)

// leaderClient makes one goroutine's calls to a leader. The calls share a context and a timer until
// one of them times out, since making those for each call would be most of its allocations.
type leaderClient struct {
	f *fetcher
	// leaderCtx is the fetcher's, from which ctx was made, or nil if ctx has expired. ctx ends
	// with it, or when timer fires.
	leaderCtx, ctx context.Context
	timer          *time.Timer
	request        []byte
}

// call returns the reply, for which it may use buf.
func (c *leaderClient) call(leaderCtx context.Context, req *request, timeout time.Duration, buf []byte) (reply []byte, err error) {
	m := c.f.m
	cluster := m.cluster.Load()
	leader, live := cluster.peers[c.f.leader]
	if !live {
		return nil, fmt.Errorf("broker %d is not registered", c.f.leader)
	}
	req.from, req.brokerEpoch = m.cfg.ID, cluster.brokerEpoch

	if c.leaderCtx == leaderCtx {
		c.timer.Reset(timeout)
	} else {
		ctx, cancel := context.WithCancelCause(leaderCtx)
		c.leaderCtx = leaderCtx
		c.ctx = ctx
		c.timer = time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) })
	}
	reply, err = c.roundTrip(leader.Addr, req, buf)
	if !c.timer.Stop() {
		c.leaderCtx = nil
	}
	if err != nil {
		return nil, errors.Join(err, context.Cause(c.ctx))
	}
	return reply, nil
}

func (c *leaderClient) roundTrip(addr string, req *request, buf []byte) (_ []byte, err error) {
	defer guard.Recover(&err, "Transport.RoundTrip")
	transport := c.f.m.cfg.Transport
	if reusing, ok := transport.(ReusingTransport); ok {
		c.request = req.appendTo(c.request[:0])
		return reusing.RoundTripInto(c.ctx, addr, c.request, buf)
	}
	return transport.RoundTrip(c.ctx, addr, req.appendTo(nil))
}

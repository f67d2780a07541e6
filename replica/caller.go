package replica

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// caller makes one goroutine's calls to a leader. They share a context until one of them
// runs out of time, since making one for each would be most of a call's allocations.
type caller struct {
	f *fetcher
	// ctx ends with link, or when timer fires.
	link, ctx context.Context
	timer     *time.Timer
	request   []byte
}

// call returns the reply, for which it may use buf.
func (c *caller) call(link context.Context, req *request, timeout time.Duration, buf []byte) (reply []byte, err error) {
	m := c.f.m
	cluster := m.cluster.Load()
	leader, live := cluster.peers[c.f.leader]
	if !live {
		return nil, fmt.Errorf("broker %d is not registered", c.f.leader)
	}
	req.from, req.brokerEpoch = m.cfg.ID, cluster.brokerEpoch

	if c.link == link {
		c.timer.Reset(timeout)
	} else {
		ctx, cancel := context.WithCancelCause(link)
		c.link, c.ctx, c.timer = link, ctx, time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) })
	}
	if reusing, ok := m.cfg.Transport.(ReusingTransport); ok {
		c.request = req.appendTo(c.request[:0])
		reply, err = reusing.RoundTripInto(c.ctx, leader.Addr, c.request, buf)
	} else {
		reply, err = m.cfg.Transport.RoundTrip(c.ctx, leader.Addr, req.appendTo(nil))
	}
	if !c.timer.Stop() {
		c.link = nil
	}
	if err != nil {
		return nil, errors.Join(err, context.Cause(c.ctx))
	}
	return reply, nil
}

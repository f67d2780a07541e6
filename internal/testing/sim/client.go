package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/txncore"
)

// errRetry is any passing failure of a partition's leader, or of a call that it made.
var errRetry = errors.New("try again")

func retriable(err error) bool {
	return err != nil && slices.ContainsFunc(
		[]error{errRetry, errNotCoordinator, errLoading, shard.ErrUnavailable, txncore.ErrConcurrent, coordinatorcore.ErrGuardVoid},
		func(passing error) bool { return errors.Is(err, passing) })
}

// client is one run of a program that uses the cluster. It has one request out at a time.
type client struct {
	w *world
	// home is the broker whose network links it uses. That broker's crashes do not affect it.
	home brokerkit.BrokerID
	// leaders has, by partition, the broker that it sends requests to until one fails.
	leaders []brokerkit.BrokerID
	// round counts its requests and replies. Timers and replies from an earlier round are ignored.
	round        int
	stalledUntil time.Duration
	dead         bool
}

func newClient(w *world, home brokerkit.BrokerID) client {
	return client{w: w, home: home, leaders: slices.Repeat([]brokerkit.BrokerID{brokerkit.NoBroker}, w.partitions)}
}

// then takes a next step after a pause, or after a stall.
func (c *client) then(pause time.Duration, step func()) {
	round := c.round
	c.w.after(pause, func() {
		switch {
		case c.dead || c.round != round:
		case c.stalledUntil > c.w.clock:
			c.then(c.stalledUntil-c.w.clock, step)
		default:
			step()
		}
	})
}

// findLeader asks some broker for a partition's leader, and may get an old answer.
func (w *world) findLeader(o *partitionOracle) brokerkit.BrokerID {
	if p := pick(w, w.machines...).process; p != nil && p.replicas[o.partition] != nil {
		return p.replicas[o.partition].core.State().Leader
	}
	return o.state.Leader
}

// A handler serves a request in the process that it has reached.
type handler[T any] func(p *process, reply func(T, error))

// askLeader sends a request to a partition's leader. It goes on with answered, or with retry if it
// must find the leader again.
func askLeader[T any](c *client, o *partitionOracle, timeout time.Duration, handle handler[T], answered func(T, error), retry func()) {
	c.round++
	w := c.w
	round := c.round
	if c.leaders[o.partition] == brokerkit.NoBroker {
		c.leaders[o.partition] = w.findLeader(o)
	}
	to := c.leaders[o.partition]
	giveUp := func() {
		c.leaders[o.partition] = brokerkit.NoBroker
		retry()
	}
	if to == brokerkit.NoBroker || w.machine(to).process == nil {
		c.then(w.upTo(requestTimeout), giveUp)
		return
	}
	c.then(timeout, giveUp)
	reply := func(result T, err error) {
		w.transmit(to, c.home, func() {
			if c.dead || c.round != round {
				return
			}
			c.round++
			if retriable(err) {
				c.then(w.upTo(requestTimeout), giveUp)
			} else {
				c.then(0, func() { answered(result, err) })
			}
		})
	}
	w.deliver(c.home, to, func(p *process) { handle(p, reply) })
}

func askCoordinator[T any](c *client, journal *partitionOracle, timeout time.Duration, req request[T], answered func(T, error), retry func()) {
	askLeader(c, journal, timeout, func(p *process, reply func(T, error)) { serve(p, journal, req, reply) }, answered, retry)
}

// callLeader is a broker's call to a partition's leader. It calls done once, with [errRetry] if no
// answer comes in time.
func (p *process) callLeader(o *partitionOracle, handle func(leader *process, reply func(error)), done func(error)) {
	callLeaderFor(p, o,
		func(leader *process, reply func(struct{}, error)) {
			handle(leader, func(err error) { reply(struct{}{}, err) })
		},
		func(_ struct{}, err error) { done(err) })
}

// callLeaderFor is [process.callLeader] for a call that has a result.
func callLeaderFor[T any](p *process, o *partitionOracle, handle handler[T], done func(T, error)) {
	answered := false
	answer := func(result T, err error) {
		if !answered {
			answered = true
			done(result, err)
		}
	}
	var none T
	p.after(commitTimeout, func() { answer(none, errRetry) })
	if to := p.w.findLeader(o); to != brokerkit.NoBroker {
		p.send(to, func(q *process) {
			handle(q, func(result T, err error) { q.reply(p, func() { answer(result, err) }) })
		})
	}
}

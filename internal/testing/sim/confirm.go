package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// confirmRetry is how long a confirmation waits for followers before it asks them again, and the store.
const confirmRetry = 50 * time.Millisecond

var errUnconfirmed = fmt.Errorf("%w: its leadership is not confirmed", shard.ErrUnavailable)

// confirmation holds back one answer until the journal's leader has confirmed that it leads.
type confirmation struct {
	number   uint64
	deadline time.Duration
	done     func(error)
}

// confirmedReply returns a reply that waits for confirmation, for a request that has just
// arrived. Nothing may be answered that arrived after a successor had begun to lead.
func confirmedReply[T any](c *coordinator, reply func(T, error)) func(T, error) {
	replaced := c.w.journal.succeeded(c.epoch)
	return func(result T, err error) {
		if errors.Is(err, errNotCoordinator) || errors.Is(err, shard.ErrUnavailable) {
			reply(result, err)
			return
		}
		c.confirm(func(unconfirmed error) {
			if unconfirmed != nil {
				var none T
				reply(none, unconfirmed)
				return
			}
			if replaced {
				c.w.failf("the coordinator of epoch %d answered %+v, %v after it was replaced", c.epoch, result, err)
			}
			reply(result, err)
		})
	}
}

// succeeded reports whether a replica has led in a later epoch of the same era. After a recovery
// the store's epoch may be below those of the lost history, whose leaders succeed nobody in the new.
func (l *ledger) succeeded(epoch int32) bool {
	for later := range l.reigns {
		earlierHistory := epoch <= l.state.LeaderEpoch && later > l.state.LeaderEpoch
		if later > epoch && !earlierHistory && l.era(later) == l.era(epoch) {
			return true
		}
	}
	return false
}

func (c *coordinator) confirm(done func(error)) {
	if !c.leads() {
		done(errNotCoordinator)
		return
	}
	w := c.w
	w.registry.confirmations++
	c.r.core.Confirm(w.registry.confirmations)
	c.confirming = append(c.confirming, confirmation{w.registry.confirmations, w.clock + commitTimeout, done})
	c.releaseConfirmed()
	c.askFollowers()
	c.retryConfirmations()
}

// releaseConfirmed sends the answers whose wait is over.
func (c *coordinator) releaseConfirmed() {
	c.confirming = slices.DeleteFunc(c.confirming, func(f confirmation) bool {
		done, err := c.r.core.Confirmed(c.epoch, f.number)
		switch {
		case done && err == nil:
			f.done(nil)
		case done:
			f.done(errNotCoordinator)
		case c.w.clock >= f.deadline:
			c.w.stats["confirmation timed out"]++
			f.done(errUnconfirmed)
		default:
			return false
		}
		return true
	})
}

func (c *coordinator) retryConfirmations() {
	if c.retrying || len(c.confirming) == 0 {
		return
	}
	c.retrying = true
	c.r.p.after(confirmRetry, func() {
		c.retrying = false
		c.releaseConfirmed()
		c.askFollowers()
		c.askStore()
		c.retryConfirmations()
	})
}

// askFollowers stands for the reply to each waiting poll, and the poll that follows it.
func (c *coordinator) askFollowers() {
	if len(c.confirming) == 0 {
		return
	}
	leader, number := c.r, c.w.registry.confirmations
	for _, id := range leader.core.State().Replicas {
		if id == leader.p.id {
			continue
		}
		leader.p.send(id, func(p *process) {
			follower := p.replicas[leader.ledger.partition]
			if follower == nil {
				return
			}
			if of, following := follower.core.Following(); !following || of != leader.p.id {
				return
			}
			at := follower.core.Position()
			p.reply(leader.p, func() {
				if _, effects, err := leader.core.Observe(c.w.now(), id, at); err == nil {
					leader.core.FollowerConfirms(id, number)
					leader.settle(effects)
					c.releaseConfirmed()
				}
			})
		})
	}
}

func (c *coordinator) askStore() {
	if len(c.confirming) == 0 {
		return
	}
	number, name := c.w.registry.confirmations, c.r.ledger.name()
	var value []byte
	self := c.r.p.caller()
	read := func() {
		if life := c.w.store.sessions[self.ID]; life != nil && life.Epoch == self.Epoch {
			value = c.w.store.keys[controllercore.PartitionKey(name)]
		}
	}
	c.r.p.askStore(read, func() {
		if state, err := controllercore.DecodePartitionState(name, value); err == nil {
			c.w.stats["store asked to confirm"]++
			c.r.core.StoreConfirms(state, number)
			c.releaseConfirmed()
		}
	}, func() {})
}

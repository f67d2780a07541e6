package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/txncore"
)

// confirmRetry is how long a confirmation waits for followers before it asks them again, and the store.
const confirmRetry = 50 * time.Millisecond

var errUnconfirmed = fmt.Errorf("%w: its leadership is not confirmed", shard.ErrUnavailable)

// confirmer confirms a replica's leadership in one epoch, as replica.Partition.ConfirmLeader does.
type confirmer struct {
	r     *replica
	w     *world
	epoch int32

	confirming []confirmation
	retrying   bool
}

func (r *replica) newConfirmer() *confirmer {
	return &confirmer{r: r, w: r.w, epoch: r.core.State().LeaderEpoch}
}

func (c *confirmer) leads() bool { return c.r.core.CheckLeader(c.epoch) == nil }

// confirmation holds back one answer until the leader has confirmed that it leads.
type confirmation struct {
	number   uint64
	deadline time.Duration
	done     func(error)
}

// written is the result of a request that may write.
type written struct {
	producer txncore.Producer
	// wrote is set if the request's own record was committed, which needs no other confirmation.
	wrote bool
}

func (w written) hasWritten() bool { return w.wrote }

// confirmedReply wraps the reply to a request that has just arrived, so that it waits for
// confirmation. It fails the run if the request is answered although a successor was already
// leading when it arrived.
func confirmedReply[T any](c *coordinator, reply func(T, error)) func(T, error) {
	replaced := c.r.oracle.hasSuccessor(c.epoch)
	return func(result T, err error) {
		if errors.Is(err, errNotCoordinator) || errors.Is(err, shard.ErrUnavailable) {
			reply(result, err)
			return
		}
		confirm := c.confirm
		if w, ok := any(result).(interface{ hasWritten() bool }); ok && err == nil && w.hasWritten() {
			confirm = func(done func(error)) { done(nil) }
		}
		confirm(func(unconfirmed error) {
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

// hasSuccessor reports whether a replica has led in a later epoch of the same history. After a
// recovery, the store's epoch may be lower than epochs that were used before it. The leaders of
// those epochs do not count as successors of the new ones.
func (o *partitionOracle) hasSuccessor(epoch int32) bool {
	restores := o.w.store.restores
	if own := o.leaderships[epoch]; own != nil {
		restores = own.restores
	}
	for later, other := range o.leaderships {
		ledBefore := other.restores < restores
		if later > epoch && !ledBefore && o.historyOf(later) == o.historyOf(epoch) {
			return true
		}
	}
	return false
}

func (c *confirmer) confirm(done func(error)) {
	if !c.leads() {
		done(errNotCoordinator)
		return
	}
	w := c.w
	w.groupOracle.confirmations++
	c.r.core.Confirm(w.groupOracle.confirmations)
	c.confirming = append(c.confirming, confirmation{w.groupOracle.confirmations, w.clock + commitTimeout, done})
	c.releaseConfirmed()
	c.askFollowers()
	c.retryConfirmations()
}

// releaseConfirmed sends the answers whose wait is over.
func (c *confirmer) releaseConfirmed() {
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

func (c *confirmer) retryConfirmations() {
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

// askFollowers models how a leader confirms with its followers: it answers each one's waiting
// fetch, and the fetch that follows shows that the follower still follows it.
func (c *confirmer) askFollowers() {
	if len(c.confirming) == 0 {
		return
	}
	leader := c.r
	number := c.w.groupOracle.confirmations
	for _, id := range leader.core.State().Replicas {
		if id == leader.p.id {
			continue
		}
		leader.p.send(id, func(p *process) {
			follower := p.replicas[leader.oracle.partition]
			if follower == nil {
				return
			}
			if of, following := follower.core.Following(); !following || of != leader.p.id {
				return
			}
			at := follower.core.FetchState()
			p.reply(leader.p, func() {
				if _, effects, err := leader.core.OnFetch(c.w.now(), id, at); err == nil {
					leader.core.FollowerConfirms(id, number)
					leader.applyEffects(effects)
					c.releaseConfirmed()
				}
			})
		})
	}
}

// askStore confirms by reading the partition's state from the store, for when followers do not answer.
func (c *confirmer) askStore() {
	if len(c.confirming) == 0 {
		return
	}
	number := c.w.groupOracle.confirmations
	name := c.r.oracle.topicPartition()
	var value []byte
	self := c.r.p.caller()
	read := func() {
		if sess := c.w.store.sessions[self.ID]; sess != nil && sess.Epoch == self.Epoch {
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

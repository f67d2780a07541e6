package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/rebalance"
)

// A broker copies a few logs at a time. Were it to copy all at once, they would share the throttle, and
// none would catch up if together they grew faster than that.
const (
	// It may always copy minCopies. It may copy up to maxCopies if they take no longer than
	// copySeconds at the throttle's rate.
	minCopies   = 2
	maxCopies   = 100
	copySeconds = 10
	// takerPatience is how long a move waits for a new replica's broker to restart.
	takerPatience = time.Minute
)

const managedMoveStarted Reason = "controller started a reassignment"

// queuedMove is a move of the plan that has not started.
type queuedMove struct {
	p                *partition
	from, to, takers ids
	bytes            int64
}

// FinishPlan takes the outcome of a job that had a cluster to plan for. After an error it is tried again.
func (c *Core) FinishPlan(now time.Time, moves []rebalance.Move, err error) {
	b := &c.balancer
	cluster := c.endJob(now).Cluster
	if err != nil {
		c.log.Warn("cannot plan the moves of replicas yet", "error", err)
		return
	}
	if !cluster.DrainOnly && !b.Rebalance { // it has been cancelled
		return
	}
	b.rebalancePlanned = b.rebalancePlanned || !cluster.DrainOnly
	b.plannedFor = cluster.Brokers
	for _, move := range moves {
		if p, err := c.partition(move.TopicPartition); err == nil {
			b.queue = append(b.queue, queuedMove{p: p, from: move.From, to: move.To, takers: ids(move.To).without(move.From...), bytes: move.Bytes})
		}
	}
	// The partitions with the fewest copies go first.
	slices.SortStableFunc(b.queue, func(x, y queuedMove) int { return len(x.p.ISR) - len(y.p.ISR) })
	if len(moves) > 0 {
		b.nextJob = now
		c.log.Info("planned the moves of replicas", "partitions", len(moves), "only_off_leaving_brokers", cluster.DrainOnly)
	}
}

// copyLoad is what one broker is copying.
type copyLoad struct {
	logs  int
	bytes int64
}

func (l copyLoad) allows(bytes, rate int64) bool {
	return l.logs < minCopies || l.logs < maxCopies && (rate == 0 || (l.bytes+bytes)/copySeconds <= rate)
}

// copying returns the new replicas that are catching up with a leader.
func (p *partition) copying() ids {
	if p.Leader == brokerkit.NoBroker {
		return nil
	}
	return p.adding().without(p.ISR...)
}

// startQueuedMoves starts the moves whose new brokers have capacity. It drops those whose
// partitions have changed since the plan.
func (c *Core) startQueuedMoves(now time.Time) {
	b := &c.balancer
	loads := map[brokerkit.BrokerID]copyLoad{}
	add := func(takers ids, bytes int64) {
		for _, id := range takers {
			loads[id] = copyLoad{loads[id].logs + 1, loads[id].bytes + bytes}
		}
	}
	for p, bytes := range b.moving {
		add(p.copying(), bytes)
	}
	rate := c.moveRate()
	var waiting []queuedMove
	for _, m := range b.queue {
		if slices.ContainsFunc(m.takers, func(id brokerkit.BrokerID) bool { return !loads[id].allows(m.bytes, rate) }) {
			waiting = append(waiting, m)
			continue
		}
		if m.p.Leader == brokerkit.NoBroker || !slices.Equal(m.p.target(), m.from) { // a deleted one has no replicas
			continue
		}
		if c.checkPartitionLimits(m.p.topic.name, m.takers) != nil { // the broker now counts as full, so a new plan follows
			continue
		}
		c.updatePartition(now, m.p, managedMoveStarted, func(d *partitionDraft) { d.beginReassignment(m.to, true) })
		if m.p.Managed {
			b.moving[m.p] = m.bytes
			add(m.takers, m.bytes)
		}
	}
	b.queue = waiting
}

// cancelHopelessMoves undoes the moves to brokers that stay dead, or whose disks are full or have failed. The
// next plan chooses others.
func (c *Core) cancelHopelessMoves(now time.Time) {
	for p := range c.balancer.moving {
		hopeless := false
		for _, id := range p.copying() {
			switch b := c.brokers[id]; {
			case b == nil:
			case b.DiskFull || p.Failed.has(id):
				b.failedCopy = true
				hopeless = true
			case b.liveness == dead && now.Sub(time.UnixMilli(b.DiedAt)) >= takerPatience:
				hopeless = true
			}
		}
		if hopeless && c.cancelManagedMove(now, p) {
			c.dropPlan()
		}
	}
}

func (c *Core) forgetFailedCopies() {
	for _, b := range c.brokers {
		b.failedCopy = false
	}
}

// cancelManagedMove undoes a move, and reports whether it did. It does not if a new replica leads,
// or might have records that the leader lacks.
func (c *Core) cancelManagedMove(now time.Time, p *partition) bool {
	if !p.Original.has(p.Leader) || slices.ContainsFunc(p.Replicas.without(p.Original...), p.mayHaveOnlyCopy) {
		return false
	}
	c.updatePartition(now, p, moveCancelled, func(d *partitionDraft) { d.endReassignment(d.Original) })
	return true
}

// mayHaveOnlyCopy reports whether a replica outside the ISR may have records that the leader lacks: it
// has said so, or was absent when the leader was elected from logs that may be incomplete, and has not
// caught up since.
func (r *partitionRecord) mayHaveOnlyCopy(id brokerkit.BrokerID) bool {
	return !r.ISR.has(id) && (r.Refused.has(id) || r.Uncompared.has(id) || r.Unreconciled.has(id))
}

// keepsOnlyCopy reports whether a managed move must not finish, since it would delete such a replica.
func (c *Core) keepsOnlyCopy(r *partitionRecord) bool {
	return r.Managed && slices.ContainsFunc(r.Removing, func(id brokerkit.BrokerID) bool { return r.mayHaveOnlyCopy(id) && !c.acceptsLoss(id) })
}

// hasUnfinishedMoves reports whether any managed move has more to do than wait on [Core.keepsOnlyCopy].
func (c *Core) hasUnfinishedMoves() bool {
	for p := range c.balancer.moving {
		if len(p.copying()) > 0 || !c.keepsOnlyCopy(&p.partitionRecord) {
			return true
		}
	}
	return false
}

// trackManaged keeps the balancer's list of moves in line with a partition's record.
func (c *Core) trackManaged(p *partition) {
	if !p.Managed {
		delete(c.balancer.moving, p)
	} else if _, listed := c.balancer.moving[p]; !listed {
		c.balancer.moving[p] = 0
	}
}

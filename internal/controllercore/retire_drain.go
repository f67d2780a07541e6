package controllercore

import (
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/rebalance"
)

// The replicas of a leaving broker that cannot simply be moved.
//
// A move copies from a leader, which has every committed record. That makes it safe to drop a member
// of the ISR or the ELR, or a replica that is damaged or behind. Two cases are left, and in both the
// replica stays unless the retirement accepts loss:
//
//   - The partition has no leader. No move starts, since there is nothing to copy from.
//   - The replica may have records that the leader lacks. The new replica is added, and the old one is
//     kept beside it (see [Core.keepsOnlyCopy]).

const lossAccepted Reason = "retirement accepts the loss of records"

// reviewLeavers looks at what the leaving brokers still hold. It gives up what may be lost, notes the
// brokers that nothing more can be done for, and reports whether a plan could move any replica.
func (c *Core) reviewLeavers(now time.Time, brokers []rebalance.Broker) (canDrain bool) {
	takers := brokersIn(brokers, rebalance.Up)
	for _, id := range brokersIn(brokers, rebalance.Leaving) {
		if c.brokerLoads[id].replicas == 0 {
			if p := c.unreadablePartition(); p != nil && c.retirement(id) == Retiring {
				c.noteBlocked(now, id, fmt.Sprintf("it may have a replica of %s, whose state cannot be read: repair %s", p.name(), partitionKey(p.topic.name, p.index)))
			} else if c.brokers[id].voteTriedAt.IsZero() {
				c.noteBlocked(now, id, "")
			}
			continue
		}
		var blocked []*partition
		for _, p := range c.partitionsOn(id) {
			if c.acceptsLoss(id) {
				c.giveUpRecords(now, p, takers)
			}
			switch {
			case !p.Replicas.has(id):
			case c.obstacle(p, id, takers) != "":
				blocked = append(blocked, p)
			case p.target().has(id):
				canDrain = true
			}
		}
		why := ""
		if len(blocked) > 0 && len(blocked) == c.brokerLoads[id].replicas {
			why = c.obstacle(blocked[0], id, takers) + alsoBlocked(blocked[1:])
		}
		c.noteBlocked(now, id, why)
	}
	return canDrain
}

// partitionsOn returns, in order, the partitions that have a replica on a broker.
func (c *Core) partitionsOn(id brokerkit.BrokerID) (found []*partition) {
	for _, name := range sortedKeys(c.topics) {
		for _, p := range c.topics[name].partitions {
			if p.Replicas.has(id) {
				found = append(found, p)
			}
		}
	}
	return found
}

func alsoBlocked(others []*partition) string {
	const named = 5
	if len(others) == 0 {
		return ""
	}
	text := "; it also still has"
	for _, p := range others[:min(len(others), named)] {
		text += " " + p.name().String()
	}
	if len(others) > named {
		text += fmt.Sprintf(" and %d more", len(others)-named)
	}
	return text
}

// obstacle says what keeps a leaving broker's replica where it is, or nothing if it is moving or can.
func (c *Core) obstacle(p *partition, id brokerkit.BrokerID, takers ids) string {
	const remedy = "or retire it with --accept-loss"
	others := p.Replicas.without(id)
	offline := p.Leader == brokerkit.NoBroker
	switch {
	case offline && !c.acceptsLoss(id) && len(p.eligible().without(id)) == 0:
		return fmt.Sprintf("%s has no leader, and no other broker has all its records: start broker %d with its disk, %s", p.name(), id, remedy)
	case offline && len(others.where(c.isActive)) < len(others):
		return fmt.Sprintf("%s has no leader: start brokers %v, or retire them too", p.name(), others.without(others.where(c.isActive)...))
	case offline && !c.acceptsLoss(id):
		return fmt.Sprintf("%s has no leader: start broker %d, %s", p.name(), id, remedy)
	case p.target().has(id) && len(takers.without(p.target()...)) == 0:
		return fmt.Sprintf("no other broker that is up has room for %s", p.name())
	case offline:
		return fmt.Sprintf("%s has no leader: elect one with `brokerkit elect --unclean`", p.name())
	case p.target().has(id):
		return ""
	case c.lacksTaker(p):
		return fmt.Sprintf("%s is moving to brokers %v, of which one is down, full or has failed", p.name(), p.copying())
	case len(p.copying()) == 0 && c.keepsOnlyCopy(&p.partitionRecord):
		return fmt.Sprintf("a replica of %s on brokers %v may have records that its leader lacks: start the broker and see its log, %s", p.name(), p.Removing, remedy)
	}
	return ""
}

// giveUpRecords does without the replicas of the brokers whose retirements accept loss. It loses no
// more than it must: it waits for any other broker that is down and has all the records, and
// otherwise elects the longest log that is up. If there is no other replica, the partition starts empty.
func (c *Core) giveUpRecords(now time.Time, p *partition, takers ids) {
	if p.Leader != brokerkit.NoBroker {
		if p.Managed {
			c.reevaluate(now, p, lossAccepted) // the move may have been waiting for this
		}
		return
	}
	current := &partitionDraft{partitionRecord: p.partitionRecord}
	candidates := c.uncleanCandidates(current)
	absent := p.Replicas.without(candidates...).where(func(id brokerkit.BrokerID) bool { return !c.acceptsLoss(id) })
	deadline, waiting := c.reportDeadlines[p]
	switch {
	case waiting && !due(now, deadline), len(p.reported(current, candidates)) < len(candidates): // a clean election may yet succeed
	case slices.ContainsFunc(p.Replicas, func(id brokerkit.BrokerID) bool { return c.liveness(id) == unheard }): // it may be alive
	case slices.ContainsFunc(absent, p.eligible().with(p.ISR...).with(p.ELR...).has):
	case len(candidates) > 0:
		c.updatePartition(now, p, lossAccepted, func(d *partitionDraft) { c.electUnclean(p, d) })
	case len(absent) == 0 && len(takers.without(p.Replicas...)) > 0:
		taker := slices.MinFunc(takers.without(p.Replicas...), func(a, b brokerkit.BrokerID) int { return c.brokerLoads[a].replicas - c.brokerLoads[b].replicas })
		c.updatePartition(now, p, lossAccepted, func(d *partitionDraft) {
			d.beginReassignment(ids{taker}.with(d.target()[1:]...), true)
			c.electUnclean(p, d)
		})
	}
}

package controllercore

import (
	"time"

	"github.com/brokerkit/brokerkit"
)

// Returning leadership to preferred replicas, under auto.leader.rebalance.enable.
//
// A broker that has restarted should take its share of the work again soon. So when a preferred
// replica rejoins its ISR, an election is set for a moment later, which covers all that the broker has
// caught up on by then. A periodic check covers every other cause, such as replicas put in a new order.
//
// Each crash of a leader stalls its producers, so a broker that keeps crashing must stay up for longer
// each time before it leads again. One whose disk was full lately may soon fill again, and waits for the
// periodic check.

// firstProbation is how long a broker must be up after its second crash.
const firstProbation = 8 * time.Second

const preferredCaughtUp Reason = "preferred replica has caught up"

// probationEnd returns when a broker has been up for long enough to lead again. The wait grows
// fourfold with each recent crash, up to the interval of the periodic check.
func (c *Core) probationEnd(b *broker) time.Time {
	var wait time.Duration
	if b.Crashes > 1 {
		wait = min(firstProbation<<(2*min(b.Crashes-2, 10)), c.staticSettings.LeaderCheckInterval)
	}
	return time.UnixMilli(b.RegisteredAt).Add(wait)
}

// scheduleLeaderReturn sets an election for the partitions that prefer a broker, unless one is set.
func (c *Core) scheduleLeaderReturn(now time.Time, id brokerkit.BrokerID) {
	b := c.brokers[id]
	if !c.staticSettings.AutoLeaderRebalance || !b.leadsAgainAt.IsZero() || now.Before(b.lastFull.Add(stableUptime)) {
		return
	}
	b.leadsAgainAt = now.Add(c.staticSettings.LeaderReturnDelay)
	if end := c.probationEnd(b); end.After(b.leadsAgainAt) {
		b.leadsAgainAt = end
	}
}

// resumeLeaderReturns sets the elections that the last controller may have had yet to hold.
func (c *Core) resumeLeaderReturns(now time.Time) {
	for id, b := range c.brokers {
		if now.Sub(time.UnixMilli(b.RegisteredAt)) < stableUptime {
			c.scheduleLeaderReturn(now, id)
		}
	}
}

func (c *Core) nextLeaderReturn() time.Time {
	next := c.nextLeaderCheck
	for _, b := range c.brokers {
		next = earlier(next, b.leadsAgainAt)
	}
	return next
}

// returnLeaders holds the preferred elections that have fallen due.
func (c *Core) returnLeaders(now time.Time) {
	if !due(now, c.nextLeaderReturn()) {
		return
	}
	periodic := due(now, c.nextLeaderCheck)
	if periodic {
		c.nextLeaderCheck = now.Add(c.staticSettings.LeaderCheckInterval)
	}
	reasons := map[brokerkit.BrokerID]Reason{}
	for id, b := range c.brokers {
		switch {
		case due(now, b.leadsAgainAt):
			b.leadsAgainAt = time.Time{}
			reasons[id] = preferredCaughtUp
		case periodic && !now.Before(c.probationEnd(b)):
			reasons[id] = preferredDue
		}
	}
	for p := range c.allPartitions {
		if !p.damaged && reasons[p.Replicas[0]] != "" && p.ISR.has(p.Replicas[0]) {
			_ = c.electPreferred(now, p, reasons[p.Replicas[0]]) // most need none
		}
	}
}

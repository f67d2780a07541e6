package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// BalanceStatus is the balancer's progress. Package controller documents the fields.
type BalanceStatus struct {
	Rebalancing bool           `json:"rebalancing,omitzero"`
	Cancelled   bool           `json:"cancelled,omitzero"`
	Moves       int            `json:"moves,omitzero"`
	Stalled     int            `json:"stalled,omitzero"`
	QueuedBytes int64          `json:"queued_bytes,omitzero"`
	Throttle    int64          `json:"throttle,omitzero"`
	Brokers     []BrokerStatus `json:"brokers"`
}

// BrokerStatus is one broker of a [BalanceStatus].
type BrokerStatus struct {
	ID               brokerkit.BrokerID `json:"id"`
	Addr             string             `json:"address"`
	Rack             string             `json:"rack,omitzero"`
	Up               bool               `json:"up"`
	Retiring         bool               `json:"retiring"`
	Retired          bool               `json:"retired"`
	Replicas         int                `json:"replicas"`
	PreferredLeaders int                `json:"preferred_leaders"`
	Blocked          string             `json:"blocked,omitzero"`
}

// BalanceStatus reports the balancer's progress. It changes nothing.
func (c *Core) BalanceStatus(now time.Time) BalanceStatus {
	b := &c.balancer
	status := BalanceStatus{Rebalancing: b.Rebalance, Cancelled: b.cancelled, Moves: len(b.moving) + len(b.queue), Throttle: c.moveRate()}
	for _, m := range b.queue {
		status.QueuedBytes += m.bytes * int64(len(m.takers))
	}
	for p := range b.moving {
		if p.Leader == brokerkit.NoBroker || c.keepsOnlyCopy(&p.partitionRecord) || c.lacksTaker(p) {
			status.Stalled++
		}
	}
	for _, id := range sortedKeys(c.brokers) {
		known := c.brokers[id]
		if known.Unregistered {
			continue
		}
		s := BrokerStatus{
			ID: id, Addr: known.Addr, Rack: known.Rack, Up: known.liveness != dead,
			Retiring: known.Retirement == Retiring, Retired: known.Retirement == Retired,
			Replicas: c.brokerLoads[id].replicas, PreferredLeaders: c.brokerLoads[id].leaders,
		}
		// An election or a restart can block a retirement for a moment.
		if s.Retiring && !now.Before(known.blockedSince.Add(c.staticSettings.SessionTimeout)) {
			s.Blocked = known.blocked
		}
		status.Brokers = append(status.Brokers, s)
	}
	return status
}

// lacksTaker reports whether a move waits for a new replica whose broker is down or full.
func (c *Core) lacksTaker(p *partition) bool {
	return slices.ContainsFunc(p.copying(), func(id brokerkit.BrokerID) bool { return !c.hasRoom(id) || p.Failed.has(id) })
}

package controllercore

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// A broker says whether its disk is full when it registers, and again whenever that changes.
// The controller then keeps one rule: a broker with a full disk leads a partition only while
// no healthy member of its ISR has room. So leadership never moves between two full brokers.
//
// The ISR is left to the leaders, which see the flag in [brokerkit.Peer]. A full broker holds
// every committed record for as long as it is a member.

const diskFilled Reason = "leader's disk is full"

// ReportDisk records whether a broker's disk is full, and moves leadership to match.
func (c *Core) ReportDisk(now time.Time, from Caller, full bool) error {
	if err := c.checkCaller(now, from); err != nil {
		return err
	}
	b := c.brokers[from.ID]
	if b.DiskFull == full {
		return nil
	}
	b.DiskFull = full
	b.lastFull = now
	c.dirty.brokers[from.ID] = true
	if full {
		c.log.Warn("broker's disk is full", "id", from.ID)
	} else {
		c.log.Info("broker's disk has room again", "id", from.ID)
	}
	for p := range c.allPartitions {
		if p.ISR.has(from.ID) && c.diskFull(p.Leader) {
			c.reevaluate(now, p, diskFilled)
		}
	}
	return nil
}

func (c *Core) diskFull(id brokerkit.BrokerID) bool {
	return c.brokers[id] != nil && c.brokers[id].DiskFull
}

// hasRoom reports whether the broker may be given new work, and has room for it.
func (c *Core) hasRoom(id brokerkit.BrokerID) bool { return c.isActive(id) && !c.diskFull(id) }

// roomFirst moves the brokers that have room to the front, and otherwise keeps the order.
func (c *Core) roomFirst(brokers ids) ids { return brokers.where(c.hasRoom).with(brokers...) }

// checkRoom checks the rule at the top of this file.
func (c *Core) checkRoom(p *partition) error {
	if c.diskFull(p.Leader) && slices.ContainsFunc(c.healthyISR(&p.partitionRecord), c.hasRoom) {
		return errors.New("its leader's disk is full, beside a sound member with room")
	}
	return nil
}

// moveLeaderOffFullDisk enforces the rule at the top of this file. It runs after the other rules of
// [Core.updatePartition], so it applies whichever of them chose the leader.
func (c *Core) moveLeaderOffFullDisk(d *partitionDraft) {
	if !c.diskFull(d.Leader) {
		return
	}
	successors := c.healthyISR(&d.partitionRecord).where(c.hasRoom)
	if len(successors) == 0 {
		return
	}
	if !d.newEpoch {
		d.reason = diskFilled
		d.broker = d.Leader
	}
	d.elect(successors[0])
}

package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// brokerRecord is the life of a broker that the partitions have been brought in
// line with. It is stored after them: a controller that dies in between leaves a
// registration that differs from the record, and the next one does the work again.
type brokerRecord struct {
	Version      int               `json:"version"`
	Addr         string            `json:"addr"`
	Rack         string            `json:"rack,omitempty"`
	Listeners    map[string]string `json:"listeners,omitempty"`
	Epoch        int64             `json:"broker_epoch"`
	DirectoryID  string            `json:"directory_id"`
	ShuttingDown bool              `json:"shutting_down,omitempty"`
	DiskFull     bool              `json:"disk_full,omitempty"`
	Dead         bool              `json:"dead,omitempty"`
	// Unheard is set from an outage until this life speaks or ends. The next controller
	// may not know of the outage otherwise. It is stored ahead of every other write.
	Unheard bool `json:"unheard,omitempty"`
	// These are from the [Registration].
	MinISR        int   `json:"min_isr,omitempty"`
	RecordedEpoch int64 `json:"recorded_epoch,omitempty"`
}

type broker struct {
	brokerRecord
	presence presence
}

// presence is what the controller knows of a broker's admitted life.
//
// The two middle values follow an outage of the store or of the whole cluster,
// when a missing registration does not prove a death, nor a lingering one a life.
// Such a broker keeps what it has and is given no leadership that was another's.
// It is absent only until the grace ends, but unheard until it speaks or its
// registration goes: a store that restarts renews the sessions of the dead too.
type presence int8

const (
	dead presence = iota
	absent
	unheard
	live
)

func (c *Core) presence(id brokerkit.BrokerID) presence {
	if b := c.brokers[id]; b != nil {
		return b.presence
	}
	return dead
}

func (c *Core) shuttingDown(id brokerkit.BrokerID) bool {
	return c.brokers[id] != nil && c.brokers[id].ShuttingDown
}

// usable reports whether the broker may be given new work.
func (c *Core) usable(id brokerkit.BrokerID) bool {
	return c.presence(id) >= unheard && !c.shuttingDown(id)
}

// fate is what has happened to a broker, as far as its partitions care.
type fate int8

const (
	survived fate = iota + 1
	died
	restartedCleanly
	restarted
	rolledBack
	wiped
)

// observeBrokers takes in registrations, nil for one that is gone. Brokers that
// changed together are dealt with together, so that none inherits from another.
func (c *Core) observeBrokers(now time.Time, registrations map[brokerkit.BrokerID]*Registration) {
	fates := map[brokerkit.BrokerID]fate{}
	for _, id := range sortedKeys(registrations) {
		r, b := registrations[id], c.brokers[id]
		switch {
		case r != nil && (b == nil || r.Epoch > b.Epoch):
			fates[id] = c.admit(*r)
		case r != nil && r.Epoch == b.Epoch && b.MinISR != r.MinISR: // an earlier release admitted it
			b.MinISR, b.RecordedEpoch, c.dirty.brokers[id] = r.MinISR, r.RecordedEpoch, true
		case r != nil || b == nil || b.presence == dead:
		case b.presence == live || c.graceUntil.IsZero(): // it needs no grace, or has had it
			fates[id] = c.bury(id)
		default:
			b.presence = absent
		}
	}
	c.befall(now, fates)
}

func (c *Core) admit(r Registration) fate {
	old := c.brokers[r.ID]
	c.brokers[r.ID] = &broker{
		brokerRecord: brokerRecord{
			Version: stateVersion, Addr: r.Addr, Rack: r.Rack, Listeners: r.Listeners, Epoch: r.Epoch, DirectoryID: r.DirectoryID,
			MinISR: r.MinISR, RecordedEpoch: r.RecordedEpoch,
		},
		presence: live,
	}
	c.brokers[r.ID].DiskFull = r.DiskFull
	c.dirty.brokers[r.ID] = true
	if c.restore == nil { // then a new life with no unassigned logs sends no list
		c.forgetUnassigned(r.ID)
	}
	c.log.Info("broker registered", "id", r.ID, "broker_epoch", r.Epoch, "addr", r.Addr)
	switch {
	case old == nil:
	case old.DirectoryID != r.DirectoryID:
		c.log.Warn("broker has a new data directory, so it leaves every ISR", "id", r.ID)
		return wiped
	case r.FoundEpoch > 0 && r.FoundEpoch < old.RecordedEpoch:
		c.log.Warn("broker has an older copy of its data directory, so it leaves every ISR",
			"id", r.ID, "directory_broker_epoch", r.FoundEpoch, "last_broker_epoch", old.Epoch)
		return rolledBack
	case r.CleanEpoch == old.Epoch:
		return restartedCleanly
	}
	return restarted
}

func (c *Core) bury(id brokerkit.BrokerID) fate {
	b := c.brokers[id]
	b.presence, b.Dead, b.Unheard = dead, true, false
	c.dirty.brokers[id] = true
	c.log.Info("broker is gone", "id", id)
	return died
}

func (c *Core) endGrace(now time.Time) {
	c.graceUntil = time.Time{}
	fates := map[brokerkit.BrokerID]fate{}
	for _, id := range sortedKeys(c.brokers) {
		if c.brokers[id].presence == absent {
			fates[id] = c.bury(id)
		}
	}
	c.befall(now, fates)
}

// befall revises each partition that has a replica on one of the brokers.
func (c *Core) befall(now time.Time, fates map[brokerkit.BrokerID]fate) {
	if len(fates) == 0 {
		return
	}
	for p := range c.allPartitions {
		if !slices.ContainsFunc(p.Replicas, func(id brokerkit.BrokerID) bool { return fates[id] != 0 }) {
			continue
		}
		c.revise(now, p, brokerSurvived, func(d *draft) {
			for _, id := range p.Replicas {
				if fates[id] >= died {
					delete(p.reports, id)
					d.endLife(id, fates[id])
				} else if fates[id] == survived && c.shuttingDown(id) {
					d.blame(id, brokerShuttingDown)
				}
			}
		})
	}
}

// Heard notes a message from a broker, which proves that its registration is
// not the leftover of a dead process.
func (c *Core) Heard(now time.Time, from Caller) {
	if b := c.brokers[from.ID]; b != nil && b.Epoch == from.Epoch && b.presence == unheard {
		b.presence, b.Unheard, c.dirty.brokers[from.ID] = live, false, true
		c.befall(now, map[brokerkit.BrokerID]fate{from.ID: survived})
	}
}

// checkCaller refuses a message from any life of a broker but the admitted one.
func (c *Core) checkCaller(now time.Time, from Caller) error {
	c.Heard(now, from)
	switch b := c.brokers[from.ID]; {
	case b == nil || from.Epoch > b.Epoch:
		return refusef(ErrNotController, "controller %d has not seen broker %d register with epoch %d", c.cfg.ID, from.ID, from.Epoch)
	case from.Epoch < b.Epoch || b.presence != live:
		return refusef(ErrStaleBroker, "broker %d is no longer registered with epoch %d", from.ID, from.Epoch)
	}
	return nil
}

// Shutdown takes the broker out of every ISR and leadership that another can
// keep up, and keeps it from being given more until it registers again.
func (c *Core) Shutdown(now time.Time, from Caller) error {
	if err := c.checkCaller(now, from); err != nil {
		return err
	}
	if b := c.brokers[from.ID]; !b.ShuttingDown {
		b.ShuttingDown, c.dirty.brokers[from.ID] = true, true
		c.log.Info("broker is shutting down", "id", from.ID)
		c.befall(now, map[brokerkit.BrokerID]fate{from.ID: survived})
	}
	return nil
}

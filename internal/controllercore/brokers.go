package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// brokerRecord is the registration of a broker that the partitions' states already reflect. It is
// stored after them. If the controller dies in between, the next one finds a registration that
// differs from the record, and does the work again.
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
	// Unheard is set from an outage until the broker sends a message or its registration ends.
	// Without it, the next controller might not know of the outage. A record that has it is stored
	// ahead of every other write.
	Unheard bool `json:"unheard,omitempty"`
	// These are from the [Registration].
	MinISR        int   `json:"min_isr,omitempty"`
	RecordedEpoch int64 `json:"recorded_epoch,omitempty"`

	brokerHistory
}

type broker struct {
	brokerRecord
	liveness liveness

	// leadsAgainAt, unless zero, is when the partitions that prefer it get an election.
	leadsAgainAt time.Time
	// lastFull is when its disk last filled, or had room again.
	lastFull time.Time
	// blocked says what has kept it from being emptied or retired, since blockedSince.
	blocked      string
	blockedSince time.Time
	// failedCopy is set if its disk filled or failed under a managed move. It is then given no other, which
	// would do the same, until it restarts or an operator asks again.
	failedCopy bool
	// voteTriedAt is when the removal of its vote last ended.
	voteTriedAt time.Time
}

// liveness is what the controller knows about whether a broker is alive.
//
// Normally a broker is live while its key exists, and dead otherwise. After an outage of the store
// or of the whole cluster, the key proves nothing. A broker without one may be about to register
// again. A broker with one may be dead, since a store that restarts renews every session. A
// controller that may be the first back from an outage therefore starts a grace period of one
// session timeout, and uses the two middle values. A broker in either keeps its roles, and takes
// over no other broker's leadership.
type liveness int8

const (
	// dead means fenced, or never registered.
	dead liveness = iota
	// inGrace means that its key is gone. It is fenced when the grace period ends.
	inGrace
	// unheard means that its key exists, but it has sent no message since the outage. That
	// lasts until it sends one or its key goes, even beyond the grace period.
	unheard
	live
)

func (c *Core) liveness(id brokerkit.BrokerID) liveness {
	if b := c.brokers[id]; b != nil {
		return b.liveness
	}
	return dead
}

func (c *Core) shuttingDown(id brokerkit.BrokerID) bool {
	return c.brokers[id] != nil && c.brokers[id].ShuttingDown
}

// isActive reports whether the broker is registered and not shutting down, and so may be given new
// work.
func (c *Core) isActive(id brokerkit.BrokerID) bool {
	return c.liveness(id) >= unheard && !c.shuttingDown(id)
}

// brokerEvent is what has happened to a broker, as far as its partitions are concerned. The order
// matters: every event from eventDied on ends a registration, and the restarts are in order of how
// much of the broker's data may be lost.
type brokerEvent int8

const (
	eventAlive          brokerEvent = iota + 1 // the same registration was heard from, or began to shut down
	eventDied                                  // its registration is gone
	eventCleanRestart                          // it registered again, and has lost nothing
	eventUncleanRestart                        // it may have lost records that were not synced
	eventOlderDirectory                        // it came back with an older copy of its data directory
	eventNewDirectory                          // it came back with a new data directory
)

// observeBrokers processes changed registrations; nil stands for one that is gone. Brokers that
// changed together are handled together, so that leadership does not pass from one failed broker to
// another.
func (c *Core) observeBrokers(now time.Time, registrations map[brokerkit.BrokerID]*Registration) {
	events := map[brokerkit.BrokerID]brokerEvent{}
	for _, id := range sortedKeys(registrations) {
		r := registrations[id]
		b := c.brokers[id]
		switch {
		case r != nil && (b == nil || r.Epoch > b.Epoch):
			events[id] = c.admitBroker(now, *r)
		case r != nil && r.Epoch == b.Epoch && b.MinISR != r.MinISR: // a controller of an earlier release admitted it
			b.MinISR = r.MinISR
			b.RecordedEpoch = r.RecordedEpoch
			c.dirty.brokers[id] = true
		case r != nil || b == nil || b.liveness == dead: // nothing has changed
		case b.liveness == live || c.graceUntil.IsZero(): // it was heard from since any outage, or no grace period is running
			events[id] = c.fenceBroker(now, id)
		default:
			b.liveness = inGrace
		}
	}
	c.applyBrokerEvents(now, events)
}

// admitBroker records a new registration, and returns what kind of restart it is.
func (c *Core) admitBroker(now time.Time, r Registration) brokerEvent {
	c.rebalanceForNewcomer(now, r.ID)
	old := c.brokers[r.ID]
	c.brokers[r.ID] = &broker{
		brokerRecord: brokerRecord{
			Version: stateVersion, Addr: r.Addr, Rack: r.Rack, Listeners: r.Listeners, Epoch: r.Epoch, DirectoryID: r.DirectoryID,
			MinISR: r.MinISR, RecordedEpoch: r.RecordedEpoch, brokerHistory: old.nextHistory(now),
		},
		liveness: live,
	}
	c.brokers[r.ID].DiskFull = r.DiskFull
	c.dirty.brokers[r.ID] = true
	if c.restore == nil {
		// Outside a restore, a broker with no unassigned logs sends no list to replace its old one.
		c.forgetUnassigned(r.ID)
	}
	c.log.Info("broker registered", "id", r.ID, "broker_epoch", r.Epoch, "addr", r.Addr)
	if c.isRetired(r.ID) {
		c.log.Warn("a retired broker has registered, and is given no replicas: stop it, or start it with a new id and an empty directory", "id", r.ID)
	}
	switch {
	case old == nil:
	case old.DirectoryID != r.DirectoryID:
		c.log.Warn("broker has a new data directory, so it leaves every ISR", "id", r.ID)
		return eventNewDirectory
	case r.FoundEpoch > 0 && r.FoundEpoch < old.RecordedEpoch:
		c.log.Warn("broker has an older copy of its data directory, so it leaves every ISR",
			"id", r.ID, "directory_broker_epoch", r.FoundEpoch, "last_broker_epoch", old.Epoch)
		return eventOlderDirectory
	case r.CleanEpoch == old.Epoch:
		return eventCleanRestart
	}
	return eventUncleanRestart
}

// fenceBroker marks a broker as dead. The caller applies the event to its partitions.
func (c *Core) fenceBroker(now time.Time, id brokerkit.BrokerID) brokerEvent {
	b := c.brokers[id]
	b.liveness = dead
	b.Dead = true
	b.DiedAt = now.UnixMilli()
	b.Unheard = false
	c.dirty.brokers[id] = true
	c.log.Info("broker is gone", "id", id)
	return eventDied
}

// endGrace ends the grace period, and fences the brokers that have not registered again.
func (c *Core) endGrace(now time.Time) {
	c.graceUntil = time.Time{}
	events := map[brokerkit.BrokerID]brokerEvent{}
	for _, id := range sortedKeys(c.brokers) {
		if c.brokers[id].liveness == inGrace {
			events[id] = c.fenceBroker(now, id)
		}
	}
	c.applyBrokerEvents(now, events)
}

// applyBrokerEvents updates each partition that has a replica on one of the brokers.
func (c *Core) applyBrokerEvents(now time.Time, events map[brokerkit.BrokerID]brokerEvent) {
	if len(events) == 0 {
		return
	}
	c.wakeBalancer(now)
	for p := range c.allPartitions {
		if !slices.ContainsFunc(p.Replicas, func(id brokerkit.BrokerID) bool { return events[id] != 0 }) {
			continue
		}
		c.updatePartition(now, p, brokerAlive, func(d *partitionDraft) {
			for _, id := range p.Replicas {
				if events[id] >= eventDied {
					delete(p.reports, id)
					d.endRegistration(id, events[id])
				} else if events[id] == eventAlive && c.shuttingDown(id) {
					d.attributeTo(id, brokerShuttingDown)
				}
			}
		})
	}
}

// NoteContact notes a message from a broker, which proves that its registration is
// not the leftover of a dead process.
func (c *Core) NoteContact(now time.Time, from Caller) {
	if b := c.brokers[from.ID]; b != nil && b.Epoch == from.Epoch && b.liveness == unheard {
		b.liveness = live
		b.Unheard = false
		c.dirty.brokers[from.ID] = true
		c.applyBrokerEvents(now, map[brokerkit.BrokerID]brokerEvent{from.ID: eventAlive})
	}
}

// checkCaller refuses a message unless it comes from a live broker under its current broker epoch.
// An epoch that is too new gets [ErrNotController], so that the caller retries.
func (c *Core) checkCaller(now time.Time, from Caller) error {
	c.NoteContact(now, from)
	switch b := c.brokers[from.ID]; {
	case b == nil || from.Epoch > b.Epoch:
		return refusef(ErrNotController, "controller %d has not seen broker %d register with epoch %d", c.cfg.ID, from.ID, from.Epoch)
	case from.Epoch < b.Epoch || b.liveness != live:
		return refusef(ErrStaleBroker, "broker %d is no longer registered with epoch %d", from.ID, from.Epoch)
	}
	return nil
}

// Shutdown is a controlled shutdown. It takes the broker out of each ISR and leadership wherever
// another healthy replica remains, and gives it no more until it registers again.
func (c *Core) Shutdown(now time.Time, from Caller) error {
	if err := c.checkCaller(now, from); err != nil {
		return err
	}
	if b := c.brokers[from.ID]; !b.ShuttingDown {
		b.ShuttingDown = true
		c.dirty.brokers[from.ID] = true
		c.log.Info("broker is shutting down", "id", from.ID)
		c.applyBrokerEvents(now, map[brokerkit.BrokerID]brokerEvent{from.ID: eventAlive})
	}
	return nil
}

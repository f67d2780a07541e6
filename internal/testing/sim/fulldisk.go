package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// A full disk accepts no records, with two exceptions that use its reserved space: the journals'
// records, and now and then a few without which a partition cannot commit. It stays full through
// restarts, and often until the faults have ended. Then, before any space is freed, each partition
// that has enough replicas with room must commit under a leader with room.

// fillDisk fills a broker's disk for a while, or until the cluster has shown progress.
func (w *world) fillDisk() {
	m := w.pickBroker()
	if m.full {
		return
	}
	w.note("disk filled", "broker %d", m.id)
	m.setFull(true)
	if w.chance(0.6) {
		w.after(w.faultDuration(), func() { m.setFull(false) })
	}
}

func (m *machine) setFull(full bool) {
	m.w.tracef("the disk of broker %d is full: %t", m.id, full)
	m.full = full
	if p := m.process; p != nil {
		p.after(m.w.upTo(100*time.Millisecond), p.reportDisk)
	}
}

// reportDisk tells the controller whether the disk is full, and retries until the metadata agrees.
func (p *process) reportDisk() {
	if self, listed := p.applied.Peers[p.id]; !listed || self.DiskFull == p.full {
		return
	}
	p.reportingDisk.begin(p, requestTimeout, p.reportDisk)
	from := p.caller()
	full := p.full
	p.askController(func(core *controllercore.Core, now time.Time) (func(), error) {
		return nil, core.ReportDisk(now, from, full)
	})
}

// lacksRoom reports whether a leader refuses a producer for a full disk, its own or another's.
func (r *replica) lacksRoom(commit bool) bool {
	if r.p.full || commit && r.core.CheckRoom() != nil {
		r.w.stats["append found no room"]++
		return true
	}
	return false
}

// dropsFetched reports whether a follower has no room for records that it was sent.
func (r *replica) dropsFetched(records []record) bool {
	if len(records) == 0 || !r.p.full {
		return false
	}
	if r.core.OutOfRoom() && (r.oracle.isJournal() || r.w.chance(0.2)) {
		r.w.stats["reserve used"]++
		return false
	}
	return true
}

// awaitProgressWhileFull goes on once the partitions that can commit have, and every disk has room.
func (w *world) awaitProgressWhileFull(then func()) {
	if !slices.ContainsFunc(w.machines, func(m *machine) bool { return m.full }) {
		then()
		return
	}
	record := w.lastRecordID
	w.await(w.clock+recoveryTimeout, func(o *partitionOracle) error { return w.progressWhileFull(o, record) }, func() {
		for _, m := range w.machines {
			m.setFull(false)
		}
		then()
	})
}

// progressWhileFull returns an error until a record newer than the given one is acknowledged,
// if the replicas with room are enough for that.
func (w *world) progressWhileFull(o *partitionOracle, record int32) error {
	_ = w.inSync(o) // only for its side effect: it acts as the operator
	s := o.state
	isFull := func(id brokerkit.BrokerID) bool { return w.machine(id).full }
	lasting := len(s.Replicas)
	if s.Original != nil {
		lasting = len(s.Replicas) - len(addingReplicas(s))
	}
	if withRoom := len(slices.DeleteFunc(slices.Clone(s.Replicas), isFull)); withRoom < min(w.minISR, lasting) {
		return nil
	}
	switch {
	case s.Leader == brokerkit.NoBroker || w.machine(s.Leader).process == nil:
		return errors.New("it has no leader while disks are full")
	case isFull(s.Leader):
		return fmt.Errorf("broker %d leads it on a full disk, beside replicas with room", s.Leader)
	}
	r := w.machine(s.Leader).process.replicas[o.partition]
	switch {
	case r == nil:
		return errors.New("its leader has no log yet")
	case r.loadedCoordinator() != nil, !o.isJournal() && o.lastAcknowledged > record:
		if slices.ContainsFunc(s.Replicas, isFull) {
			w.stats["progress beside a full disk"]++
		}
		return nil
	case !o.isJournal():
		r.p.after(0, func() { r.append(true, false) })
	}
	return errors.New("it commits nothing while disks are full, though enough replicas have room")
}

// addingReplicas returns the replicas that a reassignment adds.
func addingReplicas(s storedState) []brokerkit.BrokerID {
	return slices.DeleteFunc(slices.Clone(s.Replicas), func(id brokerkit.BrokerID) bool { return slices.Contains(s.Original, id) })
}

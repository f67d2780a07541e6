package sim

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// A corruption marks a record as unreadable. The record itself stays in its log, so that the
// oracle knows what a repair must put there. Each replica's scrub finds it sooner or later.
type corruption struct {
	offset int64
	record record
	at     time.Duration
}

// repairTimeout is how long a replica waits for other replicas to answer a request for a copy.
const repairTimeout = 300 * time.Millisecond

// corruptBatch damages a record on one broker, or the same or different records on all.
func (w *world) corruptBatch() {
	oracle := pick(w, w.oracles...)
	machines := []*machine{w.pickBroker()}
	back := w.rng.Int64N(20)
	if w.chance(0.4) {
		machines = w.machines
	}
	for _, m := range machines {
		if w.chance(0.7) {
			back = w.rng.Int64N(20)
		}
		l := m.disk.logs[oracle.partition]
		if l == nil || len(l.records) == 0 {
			continue
		}
		offset := max(l.EndOffset()-1-back, l.start)
		w.note("batch flipped", "broker %d, %s, offset %d", m.id, oracle, offset)
		l.corruptions = append(slices.Clip(l.corruptions), corruption{offset, l.at(offset), w.clock})
		if w.stats["batch flipped"] == 1 {
			w.after(repairTimeout, w.scrub)
		}
	}
}

// stillHas reports whether a corrupted record is still in the log.
func (l *log) stillHas(f corruption) bool {
	return l.start <= f.offset && f.offset < l.EndOffset() && l.at(f.offset) == f.record && slices.Contains(l.corruptions, f)
}

// firstCorruptOffset returns the lowest damaged offset from one on, or else the end of the log.
func (l *log) firstCorruptOffset(from int64) int64 {
	first := l.EndOffset()
	for _, f := range l.corruptions {
		if f.offset >= from && l.stillHas(f) {
			first = min(first, f.offset)
		}
	}
	return first
}

// clearCorruption makes a new list, since a copy of the disk may share the old one.
func (l *log) clearCorruption(offset int64) {
	l.corruptions = slices.DeleteFunc(slices.Clone(l.corruptions), func(f corruption) bool { return f.offset == offset })
}

// scrub has each running replica try to repair some of its damage, again and again.
func (w *world) scrub() {
	w.after(repairTimeout, w.scrub)
	for _, m := range w.machines {
		p := m.process
		if p == nil {
			continue
		}
		p.after(0, func() {
			for _, r := range p.replicas {
				if r == nil || r.core.Status() != brokerkit.ReplicaIntact {
					continue
				}
				for _, f := range r.log.corruptions {
					if r.log.stillHas(f) && w.chance(0.7) {
						r.repair(f, w.clock-f.at > 2*time.Second)
					}
				}
			}
		})
	}
}

// repair asks every source at once. The real driver asks them in turn.
func (r *replica) repair(f corruption, overdue bool) {
	l := r.log
	pending := func() bool {
		return r.log == l && r.core.Status() == brokerkit.ReplicaIntact && l.stillHas(f)
	}
	req := replicacore.CopyRequest{From: f.offset, To: f.offset + 1, Epoch: f.record.epoch}
	outcomes := map[brokerkit.BrokerID]replicacore.CopyOutcome{}
	for _, id := range r.core.CopySources() {
		r.toLeader(id, func(source *replica) {
			outcome, copied := source.answerCopy(req)
			source.p.reply(r.p, func() {
				outcomes[id] = outcome
				if outcome != replicacore.CopyHeld || !pending() {
					return
				}
				if copied != f.record {
					r.w.failf("broker %d repairs offset %d of %s, %v, with %v from broker %d", r.p.id, f.offset, r.oracle, f.record, copied, id)
				}
				r.w.note("batch repaired", "broker %d, %s, offset %d from broker %d", r.p.id, r.oracle, f.offset, id)
				if !r.core.InISR(id) {
					r.w.stats["repaired from outside the ISR"]++
				}
				l.clearCorruption(f.offset)
				r.wakeFetches()
			})
		})
	}
	r.p.after(repairTimeout, func() {
		if pending() {
			r.unrepaired(f, req, outcomes, overdue)
		}
	})
}

func (r *replica) answerCopy(req replicacore.CopyRequest) (replicacore.CopyOutcome, record) {
	outcome := r.core.AnswerCopy(req)
	switch {
	case outcome != replicacore.CopyHeld:
		return outcome, record{}
	case r.log.firstCorruptOffset(req.From) == req.From:
		return replicacore.CopyDamaged, record{}
	}
	return outcome, r.log.at(req.From)
}

func (r *replica) unrepaired(f corruption, req replicacore.CopyRequest, outcomes map[brokerkit.BrokerID]replicacore.CopyOutcome, overdue bool) {
	noCopy, effects := r.core.Unrepaired(req, outcomes, overdue)
	switch {
	case effects != 0:
		r.w.note("damaged log given up", "broker %d, %s", r.p.id, r.oracle)
		r.log.unreadable = true
		r.log.corruptions = nil
		r.oracle.recordDataLoss(r.p.machine, false)
		r.applyEffects(effects)
	case noCopy && r.w.faultsOff && !r.hasIntactCopy(f):
		// Only an operator can fix this. Pretend that one restored a backup, so that the run can end.
		r.w.note("no sound copy", "broker %d, %s, offset %d", r.p.id, r.oracle, f.offset)
		r.log.clearCorruption(f.offset)
		r.wakeFetches()
	}
}

// hasIntactCopy reports whether another replica's disk has the record undamaged. No real broker
// could see that.
func (r *replica) hasIntactCopy(f corruption) bool {
	return slices.ContainsFunc(r.core.CopySources(), func(id brokerkit.BrokerID) bool {
		l := r.w.machine(id).disk.logs[r.oracle.partition]
		return l != nil && !l.unreadable && l.start <= f.offset && l.firstCorruptOffset(f.offset) > f.offset && l.at(f.offset) == f.record
	})
}

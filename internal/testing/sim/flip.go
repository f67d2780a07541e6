package sim

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// A flipped record stays in its log, so that the oracle knows what a repair must put there,
// and is listed as one that cannot be read. Each replica's scrub finds it in time.

type flip struct {
	offset int64
	record record
	at     time.Duration
}

// repairRound is how long a replica waits for its sources before it draws conclusions.
const repairRound = 300 * time.Millisecond

// flipBatch damages a record on one broker, or the same or different records on all.
func (w *world) flipBatch() {
	ledger, machines, back := pick(w, w.ledgers...), []*machine{w.victim()}, w.rng.Int64N(20)
	if w.chance(0.4) {
		machines = w.machines
	}
	for _, m := range machines {
		if w.chance(0.7) {
			back = w.rng.Int64N(20)
		}
		l := m.disk.logs[ledger.partition]
		if l == nil || len(l.records) == 0 {
			continue
		}
		offset := max(l.EndOffset()-1-back, l.start)
		w.note("batch flipped", "broker %d, %s, offset %d", m.id, ledger, offset)
		l.flips = append(slices.Clip(l.flips), flip{offset, l.at(offset), w.clock})
		if w.stats["batch flipped"] == 1 {
			w.after(repairRound, w.scrub)
		}
	}
}

// has reports whether a flipped record is still in the log.
func (l *log) has(f flip) bool {
	return l.start <= f.offset && f.offset < l.EndOffset() && l.at(f.offset) == f.record && slices.Contains(l.flips, f)
}

// firstFlip returns the lowest damaged offset from one on, or else the end of the log.
func (l *log) firstFlip(from int64) int64 {
	first := l.EndOffset()
	for _, f := range l.flips {
		if f.offset >= from && l.has(f) {
			first = min(first, f.offset)
		}
	}
	return first
}

// unflip makes a new list, since a copy of the disk may share the old one.
func (l *log) unflip(offset int64) {
	l.flips = slices.DeleteFunc(slices.Clone(l.flips), func(f flip) bool { return f.offset == offset })
}

// scrub has each running replica try to repair some of its damage, again and again.
func (w *world) scrub() {
	w.after(repairRound, w.scrub)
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
				for _, f := range r.log.flips {
					if r.log.has(f) && w.chance(0.7) {
						r.repair(f, w.clock-f.at > 2*time.Second)
					}
				}
			}
		})
	}
}

// repair asks every source at once. The real driver asks them in turn.
func (r *replica) repair(f flip, overdue bool) {
	l := r.log
	pending := func() bool {
		return r.log == l && r.core.Status() == brokerkit.ReplicaIntact && l.has(f)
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
					r.w.failf("broker %d repairs offset %d of %s, %v, with %v from broker %d", r.p.id, f.offset, r.ledger, f.record, copied, id)
				}
				r.w.note("batch repaired", "broker %d, %s, offset %d from broker %d", r.p.id, r.ledger, f.offset, id)
				if !r.core.InISR(id) {
					r.w.stats["repaired from outside the ISR"]++
				}
				l.unflip(f.offset)
				r.wakeFeeds()
			})
		})
	}
	r.p.after(repairRound, func() {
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
	case r.log.firstFlip(req.From) == req.From:
		return replicacore.CopyDamaged, record{}
	}
	return outcome, r.log.at(req.From)
}

func (r *replica) unrepaired(f flip, req replicacore.CopyRequest, outcomes map[brokerkit.BrokerID]replicacore.CopyOutcome, overdue bool) {
	noCopy, effects := r.core.Unrepaired(req, outcomes, overdue)
	switch {
	case effects != 0:
		r.w.note("damaged log given up", "broker %d, %s", r.p.id, r.ledger)
		r.log.unreadable, r.log.flips = true, nil
		r.ledger.harmed(r.p.machine, false)
		r.settle(effects)
	case noCopy && r.w.calm && !r.hasSoundCopy(f):
		// Only a person can get past this. A backup stands in for one, so that the run can end.
		r.w.note("no sound copy", "broker %d, %s, offset %d", r.p.id, r.ledger, f.offset)
		r.log.unflip(f.offset)
		r.wakeFeeds()
	}
}

// hasSoundCopy looks at the other replicas' disks, as no broker can.
func (r *replica) hasSoundCopy(f flip) bool {
	return slices.ContainsFunc(r.core.CopySources(), func(id brokerkit.BrokerID) bool {
		l := r.w.machine(id).disk.logs[r.ledger.partition]
		return l != nil && !l.unreadable && l.start <= f.offset && l.firstFlip(f.offset) > f.offset && l.at(f.offset) == f.record
	})
}

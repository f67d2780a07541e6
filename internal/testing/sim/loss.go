package sim

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// This file is the part of a partition's oracle that judges losses. A power cut under a lazy
// flush policy, or an older copy of a directory, takes records from a replica without its knowing.
// The promises then are:
//
//   - An election gives up a committed record only if no replica that it could hear had them all.
//   - No follower cuts a committed record without keeping it aside.
//   - None cuts a record that it knows to be committed, unless there was an unclean election.

// losses is what the oracle remembers for that.
type losses struct {
	// forgot is set once any replica has lost records unawares.
	forgot bool
	// disturbed is set once a replica has lost a log, retention has left one with no epoch to be
	// compared by, an election was unclean or the replicas have changed. From then on a restored
	// store counts as such a loss, since it has forgotten which replicas to count on.
	disturbed bool
	// offlineSince is when the partition last lost its leader.
	offlineSince time.Duration
	// heard holds, by broker id, the last report that a controller took.
	heard map[brokerkit.BrokerID]heardReport
	// lastUnclean is the last leader epoch that began with an unclean election.
	lastUnclean int32
}

type heardReport struct {
	by *process
	to *controllercore.Core
	at time.Duration
	brokerkit.ReplicaReport
}

// decisionLag bounds the time from a controller's decision to its being stored. A report that it
// takes meanwhile comes too late.
const decisionLag = 50 * time.Millisecond

// complete reports whether a broker's disk has every record promised so far.
func (l *ledger) complete(id brokerkit.BrokerID, epoch int32) bool {
	held := l.w.machine(id).disk.logs[l.partition]
	if held == nil {
		held = &log{}
	}
	return l.holds(held, held.EndOffset(), epoch) == nil
}

// judgeElection begins an era if a clean election had no choice but to lose records.
func (l *ledger) judgeElection(last, next storedState) {
	w := l.w
	if slices.Contains(last.ELR, next.Leader) {
		w.stats["eligible replica elected"]++
	}
	// If the life that was elected is over, the others of the ISR show what it had.
	i := slices.IndexFunc(next.ISR, func(id brokerkit.BrokerID) bool {
		return l.harm[id].life == 0 || w.store.shown[id] > l.harm[id].life
	})
	if !l.forgot || i < 0 || l.complete(next.ISR[i], next.LeaderEpoch) {
		w.stats["clean election"]++
		return
	}
	for _, id := range next.Replicas {
		if l.complete(id, next.LeaderEpoch) && l.readable(id) {
			l.judgePassedOver(id, last, next)
		}
	}
	w.note("forgetful leader", "%s", l)
	l.eras = append(l.eras, &era{firstEpoch: next.LeaderEpoch})
}

// judgePassedOver fails the run unless the controller could not have known of a complete replica.
func (l *ledger) judgePassedOver(id brokerkit.BrokerID, last, next storedState) {
	w, p := l.w, l.w.machine(id).process
	report := l.heard[id]
	late := slices.Contains(next.Uncompared, id) && w.clock-report.at < decisionLag
	switch {
	case p == nil || p.ailing || !w.store.live(p.life) || w.store.admitted[id] != p.life.Epoch:
		w.stats["complete replica was down"]++
	case report.by != p || report.to != w.store.watcher.core || report.LeaderEpoch != last.LeaderEpoch || late:
		if last.Leader == brokerkit.NoBroker && w.clock-l.offlineSince < sessionTimeout {
			w.failf("broker %d was elected for %s without waiting for broker %d, which is up and has what it lacks", next.Leader, l, id)
		}
		w.stats["complete replica was silent"]++
	case report.LastEpoch < 0 && l.lastUnclean > 0 && !slices.Contains(last.ISR, id) && !slices.Contains(last.ELR, id):
		w.stats["complete replica was empty"]++ // and its offset may be from a history that has been ended
	case !l.indistinguishable(id, next.Leader):
		w.failf("broker %d was elected for %s, though broker %d reported a log that has what it lacks", next.Leader, l, id)
	default:
		w.note("complete replica could not be told", "broker %d, %s", id, l)
	}
}

// indistinguishable reports whether two logs diverge at a point that neither replica knows to be
// committed, or that was committed on both sides. Nothing on their disks then says which to keep.
func (l *ledger) indistinguishable(complete, elected brokerkit.BrokerID) bool {
	a, b := l.w.machine(complete).disk.logs[l.partition], l.w.machine(elected).disk.logs[l.partition]
	if a == nil || b == nil {
		return false
	}
	for offset := max(a.start, b.start); offset < min(a.EndOffset(), b.EndOffset()); offset++ {
		if a.at(offset) != b.at(offset) {
			return l.heard[complete].Summary.Committed.EndOffset <= offset || l.everPromised(offset, b.at(offset))
		}
	}
	return b.EndOffset() >= a.EndOffset() // they part among records that retention has taken
}

func (l *ledger) everPromised(offset int64, rec record) bool {
	return slices.ContainsFunc(l.eras, func(e *era) bool { return offset < int64(len(e.promises)) && e.promises[offset].record == rec })
}

// judgeCut checks a step that a follower is about to take.
func (l *ledger) judgeCut(r *replica, step replicacore.Step) {
	from, end := max(step.Offset, r.log.start), r.log.EndOffset()
	if from < min(end, r.core.HighWatermark()) && !l.w.unclean && l.lastUnclean <= r.log.LastEpoch() {
		l.w.failf("broker %d drops offset %d of %s, which it knows to be committed, with no unclean election", r.p.id, from, l)
	}
	if step.KeepAside {
		l.w.note("records kept aside", "broker %d, %s, from %d", r.p.id, l, from)
		return
	}
	for offset := from; offset < end; offset++ {
		if l.everPromised(offset, r.log.at(offset)) {
			l.w.failf("broker %d drops offset %d of %s, which was committed, and does not keep it aside", r.p.id, offset, l)
		}
	}
}

// needsOperator reports whether only an unclean election can help: no eligible replica has all
// that was committed, or a replica has committed records of a history that the others have left.
func (l *ledger) needsOperator() bool {
	s := l.state
	if l.storeIsOlder {
		return false
	}
	if s.Leader != brokerkit.NoBroker {
		return len(s.Refused) > 0 && len(l.eras) > 1
	}
	return !slices.ContainsFunc(s.Replicas, func(id brokerkit.BrokerID) bool {
		return s.eligible(id) && l.readable(id) && (!l.forgot || l.complete(id, s.LeaderEpoch))
	})
}

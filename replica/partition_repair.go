package replica

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log"
)

// Repair replaces damaged batches with another replica's copy. The log tells its partition of the
// damage that any read meets: a consumer's, a follower's, compaction's, a truncation's or the
// scrub's. repairLoop then asks the other replicas in turn for each damaged range, and has the log
// replace it. Readers wait for that, but not for ever: they get an error once no replica has a
// copy, or one has been silent for too long.
const (
	// repairWait is how long readers wait for a replica that does not answer.
	repairWait = 20 * time.Second
	// producerWait is how long idempotent producers are refused while the damage may hide their
	// sequence numbers. It outlasts their retries, each of which would be a duplicate once its
	// damaged original was repaired.
	producerWait = 10 * time.Minute
	// A repair is tried again each second until repairWait has passed. After that it waits
	// for the cluster to change, or for retryUnrepaired.
	repairTick      = time.Second
	retryUnrepaired = 30 * time.Second
)

type repairState int8

const (
	repairUnderWay repairState = iota
	repairOverdue
	repairImpossible
)

// repair is one damaged range of a log. Partition.mu guards it.
type repair struct {
	damage       *log.CorruptError
	state        repairState
	found, tried time.Time
	// triedIn is the cluster's state at the last try.
	triedIn *clusterState
	// blocksProducers is set if the log opened with the damage, and so may not know the
	// sequence numbers in it.
	blocksProducers bool
}

// repairTracker is a manager's list of partitions with damage, and its counts of repairs.
type repairTracker struct {
	wake            chan struct{}
	found, repaired atomic.Int64

	mu      sync.Mutex
	damaged map[*Partition]struct{}
}

// noteDamageLocked brings the partition's repairs up to date with its log.
func (p *Partition) noteDamageLocked() {
	var all []*log.CorruptError
	if p.log != nil {
		all = p.log.Damage()
	}
	if len(all) == 0 && len(p.repairs) == 0 {
		return
	}
	earlier := p.repairs
	shared := &p.m.repairs
	p.repairs = make(map[log.Span]*repair, len(all))
	for _, damage := range all {
		r := earlier[damage.Offsets]
		if r == nil {
			r = &repair{damage: damage, found: time.Now()}
			shared.found.Add(1)
			p.m.events.Log(slog.LevelWarn, "found damaged records", "", p.damageAttrs(damage)...)
			defer syncx.Signal(shared.wake)
		}
		p.repairs[damage.Offsets] = r
	}
	for offsets := range earlier {
		if p.repairs[offsets] == nil {
			p.repairedAt = time.Now()
			p.wakeReadersLocked()
			break
		}
	}
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if len(all) > 0 {
		shared.damaged[p] = struct{}{}
	} else {
		delete(shared.damaged, p)
	}
}

// noteOpenedLocked is noteDamageLocked for a log that has just opened.
func (p *Partition) noteOpenedLocked() {
	p.noteDamageLocked()
	for _, r := range p.repairs {
		r.blocksProducers = true
	}
}

func (p *Partition) damageAttrs(damage *log.CorruptError) []any {
	return []any{"partition", p.tp, "first_offset", damage.Offsets.From, "last_offset", damage.Offsets.To - 1, "err", damage}
}

func (p *Partition) wakeReadersLocked() {
	for _, ch := range p.listeners {
		syncx.Signal(ch)
	}
	for _, f := range p.followers {
		f.session.enqueue(f)
	}
	p.waiters = slices.DeleteFunc(p.waiters, (*waiter).releaseLocked)
}

// explainDamageLocked adds to an error from the log how the repair of its damage stands. It
// reports false if the error is for no damage that a copy could repair.
func (p *Partition) explainDamageLocked(cause error) (located bool, err error) {
	damage, ok := errors.AsType[*log.CorruptError](cause)
	if !ok || damage.Offsets == (log.Span{}) {
		return false, cause
	}
	p.noteDamageLocked()
	switch r := p.repairs[damage.Offsets]; {
	case r != nil:
		return true, r.explain(cause)
	case time.Since(p.repairedAt) < time.Second: // the read has just missed the repair
		return true, repairError{cause, ErrRepairing}
	}
	return false, cause
}

func (r *repair) explain(cause error) error {
	switch r.state {
	case repairUnderWay:
		return repairError{cause, ErrRepairing}
	case repairImpossible:
		return repairError{cause, ErrNoSoundCopy}
	}
	return cause
}

type repairError struct{ damage, state error }

func (e repairError) Error() string   { return e.damage.Error() + ": " + e.state.Error() }
func (e repairError) Unwrap() []error { return []error{e.damage, e.state} }

// unrepairedLocked returns the first damage that readers have ceased to wait for, or nil.
func (p *Partition) unrepairedLocked() error {
	var first *repair
	for _, r := range p.repairs {
		if r.state != repairUnderWay && (first == nil || r.damage.Offsets.From < first.damage.Offsets.From) {
			first = r
		}
	}
	if first == nil {
		return nil
	}
	return first.explain(first.damage)
}

// checkProducersLocked refuses idempotent appends while a retry might not be recognised.
func (p *Partition) checkProducersLocked() error {
	for _, r := range p.repairs {
		if r.blocksProducers && r.state != repairImpossible && time.Since(r.found) < producerWait {
			return storageError{repairError{r.damage, ErrRepairing}}
		}
	}
	return nil
}

// awaitRepair takes an error that matches [ErrRepairing], and waits for that to change.
func (p *Partition) awaitRepair(ctx context.Context, v leaderView, cause error) error {
	damage, _ := errors.AsType[*log.CorruptError](cause)
	_, err := p.awaitView(ctx, v.epoch, func(leaderView) bool {
		r := p.repairs[damage.Offsets]
		return r == nil || r.state != repairUnderWay
	})
	return err
}

// damagedPartitions returns those that have repairs.
func (r *repairTracker) damagedPartitions() []*Partition {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.damaged))
}

func (m *Manager) repairLoop() {
	var tick <-chan time.Time
	for {
		select {
		case <-m.repairs.wake:
		case <-tick:
		case <-m.ctx.Done():
			return
		}
		round := &repairRound{m: m, unreachable: map[brokerkit.BrokerID]error{}}
		inParallel(m.repairs.damagedPartitions(), func(p *Partition) {
			for _, r := range p.dueRepairs() {
				p.tryRepair(round, r)
			}
		})
		tick = nil
		if len(m.repairs.damagedPartitions()) > 0 {
			tick = time.After(repairTick)
		}
	}
}

// dueRepairs returns the repairs to try now, and marks them as tried.
func (p *Partition) dueRepairs() (due []*repair) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noteDamageLocked()
	if p.core.Status() != brokerkit.ReplicaIntact {
		return nil
	}
	if p.core.State().LeaderEpoch == replicacore.NoEpoch { // it has yet to hear who the others are
		return nil
	}
	now := p.m.cluster.Load()
	for _, r := range p.repairs {
		since := time.Since(r.tried)
		if since >= retryUnrepaired || since >= repairTick && (r.state == repairUnderWay || r.triedIn != now) {
			r.tried = time.Now()
			r.triedIn = now
			due = append(due, r)
		}
	}
	return due
}

// tryRepair asks each other replica in turn, until one's copy is in place.
func (p *Partition) tryRepair(round *repairRound, r *repair) {
	offsets := r.damage.Offsets
	p.mu.Lock()
	l := p.log
	sources := p.core.CopySources()
	if l == nil || p.repairs[offsets] != r {
		p.mu.Unlock()
		return
	}
	req := replicacore.CopyRequest{From: max(offsets.From, l.StartOffset()), To: offsets.To, Epoch: l.EpochAt(offsets.To - 1)}
	p.mu.Unlock()
	if r.damage.GivenUp {
		p.tryRepairGivenUp(round, r, l, sources, req)
		return
	}

	outcomes := map[brokerkit.BrokerID]replicacore.CopyOutcome{}
	var failures error
	for _, source := range sources {
		batches, outcome, err := round.fetchCopy(p, source, req)
		if outcome == replicacore.CopyHeld {
			err = l.Replace(p.m.ctx, offsets, batches)
			if err == nil {
				p.noteRepaired(r, source)
				return
			}
			outcome = outcomeOfReplace(err)
			if outcome == replicacore.CopyUnusable && hasGap(batches, req) { // a refill would not get them either
				outcome = replicacore.CopyDamaged
			}
			if outcome == replicacore.CopyUnanswered {
				p.replaceFailed(l, err)
			}
		}
		outcomes[source] = outcome
		failures = errors.Join(failures, err)
	}
	if p.m.ctx.Err() == nil {
		p.noteUnrepaired(r, req, outcomes, failures)
	}
}

// outcomeOfReplace classes a failure to put a copy in place. If it is the disk's, which may
// be full, the next try may succeed.
func outcomeOfReplace(err error) replicacore.CopyOutcome {
	switch {
	case errors.Is(err, log.ErrCompactedDifferently):
		return replicacore.CopyCompactedDifferently
	case errors.Is(err, fs.ErrInvalid) || errors.Is(err, log.ErrCorrupt):
		return replicacore.CopyUnusable
	}
	return replicacore.CopyUnanswered
}

// replaceFailed takes a leader offline if its disk has failed.
func (p *Partition) replaceFailed(l *log.Log, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log == l {
		p.handleLogErrorLocked(replicacore.NoEpoch, cause)
	}
}

func (p *Partition) noteRepaired(r *repair, source brokerkit.BrokerID) {
	p.m.repairs.repaired.Add(1)
	p.m.events.Log(slog.LevelInfo, "repaired damaged records from another replica", "", append(p.damageAttrs(r.damage), "from_broker", source)...)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.repairs, r.damage.Offsets) // so that the same damage, found again, counts again
	p.repairedAt = time.Now()
	p.noteDamageLocked()
	p.wakeReadersLocked()
}

// noteUnrepaired takes the outcomes of a try that failed. It gives the log up if the core says to,
// and otherwise ends readers' wait once there is no copy or the repair is overdue.
func (p *Partition) noteUnrepaired(r *repair, req replicacore.CopyRequest, outcomes map[brokerkit.BrokerID]replicacore.CopyOutcome, failures error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noteDamageLocked()
	if p.repairs[r.damage.Offsets] != r {
		return
	}
	overdue := time.Since(r.found) >= repairWait
	noCopy, effects := p.core.Unrepaired(req, outcomes, overdue)
	attrs := append(p.damageAttrs(r.damage), "failures", failures)
	if effects != 0 {
		p.storageErr = r.damage
		p.m.events.Log(slog.LevelError, "gave up a damaged log, which single batches could not repair", "", attrs...)
		p.applyEffectsLocked(effects)
		return
	}
	switch {
	case noCopy && r.state != repairImpossible:
		r.state = repairImpossible
		p.m.events.Log(slog.LevelError, "no replica has a sound copy of damaged records: readers get an error there", "", attrs...)
	case !noCopy && r.state == repairUnderWay && overdue:
		r.state = repairOverdue
		p.m.events.Log(slog.LevelError, "damaged records still wait for a replica that may have a copy", "", attrs...)
	default:
		return
	}
	p.wakeReadersLocked()
}

// repairing reports whether an error from the log is for damage that is being repaired.
func (p *Partition) repairing(cause error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := p.explainDamageLocked(cause)
	return errors.Is(err, ErrRepairing)
}

// DamageStats counts ranges of damaged records, each mostly one batch, and the scrub's work.
type DamageStats struct {
	// Found and Repaired count from the start. Remaining is how many are damaged now.
	Found, Repaired, Remaining int64
	// ScrubPasses counts the times that the scrub has reached the end of the last log.
	ScrubPasses, ScrubbedBytes int64
}

func (m *Manager) damageStats() DamageStats {
	s := DamageStats{
		Found: m.repairs.found.Load(), Repaired: m.repairs.repaired.Load(),
		ScrubPasses: m.scrubbed.passes.Load(), ScrubbedBytes: m.scrubbed.bytes.Load(),
	}
	for _, p := range m.repairs.damagedPartitions() {
		p.mu.Lock()
		s.Remaining += int64(len(p.repairs))
		p.mu.Unlock()
	}
	return s
}

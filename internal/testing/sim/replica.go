package sim

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// replica drives a replica's core as package replica does.
type replica struct {
	p      *process
	w      *world
	oracle *partitionOracle
	core   *replicacore.Replica
	// log is nil if it could not be opened.
	log     *log
	syncing bool

	produces       []delayedProduce
	waitingFetches []waitingFetch // by follower

	// coordinator is set on a journal's leader, and stays set for a moment after it stops leading.
	coordinator          *coordinator
	coordinatorScheduled bool
	// producers is built when a leader first needs it.
	producers *producers
	// share is nil until a member of the share group fetches. It may be of an epoch that has ended.
	share *sharePartition

	fetching, proposing retryLoop
	// timerAt is when the core is next ticked. Only the core's own deadline sets it, so that a missing
	// deadline is noticed.
	timerAt time.Time
}

// delayedProduce is an append that waits for its acknowledgement.
type delayedProduce struct {
	ticket replicacore.Ticket
	epoch  int32
	offset int64
	record record
	commit bool
	// done, unless nil, is told the outcome.
	done func(error)
}

func (p *process) open(partition int32) {
	r := &replica{p: p, w: p.w, oracle: p.w.oracles[partition], waitingFetches: make([]waitingFetch, p.w.brokers+1)}
	if p.disk.logs[partition] == nil {
		p.disk.logs[partition] = &log{lazy: p.w.lazy}
	}
	if l := p.disk.logs[partition]; l.unreadable {
		r.core = replicacore.New(p.id, nil, 0)
	} else {
		l.synced = l.EndOffset()
		l.savedWatermark = min(l.savedWatermark, l.EndOffset())
		r.log = l
		r.core = replicacore.New(p.id, l, l.savedWatermark)
	}
	p.replicas[partition] = r
	r.configure()
}

func (r *replica) configure() {
	u := r.p.applied
	r.applyEffects(r.core.Configure(r.w.now(), replicacore.Env{BrokerEpoch: u.BrokerEpoch, Peers: u.Peers, MinISR: r.w.minISR, MaxLag: maxLag, Unclean: r.w.unclean && !u.Restored}))
}

func (r *replica) apply(state brokerkit.PartitionState, full bool) {
	r.w.tracef("broker %d applies %s leader %d epoch %d isr %v: %v", r.p.id, state.TopicPartition, state.Leader, state.LeaderEpoch, state.ISR, r.log)
	effects := r.core.Apply(r.w.now(), state)
	if full {
		effects |= r.core.RepeatReport()
	}
	r.applyEffects(effects)

	logs := r.p.disk.logs
	switch r.core.LostLogAction() {
	case replicacore.KeepFiles:
		return
	case replicacore.Refill:
		r.w.note("refill", "broker %d, %s", r.p.id, state.TopicPartition)
		logs[state.Partition] = &log{lazy: r.w.lazy}
	case replicacore.Salvage:
		r.w.note("salvage", "broker %d, %s", r.p.id, state.TopicPartition)
		l := logs[state.Partition]
		l.truncate(l.start + r.w.rng.Int64N(int64(len(l.records))+1))
		l.unreadable = false
		l.savedWatermark = 0
	}
	r.log = logs[state.Partition]
	r.syncing = false
	r.applyEffects(r.core.Restore(r.w.now(), r.log))
}

// applyEffects carries out the effects of an event.
func (r *replica) applyEffects(effects replicacore.Effects) {
	r.oracle.observeReplica(r)
	r.produces = slices.DeleteFunc(r.produces, r.completeProduce)
	r.scheduleCoordinator()
	if effects.Has(replicacore.StateChanged) {
		r.fetch()
	}
	if effects.Has(replicacore.WatermarkAdvanced | replicacore.StateChanged) {
		r.wakeFetches()
	}
	if effects.Has(replicacore.WatermarkAdvanced) && r.w.chance(0.3) {
		r.log.savedWatermark = r.core.HighWatermark()
	}
	if effects.Has(replicacore.Propose) {
		r.w.destroyProposedFollower(r)
		r.propose()
	}
	if effects.Has(replicacore.Report) {
		r.report()
	}
	now := r.w.now()
	if due, ok := r.core.Deadline(now); ok && (r.timerAt.IsZero() || due.Before(r.timerAt)) {
		r.timerAt = due
		r.p.after(due.Sub(now), func() {
			if r.timerAt.Equal(due) {
				r.timerAt = time.Time{}
				r.applyEffects(r.core.Tick(r.w.now()))
			}
		})
	}
}

// append writes a new record. With retry, it waits again for an existing one, as the retry of an
// idempotent producer does.
func (r *replica) append(commit, retry bool) {
	if r.core.CheckAppend(replicacore.NoEpoch, commit) != nil || r.lacksRoom(commit) {
		r.w.stats["append refused"]++
		return
	}
	epoch, offset := r.core.State().LeaderEpoch, r.log.EndOffset()
	if retry && len(r.log.records) > 0 {
		offset = max(offset-1-r.w.rng.Int64N(5), r.log.start)
		commit = true
	} else {
		r.write()
	}
	r.produces = append(r.produces, delayedProduce{r.core.Ticket(offset+1, commit), epoch, offset, r.log.at(offset), commit, nil})
	r.applyEffects(r.core.Tick(r.w.now()))
}

// write adds a new record to a leader's log, and returns its offset.
func (r *replica) write() int64 {
	epoch, offset := r.core.State().LeaderEpoch, r.log.EndOffset()
	r.w.lastRecordID++
	r.log.records = append(r.log.records, record{epoch, r.w.lastRecordID})
	r.w.tracef("broker %d appends to %s at %d in epoch %d", r.p.id, r.oracle, offset, epoch)
	r.sync()
	r.wakeFetches()
	return offset
}

// completeProduce reports whether a produce has its outcome.
func (r *replica) completeProduce(p delayedProduce) bool {
	done, err := p.ticket.Outcome()
	switch {
	case !done:
	case err != nil:
		r.w.stats["produce failed"]++
	case p.commit:
		r.w.stats["produce acknowledged"]++
		r.oracle.acknowledged(p.epoch, p.offset, p.record)
	case !r.w.lazy && p.offset >= r.log.synced:
		r.w.failf("broker %d acknowledged offset %d of %s before syncing it", r.p.id, p.offset, r.oracle)
	}
	if done && p.done != nil {
		p.done(err)
	}
	return done
}

// sync makes what has been written durable, after a time that is now and then very long.
func (r *replica) sync() {
	l := r.log
	if r.syncing || l.synced == l.EndOffset() {
		return
	}
	r.syncing = true
	took := r.w.upTo(10 * time.Millisecond)
	end := l.EndOffset()
	cuts := r.core.FetchState().Truncations
	if l.lazy || !r.w.faultsOff && r.w.chance(r.w.slowSyncs) {
		took = r.w.upTo(2 * time.Second)
	}
	r.p.after(took, func() {
		if r.log != l || r.core.Status() != brokerkit.ReplicaIntact {
			return
		}
		r.syncing = false
		if r.core.FetchState().Truncations == cuts {
			l.synced = max(l.synced, end)
		}
		r.sync()
		r.reportProgress()
		r.applyEffects(r.core.Tick(r.w.now()))
	})
}

// applyRetention deletes committed records, as retention does on any replica but a journal's.
func (r *replica) applyRetention() {
	if r.oracle.isJournal() || r.p.applied.Restored || r.core.Status() != brokerkit.ReplicaIntact {
		return
	}
	start := r.core.HighWatermark() - pick[int64](r.w, 0, 0, 1, 3, 10)
	if start > r.log.start {
		r.w.note("retention", "broker %d, %s, before %d", r.p.id, r.oracle, start)
		r.deleteBefore(start)
	}
}

func (r *replica) deleteBefore(start int64) {
	r.log.deleteBefore(start)
	r.oracle.retentionOffset = max(r.oracle.retentionOffset, start)
	r.oracle.disturbed = r.oracle.disturbed || len(r.log.records) == 0
	r.oracle.observeReplica(r)
	if r.w.chance(0.5) { // DeleteBefore tells followers at once, and retention does not
		r.wakeFetches()
	}
}

// propose sends the undecided proposal until there is none.
func (r *replica) propose() {
	proposal, ok := r.core.Proposal()
	if !ok {
		return
	}
	r.proposing.begin(r.p, requestTimeout, r.propose)
	from := r.p.caller()
	r.w.tracef("broker %d proposes %+v", from.ID, proposal)
	r.p.askController(func(core *controllercore.Core, now time.Time) (func(), error) {
		decisions, err := core.ProposeISR(now, from, []brokerkit.ISRProposal{proposal})
		return func() {
			switch decisions[0].Verdict {
			case brokerkit.ISRStale:
				r.w.note("proposal stale", "broker %d, %s", from.ID, r.oracle)
			case brokerkit.ISRIneligible:
				r.w.note("proposal ineligible", "broker %d, %s", from.ID, r.oracle)
			}
			r.applyEffects(r.core.OnISRDecision(r.w.now(), proposal, decisions[0]))
		}, err
	})
}

// report sends the core's pending report to the controller, and retries until it is acknowledged.
func (r *replica) report() {
	report, ok := r.core.Report()
	if !ok {
		return
	}
	from := r.p.caller()
	heard := false
	r.p.askController(func(core *controllercore.Core, now time.Time) (func(), error) {
		if err := core.AwaitLogLists(now); err != nil {
			return nil, err
		}
		err := core.Report(now, from, []brokerkit.ReplicaReport{report})
		if err == nil && report.Status == brokerkit.ReplicaIntact && report.LeaderEpoch >= r.oracle.lastReports[from.ID].LeaderEpoch {
			r.oracle.lastReports[from.ID] = receivedReport{r.p, core, r.w.clock, report}
		}
		return func() { heard = true }, err
	})
	r.p.after(requestTimeout, func() {
		if !heard {
			r.applyEffects(r.core.RepeatReport())
		}
	})
}

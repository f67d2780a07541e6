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
	ledger *ledger
	core   *replicacore.Replica
	// log is nil if it could not be opened.
	log     *log
	syncing bool

	produces []produce
	feeds    []feed // by follower

	// coordinator is set on the journal's leader, and a little after it has ceased to be.
	coordinator *coordinator
	nudged      bool

	fetching, proposing loop
	// alarm is when the core is next ticked. Nothing but its own deadline sets it.
	alarm time.Time
}

// produce is an append that waits for its acknowledgement.
type produce struct {
	ticket replicacore.Ticket
	epoch  int32
	offset int64
	record record
	commit bool
}

func (p *process) open(partition int32) {
	r := &replica{p: p, w: p.w, ledger: p.w.ledgers[partition], feeds: make([]feed, p.w.brokers+1)}
	if p.disk.logs[partition] == nil {
		p.disk.logs[partition] = &log{lazy: p.w.lazy}
	}
	if l := p.disk.logs[partition]; l.unreadable {
		r.core = replicacore.New(p.id, nil, 0)
	} else {
		l.synced, l.savedWatermark = l.EndOffset(), min(l.savedWatermark, l.EndOffset())
		r.log, r.core = l, replicacore.New(p.id, l, l.savedWatermark)
	}
	p.replicas[partition] = r
	r.configure()
}

func (r *replica) configure() {
	u := r.p.applied
	r.settle(r.core.Configure(r.w.now(), replicacore.Env{BrokerEpoch: u.BrokerEpoch, Peers: u.Peers, MinISR: r.w.minISR, MaxLag: maxLag, Unclean: r.w.unclean && !u.Restored}))
}

func (r *replica) apply(state brokerkit.PartitionState, full bool) {
	r.w.tracef("broker %d applies %s leader %d epoch %d isr %v: %v", r.p.id, state.TopicPartition, state.Leader, state.LeaderEpoch, state.ISR, r.log)
	effects := r.core.Apply(r.w.now(), state)
	if full {
		effects |= r.core.Remind()
	}
	r.settle(effects)

	logs := r.p.disk.logs
	switch r.core.Remedy() {
	case replicacore.Leave:
		return
	case replicacore.Refill:
		r.w.note("refill", "broker %d, %s", r.p.id, state.TopicPartition)
		logs[state.Partition] = &log{lazy: r.w.lazy}
	case replicacore.Salvage:
		r.w.note("salvage", "broker %d, %s", r.p.id, state.TopicPartition)
		l := logs[state.Partition]
		l.truncate(l.start + r.w.rng.Int64N(int64(len(l.records))+1))
		l.unreadable, l.savedWatermark = false, 0
	}
	r.log, r.syncing = logs[state.Partition], false
	r.settle(r.core.Restore(r.w.now(), r.log))
}

// settle carries out the effects of an event.
func (r *replica) settle(effects replicacore.Effects) {
	r.ledger.observe(r)
	r.produces = slices.DeleteFunc(r.produces, r.answer)
	r.nudge()
	if effects.Has(replicacore.Changed) {
		r.fetch()
	}
	if effects.Has(replicacore.Advanced | replicacore.Changed) {
		r.wakeFeeds()
	}
	if effects.Has(replicacore.Advanced) && r.w.chance(0.3) {
		r.log.savedWatermark = r.core.HighWatermark()
	}
	if effects.Has(replicacore.Propose) {
		r.w.ambush(r)
		r.propose()
	}
	if effects.Has(replicacore.Report) {
		r.report()
	}
	now := r.w.now()
	if due, ok := r.core.Deadline(now); ok && (r.alarm.IsZero() || due.Before(r.alarm)) {
		r.alarm = due
		r.p.after(due.Sub(now), func() {
			if r.alarm.Equal(due) {
				r.alarm = time.Time{}
				r.settle(r.core.Tick(r.w.now()))
			}
		})
	}
}

// append writes a new record or, as an idempotent retry does, asks after an old one.
func (r *replica) append(commit, retry bool) {
	if r.core.CheckAppend(replicacore.NoEpoch, commit) != nil || r.lacksRoom(commit) {
		r.w.stats["append refused"]++
		return
	}
	epoch, offset := r.core.State().LeaderEpoch, r.log.EndOffset()
	if retry && len(r.log.records) > 0 {
		offset, commit = max(offset-1-r.w.rng.Int64N(5), r.log.start), true
	} else {
		r.write()
	}
	r.produces = append(r.produces, produce{r.core.Ticket(offset+1, commit), epoch, offset, r.log.at(offset), commit})
	r.settle(r.core.Tick(r.w.now()))
}

// write adds a new record to a leader's log, and returns its offset.
func (r *replica) write() int64 {
	epoch, offset := r.core.State().LeaderEpoch, r.log.EndOffset()
	r.w.records++
	r.log.records = append(r.log.records, record{epoch, r.w.records})
	r.w.tracef("broker %d appends to %s at %d in epoch %d", r.p.id, r.ledger, offset, epoch)
	r.sync()
	r.wakeFeeds()
	return offset
}

// answer reports whether a produce has its outcome.
func (r *replica) answer(p produce) bool {
	done, err := p.ticket.Outcome()
	switch {
	case !done:
	case err != nil:
		r.w.stats["produce failed"]++
	case p.commit:
		r.w.stats["produce acknowledged"]++
		r.ledger.acknowledged(p.epoch, p.offset, p.record)
	case !r.w.lazy && p.offset >= r.log.synced:
		r.w.failf("broker %d acknowledged offset %d of %s before syncing it", r.p.id, p.offset, r.ledger)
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
	took, end, cuts := r.w.upTo(10*time.Millisecond), l.EndOffset(), r.core.Position().Cuts
	if l.lazy || !r.w.calm && r.w.chance(0.02) {
		took = r.w.upTo(2 * time.Second)
	}
	r.p.after(took, func() {
		if r.log != l || r.core.Status() != brokerkit.ReplicaIntact {
			return
		}
		if r.syncing = false; r.core.Position().Cuts == cuts {
			l.synced = max(l.synced, end)
		}
		r.sync()
		r.tellProgress()
		r.settle(r.core.Tick(r.w.now()))
	})
}

// expire deletes committed records, as retention does on any replica but the journal's.
func (r *replica) expire() {
	if r.ledger == r.w.journal || r.p.applied.Restored || r.core.Status() != brokerkit.ReplicaIntact {
		return
	}
	start := r.core.HighWatermark() - pick[int64](r.w, 0, 0, 1, 3, 10)
	if start > r.log.start {
		r.w.note("retention", "broker %d, %s, before %d", r.p.id, r.ledger, start)
		r.log.deleteBefore(start)
		r.ledger.expired = max(r.ledger.expired, start)
		r.ledger.disturbed = r.ledger.disturbed || len(r.log.records) == 0
		r.ledger.observe(r)
		if r.w.chance(0.5) { // DeleteBefore tells followers at once, and retention does not
			r.wakeFeeds()
		}
	}
}

// propose sends the undecided proposal until there is none.
func (r *replica) propose() {
	proposal, ok := r.core.Proposal()
	if !ok {
		return
	}
	r.proposing.begin(r.p, patience, r.propose)
	from := r.p.caller()
	r.w.tracef("broker %d proposes %+v", from.ID, proposal)
	r.p.askController(func(core *controllercore.Core, now time.Time) (func(), error) {
		decisions, err := core.ProposeISR(now, from, []brokerkit.ISRProposal{proposal})
		return func() {
			switch decisions[0].Verdict {
			case brokerkit.ISRStale:
				r.w.note("proposal stale", "broker %d, %s", from.ID, r.ledger)
			case brokerkit.ISRIneligible:
				r.w.note("proposal ineligible", "broker %d, %s", from.ID, r.ledger)
			}
			r.settle(r.core.Decide(r.w.now(), proposal, decisions[0]))
		}, err
	})
}

// report sends what the core owes the controller, until that has heard.
func (r *replica) report() {
	report, ok := r.core.Report()
	if !ok {
		return
	}
	from, heard := r.p.caller(), false
	r.p.askController(func(core *controllercore.Core, now time.Time) (func(), error) {
		if err := core.AwaitLogLists(now); err != nil {
			return nil, err
		}
		err := core.Report(now, from, []brokerkit.ReplicaReport{report})
		if err == nil && report.Status == brokerkit.ReplicaIntact && report.LeaderEpoch >= r.ledger.heard[from.ID].LeaderEpoch {
			r.ledger.heard[from.ID] = heardReport{r.p, core, r.w.clock, report}
		}
		return func() { heard = true }, err
	})
	r.p.after(patience, func() {
		if !heard {
			r.settle(r.core.Remind())
		}
	})
}

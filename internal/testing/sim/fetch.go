package sim

import (
	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// waitingFetch is a fetch that waits at the leader.
type waitingFetch struct {
	at replicacore.FetchState
	// known is the last answer that the follower got. The fetch waits until the answer would differ.
	known   replicacore.Answer
	deliver func(replicacore.Answer, []record)
}

// fetch sends a fetch to the leader, and another when that is answered or times out. Unlike the
// real driver it has no fetch session to put messages in order, so the core sees late and duplicate
// ones too.
func (r *replica) fetch() { r.fetchAfter(replicacore.Answer{HighWatermark: -1}) }

func (r *replica) fetchAfter(known replicacore.Answer) {
	leader, following := r.core.Following()
	if !following {
		return
	}
	latest := r.fetching.begin(r.p, longPoll, func() { r.fetchAfter(known) })
	at := r.core.FetchState()
	r.toLeader(leader, func(l *replica) {
		l.waitingFetches[r.p.id] = waitingFetch{at, known, func(a replicacore.Answer, records []record) {
			l.p.reply(r.p, func() {
				if r.dropsFetched(records) {
					return
				}
				switch used := r.follow(at, a, records); {
				case used && a.Action == replicacore.Append && (latest() || len(records) > 0):
					r.fetchAfter(a)
				case used && a.Action != replicacore.Append, latest():
					r.fetch()
				}
			})
		}}
		l.serve(r.p.id)
	})
}

func (r *replica) toLeader(leader brokerkit.BrokerID, handle func(*replica)) {
	r.p.send(leader, func(q *process) {
		if l := q.replicas[r.oracle.partition]; l != nil {
			handle(l)
		}
	})
}

// reportProgress tells the leader of a finished sync. No answer comes.
func (r *replica) reportProgress() {
	leader, following := r.core.Following()
	if !following {
		return
	}
	at := r.core.FetchState()
	r.toLeader(leader, func(l *replica) {
		if _, effects, err := l.core.OnFetch(l.w.now(), r.p.id, at); err == nil {
			l.applyEffects(effects)
		}
	})
}

func (r *replica) wakeFetches() {
	for id, f := range r.waitingFetches {
		if f.deliver != nil {
			r.p.after(0, func() { r.serve(brokerkit.BrokerID(id)) })
		}
	}
}

// serve answers a follower's waiting fetch, if there is anything new for it.
func (r *replica) serve(follower brokerkit.BrokerID) {
	f := r.waitingFetches[follower]
	if f.deliver == nil {
		return
	}
	a, effects, err := r.core.OnFetch(r.w.now(), follower, f.at)
	if err != nil {
		r.w.stats["fetch refused"]++
		return
	}
	var records []record
	if a.Action == replicacore.Append && !r.core.ExcludedForFullDisk(follower) {
		records = r.log.read(f.at.End, pick(r.w, 1, 3, 100))
	}
	if len(records) > 0 || a.Action != replicacore.Append || a != f.known {
		r.w.tracef("broker %d answers %d on %s: %+v -> %+v and %d records", r.p.id, follower, r.oracle, f.at, a, len(records))
		r.waitingFetches[follower] = waitingFetch{}
		f.deliver(a, records)
	}
	r.applyEffects(effects)
}

// follow does what an answer calls for, and reports false if it came too late.
func (r *replica) follow(asked replicacore.FetchState, a replicacore.Answer, records []record) bool {
	step, current := r.core.Plan(asked, a)
	if !current {
		r.w.stats["answer outdated"]++
		return false
	}
	if step.Action != replicacore.Append {
		r.truncateOrReset(step)
		return true
	}
	r.log.records = append(r.log.records, records...)
	r.log.reconciled = r.oracle.historyIndex(asked.LeaderEpoch)
	r.sync()
	start, effects := r.core.Appended(a)
	if start > r.log.start {
		r.log.deleteBefore(start)
	}
	r.applyEffects(effects)
	return true
}

func (r *replica) truncateOrReset(step replicacore.Step) {
	if step.Action == replicacore.StopFollowing {
		r.w.note("cut refused", "broker %d, %s, %v to %d", r.p.id, r.oracle, r.log, step.Offset)
		r.applyEffects(r.core.Refuse())
		return
	}
	r.oracle.checkTruncation(r, step)
	if step.Action == replicacore.Reset {
		r.w.note("reset", "broker %d, %s, %v to %d", r.p.id, r.oracle, r.log, step.Offset)
		r.log.reset(step.Offset)
	} else {
		r.w.note("truncation", "broker %d, %s, %v to %d", r.p.id, r.oracle, r.log, step.Offset)
		r.log.truncate(step.Offset)
		if r.oracle.isJournal() {
			r.w.stats["journal truncated"]++
		}
	}
	if lostCommitted := r.core.Truncated(); lostCommitted {
		r.log.savedWatermark = r.core.HighWatermark()
	}
	r.applyEffects(replicacore.WatermarkAdvanced)
}

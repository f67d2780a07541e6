package replicacore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// unknown stands for an offset or broker epoch that a follower has not told yet.
const unknown = -1

// suspiciousRepeats is how often a follower may be sent the same records before
// the leader doubts its own copy.
const suspiciousRepeats = 3

// followerProgress is what a leader knows of one follower in one leader epoch.
type followerProgress struct {
	id          brokerkit.BrokerID
	brokerEpoch int64
	// Up to safe, the follower's log equals the leader's and satisfies its flush policy.
	start, safe int64
	// truncations is the highest count in the follower's fetch states. A fetch state with a lower
	// count describes a log that has since been truncated.
	truncations int32
	// matched is set once the follower's log was found to be a prefix of the leader's. It stays
	// one, so the follower is never again told to truncate records that have counted towards a
	// commit.
	matched bool

	// caughtUp is the last time at which the leader's safe end was no further than the follower's
	// is now. Lag is measured against the leader's safe end, not its end, so that a stall of the
	// leader's own disk is not held against followers.
	caughtUp time.Time
	// catchUpTarget was the leader's safe end at catchUpTargetAt. A follower that reaches it was
	// caught up as of then, though steady writes keep it from ever being level.
	catchUpTarget   int64
	catchUpTargetAt time.Time

	// truncation is the last Truncate or Reset that the follower was sent, in answer to
	// truncationFor. That fetch state gets the same answer ever after, and never counts as
	// progress: the follower may yet act on the first.
	truncation    Answer
	truncationFor FetchState

	// confirmed is the number of the latest confirmation that the follower vouches for.
	confirmed uint64

	// servedOffset is where the follower was last sent records from, and repeats how many times in
	// a row.
	servedOffset int64
	repeats      int
}

func (ls *leaderState) follower(id brokerkit.BrokerID) *followerProgress {
	for _, f := range ls.followers {
		if f.id == id {
			return f
		}
	}
	return nil
}

// forget discards what the follower has said, so that only a new fetch counts.
func (f *followerProgress) forget() { f.start, f.safe = unknown, unknown }

// adoptISR updates the leader's followers for a new state in the same leader epoch. A proposal
// applies only to the state that it was made against, so any new state ends it.
func (r *Replica) adoptISR(now time.Time, previous []brokerkit.BrokerID) {
	ls := r.leader
	ls.proposal = nil
	followers := make([]*followerProgress, 0, len(r.state.Replicas))
	for _, id := range r.state.Replicas {
		if id == r.id {
			continue
		}
		f := ls.follower(id)
		if f == nil {
			f = &followerProgress{id: id, brokerEpoch: unknown, start: unknown, safe: unknown, catchUpTarget: ls.safe, catchUpTargetAt: now}
		}
		switch was, is := slices.Contains(previous, id), r.InISR(id); {
		case is && !was:
			f.caughtUp = now
			f.catchUpTarget = ls.safe
			f.catchUpTargetAt = now
		case was && !is:
			f.forget()
		}
		followers = append(followers, f)
	}
	ls.followers = followers
}

// noteSafeEnd takes a rise of the leader's safe end. Followers that were level until now begin to
// lag now.
func (r *Replica) noteSafeEnd(now time.Time) {
	ls := r.leader
	safe := r.log.SafeOffset()
	if safe <= ls.safe {
		return
	}
	for _, f := range ls.followers {
		if f.safe >= ls.safe {
			f.caughtUp = now
			f.catchUpTarget = safe
			f.catchUpTargetAt = now
		}
	}
	ls.safe = safe
}

// OnFetch takes a follower's fetch state, counts its progress if its log matches, and returns the
// leader's answer.
func (r *Replica) OnFetch(now time.Time, from brokerkit.BrokerID, at FetchState) (Answer, Effects, error) {
	if at.LeaderEpoch < 0 {
		return Answer{}, 0, ErrFencedEpoch
	}
	if err := r.CheckLeader(at.LeaderEpoch); err != nil {
		return Answer{}, 0, err
	}
	f := r.leader.follower(from)
	switch {
	case f == nil:
		return Answer{}, 0, ErrNotReplica
	case at.BrokerEpoch < max(f.brokerEpoch, r.env.Peers[from].Epoch):
		return Answer{}, 0, ErrStaleBroker
	case at.BrokerEpoch > f.brokerEpoch:
		f.brokerEpoch = at.BrokerEpoch
		f.matched = false
		f.forget()
	case at.Truncations < f.truncations:
		// This is probably a late message. But the follower may have begun counting from zero
		// again, so answer with a truncation that removes nothing and brings its count up to
		// date.
		return Answer{Action: Truncate, Shared: EpochEnd{at.LastEpoch, at.End}, Truncations: f.truncations}, 0, nil
	}
	f.truncations = at.Truncations
	if f.truncation.Action != Append && f.truncationFor.sameLog(at) {
		return f.truncation, 0, nil
	}
	if truncation := r.compare(f, at); truncation.Action != Append {
		f.truncation = truncation
		f.truncationFor = at
		return truncation, 0, nil
	}

	r.noteSafeEnd(now)
	f.matched = true
	f.start = max(f.start, at.Start)
	f.safe = max(f.safe, min(at.Safe, at.End))
	if f.safe >= f.catchUpTarget {
		f.caughtUp = f.catchUpTargetAt
		f.catchUpTarget = r.leader.safe
		f.catchUpTargetAt = now
	}
	if f.safe >= r.leader.safe {
		f.caughtUp = now
	}
	effects := r.reevaluate(now)
	return Answer{Action: Append, Start: r.log.StartOffset(), HighWatermark: r.watermark}, effects, nil
}

// compare decides whether a follower's log is a prefix of the leader's.
func (r *Replica) compare(f *followerProgress, at FetchState) Answer {
	start := r.log.StartOffset()
	reset := Answer{Action: Reset, Start: start}
	switch {
	case f.matched && start <= at.End && at.End <= r.log.EndOffset():
		// It has matched in this epoch and is still in range, so there is nothing to compare.
	case at.End <= start && at.Start < start:
		// All that the follower has is below the leader's start.
		return reset
	case at.Start < at.End:
		// The follower has records, so its last epoch can be compared.
		if shared, diverges := r.Diverges(at.End, at.LastEpoch); diverges {
			return Answer{Action: Truncate, Shared: shared}
		}
	case at.End > r.log.EndOffset(), at.End > start && !r.mayBeInISR(f.id) && !r.Eligible(f.id):
		// An empty log has no epoch to compare. Outside the ISR and ELR, its offset may come
		// from a history that an unclean election has ended.
		return reset
	}
	return Answer{Action: Append}
}

// NoteServed notes that a follower was sent the records at offset. It reports true
// when it has had them so often that the leader should check them for damage:
// sendfile checks nothing, and a follower refuses what fails its CRC.
func (r *Replica) NoteServed(to brokerkit.BrokerID, offset int64) (suspect bool) {
	if r.leader == nil {
		return false
	}
	f := r.leader.follower(to)
	if f == nil {
		return false
	}
	if f.servedOffset != offset {
		f.servedOffset = offset
		f.repeats = 0
	}
	f.repeats++
	return f.repeats%suspiciousRepeats == 0
}

// Progress returns how far a leader knows a follower's log to be safe, or -1, and when
// the follower was last level with it.
func (r *Replica) Progress(id brokerkit.BrokerID) (safe int64, caughtUp time.Time) {
	if r.leader == nil || r.leader.follower(id) == nil {
		return unknown, time.Time{}
	}
	f := r.leader.follower(id)
	return f.safe, f.caughtUp
}

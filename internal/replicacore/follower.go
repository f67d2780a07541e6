package replicacore

import "github.com/brokerkit/brokerkit"

// Position is a follower's fetch state: what it tells its leader about its log.
type Position struct {
	BrokerEpoch int64
	LeaderEpoch int32
	// Cuts counts the follower's truncations. It tells apart two logs that happen to end at the
	// same offset.
	Cuts             int32
	Start, Safe, End int64
	LastEpoch        int32
}

// sameLog reports whether an answer to one fetch state is also an answer to the other.
func (p Position) sameLog(q Position) bool {
	return p.BrokerEpoch == q.BrokerEpoch && p.LeaderEpoch == q.LeaderEpoch && p.Cuts == q.Cuts && p.End == q.End
}

// Verb is something to do to a follower's log.
type Verb int8

const (
	// Append adds the batches that came with the answer, if any did.
	Append Verb = iota
	// Truncate removes the end of the log.
	Truncate
	// Reset empties the log and gives it a new start.
	Reset
	// Refuse leaves the log as it is and stops following. Only a [Step] has it.
	Refuse
)

// Answer is a leader's reply to a [Position].
type Answer struct {
	Verb Verb
	// Start is the leader's, for Append and Reset.
	Start int64
	// HighWatermark comes only with Append: it says nothing of a log that diverges.
	HighWatermark int64
	// Shared comes with Truncate. The logs agree no further than this (KIP-279).
	Shared EpochEnd
	// Cuts is what the follower must count after this truncation, if that is more than it would
	// count anyway.
	Cuts int32
}

// Step is what a follower does about an [Answer].
type Step struct {
	Verb Verb
	// Offset is the log's new end, for Truncate and Reset.
	Offset int64
	// KeepAside is set if the records to be removed may have been acknowledged, and must first be
	// copied to a file.
	KeepAside bool
}

// Following returns the broker to fetch from, if there is one.
func (r *Replica) Following() (brokerkit.BrokerID, bool) {
	leader := r.state.Leader
	return leader, r.log != nil && leader != r.id && leader != brokerkit.NoBroker && !r.refusing
}

// Position returns a follower's fetch state. The replica must be following.
func (r *Replica) Position() Position {
	return Position{
		BrokerEpoch: r.env.BrokerEpoch,
		LeaderEpoch: r.state.LeaderEpoch,
		Cuts:        r.truncations,
		Start:       r.log.StartOffset(),
		Safe:        r.log.SafeOffset(),
		End:         r.log.EndOffset(),
		LastEpoch:   r.log.LastEpoch(),
	}
}

// Plan turns the answer to a fetch state into a step, or reports false if the role or the log has
// changed since it was sent. The driver takes the step and then calls [Replica.Appended],
// [Replica.Cut] or [Replica.Refuse], applying no state in between.
func (r *Replica) Plan(asked Position, a Answer) (Step, bool) {
	if _, following := r.Following(); !following || !asked.sameLog(r.Position()) {
		return Step{}, false
	}
	switch a.Verb {
	case Reset:
		return r.guardTruncation(Step{Verb: Reset, Offset: a.Start}, a), true
	case Truncate:
		r.truncations = max(r.truncations, a.Cuts-1)
		// If this log lacks the shared epoch, the next exchange truncates further.
		end := min(a.Shared.EndOffset, r.log.EndOfEpoch(a.Shared.Epoch).EndOffset)
		if end <= r.log.StartOffset() {
			return r.guardTruncation(Step{Verb: Reset, Offset: end}, a), true
		}
		return r.guardTruncation(Step{Verb: Truncate, Offset: end}, a), true
	}
	return Step{Verb: Append}, true
}

// Appended adopts the leader's watermark once the answer's batches are in the log.
// It returns the offset that the log should now start at, or after.
func (r *Replica) Appended(a Answer) (start int64, effects Effects) {
	if r.log == nil {
		return 0, 0
	}
	r.matchedEpoch = r.state.LeaderEpoch
	r.leaderWatermark = max(r.leaderWatermark, min(a.HighWatermark, r.log.EndOffset()))
	start = min(a.Start, r.leaderWatermark)
	return start, r.raiseWatermark(start) | r.followLeaderWatermark()
}

// followLeaderWatermark raises a follower's watermark towards its leader's, but only as far as its
// own log is safe. If it were elected uncleanly, its copy would be the only one.
func (r *Replica) followLeaderWatermark() Effects {
	if r.log == nil {
		return 0
	}
	return r.raiseWatermark(min(r.leaderWatermark, r.log.SafeOffset()))
}

func (r *Replica) raiseWatermark(watermark int64) Effects {
	if watermark <= r.watermark {
		return 0
	}
	r.watermark = watermark
	return Advanced
}

// Cut notes that the log was truncated or reset. It reports whether committed
// records went with it, which takes an unclean election. The
// saved watermark is then too high, and must be replaced before the log grows again.
func (r *Replica) Cut() (lostCommitted bool) {
	if r.log == nil {
		return false
	}
	r.truncations++
	end := r.log.EndOffset()
	lostCommitted = end < r.watermark
	r.watermark = max(min(r.watermark, end), r.log.StartOffset())
	r.leaderWatermark = min(r.leaderWatermark, end)
	return lostCommitted
}

package replicacore

import "github.com/brokerkit/brokerkit"

// FetchState is a follower's fetch state: what it tells its leader about its log.
type FetchState struct {
	BrokerEpoch int64
	LeaderEpoch int32
	// Truncations counts the follower's truncations. It tells apart two logs that happen to end at the
	// same offset.
	Truncations      int32
	Start, Safe, End int64
	LastEpoch        int32
}

// sameLog reports whether an answer to one fetch state is also an answer to the other.
func (p FetchState) sameLog(q FetchState) bool {
	return p.BrokerEpoch == q.BrokerEpoch && p.LeaderEpoch == q.LeaderEpoch && p.Truncations == q.Truncations && p.End == q.End
}

// FetchAction is something to do to a follower's log.
type FetchAction int8

const (
	// Append adds the batches that came with the answer, if any did.
	Append FetchAction = iota
	// Truncate removes the end of the log.
	Truncate
	// Reset empties the log and gives it a new start.
	Reset
	// StopFollowing leaves the log as it is and stops following. Only a [Step] has it.
	StopFollowing
)

// Answer is a leader's reply to a [FetchState].
type Answer struct {
	Action FetchAction
	// Start is the leader's, for Append and Reset.
	Start int64
	// HighWatermark comes only with Append: it says nothing of a log that diverges.
	HighWatermark int64
	// Shared comes with Truncate. The logs agree no further than this (KIP-279).
	Shared EpochEnd
	// Truncations is what the follower must count after this truncation, if that is more than it would
	// count anyway.
	Truncations int32
}

// Step is what a follower does about an [Answer].
type Step struct {
	Action FetchAction
	// Offset is the log's new end, for Truncate and Reset.
	Offset int64
	// BackUp is set if the records to be removed may have been acknowledged, and must first be
	// copied to a file.
	BackUp bool
}

// Following returns the broker to fetch from, if there is one.
func (r *Replica) Following() (brokerkit.BrokerID, bool) {
	leader := r.state.Leader
	return leader, r.log != nil && leader != r.id && leader != brokerkit.NoBroker && !r.refusing
}

// FetchState returns a follower's fetch state. The replica must be following.
func (r *Replica) FetchState() FetchState {
	return FetchState{
		BrokerEpoch: r.env.BrokerEpoch,
		LeaderEpoch: r.state.LeaderEpoch,
		Truncations: r.truncations,
		Start:       r.log.StartOffset(),
		Safe:        r.log.SafeOffset(),
		End:         r.log.EndOffset(),
		LastEpoch:   r.log.LastEpoch(),
	}
}

// Plan turns the answer to a fetch state into a step, or reports false if the role or the log has
// changed since it was sent. The driver takes the step and then calls [Replica.Appended],
// [Replica.Truncated] or [Replica.Refuse], applying no state in between.
func (r *Replica) Plan(asked FetchState, a Answer) (Step, bool) {
	if _, following := r.Following(); !following || !asked.sameLog(r.FetchState()) {
		return Step{}, false
	}
	switch a.Action {
	case Reset:
		return r.guardTruncation(Step{Action: Reset, Offset: a.Start}, a), true
	case Truncate:
		r.truncations = max(r.truncations, a.Truncations-1)
		// If this log lacks the shared epoch, the next exchange truncates further.
		end := min(a.Shared.EndOffset, r.log.EndOfEpoch(a.Shared.Epoch).EndOffset)
		if end <= r.log.StartOffset() {
			return r.guardTruncation(Step{Action: Reset, Offset: end}, a), true
		}
		return r.guardTruncation(Step{Action: Truncate, Offset: end}, a), true
	}
	return Step{Action: Append}, true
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
	return WatermarkAdvanced
}

// Truncated notes that the log was truncated or reset. It reports whether committed
// records went with it, which takes an unclean election. The
// saved watermark is then too high, and must be replaced before the log grows again.
func (r *Replica) Truncated() (lostCommitted bool) {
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

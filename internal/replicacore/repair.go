package replicacore

import (
	"slices"

	"github.com/brokerkit/brokerkit"
)

// A replica that finds some of its batches damaged keeps its role, and asks the others for a
// copy. Any of them will do, in the ISR or not, if it holds the same records. One leader wrote
// all of an epoch, so two logs that both have a record of that epoch at or after an offset are
// the same up to there. Giving up the whole log is the last resort, since it may have the only
// sound copy of some other batch.

// CopyRequest asks another replica for the records from From to just below To.
type CopyRequest struct {
	From, To int64
	// Epoch is the leader epoch of the last of them, in the asker's log.
	Epoch int32
}

// CopyOutcome is what came of a [CopyRequest].
type CopyOutcome uint8

const (
	// CopyUnanswered means that the replica may have a copy, but could not say.
	CopyUnanswered CopyOutcome = iota
	// CopyHeld means that it has the same records.
	CopyHeld
	// CopyMissing means that its log does not reach them, has deleted them, or has others.
	CopyMissing
	// CopyDamaged means that its copy is damaged too, or its whole log is lost.
	CopyDamaged
	// CopyUnusable means that only a refill can get its copy: its release cannot send single
	// batches, or they could not be put in place.
	CopyUnusable
	// CopyCompactedDifferently means that its copy could bring a deleted key back, which a
	// refill cannot. It is the asker's finding, and never an answer.
	CopyCompactedDifferently
)

// CopySources returns the replicas to ask for a copy, those in the ISR first.
func (r *Replica) CopySources() []brokerkit.BrokerID {
	var sources []brokerkit.BrokerID
	for _, id := range slices.Concat(r.state.ISR, r.state.Replicas) {
		if id != r.id && !slices.Contains(sources, id) {
			sources = append(sources, id)
		}
	}
	return sources
}

// AnswerCopy says whether this replica holds the records that another asks for. If so, the driver
// reads them, and must make sure that the log is not truncated meanwhile.
func (r *Replica) AnswerCopy(req CopyRequest) CopyOutcome {
	switch {
	case r.status == brokerkit.ReplicaLost:
		return CopyDamaged
	case r.log == nil:
		return CopyUnanswered
	}
	shared := r.log.EndOfEpoch(req.Epoch)
	if req.From < r.log.StartOffset() || shared.Epoch != req.Epoch || shared.EndOffset < req.To {
		return CopyMissing
	}
	return CopyHeld
}

// Unrepaired takes the outcomes of asking every source, none of which led to a repair. It
// reports whether there is no sound copy left to hope for. A leader gives its log up only if
// that gets the partition further; otherwise the driver asks again later. A topic that allows
// unclean elections would rather lose the records than wait once the repair is overdue.
func (r *Replica) Unrepaired(req CopyRequest, outcomes map[brokerkit.BrokerID]CopyOutcome, overdue bool) (noCopy bool, effects Effects) {
	noCopy = true
	refill := false
	for _, id := range r.CopySources() {
		outcome := outcomes[id]
		noCopy = noCopy && (outcome == CopyMissing || outcome == CopyDamaged)
		// Records that a member of the ISR lacks were never committed, and now never can be.
		uncommitted := outcome == CopyMissing && req.To > r.watermark
		refill = refill || r.InISR(id) && (outcome == CopyUnusable || outcome == CopyCompactedDifferently || uncommitted)
	}
	// Damage stops a follower's compaction, so its log would never come to match its leader's.
	// One outside the ISR waits until it has joined, since only a change of state starts a refill.
	if outcomes[r.state.Leader] == CopyCompactedDifferently && r.InISR(r.id) && r.status == brokerkit.ReplicaIntact {
		return false, r.MarkLost()
	}
	if refill && r.HasOtherInSyncReplica() || (noCopy || overdue) && r.env.Unclean {
		effects = r.Damaged(NoEpoch)
	}
	return noCopy, effects
}

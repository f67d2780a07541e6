package replica

import (
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log/record"
)

// This file repairs damage from a leader whose release does not know kindCopy. Such a leader still
// answers a fetch from any offset, and never lowers its record of what a follower has. So a
// follower whose log the leader has already found to match fetches once as if its log ended where
// the damage begins, and takes the batches for the repair instead of appending them.

// rewoundFetch is a wish for one such fetch.
type rewoundFetch struct {
	req    replicacore.CopyRequest
	result chan copyPart
}

// refetch gets part of a copy from a source that refuses kindCopy, if that is the leader.
func (p *Partition) refetch(source brokerkit.BrokerID, req replicacore.CopyRequest) copyPart {
	r := &rewoundFetch{req, make(chan copyPart, 1)}
	if !p.setRewind(source, r) {
		return copyPart{outcome: replicacore.CopyUnusable}
	}
	defer p.setRewind(source, nil)
	select {
	case part := <-r.result:
		return part
	case <-time.After(copyTimeout):
	case <-p.m.ctx.Done():
	}
	return copyPart{}
}

// setRewind replaces the partition's wish, and reports false if source is not its leader.
func (p *Partition) setRewind(source brokerkit.BrokerID, r *rewoundFetch) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rewind = nil
	if p.fetcher == nil || p.fetcher.leader != source {
		return false
	}
	p.rewind = r
	p.fetcher.roleChanged(p)
	return true
}

// rewindLocked returns the fetch state to send in place of the log's own.
func (p *Partition) rewindLocked(at replicacore.FetchState) replicacore.FetchState {
	matched := p.matched.End > 0 && p.matched.BrokerEpoch == at.BrokerEpoch && p.matched.LeaderEpoch == at.LeaderEpoch && p.matched.Truncations == at.Truncations
	if r := p.rewind; r != nil && matched && at.Start <= r.req.From && r.req.To <= at.End {
		at.End = r.req.From
		at.Safe = min(at.Safe, r.req.From)
		at.LastEpoch = p.log.EpochAt(r.req.From - 1)
	}
	return at
}

// takeRewoundLocked is given each response that is not to the log's true fetch state. If it answers
// the rewound fetch, its batches go to the repair that waits for them.
func (p *Partition) takeRewoundLocked(asked replicacore.FetchState, a partitionResponse) {
	r := p.rewind
	if _, following := p.core.Following(); r == nil || !following || asked.End != r.req.From {
		return
	}
	if now := p.rewindLocked(p.core.FetchState()); now.End != asked.End || now.LeaderEpoch != asked.LeaderEpoch || now.Truncations != asked.Truncations {
		return
	}
	part := copyPart{outcome: replicacore.CopyMissing}
	for b, err := range record.Split(a.batches) {
		if err != nil {
			break
		}
		part.outcome, part.next = replicacore.CopyHeld, min(b.LastOffset()+1, r.req.To)
		if b.LastOffset() >= r.req.To {
			break
		}
		part.batches = append(part.batches, b...)
	}
	p.rewind = nil
	r.result <- part
}

package replica

import (
	"context"

	"github.com/brokerkit/brokerkit/log"
)

// bounds says which offsets of a partition may be used for what. It is read once, under the
// partition's lock, so its fields agree with each other. Each user takes the field that it
// means, even where two are equal.
//
//	logStart <= lastStable <= highWatermark <= the log's end
//
// The log's end is not among them. It moves without the partition's lock, and reading it takes
// the log's own, so the few who need it ask the log.
type bounds struct {
	// logStart is the first offset that can be read.
	logStart int64
	commitBounds
}

// commitBounds is the part of [bounds] that replication decides, and that can be read without
// the log's lock.
type commitBounds struct {
	// lastStable is the last stable offset: every record below it is committed, and belongs to no
	// open transaction. Compaction and retention stop here. It equals highWatermark, since
	// transactional batches are refused.
	lastStable int64
	// highWatermark is the end of the committed records. Consumers read up to here, and
	// DeleteBefore goes no further.
	highWatermark int64
}

// boundsLocked needs the log to be open.
func (p *Partition) boundsLocked() bounds {
	return bounds{logStart: p.log.StartOffset(), commitBounds: p.commitBoundsLocked()}
}

func (p *Partition) commitBoundsLocked() commitBounds {
	highWatermark := p.core.HighWatermark()
	return commitBounds{lastStable: highWatermark, highWatermark: highWatermark}
}

// leaderView is a leader's log and its bounds at one moment. The log is read through it without
// the partition's lock, so the leader epoch may end meanwhile.
type leaderView struct {
	log   *log.Log
	epoch int32
	bounds
}

// viewLocked returns an error unless the replica leads in the epoch, which may be [AnyEpoch].
func (p *Partition) viewLocked(leaderEpoch int32) (leaderView, error) {
	if err := p.core.CheckLeader(max(leaderEpoch, AnyEpoch)); err != nil {
		return leaderView{}, p.wrap(err)
	}
	return leaderView{log: p.log, epoch: p.core.State().LeaderEpoch, bounds: p.boundsLocked()}, nil
}

func (p *Partition) view(leaderEpoch int32) (leaderView, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.viewLocked(leaderEpoch)
}

// awaitView waits until ready accepts a view. It calls ready under the partition's lock.
func (p *Partition) awaitView(ctx context.Context, leaderEpoch int32, ready func(leaderView) bool) (leaderView, error) {
	var v leaderView
	var refusal error
	err := p.await(ctx, func() (bool, error) {
		v, refusal = p.viewLocked(leaderEpoch)
		return refusal != nil || ready(v), nil
	})
	if err != nil {
		return leaderView{}, err
	}
	return v, refusal
}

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
	// lastStable is the last stable offset: every record below it is committed, and so is the marker
	// of any transaction that it belongs to.
	lastStable int64
	// highWatermark is the end of the committed records. DeleteBefore goes no further.
	highWatermark int64
}

// boundsLocked needs the log to be open.
func (p *Partition) boundsLocked() bounds {
	highWatermark := p.core.HighWatermark()
	stable := p.log.Stable(highWatermark)
	return bounds{logStart: stable.From, lastStable: stable.To, highWatermark: highWatermark}
}

// isolation says whether a reader sees the records of transactions that are open or were aborted.
type isolation bool

const (
	readCommitted   isolation = true
	readUncommitted isolation = false
)

// end returns the offset at which a reader stops.
func (b bounds) end(level isolation) int64 {
	if level == readCommitted {
		return b.lastStable
	}
	return b.highWatermark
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

package replica

import (
	"context"
	"time"

	"github.com/brokerkit/brokerkit/log"
)

// Position is a place in a partition. If a search finds nothing, Offset and
// LeaderEpoch are -1.
type Position struct {
	Offset int64
	// Time is that of the record found by a search, and otherwise zero.
	Time time.Time
	// LeaderEpoch is the epoch in which the offset was, or will be, written.
	LeaderEpoch int32
}

var notFound = Position{Offset: -1, LeaderEpoch: -1}

// Earliest returns the start of the log. Here and in the other lookups,
// leaderEpoch is the epoch that the caller believes current, or [AnyEpoch].
func (p *Partition) Earliest(leaderEpoch int32) (Position, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v, err := p.viewLocked(leaderEpoch)
	if err != nil {
		return notFound, err
	}
	return v.earliest(), nil
}

func (v leaderView) earliest() Position {
	if v.logStart == v.log.EndOffset() {
		return Position{Offset: v.logStart, LeaderEpoch: v.epoch}
	}
	return Position{Offset: v.logStart, LeaderEpoch: v.log.EpochAt(v.logStart)}
}

// Latest returns the high watermark. So that it never seems to go back, a new
// leader answers [ErrOffsetNotAvailable] until it has heard from its followers.
func (p *Partition) Latest(leaderEpoch int32) (Position, error) {
	return p.latest(leaderEpoch, readUncommitted)
}

// LastStable is like [Partition.Latest], but returns the last stable offset: the first offset of
// any transaction whose marker is not committed, or else the high watermark.
func (p *Partition) LastStable(leaderEpoch int32) (Position, error) {
	return p.latest(leaderEpoch, readCommitted)
}

func (p *Partition) latest(leaderEpoch int32, level isolation) (Position, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v, err := p.viewLocked(leaderEpoch)
	if err != nil {
		return notFound, err
	}
	if _, err := p.core.Latest(); err != nil {
		return notFound, p.wrap(err)
	}
	return Position{Offset: v.end(level), LeaderEpoch: v.epoch}, nil
}

// FindTime returns the first committed record whose time is t or later.
func (p *Partition) FindTime(leaderEpoch int32, t time.Time) (Position, error) {
	return p.search(leaderEpoch, false, func(v leaderView) (log.Position, bool, error) { return v.log.FindTime(t) })
}

// MaxTime returns the first committed record that has the latest time.
func (p *Partition) MaxTime(leaderEpoch int32) (Position, error) {
	return p.search(leaderEpoch, true, func(v leaderView) (log.Position, bool, error) { return v.log.MaxTime(v.highWatermark) })
}

// search looks among the committed records. A new leader does not yet know how far those reach, so
// it answers only if a higher watermark could not change the answer. With needsAll, it always
// could.
func (p *Partition) search(leaderEpoch int32, needsAll bool, find func(leaderView) (log.Position, bool, error)) (Position, error) {
	p.mu.Lock()
	v, err := p.viewLocked(leaderEpoch)
	if err != nil {
		p.mu.Unlock()
		return notFound, err
	}
	_, unsure := p.core.Latest()
	p.mu.Unlock()

	at, found, err := find(v)
	switch committed := found && at.Offset < v.highWatermark; {
	case err != nil:
		return notFound, p.handleReadError(v, err)
	case unsure != nil && (needsAll || !committed):
		return notFound, p.wrap(unsure)
	case !committed:
		return notFound, nil
	}
	return Position{at.Offset, at.Time, at.LeaderEpoch}, nil
}

// EndOfEpoch returns the log's largest epoch that is not above the given one, and
// where it ended. Both are -1 for an epoch that is negative or yet to come.
func (p *Partition) EndOfEpoch(leaderEpoch, epoch int32) (EpochEnd, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, err := p.viewLocked(leaderEpoch); err != nil {
		return EpochEnd{-1, -1}, err
	}
	end := p.core.EndOfEpoch(epoch)
	if end.Epoch < epoch && p.core.Provisional() {
		return EpochEnd{-1, -1}, p.wrap(ErrNotLeader) // the next leader may have that epoch
	}
	return EpochEnd(end), nil
}

// DeleteBefore deletes the records below an offset, or below the high watermark if
// it is -1. It waits until every in-sync replica has done the same, and returns
// the lowest offset that any of them still has.
func (p *Partition) DeleteBefore(ctx context.Context, offset int64) (lowWatermark int64, err error) {
	offset, epoch, err := p.deleteBefore(offset, AnyEpoch)
	if err != nil {
		return -1, err
	}
	err = p.await(ctx, func() (bool, error) {
		if p.core.CheckLeader(epoch) != nil {
			return true, ErrNotLeader
		}
		lowWatermark = p.core.LowWatermark()
		return lowWatermark >= offset, nil
	})
	if err != nil {
		return -1, err
	}
	return lowWatermark, nil
}

func (p *Partition) deleteBefore(offset int64, leaderEpoch int32) (start int64, epoch int32, err error) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	v, err := p.viewLocked(leaderEpoch)
	p.mu.Unlock()
	if offset == -1 {
		offset = v.highWatermark
	}
	switch topic := p.topic.Load(); {
	case err != nil:
		return 0, 0, err
	case topic.imported.InProgress():
		return 0, 0, p.wrap(ErrImporting)
	case topic.Compact && !topic.Delete:
		return 0, 0, p.wrap(ErrNotDeletable)
	case offset < 0 || offset > v.highWatermark:
		return 0, 0, p.wrap(&log.RangeError{Offset: offset, Start: v.logStart, End: v.highWatermark})
	case offset > v.logStart:
		if err := v.log.DeleteBefore(offset); err != nil {
			return 0, 0, p.wrapLog(err)
		}
	}
	// Retention may have moved the start already, which tells no follower.
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wakeFollowersLocked() // which may have yet to hear of a start that retention has moved
	return offset, v.epoch, nil
}

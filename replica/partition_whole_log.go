package replica

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/log"
)

// WholeLog looks up offsets in all that one replica has, committed or not, whether or not it leads.
// It is for tools that compare replicas. Its methods are otherwise like those of [Partition].
type WholeLog struct{ p *Partition }

// WholeLog returns the lookups that take no account of the replica's role.
func (p *Partition) WholeLog() WholeLog { return WholeLog{p} }

// Earliest returns the start of the log.
func (w WholeLog) Earliest(leaderEpoch int32) (Position, error) {
	v, err := w.view(leaderEpoch)
	if err != nil {
		return notFound, err
	}
	return v.earliest(), nil
}

// Latest returns the end of the log.
func (w WholeLog) Latest(leaderEpoch int32) (Position, error) {
	v, err := w.view(leaderEpoch)
	if err != nil {
		return notFound, err
	}
	return Position{Offset: v.log.EndOffset(), LeaderEpoch: v.epoch}, nil
}

// FindTime returns the first record whose time is t or later.
func (w WholeLog) FindTime(leaderEpoch int32, t time.Time) (Position, error) {
	return w.search(leaderEpoch, func(l *log.Log) (log.Position, bool, error) { return l.FindTime(t) })
}

// MaxTime returns the first record that has the latest time.
func (w WholeLog) MaxTime(leaderEpoch int32) (Position, error) {
	return w.search(leaderEpoch, func(l *log.Log) (log.Position, bool, error) { return l.MaxTime(l.EndOffset()) })
}

func (w WholeLog) search(leaderEpoch int32, find func(*log.Log) (log.Position, bool, error)) (Position, error) {
	v, err := w.view(leaderEpoch)
	if err != nil {
		return notFound, err
	}
	switch at, found, err := find(v.log); {
	case err != nil:
		return notFound, w.p.handleReadError(v, err)
	case found:
		return Position{at.Offset, at.Time, at.LeaderEpoch}, nil
	}
	return notFound, nil
}

func (w WholeLog) view(leaderEpoch int32) (leaderView, error) {
	p := w.p
	p.mu.Lock()
	defer p.mu.Unlock()
	v, err := p.viewLocked(leaderEpoch)
	if p.log == nil || !errors.Is(err, ErrNotLeader) {
		return v, err
	}
	return leaderView{log: p.log, epoch: p.core.State().LeaderEpoch, bounds: p.boundsLocked()}, nil
}

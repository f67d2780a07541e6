package replica

import (
	"context"
	"errors"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// ConfirmedRead is a leader's proof that it has every record that was committed before
// [Partition.ConfirmRead] was called. One serves all the reads that began before that call.
type ConfirmedRead struct {
	LeaderEpoch   int32
	HighWatermark int64
	// Rewrites changes whenever compaction or a repair replaces records of this leader's log. A reader that
	// finds it and LeaderEpoch the same before and after has had nothing removed from under it.
	Rewrites int64

	p *Partition
}

// ConfirmRead is [Partition.ConfirmLeader], and also waits for a new leader to learn its high watermark.
func (p *Partition) ConfirmRead(ctx context.Context, leaderEpoch int32) (ConfirmedRead, error) {
	epoch, number, err := p.beginConfirmation(leaderEpoch)
	if err != nil {
		return ConfirmedRead{}, err
	}
	read := ConfirmedRead{LeaderEpoch: epoch, p: p}
	err = p.awaitConfirmation(ctx, func() (bool, error) {
		if done, err := p.core.Confirmed(epoch, number); !done || err != nil {
			return done, err
		}
		highWatermark, unknown := p.core.Latest()
		read.HighWatermark = highWatermark
		read.Rewrites = p.log.Rewrites()
		return unknown == nil, nil
	})
	if err != nil {
		return ConfirmedRead{}, err
	}
	return read, nil
}

// Last returns a key's last committed record, or [log.ErrNotFound] if there is none or it is a
// tombstone. It gives [log.ErrOpenTransaction] if a later one belongs to a transaction whose marker is
// not committed, since its producer may have been told of the commit already.
//
// It waits for the partition's keys to be indexed, which those of a table always are.
func (r ConfirmedRead) Last(ctx context.Context, key []byte) (record.Record, error) {
	p := r.p
	p.mu.Lock()
	l := p.log
	highWatermark := p.core.HighWatermark()
	err := p.core.CheckLeader(r.LeaderEpoch)
	p.mu.Unlock()
	if err != nil {
		return record.Record{}, fencedAsNotLeader(p.wrap(err))
	}
	if err := l.IndexKeys(ctx); err != nil {
		return record.Record{}, p.handleLookupError(ctx, r.LeaderEpoch, err)
	}
	rec, err := l.LastDecided(key, highWatermark)

	// Once the epoch is over, an unclean election may have replaced the record.
	p.mu.Lock()
	ended := p.core.CheckLeader(r.LeaderEpoch)
	p.mu.Unlock()
	if ended != nil {
		return record.Record{}, fencedAsNotLeader(p.wrap(ended))
	}
	return rec, p.handleLookupError(ctx, r.LeaderEpoch, err)
}

// handleLookupError is [Partition.handleReadError] for the search for a key. err may be nil.
func (p *Partition) handleLookupError(ctx context.Context, epoch int32, err error) error {
	if err == nil || errors.Is(err, log.ErrNotFound) || errors.Is(err, ctx.Err()) {
		return p.wrap(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.handleReadErrorLocked(epoch, err)
}

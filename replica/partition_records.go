package replica

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// Records yields the committed records from an offset to what is now the high
// watermark. A new leader first waits to learn where that is, so no record that was
// acknowledged under [AcksAll] is left out. The records are the caller's own.
//
// It skips the records of aborted transactions, and ends at the first of one that is open.
//
// An error is the last thing yielded. It is [ErrNotLeader] if this replica does not
// lead, or once the leader epoch in which the loop began has ended. Damage is waited out
// while it is being repaired, and otherwise gives a [log.CorruptError] with its offsets.
func (p *Partition) Records(ctx context.Context, from int64) iter.Seq2[record.Record, error] {
	return p.records(ctx, from, readCommitted)
}

// RecordsUncommitted is like [Partition.Records], but also yields the records of transactions
// that are open or were aborted. It too ends at the high watermark.
func (p *Partition) RecordsUncommitted(ctx context.Context, from int64) iter.Seq2[record.Record, error] {
	return p.records(ctx, from, readUncommitted)
}

func (p *Partition) records(ctx context.Context, from int64, level isolation) iter.Seq2[record.Record, error] {
	return iterate(func(yield func(record.Record) bool) error {
		v, err := p.awaitView(ctx, AnyEpoch, func(leaderView) bool {
			_, err := p.core.Latest()
			return err == nil
		})
		if err == nil {
			_, err = p.scan(ctx, v, from, level, yield)
		}
		return fencedAsNotLeader(err)
	})
}

// Follow is like [Partition.Records] but waits for more to be committed, so it ends
// only with an error.
func (p *Partition) Follow(ctx context.Context, from int64) iter.Seq2[record.Record, error] {
	return p.follow(ctx, from, readCommitted)
}

// FollowUncommitted is to [Partition.Follow] as [Partition.RecordsUncommitted] is to
// [Partition.Records].
func (p *Partition) FollowUncommitted(ctx context.Context, from int64) iter.Seq2[record.Record, error] {
	return p.follow(ctx, from, readUncommitted)
}

func (p *Partition) follow(ctx context.Context, from int64, level isolation) iter.Seq2[record.Record, error] {
	return iterate(func(yield func(record.Record) bool) error {
		v, err := p.view(AnyEpoch)
		for next := from; err == nil; {
			if more, err := p.scan(ctx, v, next, level, yield); !more {
				return fencedAsNotLeader(err)
			}
			next = max(next, v.end(level))
			v, err = p.awaitView(ctx, v.epoch, func(v leaderView) bool { return v.end(level) > next })
		}
		return fencedAsNotLeader(err)
	})
}

// iterate yields what run does, and then its error if it has one.
func iterate[T any](run func(yield func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err := run(func(item T) bool { return yield(item, nil) }); err != nil {
			var none T
			yield(none, err)
		}
	}
}

// fencedAsNotLeader makes [ErrFencedEpoch] match [ErrNotLeader] too, for callers that never named
// an epoch.
func fencedAsNotLeader(err error) error {
	if errors.Is(err, ErrFencedEpoch) {
		return fmt.Errorf("%w: %w", err, ErrNotLeader)
	}
	return err
}

// scan yields a view's committed records from an offset on, and reports whether it
// reached their end. It waits for the repair of any damage.
func (p *Partition) scan(ctx context.Context, v leaderView, from int64, level isolation, yield func(record.Record) bool) (bool, error) {
	for {
		more, err := p.scanToDamage(ctx, v, from, level, func(rec record.Record) bool {
			from = rec.Offset + 1
			return yield(rec)
		})
		if !errors.Is(err, ErrRepairing) {
			return more, err
		}
		if err := p.awaitRepair(ctx, v, err); err != nil {
			return false, err
		}
	}
}

func (p *Partition) scanToDamage(ctx context.Context, v leaderView, from int64, level isolation, yield func(record.Record) bool) (bool, error) {
	if end := v.log.EndOffset(); from < v.logStart || from > end {
		return false, p.wrap(&log.RangeError{Offset: from, Start: v.logStart, End: end})
	}
	end := v.end(level)
	if from >= end {
		return true, nil
	}
	for rec, readErr := range v.log.RecordsIn(log.Span{From: from, To: end}, level == readCommitted) {
		// Once the epoch is over, an unclean election may have replaced the record.
		if _, err := p.view(v.epoch); err != nil {
			return false, err
		}
		switch {
		case readErr != nil:
			return false, p.handleReadError(v, readErr)
		case ctx.Err() != nil:
			return false, p.wrap(ctx.Err())
		case rec.Offset < end && !yield(rec):
			return false, nil
		}
	}
	return true, nil
}

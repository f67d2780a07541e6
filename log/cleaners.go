package log

import (
	"context"
	"time"
)

// startCleaning gives retention and compaction a goroutine each, so that a long
// compaction does not hold up the deletions in other logs.
func (p *Pool) startCleaning() {
	var ctx context.Context
	ctx, p.stop = context.WithCancel(context.Background())
	p.background.Go(func() {
		p.cleanEvery(ctx, p.opts.RetentionInterval, func(l *Log) {
			l.retentionDue.Store(true)
			l.applyRetentionIfDue(ctx)
		})
	})
	p.background.Go(func() {
		p.cleanEvery(ctx, p.opts.CompactionInterval, func(l *Log) {
			l.runUnlessBusy(ctx, func() {
				if err := l.compact(ctx, false); ctx.Err() == nil {
					l.warn("could not compact a log", err)
				}
			})
			// The two intervals keep step, so retention may find a compaction under way every time.
			l.applyRetentionIfDue(ctx)
		})
	})
}

func (p *Pool) cleanEvery(ctx context.Context, interval time.Duration, clean func(*Log)) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for _, l := range p.openLogs() {
			clean(l)
		}
	}
}

// applyRetentionIfDue leaves retention due if the log is busy.
func (l *Log) applyRetentionIfDue(ctx context.Context) {
	if l.retentionDue.Load() {
		l.runUnlessBusy(ctx, func() {
			l.retentionDue.Store(false)
			l.warn("could not apply retention", l.applyRetention(time.Now()))
		})
	}
}

func (l *Log) runUnlessBusy(ctx context.Context, clean func()) {
	select {
	case l.cleaning <- struct{}{}:
		defer l.cleaning.Unlock()
		if ctx.Err() == nil && l.writable() == nil {
			clean()
		}
	default:
	}
}

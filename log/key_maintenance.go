package log

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/keyindex"
	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// keyMaintenance is the state of a key index's background task. That keeps the index up to date, merges
// its runs, and builds runs for gaps. It also builds a run again once retention and compaction have
// removed half of what it covers, so that the index shrinks with its log.
type keyMaintenance struct {
	// queued is set while the task waits for its turn.
	queued atomic.Bool
	// retryAt is when a search may next try to fill gaps, in Unix nanoseconds.
	retryAt atomic.Int64

	// mu is held through the task, and to write the manifest. It guards the rest.
	mu chanMutex
	// checkedRewrites and checkedStart are the log's as of the last check for runs that have shrunk.
	checkedRewrites, checkedStart int64
	// swept is set once the files that an earlier process left have been removed.
	swept bool
}

// gapRetryInterval spares searches from waiting for a gap that cannot be filled, as on a full disk.
const gapRetryInterval = 10 * time.Second

func (l *Log) scheduleKeyMaintenance() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.scheduleKeyMaintenanceLocked()
}

func (l *Log) scheduleKeyMaintenanceLocked() {
	if x := l.keys.Load(); x != nil && l.writableLocked() == nil && !x.maintenance.queued.Swap(true) {
		l.pool.keyWorkers.run(x.maintenanceTask)
	}
}

func (x *keyIndex) maintenanceTask() {
	ctx := x.background
	if x.maintenance.mu.LockContext(ctx) != nil {
		return
	}
	defer x.maintenance.mu.Unlock()
	x.maintenance.queued.Store(false)
	if err := x.maintain(ctx); ctx.Err() == nil {
		x.log.warn("could not maintain the key index: searches may be slower", err)
	}
}

// maintain does a turn's work. If the index has not then reached the end of the log, it queues another
// turn, behind those of the pool's other logs.
func (x *keyIndex) maintain(ctx context.Context) error {
	done, err := x.step(ctx)
	if err != nil {
		return err
	}
	if !done {
		x.log.scheduleKeyMaintenance()
	}
	limit := int64(x.log.pool.memtableLimit())
	x.flushIf(func(m keyindex.Extent) bool { return m.Entries >= limit })
	err = errors.Join(x.rebuildShrunken(ctx), x.fillGaps(ctx), x.mergeWithin(ctx, segment.Span{To: segment.NoBound}))
	return errors.Join(err, x.saveManifest())
}

// flushIf flushes the memtable before it is full.
func (x *keyIndex) flushIf(due func(keyindex.Extent) bool) {
	x.updateMu.Lock()
	defer x.updateMu.Unlock()
	if m := x.memtable.Extent(); due(m) {
		_ = flushAndResume(&x.memtable, x.flush, m.To) // flush returns no error
	}
}

func (l *Log) rewriteCount() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.rewrites
}

func (x *keyIndex) rebuildShrunken(ctx context.Context) error {
	m := &x.maintenance
	rewrites, start := x.log.rewriteCount(), x.log.StartOffset()
	if rewrites == m.checkedRewrites && start == m.checkedStart {
		return nil
	}
	x.markUnsaved()
	m.checkedRewrites = rewrites
	m.checkedStart = start
	x.flushIf(x.hasShrunk)
	for _, run := range x.runs.all() {
		if x.hasShrunk(run.Extent) {
			if err := x.rebuild(ctx, run.Span); err != nil {
				return err
			}
		}
	}
	return nil
}

// hasShrunk reports whether the log has lost over half of what was indexed.
func (x *keyIndex) hasShrunk(indexed keyindex.Extent) bool {
	l := x.log
	if indexed.Entries == 0 {
		return false
	}
	first, firstErr := l.locateBatch(max(indexed.From, l.StartOffset()))
	last, lastErr := l.locateBatch(indexed.To - 1)
	if firstErr != nil || lastErr != nil {
		return false
	}
	remains := last.end - first.begin
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.mu.segments[l.mu.find(first.base):max(l.mu.find(first.base), l.mu.find(last.base))] {
		remains += s.Size
	}
	return indexed.LogBytes > 2*remains
}

func (x *keyIndex) gaps() []segment.Span {
	return x.runs.gaps(segment.Span{From: x.log.StartOffset(), To: x.memtable.Extent().From})
}

// fillGaps builds runs for the gaps, unless that has lately failed. maintenance.mu must be held.
func (x *keyIndex) fillGaps(ctx context.Context) (err error) {
	if time.Now().UnixNano() < x.maintenance.retryAt.Load() {
		return nil
	}
	for _, gap := range x.gaps() {
		if err = x.rebuild(ctx, gap); err != nil {
			break
		}
	}
	if len(x.gaps()) > 0 {
		x.maintenance.retryAt.Store(time.Now().Add(gapRetryInterval).UnixNano())
	}
	return err
}

// awaitGaps is for a search that has met a gap. It returns once that is filled, if it can be. Many
// searches that each read a large gap would be slower.
func (x *keyIndex) awaitGaps() {
	l := x.log
	if l.readOnly {
		x.updateMu.Lock()
		defer x.updateMu.Unlock()
		l.warn("could not read the key index", x.adoptManifest())
		return
	}
	if time.Now().UnixNano() < x.maintenance.retryAt.Load() || x.maintenance.mu.LockContext(x.background) != nil {
		return
	}
	defer x.maintenance.mu.Unlock()
	if err := x.fillGaps(x.background); x.background.Err() == nil {
		l.warn("could not build the key index: searches will be slower", err)
	}
	l.scheduleKeyMaintenance()
}

// rebuild indexes some offsets anew. It stops without an error if the log loses any of them.
func (x *keyIndex) rebuild(ctx context.Context, offsets segment.Span) error {
	l := x.log
	generation, err := x.beginRuns(ctx)
	if err != nil {
		return err
	}
	offsets.To = min(offsets.To, x.memtable.Extent().From)
	flush := func(m *keyindex.Memtable) error {
		run, err := m.WriteRun(l.dir.Dir)
		if err == nil {
			err = x.addRun(run, generation)
		}
		if err != nil {
			return err
		}
		return x.mergeWithin(ctx, segment.Span{From: offsets.From, To: run.To})
	}
	var m keyindex.Memtable
	m.Reset(max(offsets.From, l.StartOffset()))
	for err == nil && m.Extent().To < offsets.To {
		if err = ctx.Err(); err == nil {
			_, err = x.indexInto(&m, offsets.To, flush)
		}
		if err == nil {
			err = l.checkReaches(offsets.To)
		}
	}
	if err == nil {
		err = flushAndResume(&m, flush, offsets.To)
	}
	x.runs.dropBefore(l.StartOffset())
	if errors.Is(err, errLogChanged) || errors.Is(err, ErrOutOfRange) || errors.Is(err, ErrTruncated) {
		return nil
	}
	return err
}

// checkReaches gives [ErrTruncated] if the log ends before an offset.
func (l *Log) checkReaches(offset int64) error {
	if l.EndOffset() < offset {
		return ErrTruncated
	}
	return nil
}

// beginRuns comes before runs are written without updateMu, and returns the generation for addRun.
func (x *keyIndex) beginRuns(ctx context.Context) (generation int64, err error) {
	x.updateMu.Lock()
	defer x.updateMu.Unlock()
	return x.generation, errors.Join(ctx.Err(), x.log.writable())
}

// addRun puts a run in the place of any others that have its offsets, unless it is out of date.
func (x *keyIndex) addRun(run keyindex.Run, generation int64) error {
	x.updateMu.Lock()
	defer x.updateMu.Unlock()
	if generation != x.generation {
		x.maintenance.swept = false
		return errLogChanged
	}
	x.runs.replace(run.Span, &run)
	return nil
}

// mergeWithin merges runs that lie within some offsets, for as long as any are due.
func (x *keyIndex) mergeWithin(ctx context.Context, offsets segment.Span) error {
	for {
		generation, err := x.beginRuns(ctx)
		if err != nil {
			return err
		}
		outside := func(run keyindex.Run) bool { return run.From < offsets.From || run.To > offsets.To }
		due := keyindex.DueForMerge(slices.DeleteFunc(slices.Clone(x.runs.all()), outside))
		if due == nil {
			return nil
		}
		merged, err := keyindex.Merge(ctx, x.log.dir.Dir, due)
		if err == nil {
			err = x.addRun(merged, generation)
		}
		if x.runs.dropIfDamaged(err) {
			x.log.scheduleKeyMaintenance() // which fills the gap
		} else if err != nil && !errors.Is(err, errLogChanged) {
			return err
		}
	}
}

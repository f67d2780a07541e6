package log

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/log/internal/keyindex"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// The key index.
//
// The index follows its log as a reader would, and an append only counts its bytes. Whoever needs
// the index first brings it up to date, and so does a background task after each megabyte. Building
// it for an old log, recovering it after a crash and following another process are all that one job.
//
//	start                                                       end
//	  |                                                          |
//	  [ run                  ][ run    ] gap [ run ][ memtable ] :
//
// The newest entries are in a memtable. When that is full it becomes a run on disk, and in the
// background runs are merged: see key_maintenance.go. A search goes through them in turn.
//
// Invariants:
//
//   - The memtable and each run have an entry for every record with a key among their offsets, aborted
//     ones too. They may have more, since each entry is checked against the log.
//   - Offsets that none of them covers are a gap, which a search reads from the log. Whatever goes
//     wrong (a damaged run, a full disk, damaged records) leaves a gap, and so costs only time.
//   - A truncation, and [Log.Replace], are all that put other records at offsets which have been
//     indexed. The index hears of the one as readers do, and is told of the other. key_manifest.go
//     covers what happens while it is not open.

const (
	// maxMemtableLogBytes bounds how much of a log is read again after a crash.
	maxMemtableLogBytes = 64 << 20
	// poolMemtableEntries is shared among a pool's memtables, but each may have minMemtableEntries.
	poolMemtableEntries = 1 << 20
	minMemtableEntries  = 256
	// entriesPerCachedHeader sizes an index's cache of batch headers by its memtable.
	entriesPerCachedHeader = 4

	// indexStepBytes is how much of the log is indexed before others get a turn.
	indexStepBytes = 1 << 20
	// maxIndexBacklog is how far [Log.Append] may get ahead of an index that has been built.
	maxIndexBacklog = 8 << 20
)

// keyIndex is the part of a log that finds records by their keys.
type keyIndex struct {
	log *Log
	// background ends when the log begins to close.
	background context.Context
	stop       context.CancelFunc

	// backlog counts the bytes appended and not yet indexed. built is set once the index has been near
	// the end of the log.
	backlog atomic.Int64
	built   atomic.Bool
	// seen is the last invalidation that has been applied. It is nil until the manifest has been read.
	seen atomic.Pointer[invalidation]

	maintenance keyMaintenance

	// updateMu is held to change the memtable or add a run, and guards the next two fields.
	updateMu chanMutex
	// truncations is the log's count of them as of seen.
	truncations int64
	// generation rises when indexed offsets may have got other records. Runs that were then being
	// written are of no use.
	generation int64

	memtable keyindex.Memtable
	runs     keyRuns
	records  keyindex.RecordReader
}

// startKeyIndex turns the key index on, unless it is already. It returns nil if the log was closed
// without one.
func (l *Log) startKeyIndex() *keyIndex {
	if x := l.keys.Load(); x != nil {
		return x
	}
	// Each time their number doubles, the pool's other indexes give up memory.
	if n := l.addKeyIndex(); n > poolMemtableEntries/keyindex.MaxMemtableEntries && bits.OnesCount64(uint64(n-1)) == 1 {
		for _, other := range l.pool.openLogs() {
			other.scheduleKeyMaintenance()
		}
	}
	return l.keys.Load()
}

// addKeyIndex returns how many the pool then has, or zero if it adds none.
func (l *Log) addKeyIndex() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keys.Load() != nil || l.mu.closed {
		return 0
	}
	x := &keyIndex{log: l, updateMu: newChanMutex(), runs: keyRuns{log: l}}
	x.background, x.stop = context.WithCancel(context.Background())
	x.maintenance.mu = newChanMutex()
	x.built.Store(l.mu.size <= maxIndexBacklog)
	l.keys.Store(x)
	l.scheduleKeyMaintenanceLocked()
	return l.pool.keyIndexes.Add(1)
}

// countForKeyIndexLocked follows each write.
func (l *Log) countForKeyIndexLocked(bytes int) {
	if x := l.keys.Load(); x != nil && x.backlog.Add(int64(bytes)) >= indexStepBytes {
		l.scheduleKeyMaintenanceLocked()
	}
}

// helpKeyIndex makes an appender that has outrun the index work on it. Otherwise the next search, or
// Close, would have any amount to do.
func (l *Log) helpKeyIndex() {
	if x := l.keys.Load(); x != nil && x.built.Load() && x.backlog.Load() > maxIndexBacklog {
		_, _ = x.step(context.Background()) // The append has succeeded, and a search will meet the error.
	}
}

// catchUp returns once the index has reached an offset, or the end of the log.
func (x *keyIndex) catchUp(ctx context.Context, offset int64) error {
	for x.seen.Load() != x.log.lastInvalidation.Load() || x.memtable.Extent().To < offset {
		if done, err := x.step(ctx); done || err != nil {
			return err
		}
	}
	return nil
}

// step indexes some more of the log, and reports whether it has reached the end.
func (x *keyIndex) step(ctx context.Context) (done bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if err := x.updateMu.LockContext(ctx); err != nil {
		return false, err
	}
	defer x.updateMu.Unlock()
	if x.seen.Load() == nil {
		if err := x.adoptManifest(); err != nil {
			return false, err
		}
	}
	x.records.SetCacheSize(x.log.pool.memtableLimit() / entriesPerCachedHeader)
	backlog := x.backlog.Load()
	bounds, err := x.applyInvalidations()
	if err != nil {
		return false, err
	}
	read, err := x.indexInto(&x.memtable, bounds.To, x.flush)
	if err != nil && x.seen.Load() != x.log.lastInvalidation.Load() {
		return false, nil // the next step begins from what the log has become
	}
	done = err == nil && x.memtable.Extent().To >= bounds.To
	if done {
		read = backlog
		x.built.Store(true)
	}
	x.backlog.Add(-min(read, backlog))
	return done, err
}

// applyInvalidations forgets the offsets that have been truncated or deleted, and returns the log's
// start and end. updateMu must be held, and the manifest must have been read.
func (x *keyIndex) applyInvalidations() (Span, error) {
	bounds, latest, err := x.forgetLostOffsets()
	if err == nil {
		x.seen.Store(latest)
	}
	return bounds, err
}

// forgetLostOffsets is applyInvalidations, but returns the last of them for the caller to store.
func (x *keyIndex) forgetLostOffsets() (bounds Span, latest *invalidation, err error) {
	l := x.log
	if err := l.lockToRead(); err != nil {
		return Span{}, nil, err
	}
	bounds = Span{l.mu.start, l.mu.active().Next}
	x.truncations = l.mu.loadedTruncations
	seen := x.seen.Load()
	latest, truncatedAt := cmp.Or(seen, l.lastInvalidation.Load()).since()
	l.mu.Unlock()
	if latest == seen {
		return bounds, latest, nil
	}
	if truncatedAt != segment.NoBound {
		x.forget(segment.Span{From: truncatedAt, To: segment.NoBound})
		x.markUnsaved()
	}
	x.runs.dropBefore(bounds.From)
	if x.memtable.Extent().To <= bounds.From {
		x.memtable.Reset(bounds.From)
	}
	return bounds, latest, nil
}

// forget leaves some offsets to be indexed again. updateMu must be held.
func (x *keyIndex) forget(offsets segment.Span) {
	x.generation++
	x.runs.replace(offsets, nil)
	switch m := x.memtable.Extent(); {
	case offsets.To == segment.NoBound && offsets.From < m.From:
		x.memtable.Reset(offsets.From)
	case offsets.From < m.To && m.From < offsets.To:
		x.memtable.Reset(m.From)
	}
}

// flush makes a run of the memtable, or else leaves a gap. updateMu must be held.
func (x *keyIndex) flush(m *keyindex.Memtable) error {
	l := x.log
	if l.writable() != nil {
		return nil
	}
	run, err := m.WriteRun(l.dir.Dir)
	if err == nil {
		x.runs.replace(run.Span, &run)
		l.scheduleKeyMaintenance()
	}
	l.warn("could not write the key index: searches will be slower", err)
	return nil
}

// memtableLimit returns how many entries one of the pool's memtables may have.
func (p *Pool) memtableLimit() int {
	// The share halves each time that the indexes double, and is the same in between.
	share := poolMemtableEntries >> bits.Len64(uint64(max(p.keyIndexes.Load(), 1)-1))
	return min(max(share, minMemtableEntries), keyindex.MaxMemtableEntries)
}

// keyFlusher saves a memtable that covers some offsets.
type keyFlusher func(*keyindex.Memtable) error

// flushAndResume empties a memtable, which then begins at an offset.
func flushAndResume(m *keyindex.Memtable, flush keyFlusher, offset int64) error {
	if extent := m.Extent(); extent.From < extent.To {
		if err := flush(m); err != nil {
			return err
		}
	}
	m.Reset(offset)
	return nil
}

// indexInto extends a memtable towards an offset, by about indexStepBytes of the log, and returns how
// many it has read. It leaves a gap for what cannot be read.
func (x *keyIndex) indexInto(m *keyindex.Memtable, to int64, flush keyFlusher) (read int64, err error) {
	from := m.Extent().To
	if from >= to {
		return 0, nil
	}
	c := x.log.newCursor(from, to)
	defer c.release()
	err = c.each(func(b record.Batch) (more bool, err error) {
		read += int64(len(b))
		err = x.indexBatch(m, b, c.scan.Position-int64(len(b)), Span{from, to}, flush)
		return read < indexStepBytes, err
	})
	if damage, ok := errors.AsType[*CorruptError](err); ok && damage.Offsets.To > m.Extent().To {
		m.Advance(min(damage.Offsets.From, to), 0)
		return read, flushAndResume(m, flush, min(damage.Offsets.To, to))
	}
	if err == nil {
		m.Advance(min(c.offset, to), 0)
	}
	return read, err
}

// indexBatch adds those of a batch's records that lie within some offsets.
func (x *keyIndex) indexBatch(m *keyindex.Memtable, b record.Batch, position int64, offsets Span, flush keyFlusher) (err error) {
	end := min(b.LastOffset()+1, offsets.To)
	limit := x.log.pool.memtableLimit()
	if !b.Control() {
		undecodable := keyindex.Entries(b, position, x.log.options().MaxDecompressedBytes, func(e keyindex.Entry) bool {
			if offsets.From <= e.Offset && e.Offset < end && m.Add(e) >= limit {
				err = flushAndResume(m, flush, e.Offset+1)
			}
			return err == nil
		})
		if err != nil {
			return err
		}
		if undecodable != nil {
			return flushAndResume(m, flush, end)
		}
	}
	if b.LastOffset() < end && m.Advance(end, int64(len(b))).LogBytes >= maxMemtableLogBytes {
		return flushAndResume(m, flush, end)
	}
	m.Advance(end, 0)
	return nil
}

// forgetKeys must come before other records are put at some offsets. It works whether or not the index
// is on. cleaner.mu must be held.
func (l *Log) forgetKeys(offsets Span) error {
	if err := keyindex.RemoveManifest(l.dir.Dir); err != nil {
		return err
	}
	x := l.keys.Load()
	if x == nil {
		return nil
	}
	defer l.scheduleKeyMaintenance()
	x.maintenance.mu.Lock()
	defer x.maintenance.mu.Unlock()
	x.updateMu.Lock()
	defer x.updateMu.Unlock()
	x.forget(segment.Span(offsets))
	x.markUnsaved()
	x.maintenance.retryAt.Store(0)
	return keyindex.RemoveManifest(l.dir.Dir) // which may have been saved meanwhile
}

// close waits for the index's work, which the closing of its log has interrupted.
func (x *keyIndex) close() {
	x.stop()
	x.maintenance.mu.Lock()
	defer x.maintenance.mu.Unlock()
	x.updateMu.Lock()
	defer x.updateMu.Unlock()
	x.runs.replace(segment.Span{To: segment.NoBound}, nil)
	x.memtable.Reset(0)
	x.records.SetCacheSize(0)
	x.seen.Store(nil)
	x.log.pool.keyIndexes.Add(-1)
}

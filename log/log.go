package log

import (
	"errors"
	"fmt"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Record is one entry of a log.
type Record = record.Record

// Header is a named value attached to a record.
type Header = record.Header

// Log is a log in one directory. It is safe for concurrent use.
type Log struct {
	// Locks are taken in this order: cleaning, writing, filing, syncing, and then either
	// mu or the checkpoint's. That of the acknowledged file comes just before mu.

	dir      directory
	pool     *Pool
	readOnly bool
	// ownsPool is set for a log that was opened alone.
	ownsPool   bool
	recovery   Recovery
	opts       atomic.Pointer[Options]
	checkpoint checkpointFile
	// acknowledged tells read-only openers how far they may read.
	acknowledged acknowledgedFile
	closeOnce    func() error

	// cleaning is held through each run of retention or compaction.
	cleaning chanMutex
	// writing is held to change the end of the log. Appends hold it to write, and
	// let go before they sync.
	writing sync.Mutex
	// filesMu is held to write or remove any file but the active segment.
	filesMu chanMutex
	// syncing is held through each sync.
	syncing chanMutex

	// hasPartialWrite, which writing guards, is set while a failed write may have left bytes
	// after the active segment's last batch. It starts set: an earlier process may have
	// removed such bytes from the cache and not yet from the disk.
	hasPartialWrite bool
	// paddedTo and preallocatedTo are where the active segment's padding and reservation end, or
	// zero. bulk earns the reservation. Writing guards all three.
	paddedTo, preallocatedTo int64
	largeWrites              writeBurst
	// snapshots, which filing guards, holds the offsets of those on disk, in order.
	snapshots []int64
	// epochsBeforeRepair, which filing guards, is the table while the log is read again after a repair.
	epochsBeforeRepair epochcache.Trusted
	// lastSerial counts the segments that the log has had.
	lastSerial atomic.Uint64
	verified   verifiedRanges
	// lastInvalidation is where readers learn of changes other than appends.
	lastInvalidation atomic.Pointer[invalidation]
	// retentionDue is set from retention's turn until it has the log to itself.
	retentionDue atomic.Bool

	// mu guards the rest, and is never held across I/O.
	mu sync.Mutex
	contents
	syncState
	// openGroup is the group that a durable append joins, if one has yet to be written.
	// dispersed belongs to the latest group.
	openGroup     *commitGroup
	prevGroupDone chan struct{}
	// smallSyncs earns padding.
	smallSyncs    writeBurst
	idleTrimTimer *time.Timer
	// unsavedState is the producers and epochs as of the last roll, until they are saved.
	unsavedState *encodedState
	// countedProducers is what the log has added to its pool's count.
	countedProducers int
	// expiredProducers counts those that have expired since a snapshot was last taken for that.
	expiredProducers int
	// loadedAt is when the contents were last read from the directory.
	loadedAt time.Time
	// loadedTruncations is the checkpoint's count at that time.
	loadedTruncations int64
	cleanupLimit      int64
	bookmarks         map[string]*Bookmark
	// reloading is not nil while the end of the log is being cut. Readers wait for it.
	reloading chan struct{}
	// reloadFailed is set if that failed. The segments are then retired, and only describe
	// what the log held.
	reloadFailed bool
	closed       bool
	// failure is set once the disk may not hold what the log believes.
	failure error
}

// contents is what a log holds.
type contents struct {
	// segments is in order and never empty. The last is the active one, and the
	// first reaches past start unless it is the last.
	segments  []*logSegment
	start     int64
	size      int64
	epochs    epochcache.Table
	producers producerstate.Table
	// damaged is set if a segment may have holes.
	damaged bool
	// lacksProducers is set if those that wrote before the first segment are not known.
	lacksProducers bool
	// producersAfterEviction is how many producers were left when they were last thinned.
	producersAfterEviction int
}

func (c *contents) active() *logSegment { return c.segments[len(c.segments)-1] }

// find returns the index of the last segment that begins at or before offset.
func (c *contents) find(offset int64) int {
	return max(sort.Search(len(c.segments), func(i int) bool { return c.segments[i].Base > offset })-1, 0)
}

// limit returns the offset at which the segment with that index gives way to the next.
func (c *contents) limit(i int) int64 {
	if i+1 < len(c.segments) {
		return c.segments[i+1].Base
	}
	return c.active().Next
}

func (c *contents) checkRange(offset int64) error {
	if end := c.active().Next; offset < c.start || offset > end {
		return &RangeError{Offset: offset, Start: c.start, End: end}
	}
	return nil
}

// chanMutex is a lock that may be held for long. It is a channel so that a wait for it
// can be given up, and so that testing/synctest sees the wait.
type chanMutex chan struct{}

func (t chanMutex) Lock()   { t <- struct{}{} }
func (t chanMutex) Unlock() { <-t }

// Open opens the log in a directory, creating both if need be. It cuts off what a
// crash left half written, which [Log.Recovery] reports, and rebuilds lost indexes.
// Damage to what had been synced gives a [CorruptError], and a directory that is
// already open gives [ErrLocked].
func Open(dir string, opts Options) (*Log, error) {
	p, err := openPrivatePool(dir, opts)
	if err != nil {
		return nil, wrap(dir, err)
	}
	l, err := p.open(dir, opts, true)
	if err != nil {
		return nil, wrap(dir, errors.Join(err, p.shutDown()))
	}
	return l, nil
}

func (p *Pool) newLog(dir string, opts Options) (*Log, error) {
	resolved, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	l := &Log{
		dir: newDirectory(p.opts.FS, dir), pool: p, readOnly: opts.ReadOnly,
		cleaning: make(chanMutex, 1), filesMu: make(chanMutex, 1), syncing: make(chanMutex, 1),
	}
	l.checkpoint.dir = l.dir
	l.initAcknowledged()
	l.opts.Store(resolved)
	l.lastInvalidation.Store(new(invalidation))
	l.closeOnce = sync.OnceValue(l.close)
	return l, nil
}

func (l *Log) options() *Options { return l.opts.Load() }

func (l *Log) wrap(err error) error { return wrap(l.dir.Path, err) }

func (l *Log) warn(what string, err error) {
	if err != nil && !errors.Is(err, ErrClosed) {
		l.pool.opts.Logger.Warn(what, "dir", l.dir.Path, "err", err)
	}
}

// SetOptions replaces the options of an open log, all but ReadOnly, FS and Logger.
func (l *Log) SetOptions(opts Options) error {
	resolved, err := opts.resolve()
	if err != nil {
		return l.wrap(err)
	}
	l.publishPolicy(resolved.lazy())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.opts.Store(resolved)
	if len(l.dirty) > 0 {
		l.scheduleSyncLocked() // so that the new policy starts from nothing unsynced
	}
	return nil
}

// StartOffset returns the lowest offset that can be read.
func (l *Log) StartOffset() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.start
}

// EndOffset returns the offset that the next record will get.
func (l *Log) EndOffset() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.active().Next
}

// Size returns the length of all segments in bytes.
func (l *Log) Size() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.size
}

// Recovery reports what Open had to mend.
func (l *Log) Recovery() Recovery { return l.recovery }

// Err returns an error that matches [ErrFailed] once the log has failed, as it does
// when a sync fails, and otherwise nil. A full disk is no failure.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.wrap(l.failure)
}

// fail makes an error final, and returns it as every later call will.
func (l *Log) fail(cause error) error {
	l.mu.Lock()
	if l.failure == nil {
		defer l.pool.opts.Logger.Error("a log has failed", "dir", l.dir.Path, "err", cause) // once mu is free
		l.failure = fmt.Errorf("%w: %w", ErrFailed, cause)
		l.wakeReadersLocked()
		l.scheduleSyncLocked() // which releases whoever waits for one, and calls OnSync
	}
	defer l.mu.Unlock()
	return l.failure
}

// writableLocked returns the reason that the log cannot change, if there is one.
func (l *Log) writableLocked() error {
	switch {
	case l.closed:
		return ErrClosed
	case l.readOnly:
		return ErrReadOnly
	}
	return l.failure
}

func (l *Log) writable() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.writableLocked()
}

// Close syncs the log and releases it. Readers get [ErrClosed]; a region stays
// readable until it is closed itself. Closing again returns the same result.
func (l *Log) Close() error { return l.wrap(l.closeOnce()) }

func (l *Log) close() error {
	l.writing.Lock()
	l.trimAhead()
	l.mu.Lock()
	l.closed = true
	l.countProducersLocked()
	l.invalidateLocked(segment.NoBound)
	for _, timer := range []*time.Timer{l.syncTimer, l.saveTimer, l.idleTrimTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	l.mu.Unlock()
	l.writing.Unlock()

	err := l.release()
	l.pool.unregister(l.dir.Path)
	if l.ownsPool {
		err = errors.Join(err, l.pool.shutDown())
	}
	return err
}

// release waits for the work that closing has interrupted, and leaves the files as a
// quick open needs them.
func (l *Log) release() (err error) {
	l.cleaning.Lock()
	defer l.cleaning.Unlock()
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	if !l.readOnly {
		if err = l.syncSegments(); err == nil {
			l.warn("could not save indexes: the next open will be slower", l.saveAll())
		} else {
			l.discardIfUnrecorded(l.checkpoint.ensureDurable())
		}
		l.closeAcknowledged()
	}
	l.retireAll()
	return err
}

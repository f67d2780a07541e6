package log

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Record is one entry of a log.
type Record = record.Record

// Header is a named value attached to a record.
type Header = record.Header

// Log is a log in one directory. It is safe for concurrent use.
type Log struct {
	// A Log is made of parts, each with its own lock. A goroutine takes the locks in this order,
	// and may skip any:
	//
	//  1. cleaner.mu, for a whole run of retention, compaction or Replace
	//  2. appender.mu, to change the end of the log
	//  3. the key index's maintenance.mu and then its updateMu, under which the log is read
	//  4. files.mu, to write or remove any file but the active segment and the key index's
	//  5. syncer.mu, for one direct sync
	//  6. syncer.hookMu, or the WAL's mu and then its filesMu
	//  7. acknowledged.mu
	//  8. mu or checkpoint.mu, never both
	//  9. verified.mu, or the WAL's queueMu
	//
	// A method whose name ends in Locked needs mu, but for writeAcknowledgedLocked and
	// checkpointFile.updateLocked, which need the lock of their own file.

	dir      directory
	pool     *Pool
	readOnly bool
	// ownsPool is set for a log that was opened alone, and so has a private pool.
	ownsPool  bool
	recovery  Recovery
	opts      atomic.Pointer[Options]
	closeOnce func() error

	cleaner  cleaner
	appender appender
	files    logFiles
	syncer   syncer
	// acknowledged tells read-only openers how far they may read.
	acknowledged acknowledgedFile
	checkpoint   checkpointFile
	verified     verifiedRanges
	// keys is nil until the key index is turned on.
	keys atomic.Pointer[keyIndex]

	// lastSerial numbers the segments that the log has had.
	lastSerial atomic.Uint64
	// lastInvalidation is where readers learn of changes other than appends.
	lastInvalidation atomic.Pointer[invalidation]

	// mu has what the parts share with each other and with readers: the segment list, and all that
	// must change in step with it. It is never held across I/O.
	mu struct {
		sync.Mutex
		contents
		syncState
		syncSchedule
		walState
		groupState
		saveState

		// safeAdvanced is closed when the safe offset rises, the log fails or readers are
		// invalidated. It is nil unless a reader waits.
		safeAdvanced chan struct{}
		// smallSyncs counts recent small syncs. After enough of them the appender writes padding.
		smallSyncs writeBurst
		// idleTrimTimer runs while the active segment may have padding or preallocated blocks.
		idleTrimTimer *time.Timer

		// countedProducers is what the log has added to its pool's count.
		countedProducers int
		// expiredProducers counts those that have expired since expiry last caused a snapshot.
		expiredProducers int
		// loadedAt is when the contents were last read from the directory, and loadedTruncations
		// is the checkpoint's count of truncations at that time.
		loadedAt          time.Time
		loadedTruncations int64
		// rewrites counts the loads, and the times that segments have been swapped for others.
		rewrites int64

		// cleanupLimit is the argument of the last [Log.SetCleanupLimit], lowered by truncations.
		cleanupLimit int64
		bookmarks    map[string]*Bookmark

		// reloading is not nil while the contents are read again, as after a truncation. Readers
		// wait until it is closed.
		reloading chan struct{}
		// reloadFailed is set if that failed. The segments are then retired, and only describe
		// what the log held.
		reloadFailed bool
		closed       bool
		// failure is set once the disk may not hold what the log believes.
		failure error
	}
}

// Open opens the log in a directory, creating both if need be. It cuts off what a
// crash left half written, which [Log.Recovery] reports, and rebuilds lost indexes.
// Damage to what had been synced gives a [CorruptError], unless [Options.OnDamage] lets
// the log open with a hole there. A directory that is already open gives [ErrLocked].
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
	l := &Log{dir: newDirectory(p.opts.FS, dir), pool: p, readOnly: opts.ReadOnly}
	l.cleaner = cleaner{log: l, mu: newChanMutex()}
	l.appender = appender{log: l}
	l.files = logFiles{mu: newChanMutex()}
	l.syncer = syncer{log: l, mu: newChanMutex()}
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

// SetOptions replaces the options of an open log, all but ReadOnly, FS and Logger. Once the key index
// is on, it stays on until the log is closed.
func (l *Log) SetOptions(opts Options) error {
	resolved, err := opts.resolve()
	if err != nil {
		return l.wrap(err)
	}
	l.publishPolicy(resolved.lazy())
	if resolved.IndexKeys {
		l.startKeyIndex()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.opts.Store(resolved)
	if len(l.mu.dirty) > 0 {
		l.pool.syncer.scheduleLocked(l) // so that the new policy starts from nothing unsynced
	}
	return nil
}

// StartOffset returns the lowest offset that can be read.
func (l *Log) StartOffset() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.start
}

// EndOffset returns the offset that the next record will get.
func (l *Log) EndOffset() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.active().Next
}

// Size returns the length of all segments in bytes.
func (l *Log) Size() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.size
}

// Recovery reports what Open had to repair.
func (l *Log) Recovery() Recovery { return l.recovery }

// Err returns an error that matches [ErrFailed] once the log has failed, as it does
// when a sync fails, and otherwise nil. A full disk is no failure.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.wrap(l.mu.failure)
}

// fail puts the log in the failed state, unless it is already. It returns the error that every
// later call will.
func (l *Log) fail(cause error) error {
	l.mu.Lock()
	if l.mu.failure == nil {
		defer l.pool.opts.Logger.Error("a log has failed", "dir", l.dir.Path, "err", cause) // once mu is free
		l.mu.failure = fmt.Errorf("%w: %w", ErrFailed, cause)
		l.wakeReadersLocked()
		l.pool.syncer.scheduleLocked(l) // which releases whoever waits for one, and calls OnSync
	}
	defer l.mu.Unlock()
	return l.mu.failure
}

// writableLocked returns the reason that the log cannot change, if there is one.
func (l *Log) writableLocked() error {
	switch {
	case l.mu.closed:
		return ErrClosed
	case l.readOnly:
		return ErrReadOnly
	}
	return l.mu.failure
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
	if x := l.keys.Load(); x != nil {
		l.warn("could not save the key index: the next open will be slower", x.saveBeforeClose())
	}
	l.appender.mu.Lock()
	l.appender.trimAhead()
	l.mu.Lock()
	l.mu.closed = true
	l.countProducersLocked()
	l.invalidateLocked(segment.NoBound)
	for _, timer := range []*time.Timer{l.mu.syncTimer, l.mu.saveTimer, l.mu.idleTrimTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	l.mu.Unlock()
	l.appender.mu.Unlock()
	l.syncer.stopHook()
	if x := l.keys.Load(); x != nil {
		x.close()
	}

	err := l.release()
	l.pool.unregister(l.dir.Path)
	if l.ownsPool {
		err = errors.Join(err, l.pool.shutDown())
	}
	return err
}

// release waits for the background work that closing has interrupted, and saves what makes the next
// open quick.
func (l *Log) release() (err error) {
	l.cleaner.mu.Lock()
	defer l.cleaner.mu.Unlock()
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	if !l.readOnly {
		err = l.syncAndSave()
	}
	l.retireAll()
	return errors.Join(err, l.closeBookmarks())
}

// syncAndSave leaves the directory complete without the WAL. files.mu must be held.
func (l *Log) syncAndSave() error {
	err := l.syncer.syncSegments()
	deferred := err == nil && l.canDeferSave()
	switch {
	case err != nil:
		l.syncer.discardIfUnrecorded(l.checkpoint.ensureDurable())
	case deferred:
		l.warn("could not save the recovery point: the next open will be slower", l.saveRecoveryPoint())
	default:
		l.warn("could not save indexes: the next open will be slower", l.saveAll())
	}
	l.warn("could not detach a log from the write-ahead log: the next open will be slower", l.syncer.detachAtClose(err == nil))
	if deferred {
		l.warn("could not sync the recovery point: the next open may be slower", l.checkpoint.syncChanges())
		l.acknowledged.file.Drop()
	} else {
		l.closeAcknowledged()
	}
	return err
}

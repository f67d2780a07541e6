package log

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/internal/wal"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// The write-ahead log (WAL).
//
// If each log of a pool synced its own segment, a request that writes to 100 logs would cost 100
// syncs. The WAL makes that one. An append still goes to its segment, so readers never look
// anywhere else: see write_buffer.go. To make the append durable, a copy of it goes to the WAL, along
// with those of all other logs that wait. The segments are synced later, each once for many appends.
//
// The life of a log:
//
//  1. After its first small sync it attaches: its checkpoint durably names the WAL, and an owner
//     number that is new. Whoever opens the log now knows that its segments may be incomplete, and
//     a release that has no WAL refuses it (wal_attachment.go).
//  2. Appends keep a copy of their bytes. The WAL's one goroutine collects the copies of all waiting
//     logs, writes and syncs them as one frame, and raises each log's durable offset (wal_writer.go).
//  3. When one of the WAL's two files is full or old, writing moves to the other. A checkpoint then
//     syncs the segments of every log that has entries in the first, and empties it (wal_checkpoint.go).
//  4. The log detaches when it is idle, is truncated or closes. Its segments are synced by then.
//  5. If the process dies first, the next open writes the log's entries into its segments, syncs
//     them, and detaches it (wal_recovery.go).
//
// Syncing the segment, a direct sync, always remains possible. It is used for large appends, which
// are not worth writing twice, and whenever the WAL cannot be: it is full, a write to it has failed,
// or the copies have used up their memory. So trouble with the WAL slows logs down, and fails none.
//
// Invariants:
//
//   - An entry is written only if all of its log before it is durable, and its segment's name is.
//     So recovery needs no order among logs, creates no file, and can put the recovery point at the
//     end of the last entry.
//   - An entry belongs to an attachment, not to a name. A log that is truncated, or removed and
//     created again, has another owner number, so its old entries are nobody's. That is why the WAL
//     needs no records of truncations or deletions.
//   - Recovery skips the entries below the recovery point. Retention, compaction and repair change
//     only what is below it.
//   - A file is emptied only when every log with an entry in it has been synced since. A log that
//     cannot be synced is stranded, and no file is emptied until that log is recovered or removed.
const (
	// maxLoggedBytes is the most that one sync of one log sends through the WAL.
	maxLoggedBytes = 256 << 10
	// defaultMaxWALBytes and minWALBytes are for both files together.
	defaultMaxWALBytes = 1 << 30
	minWALBytes        = 32 << 10
	// checkpointInterval is the longest that one file is written. A log that has had no entry for
	// this long is idle. It is also the pause after a failure.
	checkpointInterval = 30 * time.Second
)

// poolWAL is a pool's WAL: whether it may be used, and which logs depend on it.
type poolWAL struct {
	pool *Pool
	dir  segment.Dir
	// enabled is set if logs may attach. pausedUntil, unless nil, is when a pause ends.
	enabled     atomic.Bool
	pausedUntil atomic.Pointer[time.Time]
	copies      copyBudget

	// filesMu is held to write the WAL's files, and to read them while they may be written.
	filesMu chanMutex

	// mu guards the rest. It is held while the files are created.
	mu chanMutex
	// writer is nil until the first log attaches, and then never changes.
	writer *walWriter
	lock   io.Closer
	// last is the latest attachment. Its Slot is the number of slots that have ever been used.
	last      wal.Attachment
	freeSlots []uint32
	// attached holds the open logs whose checkpoints may name the WAL.
	attached map[*Log]struct{}
	// stranded holds, by [Pool.key], the logs that may need entries which are not in their segments.
	stranded map[string]struct{}
}

func (w *poolWAL) init(p *Pool, dir string) {
	w.pool = p
	w.dir = segment.Dir{FS: p.opts.FS, Path: dir}
	w.filesMu = newChanMutex()
	w.mu = newChanMutex()
	w.attached = map[*Log]struct{}{}
	w.stranded = map[string]struct{}{}
}

// EnableWAL undoes [PoolOptions.DisableWAL].
func (p *Pool) EnableWAL() { p.wal.enabled.Store(true) }

// usable reports whether a sync should try the WAL.
func (w *poolWAL) usable() bool {
	until := w.pausedUntil.Load()
	if until != nil && time.Now().Before(*until) {
		return false
	}
	if until != nil {
		w.pausedUntil.CompareAndSwap(until, nil)
	}
	return w.enabled.Load()
}

// pause keeps logs from the WAL for a while after a failure.
func (w *poolWAL) pause(cause error) {
	if w.pausedUntil.Swap(new(time.Now().Add(checkpointInterval))) == nil {
		w.pool.opts.Logger.Warn("could not use the write-ahead log: each log syncs by itself for now, which is slower", "dir", w.dir.Path, "err", cause)
	}
}

// errStranded is why no WAL is created while that of an earlier run is still needed.
var errStranded = errors.New("it is kept for a log that has failed or could not be recovered")

// join returns a new attachment for a log, and creates the WAL if need be.
func (w *poolWAL) join(l *Log) (wal.Attachment, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.writer == nil {
		if err := w.create(); err != nil {
			return wal.Attachment{}, err
		}
	}
	w.last.Owner++
	a := w.last
	if n := len(w.freeSlots); n > 0 {
		a.Slot = w.freeSlots[n-1]
		w.freeSlots = w.freeSlots[:n-1]
	} else {
		w.last.Slot++
	}
	w.attached[l] = struct{}{}
	return a, nil
}

// create makes the files and starts the writer. mu must be held.
func (w *poolWAL) create() error {
	if len(w.stranded) > 0 {
		return errStranded
	}
	w.filesMu.Lock()
	defer w.filesMu.Unlock()
	if err := vfs.RemoveAll(w.dir.FS, w.dir.Path); err != nil {
		return err
	}
	if err := w.dir.FS.Mkdir(w.dir.Path); err != nil {
		return err
	}
	held, err := lock(w.dir.FS, w.dir.Join(wal.LockName))
	if err != nil {
		return err
	}
	writer, identity, err := startWALWriter(w)
	if err != nil {
		return errors.Join(err, held.Close())
	}
	w.writer = writer
	w.lock = held
	w.last = wal.Attachment{WAL: identity, Owner: identity}
	return nil
}

// leave forgets an open log's attachment.
func (w *poolWAL) leave(l *Log, a wal.Attachment) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.attached, l)
	w.freeSlots = append(w.freeSlots, a.Slot)
}

// setStranded says whether the log in a directory may need entries that are not in its segments.
func (w *poolWAL) setStranded(dir string, stranded bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if stranded {
		w.stranded[w.pool.key(dir)] = struct{}{}
	} else {
		delete(w.stranded, w.pool.key(dir))
	}
}

func (w *poolWAL) isStranded(dir string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, stranded := w.stranded[w.pool.key(dir)]
	return stranded
}

// dependents returns the attached logs, and whether any log is stranded.
func (w *poolWAL) dependents() (attached []*Log, stranded bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for l := range w.attached {
		attached = append(attached, l)
	}
	return attached, len(w.stranded) > 0
}

// close stops the writer, once the pool's logs are closed. It removes the files unless a log
// needs them.
func (w *poolWAL) close() error {
	w.mu.Lock()
	writer := w.writer
	w.mu.Unlock()
	if writer == nil {
		return nil
	}
	err := errors.Join(writer.close(), w.lock.Close())
	if _, stranded := w.dependents(); !stranded {
		w.remove()
	}
	return err
}

// remove deletes the files, which no log needs. That need not be durable, for the same reason.
func (w *poolWAL) remove() {
	if err := vfs.RemoveAll(w.dir.FS, w.dir.Path); err != nil {
		w.pool.opts.Logger.Warn("could not remove the write-ahead log, which is no longer needed", "dir", w.dir.Path, "err", err)
	}
}

package log

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/wal"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// freeSpaceShare keeps each file to one part in so many of the disk's free space.
const freeSpaceShare = 16

// walFiles is the WAL's two files, and the rules for changing between them. It belongs to the
// writer's goroutine.
type walFiles struct {
	wal *poolWAL
	// current takes frames. other is empty if otherReady is set.
	current, other *wal.File
	otherReady     bool
	// checkpointDone is nil unless a checkpoint runs. That owns other, and sends whether it is ready.
	checkpointDone chan bool

	// limit is the most that each file may take. A checkpoint costs a sync for each log with entries
	// in the file, so a busy WAL uses all of it.
	limit int64

	// The rest describes current.
	// logs holds those with entries in it. Each has its syncer's walUse set to use.
	logs []*Log
	use  uint64
	// unconfirmed is set if its last frame has entries, and failed if a write to it has failed.
	unconfirmed, failed bool
}

func (f *walFiles) init(w *poolWAL, files [2]*wal.File) {
	*f = walFiles{wal: w, current: files[0], other: files[1], otherReady: true, use: 1}
	f.setLimit()
}

func (f *walFiles) setLimit() {
	pool := f.wal.pool
	f.limit = pool.opts.MaxWALBytes / 2
	if disk, ok := pool.opts.FS.(vfs.SpaceReporter); ok {
		if space, err := disk.Space(pool.dir); err == nil {
			f.limit = min(f.limit, space.Free/freeSpaceShare+f.current.Length()/freeSpaceShare)
		}
	}
}

// append durably writes a frame with the entries of some syncs, and reports whether it could.
func (f *walFiles) append(entries []wal.Entry, syncs []walSync) bool {
	if f.failed || f.current.Size() > 0 && !f.current.Fits(entries, f.limit) {
		f.switchIfReady()
	}
	if f.failed || !f.current.Fits(entries, f.limit) {
		return false
	}
	for i := range syncs {
		if l := syncs[i].log; l.syncer.walUse != f.use {
			l.syncer.walUse = f.use
			f.logs = append(f.logs, l)
		}
	}
	return f.write(entries)
}

func (f *walFiles) write(entries []wal.Entry) bool {
	f.wal.filesMu.Lock()
	err := f.current.Append(entries, f.limit)
	f.wal.filesMu.Unlock()
	f.failed = err != nil
	f.unconfirmed = len(entries) > 0
	if err != nil {
		f.wal.pause(err)
	}
	return err == nil
}

// confirm sees that no frame with entries is the last.
func (f *walFiles) confirm() {
	if f.unconfirmed && !f.failed {
		f.write(nil)
	}
}

// checkpointing reports whether a checkpoint still runs.
func (f *walFiles) checkpointing() bool {
	select {
	case f.otherReady = <-f.checkpointDone:
		f.checkpointDone = nil
	default:
	}
	return f.checkpointDone != nil
}

// switchIfReady moves to the other file, and begins the checkpoint of this one.
func (f *walFiles) switchIfReady() {
	if f.checkpointing() || !f.otherReady {
		return
	}
	f.confirm()
	f.current, f.other = f.other, f.current
	f.setLimit()
	f.beginCheckpoint(f.logs)
	f.logs = nil
	f.use++
	f.unconfirmed = false
	f.failed = false
}

// checkpointIfUsed is called every checkpointInterval. It bounds the age of entries, detaches idle
// logs, gives back space that the disk is short of, and tries a checkpoint again that could not finish.
func (f *walFiles) checkpointIfUsed() {
	attached, _ := f.wal.dependents()
	f.setLimit()
	switch {
	case f.checkpointing():
	case !f.otherReady:
		f.beginCheckpoint(nil)
	case len(attached) > 0 || f.current.Size() > 0 || f.current.Exceeds(f.limit) || f.other.Exceeds(f.limit):
		f.switchIfReady()
	}
}

func (f *walFiles) beginCheckpoint(logs []*Log) {
	done := make(chan bool, 1)
	f.checkpointDone = done
	f.otherReady = false
	file, limit := f.other, f.limit
	go func() { done <- f.wal.checkpoint(logs, file, limit) }()
}

// checkpoint syncs the logs that have entries in a file, and reports whether it could then empty it.
func (w *poolWAL) checkpoint(logs []*Log, file *wal.File, limit int64) (emptied bool) {
	idleSince := time.Now().Add(-checkpointInterval)
	forEach(logs, func(l *Log) {
		_ = l.syncer.syncSegments() // After an error the log is stranded.
	})
	attached, stranded := w.dependents()
	err := errStranded
	if !stranded {
		w.filesMu.Lock()
		err = file.Reuse(limit)
		w.filesMu.Unlock()
	}
	if err != nil && len(logs) > 0 {
		w.pool.opts.Logger.Warn("could not empty the write-ahead log: once it is full, each log syncs by itself, which is slower", "dir", w.dir.Path, "err", err)
	}
	forEach(attached, func(l *Log) { l.syncer.detachIfIdle(idleSince) })
	return err == nil
}

func (f *walFiles) close() error {
	if f.checkpointDone != nil {
		<-f.checkpointDone
	}
	return errors.Join(f.current.Close(), f.other.Close())
}

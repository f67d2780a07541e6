package log

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/internal/wal"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// This file recovers logs that were left attached to a WAL: see wal.go. [OpenPool] does so for all
// its logs together, so that the WAL is read once. Any other open does so for its one log.
//
// A log's entries above its recovery point are written over its segments, whatever those hold. The
// segments are synced, and one synced change of the checkpoint then detaches the log and moves its
// recovery point to the end of the last entry. Each step can be interrupted and run again.
//
// An entry whose bytes are damaged is not written, but the recovery point passes it. If the segment
// has those bytes, nothing is lost. If not, loading the log finds corruption, at known offsets.

// damagedWALName is where a WAL with damage is kept. Nothing reads it.
const damagedWALName = wal.DirName + ".damaged"

// walReplay is the recovery of one log.
type walReplay struct {
	dir   directory
	point checkpoint
	// staysClosed is set if the log is not being opened.
	staysClosed bool
	// file is the segment at the recovery point, if it has been written and not yet synced.
	file vfs.File
	// err leaves the log as it was, to be recovered later. damage means that it may lack entries.
	err    error
	damage *wal.DamageError
}

// walDirOf returns the directory of the WAL that a log may be attached to.
func walDirOf(d directory) segment.Dir {
	return segment.Dir{FS: d.FS, Path: poolFile(d.FS, d.Path, wal.DirName)}
}

// recoverAll recovers the attached logs of a pool that is being opened, and removes the WAL unless
// some log still needs it.
func (w *poolWAL) recoverAll() error {
	if _, err := w.dir.FS.Stat(w.dir.Path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	replays, err := w.findAttached()
	if err != nil {
		return err
	}
	known := slices.DeleteFunc(slices.Clone(replays), func(r *walReplay) bool { return r.damage != nil })
	for batch := range slices.Chunk(known, w.pool.opts.MaxOpenFiles) {
		if err := replayWAL(w.dir, batch); errors.Is(err, ErrFormat) {
			return err
		}
	}
	var damage error
	for _, r := range replays {
		if r.err != nil {
			w.strandAtOpen(r.dir.Path, r.err)
		} else if r.damage != nil {
			damage = r.damage
		}
	}
	if len(known) > 0 {
		w.pool.opts.Logger.Info("replayed the write-ahead log", "dir", w.dir.Path, "logs", len(known))
	}
	if damage != nil {
		w.pool.opts.Logger.Error("could not replay all of the write-ahead log: some logs may lack acknowledged records, and count as corrupt", "err", damage)
	}
	switch {
	case len(w.stranded) > 0:
	case damage != nil:
		aside := filepath.Join(w.pool.dir, damagedWALName)
		return errors.Join(vfs.RemoveAll(w.dir.FS, aside), w.dir.FS.Rename(w.dir.Path, aside))
	default:
		w.remove()
	}
	return nil
}

func (w *poolWAL) strandAtOpen(dir string, cause error) {
	w.setStranded(dir, true)
	w.pool.opts.Logger.Warn("could not recover a log from the write-ahead log, which is kept until that log is opened or removed", "dir", dir, "err", cause)
}

// findAttached returns the logs that are attached, and makes it durable that no other is. The last
// process may have died before it synced a log's detachment or removal. A log that has lost its
// checkpoint comes with its damage set.
func (w *poolWAL) findAttached() ([]*walReplay, error) {
	names, err := w.dir.FS.List(w.pool.dir)
	if err != nil {
		return nil, err
	}
	replays := make([]*walReplay, len(names))
	forEachIndex(len(names), func(i int) {
		if removedLogName.MatchString(names[i]) || names[i] == "lost+found" {
			return
		}
		dir := newDirectory(w.dir.FS, filepath.Join(w.pool.dir, names[i]))
		point, found, err := dir.readCheckpoint()
		if point.Attachment.Exists() {
			err = checkUnlocked(dir.FS, dir.Join(logLockName))
		} else if found {
			err = dir.syncCheckpoint()
		}
		if err != nil && !errors.Is(err, syscall.ENOTDIR) {
			w.strandAtOpen(dir.Path, err)
		} else if point.Attachment.Exists() {
			replays[i] = &walReplay{dir: dir, point: point, staysClosed: true}
		} else if _, err := dir.FS.Stat(dir.Join(attachedName)); !found && err == nil {
			replays[i] = &walReplay{dir: dir, damage: dir.lostCheckpoint()}
		}
	})
	return slices.DeleteFunc(replays, func(r *walReplay) bool { return r == nil }), w.dir.FS.SyncDir(w.pool.dir)
}

func (d directory) syncCheckpoint() error {
	f, err := d.FS.Open(d.Join(checkpointName), os.O_RDWR)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// replayWAL recovers some logs, and holds a descriptor for each meanwhile. An error in reading the
// WAL is returned, and is also every log's.
func replayWAL(dir segment.Dir, replays []*walReplay) error {
	byOwner := map[uint64]*walReplay{}
	reader, err := wal.Open(dir)
	if err == nil {
		defer reader.Close()
		for _, r := range replays {
			if reader.Has(r.point.Attachment) {
				byOwner[r.point.Attachment.Owner] = r
			}
		}
	}
	if len(byOwner) > 0 {
		err = reader.Each(func(e wal.Entry) {
			if r := byOwner[e.Owner]; r != nil && r.err == nil {
				r.err = r.apply(e)
			}
		})
	}
	forEach(replays, func(r *walReplay) {
		r.err = errors.Join(err, r.err, r.syncSegment())
		if r.err == nil {
			r.freePreallocated()
			r.damage = reader.Damage(r.point.Attachment)
			r.err = r.commit()
		}
	})
	return err
}

// apply writes an entry to its segment.
func (r *walReplay) apply(e wal.Entry) (err error) {
	if e.End.Offset <= r.point.RecoveryPoint.Offset {
		return nil
	}
	if e.End.Base != r.point.RecoveryPoint.Base {
		if err := r.syncSegment(); err != nil {
			return err
		}
	}
	r.point.RecoveryPoint = e.End
	if r.file == nil {
		file, err := r.dir.FS.Open(r.dir.File(e.End.Base, segment.ExtLog), os.O_RDWR)
		if errors.Is(err, fs.ErrNotExist) {
			return nil // Loading the log reports that.
		} else if err != nil {
			return err
		}
		r.file = file
	}
	if e.Data != nil {
		_, err = r.file.WriteAt(e.Data, e.Position())
	}
	return err
}

func (r *walReplay) syncSegment() error {
	if r.file == nil {
		return nil
	}
	err := errors.Join(r.file.Sync(), r.file.Close())
	r.file = nil
	return err
}

// freePreallocated frees the blocks past the segment's end. If it cannot, the next append does.
func (r *walReplay) freePreallocated() {
	name := r.dir.File(r.point.RecoveryPoint.Base, segment.ExtLog)
	info, err := r.dir.FS.Stat(name)
	if err != nil {
		return
	}
	if f, err := r.dir.FS.Open(name, os.O_RDWR); err == nil {
		_ = errors.Join(f.Truncate(info.Size()), f.Close())
	}
}

// commit saves the new recovery point. A log that may lack entries stays attached, so that every open
// refuses it until it is repaired.
func (r *walReplay) commit() error {
	if r.damage == nil {
		r.point.Attachment = wal.Attachment{}
	}
	if r.staysClosed {
		// Readers take the pool for the log's writer, and what an earlier one published may be behind.
		_ = r.dir.publishEverything(r.point) // Otherwise they lag until the log is opened.
	}
	file := checkpointFile{dir: r.dir, value: r.point}
	return file.ensureDurable()
}

// recoverFromWAL is the first step of a load. It leaves the log detached.
func (ld *loader) recoverFromWAL() error {
	damage, err := ld.detach()
	if err == nil && damage != nil {
		return errLacksWAL(ld.dir, damage, ld.dir.segmentsEnd())
	}
	return err
}

// detach replays the log's entries, unless it is open and so has been synced. If the log may lack
// entries, it says why, and leaves the log attached.
func (ld *loader) detach() (damage *wal.DamageError, err error) {
	l := ld.log
	w := &l.pool.wal
	switch {
	case l.syncer.joined.Exists():
		err = l.syncer.detachHeld()
		ld.point = l.checkpoint.get()
	case ld.lostAttachment() != nil:
		damage = ld.lostAttachment()
	case ld.point.Attachment.Exists():
		r := &walReplay{dir: ld.dir, point: ld.point}
		w.filesMu.Lock()
		_ = replayWAL(walDirOf(ld.dir), []*walReplay{r}) // The error is in r too.
		w.filesMu.Unlock()
		damage, err = r.damage, r.err
		ld.point = r.point
		l.checkpoint.adopt(r.point)
	case w.isStranded(ld.dir.Path) && ld.found:
		err = l.checkpoint.ensureDurable() // A failed sync may have left it attached on the disk.
	}
	if err == nil {
		w.setStranded(ld.dir.Path, false)
	}
	if !l.hasLoaded() {
		l.setAttachedFile(slices.Contains(ld.names, attachedName))
	}
	return damage, err
}

// recoverOrGiveUpWAL is recoverFromWAL for a repair, which accepts a log that may lack entries.
func (r *repairer) recoverOrGiveUpWAL() error {
	damage, err := r.detach()
	if err != nil || damage == nil {
		return err
	}
	r.repaired.LackedWAL = true
	r.point.Attachment = wal.Attachment{}
	return r.log.checkpoint.updateSynced(func(c *checkpoint) { c.Attachment = wal.Attachment{} })
}

// walIsLive reports whether a process is using the WAL that a log may be attached to.
func walIsLive(d directory) (bool, error) {
	return isLocked(d.FS, walDirOf(d).Join(wal.LockName))
}

// lacksLogged reports whether the segments end before what the WAL has acknowledged, for a reason
// other than a truncation.
func (ld *loader) lacksLogged() bool {
	return ld.active().Next < ld.logged && (!ld.point.Truncating || ld.point.TruncateAt >= ld.logged)
}

// checkAgainstWAL refuses a read-only log whose segments lack entries of its WAL, as they may after a
// crash, a failed sync or damage, and until a write buffer is flushed. The entries of a dead pool are
// read only when the log is opened: a reader that outlives the pool gets the rest once it is recovered.
func (ld *loader) checkAgainstWAL() error {
	if damage := ld.lostAttachment(); damage != nil && !ld.log.hasLoaded() {
		return errLacksWAL(ld.dir, damage, ld.active().Next)
	}
	a := ld.point.Attachment
	if !a.Exists() {
		return nil
	}
	live, err := walIsLive(ld.dir)
	switch {
	case err != nil:
		return err
	case live && ld.lacksLogged():
		ld.behindWAL = true
		last := ld.active()
		return corrupt(last.name, last.Size, "the log ends at offset %d, and was acknowledged up to %d", last.Next, ld.logged)
	case ld.log.hasLoaded():
		return nil
	}
	reader, err := wal.Open(walDirOf(ld.dir))
	if err != nil {
		return err
	}
	defer reader.Close()
	var end int64
	if !live && reader.Has(a) {
		end, err = reader.End(a)
	}
	if ld.point.Truncating {
		end = min(end, ld.point.TruncateAt)
	}
	switch damage := reader.Damage(a); {
	case err != nil:
		return err
	case damage != nil:
		return errLacksWAL(ld.dir, damage, max(end, ld.active().Next))
	case end > ld.active().Next:
		return fmt.Errorf("%w: its segments end at offset %d, and its pool's write-ahead log reaches %d; open the log or its pool for writing once",
			ErrNeedsRecovery, ld.active().Next, end)
	}
	return nil
}

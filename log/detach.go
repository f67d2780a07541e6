package log

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/internal/guard/guardfs"
	"github.com/brokerkit/brokerkit/log/internal/wal"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// detachBatch is how many logs [Detach] recovers with one reading of a WAL. Each holds two descriptors.
const detachBatch = 256

// Detached is what [Detach] did with one log.
type Detached struct {
	// WasAttached is set if the log needed its pool's write-ahead log, and no longer does.
	WasAttached bool
	// Restored holds the offsets that only the write-ahead log had.
	Restored Span
	// Err matches [ErrLocked] if the log or its pool is open, and [ErrCorrupt] if the write-ahead log is
	// missing or damaged. [Repair] gets past the latter.
	Err error
}

// Detach makes the directories of logs complete by themselves after their pool has crashed, so that they
// can be copied or moved. It puts back the records that only the write-ahead log has, as opening them would,
// and does not touch a log that is complete already. It returns a result for each directory. A nil disk
// is the operating system's.
func Detach(disk vfs.FS, dirs ...string) []Detached {
	disk = guardfs.Wrap(disk)
	results := make([]Detached, len(dirs))
	byWAL := map[string][]*detacher{}
	for i, dir := range dirs {
		d := &detacher{walReplay: walReplay{dir: newDirectory(disk, dir), staysClosed: true}, result: &results[i]}
		if d.isAttached() {
			walDir := walDirOf(d.dir).Path
			byWAL[walDir] = append(byWAL[walDir], d)
		}
	}
	for _, attached := range byWAL {
		for batch := range slices.Chunk(attached, detachBatch) {
			detachTogether(batch)
		}
	}
	for i, dir := range dirs {
		results[i].Err = wrap(dir, results[i].Err)
	}
	return results
}

// A detacher is the work of [Detach] on one log.
type detacher struct {
	walReplay
	result *Detached
	// endBefore is where the segments ended before the replay, or unknownEnd.
	endBefore int64
}

// isAttached changes nothing on disk. It reports false for a log that is in use or cannot be read, whose result it sets.
func (d *detacher) isAttached() bool {
	for _, name := range []string{d.dir.Join(logLockName), poolFile(d.dir.FS, d.dir.Path, poolLockName)} {
		if held, err := isLocked(d.dir.FS, name); held || err != nil {
			d.result.Err = cmp.Or(err, ErrLocked)
			return false
		}
	}
	d.point, _, d.result.Err = d.dir.readCheckpoint()
	return d.result.Err == nil && d.point.Attachment.Exists()
}

// detachTogether recovers logs that share a WAL.
func detachTogether(batch []*detacher) {
	var locked []*detacher
	var replays []*walReplay
	for _, d := range batch {
		lock, err := lockDirectory(d.dir.FS, d.dir.Path, logLockName)
		if err != nil {
			d.result.Err = err
			continue
		}
		defer lock.Close()
		d.result.Err = d.prepare()
		if d.result.Err == nil && d.point.Attachment.Exists() {
			locked = append(locked, d)
			replays = append(replays, &d.walReplay)
		}
	}
	_ = replayWAL(walDirOf(batch[0].dir), replays) // The error is in each replay too.
	for _, d := range locked {
		d.finish()
	}
}

// prepare reads the log as it is now that its lock is held.
func (d *detacher) prepare() (err error) {
	if err := checkUnlocked(d.dir.FS, poolFile(d.dir.FS, d.dir.Path, poolLockName)); err != nil {
		return err
	}
	d.endBefore = d.dir.segmentsEnd()
	d.point, _, err = d.dir.readCheckpoint()
	return err
}

func (d *detacher) finish() {
	if d.err != nil {
		d.result.Err = d.err
		return
	}
	if end := d.point.RecoveryPoint.Offset; d.endBefore != unknownEnd && d.endBefore < end && !d.point.Truncating {
		d.result.Restored = Span{d.endBefore, end}
	}
	if d.damage != nil {
		d.result.Err = errLacksWAL(d.dir, d.damage, d.dir.segmentsEnd())
		return
	}
	d.result.WasAttached = true
}

const unknownEnd = -1

// segmentsEnd returns the offset at which a log's own files end, or unknownEnd if they cannot be read.
func (d directory) segmentsEnd() int64 {
	opts := Options{FS: d.FS, ReadOnly: true}
	p, err := openPrivatePool(d.Path, opts)
	if err != nil {
		return unknownEnd
	}
	defer func() { _ = p.shutDown() }() // It only read.
	l, err := p.newLog(d.Path, opts)
	if err != nil {
		return unknownEnd
	}
	ld := &loader{log: l, dir: l.dir}
	defer func() {
		for _, s := range ld.segments {
			s.retire()
		}
	}()
	if ld.readDirectory() != nil || ld.readOnce() != nil {
		return unknownEnd
	}
	return ld.active().Next
}

// A lacksWALError is a [CorruptError] about the checkpoint, which names the WAL. Its text leaves that
// file out, since it may be intact.
type lacksWALError struct{ damage *CorruptError }

func (e lacksWALError) Error() string { return e.damage.Reason }
func (e lacksWALError) Unwrap() error { return e.damage }

// errLacksWAL is the error for a log whose WAL cannot supply all its entries. end is where the records
// that can be had end, or unknownEnd.
func errLacksWAL(d directory, damage *wal.DamageError, end int64) error {
	missing := fmt.Sprintf("Acknowledged records from offset %d on", end)
	if end == unknownEnd {
		missing = "Its last acknowledged records"
	}
	advice := fmt.Sprintf("Copy the %s that it was used with, and put it beside the log's directory", wal.DirName)
	if damage.File == d.Join(checkpointName) {
		advice = fmt.Sprintf("Put that file back, with the %s that it was used with beside the log's directory", wal.DirName)
	}
	reason := fmt.Sprintf("the log was in use with its pool's write-ahead log, and %v. %s may be missing. %s, or repair the log to accept what it holds",
		damage, missing, advice)
	return lacksWALError{&CorruptError{File: d.Join(checkpointName), Reason: reason}}
}

package log

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/brokerkit/brokerkit/log/internal/filecache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/internal/wal"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// A batch is in its segment before its sync, which may yet fail. A read-only log in another process
// must see only what is acknowledged. So after each sync, and before it answers the appends, the
// writer puts the durable offset in a small file. For the syncs of a WAL, one such file in the WAL's
// directory serves all logs.
//
// That file is never synced, and means something only while the writer lives. With no writer, a
// reader takes every whole batch, as the next Open will. If the file is missing or damaged, the
// reader stops at the recovery point.
const acknowledgedName = "log-acknowledged"

// acknowledged is the contents of that file.
type acknowledged struct {
	// Truncations is the checkpoint's count when this was written. If that has changed since, the
	// other fields are out of date.
	Truncations, Offset int64
	// Lazy is set if the policy acknowledges batches as they are written.
	Lazy bool
}

func (a acknowledged) Plausible() bool { return a.Offset >= 0 }

// acknowledgedFile is that file as the writer keeps it.
type acknowledgedFile struct {
	file filecache.Entry[vfs.File]

	mu     sync.Mutex
	value  acknowledged
	buffer [32]byte
	// exists is set if the file may exist, and current if it holds value. failing is set after a
	// write has failed, so that a run of failures is logged once.
	exists, current, failing bool
}

func (l *Log) initAcknowledged() {
	l.acknowledged.file.Init(l.pool.files, func() (vfs.File, error) {
		return l.dir.FS.Open(l.dir.Join(acknowledgedName), os.O_RDWR|os.O_CREATE)
	})
}

// publishLoaded resets the file after a load, which leaves the recovery point at the end of the
// log. exists says whether the load found the file.
func (l *Log) publishLoaded(end int64, exists bool) {
	a := &l.acknowledged
	truncations := l.checkpoint.get().Truncations
	a.mu.Lock()
	defer a.mu.Unlock()
	a.value = acknowledged{truncations, end, l.options().lazy()}
	a.exists = exists
	a.current = false
	if exists || a.value.Lazy {
		l.writeAcknowledgedLocked()
	}
}

// publishDurable tells read-only logs that the records below end are durable.
func (l *Log) publishDurable(end int64) {
	a := &l.acknowledged
	a.mu.Lock()
	defer a.mu.Unlock()
	a.value.Offset = max(a.value.Offset, end)
	if !a.value.Lazy || !a.current {
		l.writeAcknowledgedLocked()
	}
}

// publishEverything tells read-only logs to take every whole batch of a log that is not open, as
// its next load will. That load resets the file.
func (d directory) publishEverything(point checkpoint) error {
	everything := acknowledged{Truncations: point.Truncations, Lazy: true}
	return d.Overwrite(d.Join(acknowledgedName), everything.appendFrame(nil), false)
}

// publishPolicy tells read-only logs whether the sync policy is lazy. It must come before the
// options change.
func (l *Log) publishPolicy(lazy bool) {
	a := &l.acknowledged
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.value.Lazy != lazy && l.writable() == nil {
		a.value.Lazy = lazy
		a.value.Offset = max(a.value.Offset, l.SafeOffset())
		l.writeAcknowledgedLocked()
	}
}

func (l *Log) writeAcknowledgedLocked() {
	a := &l.acknowledged
	f, err := a.file.Acquire()
	if err == nil {
		_, err = f.WriteAt(a.value.appendFrame(a.buffer[:0]), 0)
		a.file.Release()
	}
	if !a.failing {
		l.warn("could not note what is acknowledged: read-only openers will lag", err)
	}
	a.exists = true
	a.current = err == nil
	a.failing = err != nil
}

// appendFrame is [segment.EncodeFrame] without reflection, since it runs after every sync.
func (a acknowledged) appendFrame(data []byte) []byte {
	be := binary.BigEndian
	var lazy byte
	if a.Lazy {
		lazy = 1
	}
	data = be.AppendUint16(be.AppendUint16(data, segment.Format), 8+8+1)
	data = append(be.AppendUint64(be.AppendUint64(data, uint64(a.Truncations)), uint64(a.Offset)), lazy)
	return be.AppendUint32(data, segment.Checksum(data))
}

// closeAcknowledged closes the file, and removes it if the recovery point has caught up with it.
// The file that shows a log to have been attached goes too.
func (l *Log) closeAcknowledged() {
	a := &l.acknowledged
	point := l.checkpoint.get()
	if !point.Attachment.Exists() {
		l.removeAttachedFile()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.file.Drop()
	if a.exists && point.RecoveryPoint.Offset >= a.value.Offset {
		_ = l.dir.FS.Remove(l.dir.Join(acknowledgedName)) // if it stays, the next open overwrites it
	}
}

// readAcknowledged returns the offset below which a live writer has acknowledged every
// batch, which may be NoBound. The batches must be read after it.
func (d directory) readAcknowledged(point checkpoint) (int64, error) {
	// A log that detaches writes its own file, and then gives up its place in the WAL's. So that one
	// is read first.
	logged, err := d.readLogged(point)
	if err != nil {
		return 0, err
	}
	direct, err := d.readDirectlySynced(point)
	return max(direct, logged), err
}

// readLogged returns the offset below which the WAL has acknowledged the log, or zero.
func (d directory) readLogged(point checkpoint) (int64, error) {
	if !point.Attachment.Exists() {
		return 0, nil
	}
	return wal.ReadAcknowledged(walDirOf(d), point.Attachment)
}

// readDirectlySynced is readAcknowledged, but for what only the WAL has made durable.
func (d directory) readDirectlySynced(point checkpoint) (int64, error) {
	if point.Truncating {
		return segment.NoBound, nil // the truncation bounds the read
	}
	const tries = 4 // a read that meets a write may see half of it
	for range tries {
		data, err := d.ReadOptional(d.Join(acknowledgedName))
		if err != nil && !errors.Is(err, fs.ErrPermission) { // which on Windows is a file being removed
			return 0, err
		}
		a, ok, err := segment.DecodeFrame[acknowledged](data)
		switch {
		case err != nil:
			return 0, err
		case len(data) == 0:
			return d.latestRecoveryPoint(point)
		case ok && a.Truncations != point.Truncations:
			return point.RecoveryPoint.Offset, nil
		case ok && a.Lazy:
			return segment.NoBound, nil
		case ok:
			return max(a.Offset, point.RecoveryPoint.Offset), nil
		}
	}
	return point.RecoveryPoint.Offset, nil
}

// latestRecoveryPoint reads the checkpoint again after the file was found missing, since a writer
// that closes moves the recovery point and then removes the file.
func (d directory) latestRecoveryPoint(earlier checkpoint) (int64, error) {
	point, found, err := d.readCheckpoint()
	if !found || point.Truncations != earlier.Truncations {
		point = earlier
	}
	return point.RecoveryPoint.Offset, err
}

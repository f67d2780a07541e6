package log

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// appender is the part of a log that writes to its end. Its methods need appender.mu held,
// unless they say otherwise.
type appender struct {
	log *Log
	// mu is held to change the end of the log, and guards the fields below. An append holds it to
	// write, and lets go before it waits for the sync.
	mu sync.Mutex
	// needsTrim is set while the active segment may hold bytes after its last batch that must
	// go before the next write, as after a failed one. A load sets it: an earlier process may have removed such bytes from the page
	// cache and not yet from the disk.
	needsTrim bool
	// paddedTo and preallocatedTo are the positions at which the active segment's padding and
	// preallocated blocks end, or zero.
	paddedTo, preallocatedTo int64
	// cannotPreallocate is set once the file system has said so.
	cannotPreallocate bool
	// writes counts recent appends. In a burst of them, blocks may be preallocated.
	writes writeBurst
	// awaited is set while the appends being written are ones that wait for their sync.
	awaited bool
}

// assignOffsetsAndWrite gives a batch the next offsets and a leader epoch, and writes it.
func (a *appender) assignOffsetsAndWrite(batch record.Batch, epoch int32) (pending *pendingSync, err error) {
	end := a.log.EndOffset()
	if !hasOffsets(end, batch) {
		return nil, errNoOffsets(end)
	}
	if err := a.makeRoom(int64(len(batch))); err != nil {
		return nil, err
	}
	batch.SetBaseOffset(end)
	batch.SetLeaderEpoch(epoch)
	return a.write(batch)
}

func errNoOffsets(after int64) error {
	return fmt.Errorf("no offsets are left after %d: %w", after, fs.ErrInvalid)
}

// hasOffsets reports whether a batch that begins at from would end below the largest offset.
func hasOffsets(from int64, batch record.Batch) bool {
	return from < math.MaxInt64-1-(batch.LastOffset()-batch.BaseOffset())
}

// write appends valid batches, and rolls the segment when it must. If the sync policy now calls for
// a sync it starts that, unless the append is awaited: then it returns the sync, for the caller to await.
func (a *appender) write(batches []byte) (pending *pendingSync, err error) {
	l := a.log
	for len(batches) > 0 && err == nil {
		l.mu.Lock()
		active := l.mu.active()
		end := l.mu.active().Next
		n := active.fittingBytes(batches, l.options())
		err = l.writableLocked()
		l.mu.Unlock()

		switch first := record.Batch(batches); {
		case err != nil:
		case n > 0:
			var needed *pendingSync
			overPadding := a.paddedTo > 0 && !a.needsTrim
			needed, err = a.writeToSegment(active, batches[:n])
			if needed != nil {
				pending = needed
			} else if err != nil && overPadding {
				err = cmp.Or(a.rollBackFailedWrite(err), err)
			}
			batches = batches[n:]
		case first.LastOffset()-end > segment.MaxRelativeOffset:
			// The gap is too wide for one segment's index, so the next segment must begin after it.
			// Recovery would take that gap for a lost segment unless it lies below the recovery
			// point, and a truncation puts the recovery point there.
			err = l.commitTruncation(first.BaseOffset(), false)
		default:
			err = a.roll()
		}
	}
	return pending, err
}

// fittingBytes returns the length of the leading batches that the segment can take before it must
// be rolled.
func (s *logSegment) fittingBytes(batches []byte, opts *Options) (n int) {
	firstTime := s.FirstTime
	for n < len(batches) {
		b := record.Batch(batches[n:])
		size := s.Size + int64(n)
		if firstTime == record.NoTimestamp {
			firstTime = b.MaxTimestamp()
		}
		if b.LastOffset()-s.Base > segment.MaxRelativeOffset ||
			size > 0 && (size+int64(b.Size()) > opts.SegmentBytes || s.tooOld(firstTime, b.MaxTimestamp(), opts.SegmentAge)) {
			break
		}
		n += b.Size()
	}
	return n
}

// tooOld reports whether the segment has reached its age limit. It compares records' times with
// each other and not with the clock, so that appending old records does not roll at every append.
func (s *logSegment) tooOld(first, latest int64, limit time.Duration) bool {
	switch {
	case limit == 0:
		return false
	case first == record.NoTimestamp || latest == record.NoTimestamp:
		return time.Since(s.opened) > limit
	}
	return latest-first > limit.Milliseconds()
}

// writeToSegment writes batches that fit the active segment, and then makes them visible.
func (a *appender) writeToSegment(active *logSegment, batches []byte) (*pendingSync, error) {
	file, err := active.file.Acquire()
	if err != nil {
		return nil, err
	}
	defer active.file.Release()
	return a.writeToFile(activeFile{active, file}, batches)
}

// activeFile is the active segment, with its file acquired.
type activeFile struct {
	segment *logSegment
	file    vfs.File
}

func (a *appender) writeToFile(to activeFile, batches []byte) (pending *pendingSync, err error) {
	l := a.log
	active := to.segment
	now := time.Now()
	a.countWrite(int64(len(batches)), now)
	buffered := a.bufferAppend(to, batches)
	if !buffered {
		err = a.writeUnbuffered(to, batches, now)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mu.failure != nil {
		l.pool.syncer.scheduleLocked(l) // which releases the file
	}
	if err != nil || l.mu.failure != nil {
		l.syncer.markDirtyLocked(active, nil)
		l.syncer.stopLoggingLocked() // Only a direct sync makes the removal of a failed write durable.
		return nil, errors.Join(l.mu.failure, err)
	}
	l.syncer.markDirtyLocked(active, batches)
	l.syncer.copyForWALLocked(batches)
	for rest := record.Batch(batches); len(rest) > 0; rest = rest[rest.Size():] {
		l.addBatchLocked(rest)
	}
	l.countForKeyIndexLocked(len(batches))
	l.verified.add(now, active, active.Size-int64(len(batches)), active.End())
	active.indexUnsaved = true
	return l.syncer.applyPolicyLocked(a.awaited, buffered), nil
}

func (a *appender) writeUnbuffered(to activeFile, batches []byte, now time.Time) error {
	if err := to.segment.buffer.flush(to.file); err != nil {
		return err
	}
	to.segment.freeBuffer()
	if err := a.trimToLastBatch(to); err != nil || len(batches) == 0 {
		return err
	}
	if _, err := to.file.WriteAt(batches, to.segment.Size); err != nil {
		a.needsTrim = true
		return errors.Join(err, a.trimToLastBatch(to))
	}
	a.preallocate(to, int64(len(batches)), now)
	a.pad(to, int64(len(batches)))
	return nil
}

// trimToLastBatch removes what a failed write left in the file, which recovery would otherwise
// stop at. Any padding and preallocated blocks go with it.
func (a *appender) trimToLastBatch(active activeFile) error {
	if !a.needsTrim {
		return nil
	}
	err := active.file.Truncate(active.segment.Size)
	a.needsTrim = err != nil
	a.paddedTo = 0
	a.preallocatedTo = 0
	return err
}

// trimActive makes the active segment's file end with its last batch, as it must before it is
// sealed or truncated. The next sync makes that durable.
func (a *appender) trimActive() error {
	l := a.log
	l.mu.Lock()
	active := l.mu.active()
	err := l.writableLocked()
	l.mu.Unlock()
	a.needsTrim = a.needsTrim || a.paddedTo > 0 || a.preallocatedTo > 0
	if err == nil && a.needsTrim {
		_, err = a.writeToSegment(active, nil)
	}
	return err
}

// roll begins a new segment, unless the active one is empty. The old one is synced, and its indexes
// are saved, in the background.
func (a *appender) roll() error {
	l := a.log
	l.mu.Lock()
	old := l.mu.active()
	end := l.mu.active().End()
	err := l.writableLocked()
	l.mu.Unlock()
	if err != nil || end.Position == 0 {
		return err
	}
	if err := a.trimActive(); err != nil {
		return err
	}
	// With no checkpoint, recovery would assume that every segment but the last is synced.
	if err := l.checkpoint.ensureDurable(); err != nil {
		return err
	}
	next := l.newSegment(segment.NewMeta(end.Offset))
	if err := l.dir.Create(next.name); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.verified.forget(old)
	l.syncer.dropCopyLocked()
	old.indexUnsaved = true
	next.indexUnsaved = true
	l.mu.segments = append(l.mu.segments, next)
	l.mu.unsavedState = l.stateLocked()
	l.mu.unsyncedNames = true
	l.pool.syncer.scheduleLocked(l)
	return nil
}

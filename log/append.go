package log

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// maxPooledBuffer keeps one huge append from pinning its memory.
const maxPooledBuffer = 1 << 20

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func releaseBuffer(buffer *[]byte) {
	if cap(*buffer) <= maxPooledBuffer {
		buffers.Put(buffer)
	}
}

// Append adds records and returns the offset of the first. A record whose time is
// zero gets the present. With the default options the records are on disk when it
// returns, and in any case a crash keeps all of them or none.
//
// After an error nothing was added, and the log is still usable, unless the error
// matches [ErrFailed]. A log that has reached [Options.MaxBytes] gives a [FullError].
func (l *Log) Append(recs ...Record) (first int64, err error) {
	opts := l.options()
	if len(recs) == 0 {
		return l.EndOffset(), l.wrap(l.writable())
	}
	req := appendRequests.Get().(*appendRequest)
	defer req.release()
	encoding := record.BatchOptions{Codec: opts.Codec, DefaultTime: time.Now(), MaxDecompressedBytes: opts.MaxDecompressedBytes}
	if req.batch, err = record.AppendBatch(req.batch, encoding, recs...); err != nil {
		return -1, l.wrap(err)
	}
	if opts.SyncRecords == 1 && len(req.batch) <= maxGroupedBatch {
		l.appendInGroup(req)
	} else {
		l.commit(req)
	}
	if req.err != nil {
		return -1, l.wrap(req.err)
	}
	return req.batch.BaseOffset(), nil
}

// Appended describes the batch that [Log.AppendAsLeader] wrote, or found written.
type Appended struct {
	First, Last int64
	// Time is the latest time of any record.
	Time time.Time
	// Duplicate is set if the producer had sent the batch before, and nothing was
	// written. The other fields are then the original's.
	Duplicate bool
}

// AppendAsLeader gives a batch the next offsets and a leader epoch, in place, and
// writes it. It checks the checksum, the producer's sequence, and that the epoch is not
// below [Log.LastEpoch]. A batch from a client must have passed [record.Validate] too.
//
// It does not wait for the disk: the batch is safe once [Log.SafeOffset] has passed it.
func (l *Log) AppendAsLeader(batch record.Batch, epoch int32) (Appended, error) {
	if err := batch.CheckCRC(); err != nil {
		return Appended{}, l.wrap(err)
	}
	return l.AppendValidated(batch, epoch)
}

// AppendValidated is [Log.AppendAsLeader] for a batch that [record.Validate] has returned
// and that has not changed since. It does not compute the checksum a second time, so any
// other batch may be stored damaged, and then costs those after it if the process crashes.
func (l *Log) AppendValidated(batch record.Batch, epoch int32) (Appended, error) {
	if err := batch.CheckLength(); err != nil {
		return Appended{}, l.wrap(err)
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.admitProducer(batch); err != nil {
		return Appended{}, l.wrap(err)
	}
	l.mu.Lock()
	original, duplicate, err := l.producers.Check(batch)
	if last := l.epochs.Last(); epoch < last {
		err = fmt.Errorf("leader epoch %d is below the log's last, %d: %w", epoch, last, fs.ErrInvalid)
	}
	if unwritable := l.writableLocked(); unwritable != nil {
		err = unwritable
	}
	l.mu.Unlock()
	if err == nil && !duplicate {
		var pending *pendingSync
		pending, err = l.assignOffsetsAndWrite(batch, epoch)
		l.startSync(pending)
		original = producerstate.BatchOf(batch)
	}
	if err != nil {
		return Appended{}, l.wrap(err)
	}
	return Appended{original.LastOffset - int64(original.OffsetDelta), original.LastOffset, record.Time(original.Timestamp), duplicate}, nil
}

// AppendAsFollower writes batches from a leader's log as they are. Their offsets
// must rise from the end of this log, with gaps if compaction left any. The first
// batch of an empty log may begin before it.
//
// If any batch is damaged or misplaced, none is written. After an error from the
// disk, some may have been. Like [Log.AppendAsLeader], it does not wait.
func (l *Log) AppendAsFollower(batches []byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	next, epoch, err := l.active().Next, l.epochs.Last(), l.writableLocked()
	empty := l.start == next && l.active().Size == 0
	l.mu.Unlock()
	if err != nil {
		return l.wrap(err)
	}
	for b, err := range record.Split(batches) {
		switch {
		case err != nil:
		case b.LastOffset() < next || b.BaseOffset() < next && !empty:
			err = fmt.Errorf("%w: it holds offsets %d to %d, and the log has reached %d", record.ErrInvalid, b.BaseOffset(), b.LastOffset(), next)
		case b.LastOffset() >= math.MaxInt64-1:
			err = errNoOffsets(b.BaseOffset())
		case b.LeaderEpoch() < epoch:
			err = fmt.Errorf("%w: its leader epoch is %d, and the log has reached %d", record.ErrInvalid, b.LeaderEpoch(), epoch)
		default:
			err = b.CheckCRC()
		}
		if err != nil {
			return l.wrap(err)
		}
		next, epoch, empty = b.LastOffset()+1, b.LeaderEpoch(), false
	}
	pending, err := l.write(batches)
	l.startSync(pending)
	return l.wrap(err)
}

// assignOffsetsAndWrite gives a batch its place at the end of the log, and writes it.
func (l *Log) assignOffsetsAndWrite(batch record.Batch, epoch int32) (pending *pendingSync, err error) {
	end := l.EndOffset()
	if !hasOffsets(end, batch) {
		return nil, errNoOffsets(end)
	}
	if err := l.makeRoom(int64(len(batch))); err != nil {
		return nil, err
	}
	batch.SetBaseOffset(end)
	batch.SetLeaderEpoch(epoch)
	return l.write(batch)
}

func errNoOffsets(after int64) error {
	return fmt.Errorf("no offsets are left after %d: %w", after, fs.ErrInvalid)
}

// hasOffsets reports whether enough offsets are left from one on for a batch.
func hasOffsets(from int64, batch record.Batch) bool {
	return from < math.MaxInt64-1-(batch.LastOffset()-batch.BaseOffset())
}

// write appends sound batches, rolling as need be. If the sync policy now calls for
// a sync it returns that, and the caller sees that it starts. Writing must be held.
func (l *Log) write(batches []byte) (pending *pendingSync, err error) {
	for len(batches) > 0 && err == nil {
		l.mu.Lock()
		active, end := l.active(), l.active().Next
		n := active.fittingBytes(batches, l.options())
		dirty := l.reuseDirtyLocked(active, n > 0)
		err = l.writableLocked()
		l.mu.Unlock()

		switch first := record.Batch(batches); {
		case err != nil:
			l.releaseDirty(dirty)
		case n > 0:
			var r *pendingSync
			overwrites := l.paddedTo > 0 && !l.hasPartialWrite
			if r, err = l.writeToSegment(active, dirty, batches[:n]); r != nil {
				pending = r
			} else if err != nil && overwrites {
				err = cmp.Or(l.rollBackFailedWrite(err), err)
			}
			batches = batches[n:]
		case first.LastOffset()-end > segment.MaxRelativeOffset:
			// Recovery takes a segment that leaves a gap for the sign of a lost one,
			// unless it lies below the recovery point.
			err = l.commitTruncation(first.BaseOffset(), false)
		default:
			err = l.roll()
		}
	}
	return pending, err
}

// fittingBytes returns the length of the leading batches that belong in the segment.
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

// tooOld compares records with each other and not with the clock, so that loading
// old ones does not roll at every append.
func (s *logSegment) tooOld(first, latest int64, limit time.Duration) bool {
	switch {
	case limit == 0:
		return false
	case first == record.NoTimestamp || latest == record.NoTimestamp:
		return time.Since(s.opened) > limit
	}
	return latest-first > limit.Milliseconds()
}

// writeToSegment writes batches that fit the active segment, and then lets others see them.
func (l *Log) writeToSegment(active *logSegment, dirty *dirtyFile, batches []byte) (pending *pendingSync, err error) {
	if dirty == nil {
		if dirty, err = l.pool.openDirty(active); err != nil {
			return nil, err
		}
	}
	if err = l.removePartialWrite(dirty); err == nil && len(batches) > 0 {
		if _, err = dirty.file.WriteAt(batches, active.Size); err != nil {
			l.hasPartialWrite = true
			err = errors.Join(err, l.removePartialWrite(dirty))
		} else {
			l.preallocate(dirty, int64(len(batches)))
			l.pad(dirty, int64(len(batches)))
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.dirty, dirty) {
		dirty.users--
	} else {
		l.dirty = append(l.dirty, dirty)
	}
	if l.failure != nil || l.pool.tokenWaiters.Load() > 0 {
		l.scheduleSyncLocked()
	}
	if err != nil || l.failure != nil {
		return nil, errors.Join(l.failure, err)
	}
	for rest := record.Batch(batches); len(rest) > 0; rest = rest[rest.Size():] {
		l.addBatchLocked(rest)
	}
	l.verified.add(time.Now(), active, active.Size-int64(len(batches)), active.End())
	active.indexUnsaved = true
	return l.applyPolicyLocked(), nil
}

// addBatchLocked takes the header of a batch that is now at the end of the active segment.
func (l *Log) addBatchLocked(h record.Batch) {
	l.active().Add(h, l.options().IndexIntervalBytes)
	l.size += int64(h.Size())
	l.epochs.Assign(h.LeaderEpoch(), max(h.BaseOffset(), l.start))
	if h.ProducerID() >= 0 {
		l.updateProducerLocked(h)
	}
}

// removePartialWrite removes what a failed write left, which recovery would otherwise stop at. Any
// padding or reservation goes with it.
func (l *Log) removePartialWrite(dirty *dirtyFile) error {
	if !l.hasPartialWrite {
		return nil
	}
	err := dirty.file.Truncate(dirty.segment.Size)
	l.hasPartialWrite, l.paddedTo, l.preallocatedTo = err != nil, 0, 0
	return err
}

// trimActive makes the active segment's file end with its last batch, as it must before
// it is sealed or cut. The next sync makes that durable.
func (l *Log) trimActive() error {
	l.mu.Lock()
	active, err := l.active(), l.writableLocked()
	l.mu.Unlock()
	if l.hasPartialWrite = l.hasPartialWrite || l.paddedTo > 0 || l.preallocatedTo > 0; err == nil && l.hasPartialWrite {
		_, err = l.writeToSegment(active, nil, nil)
	}
	return err
}

// Roll seals the active segment, unless it is empty, so that retention and
// compaction can reach its records.
func (l *Log) Roll() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.wrap(l.roll())
}

// roll begins a new segment, unless the active one is empty. The old one is synced
// and its indexes are saved in the background. Writing must be held.
func (l *Log) roll() error {
	l.mu.Lock()
	old, end, err := l.active(), l.active().End(), l.writableLocked()
	l.mu.Unlock()
	if err != nil || end.Position == 0 {
		return err
	}
	if err := l.trimActive(); err != nil {
		return err
	}
	// With no checkpoint, recovery takes every segment but the last for synced.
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
	old.indexUnsaved, next.indexUnsaved = true, true
	l.segments, l.unsavedState, l.unsyncedNames = append(l.segments, next), l.stateLocked(), true
	l.scheduleSyncLocked()
	return nil
}

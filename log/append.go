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
	a := appendings.Get().(*appending)
	defer a.release()
	encoding := record.BatchOptions{Codec: opts.Codec, DefaultTime: time.Now(), MaxDecompressedBytes: opts.MaxDecompressedBytes}
	if a.batch, err = record.AppendBatch(a.batch, encoding, recs...); err != nil {
		return -1, l.wrap(err)
	}
	if opts.SyncRecords == 1 && len(a.batch) <= maxGroupedBatch {
		l.appendInGroup(a)
	} else {
		l.commit(a)
	}
	if a.err != nil {
		return -1, l.wrap(a.err)
	}
	return a.batch.BaseOffset(), nil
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
	original, repeats, err := l.producers.check(batch)
	if last := l.epochs.last(); epoch < last {
		err = fmt.Errorf("leader epoch %d is below the log's last, %d: %w", epoch, last, fs.ErrInvalid)
	}
	if refusal := l.writableLocked(); refusal != nil {
		err = refusal
	}
	l.mu.Unlock()
	if err == nil && !repeats {
		var owed *round
		owed, err = l.stampAndWrite(batch, epoch)
		l.startSync(owed)
		original = produced(batch)
	}
	if err != nil {
		return Appended{}, l.wrap(err)
	}
	return Appended{original.lastOffset - int64(original.offsetDelta), original.lastOffset, record.Time(original.timestamp), repeats}, nil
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
	next, epoch, err := l.active().Next, l.epochs.last(), l.writableLocked()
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
	owed, err := l.write(batches)
	l.startSync(owed)
	return l.wrap(err)
}

// stampAndWrite gives a batch its place at the end of the log, and writes it.
func (l *Log) stampAndWrite(batch record.Batch, epoch int32) (owed *round, err error) {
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
func (l *Log) write(batches []byte) (owed *round, err error) {
	for len(batches) > 0 && err == nil {
		l.mu.Lock()
		active, end := l.active(), l.active().Next
		n := active.room(batches, l.options())
		dirty := l.reuseDirtyLocked(active, n > 0)
		err = l.writableLocked()
		l.mu.Unlock()

		switch first := record.Batch(batches); {
		case err != nil:
			l.releaseDirty(dirty)
		case n > 0:
			var r *round
			overwrites := l.padded > 0 && !l.fragment
			if r, err = l.writeTo(active, dirty, batches[:n]); r != nil {
				owed = r
			} else if err != nil && overwrites {
				err = cmp.Or(l.disown(err), err)
			}
			batches = batches[n:]
		case first.LastOffset()-end > maxRelative:
			// Recovery takes a segment that leaves a gap for the sign of a lost one,
			// unless it lies below the recovery point.
			err = l.cut(first.BaseOffset(), false)
		default:
			err = l.roll()
		}
	}
	return owed, err
}

// room returns the length of the leading batches that belong in the segment.
func (s *segment) room(batches []byte, opts *Options) (n int) {
	firstTime := s.FirstTime
	for n < len(batches) {
		b := record.Batch(batches[n:])
		size := s.Size + int64(n)
		if firstTime == record.NoTimestamp {
			firstTime = b.MaxTimestamp()
		}
		if b.LastOffset()-s.base > maxRelative ||
			size > 0 && (size+int64(b.Size()) > opts.SegmentBytes || s.tooOld(firstTime, b.MaxTimestamp(), opts.SegmentAge)) {
			break
		}
		n += b.Size()
	}
	return n
}

// tooOld compares records with each other and not with the clock, so that loading
// old ones does not roll at every append.
func (s *segment) tooOld(first, latest int64, limit time.Duration) bool {
	switch {
	case limit == 0:
		return false
	case first == record.NoTimestamp || latest == record.NoTimestamp:
		return time.Since(s.opened) > limit
	}
	return latest-first > limit.Milliseconds()
}

// writeTo writes batches that fit the active segment, and then lets others see them.
func (l *Log) writeTo(active *segment, dirty *dirtyFile, batches []byte) (owed *round, err error) {
	if dirty == nil {
		if dirty, err = l.pool.openDirty(active); err != nil {
			return nil, err
		}
	}
	if err = l.trim(dirty); err == nil && len(batches) > 0 {
		if _, err = dirty.file.WriteAt(batches, active.Size); err != nil {
			l.fragment = true
			err = errors.Join(err, l.trim(dirty))
		} else {
			l.reserve(dirty, int64(len(batches)))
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
	if l.failure != nil || l.pool.starved.Load() > 0 {
		l.scheduleSyncLocked()
	}
	if err != nil || l.failure != nil {
		return nil, errors.Join(l.failure, err)
	}
	for rest := record.Batch(batches); len(rest) > 0; rest = rest[rest.Size():] {
		l.noteLocked(rest)
	}
	l.verified.add(time.Now(), active, active.Size-int64(len(batches)), active.end())
	active.unsaved = true
	return l.applyPolicyLocked(), nil
}

// noteLocked takes the header of a batch that is now at the end of the active segment.
func (l *Log) noteLocked(h record.Batch) {
	l.active().add(h, l.options().IndexIntervalBytes)
	l.size += int64(h.Size())
	l.epochs.note(h.LeaderEpoch(), max(h.BaseOffset(), l.start))
	if h.ProducerID() >= 0 {
		l.noteProducerLocked(h)
	}
}

// trim removes what a failed write left, which recovery would otherwise stop at. Any
// padding or reservation goes with it.
func (l *Log) trim(dirty *dirtyFile) error {
	if !l.fragment {
		return nil
	}
	err := dirty.file.Truncate(dirty.segment.Size)
	l.fragment, l.padded, l.reserved = err != nil, 0, 0
	return err
}

// trimActive makes the active segment's file end with its last batch, as it must before
// it is sealed or cut. The next sync makes that durable.
func (l *Log) trimActive() error {
	l.mu.Lock()
	active, err := l.active(), l.writableLocked()
	l.mu.Unlock()
	if l.fragment = l.fragment || l.padded > 0 || l.reserved > 0; err == nil && l.fragment {
		_, err = l.writeTo(active, nil, nil)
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
	old, end, err := l.active(), l.active().end(), l.writableLocked()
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
	next := l.newSegment(newOutline(end.Offset))
	if err := l.dir.create(next.name); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.verified.forget(old)
	old.unsaved, next.unsaved = true, true
	l.segments, l.unsavedState, l.newNames = append(l.segments, next), l.stateLocked(), true
	l.scheduleSyncLocked()
	return nil
}

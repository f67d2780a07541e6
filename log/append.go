package log

import (
	"fmt"
	"io/fs"
	"math"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/producerstate"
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
	if len(recs) == 0 {
		return l.EndOffset(), l.wrap(l.writable())
	}
	first, err = l.appendRecords(nil, recs)
	return first, l.wrap(err)
}

// appendRecords appends at least one record, if test is nil or passes.
func (l *Log) appendRecords(test *conditionTest, recs []Record) (first int64, err error) {
	opts := l.options()
	req := appendRequests.Get().(*appendRequest)
	defer req.release()
	req.test = test
	encoding := record.BatchOptions{Codec: opts.Codec, DefaultTime: time.Now(), MaxDecompressedBytes: opts.MaxDecompressedBytes}
	if req.batch, err = record.AppendBatch(req.batch, encoding, recs...); err != nil {
		return -1, err
	}
	if opts.SyncRecords == 1 && len(req.batch) <= maxGroupedBatch {
		l.appender.appendInGroup(req)
	} else {
		l.appender.writeAndAwaitSync(req)
	}
	if req.err != nil {
		return -1, req.err
	}
	l.helpKeyIndex()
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
// other batch may be stored damaged. After a crash, recovery may then cut the log at that batch.
func (l *Log) AppendValidated(batch record.Batch, epoch int32) (Appended, error) {
	return l.appendChecked(batch, epoch, producerstate.Rules{Verification: producerstate.Unguarded}, nil)
}

// appendChecked is a leader's append. test may be nil.
func (l *Log) appendChecked(batch record.Batch, epoch int32, rules producerstate.Rules, test *conditionTest) (Appended, error) {
	if err := batch.CheckLength(); err != nil {
		return Appended{}, l.wrap(err)
	}
	l.appender.mu.Lock()
	defer l.appender.mu.Unlock()
	if err := l.appender.admitProducer(batch); err != nil {
		return Appended{}, l.wrap(err)
	}
	l.mu.Lock()
	original, duplicate, err := l.mu.guard.Check(l.mu.producers, batch, rules)
	if err == nil && !duplicate {
		err = l.checkTransactionRoomLocked(batch)
	}
	if last := l.mu.epochs.Last(); epoch < last {
		err = fmt.Errorf("leader epoch %d is below the log's last, %d: %w", epoch, last, fs.ErrInvalid)
	}
	if unwritable := l.writableLocked(); unwritable != nil {
		err = unwritable
	}
	l.mu.Unlock()
	if err == nil && !duplicate && test != nil {
		err = test.decide()
	}
	if err == nil && !duplicate {
		_, err = l.appender.assignOffsetsAndWrite(batch, epoch)
		original = producerstate.BatchOf(batch)
	}
	if err == nil && batch.Transactional() {
		l.mu.Lock()
		l.mu.guard.Appended(batch, rules)
		l.mu.Unlock()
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
	l.appender.mu.Lock()
	defer l.appender.mu.Unlock()
	l.mu.Lock()
	next := l.mu.active().Next
	epoch := l.mu.epochs.Last()
	err := l.writableLocked()
	empty := l.mu.start == next && l.mu.active().Size == 0
	l.mu.guard.VoidAll()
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
		next = b.LastOffset() + 1
		epoch = b.LeaderEpoch()
		empty = false
	}
	_, err = l.appender.write(batches)
	return l.wrap(err)
}

// Roll seals the active segment, unless it is empty, so that retention and
// compaction can reach its records.
func (l *Log) Roll() error {
	l.appender.mu.Lock()
	defer l.appender.mu.Unlock()
	return l.wrap(l.appender.roll())
}

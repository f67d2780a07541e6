package log

import (
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/filecache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Test for these with [errors.Is]. Errors from the disk, such as
// [syscall.ENOSPC], and from package record are wrapped too, and an option or argument
// that makes no sense gives [io/fs.ErrInvalid].
var (
	// ErrClosed means that the log or its pool has been closed.
	ErrClosed = filecache.ErrClosed
	// ErrLocked means that another opener, in any process, has the directory.
	ErrLocked = vfs.ErrLocked
	// ErrReadOnly means that the log was opened with [Options.ReadOnly].
	ErrReadOnly = errors.New("opened read-only")
	// ErrOutOfRange comes as a [RangeError].
	ErrOutOfRange = errors.New("offset out of range")
	// ErrTruncated means that records which a reader has seen were since removed from
	// the end of the log. Others may have taken their offsets.
	ErrTruncated = errors.New("the log was truncated behind the reader")
	// ErrNotFound means that the log has no record at an offset, or none with a key.
	ErrNotFound = errors.New("record not found")
	// ErrConflict comes as a [ConflictError].
	ErrConflict = errors.New("the condition does not hold")
	// ErrOpenTransaction means that a [LastIs] depends on a transaction that has not ended.
	// Nothing was written, and the append can be tried again.
	ErrOpenTransaction = errors.New("a transaction is open")
	// ErrFull comes as a [FullError].
	ErrFull = errors.New("the log is full")
	// ErrCorrupt comes as a [CorruptError].
	ErrCorrupt = segment.ErrCorrupt
	// ErrCompactedDifferently means that [Log.Replace] refused a copy which could bring a
	// deleted key back. Another replica's copy may do. Otherwise the log must be filled anew.
	ErrCompactedDifferently = errors.New("the copy is compacted differently, and tombstones may have expired")
	// ErrFailed means that the disk may not hold what the log has written. The log
	// changes nothing more, and must be closed and opened again.
	ErrFailed = errors.New("the log has failed")
	// ErrNeedsRecovery means that a log cannot be opened with [Options.ReadOnly] yet. After a
	// crash, some of its records are only in its pool's write-ahead log. Opening the log
	// or the pool for writing puts them back, as does [Detach].
	ErrNeedsRecovery = errors.New("the log needs recovery")
	// ErrFormat means that a later release wrote the directory. It is left untouched.
	ErrFormat = brokerkit.ErrFormat
	// ErrOutOfOrderSequence means that a batch neither follows its producer's last
	// one nor repeats one of the last five.
	ErrOutOfOrderSequence = producerstate.ErrOutOfOrderSequence
	// ErrTooManyProducers means that a leader has no room to remember a new producer, since
	// all that it knows may yet retry, or has too many transactions open. Nothing was written.
	// The batch can be sent again later, and must be before that producer's next.
	ErrTooManyProducers = errors.New("too many idempotent producers")
	// ErrProducerEpoch means that the producer has since written in a later epoch.
	ErrProducerEpoch = producerstate.ErrProducerEpoch
	// ErrCoordinatorEpoch means that a marker is from a coordinator that has been replaced.
	ErrCoordinatorEpoch = producerstate.ErrCoordinatorEpoch
	// ErrTransactionState means that a batch would open a transaction without a valid
	// [Verification], or is outside the one that its producer has open.
	ErrTransactionState = producerstate.ErrTransactionState
)

// RangeError reports an offset outside the log. It matches [ErrOutOfRange].
type RangeError struct {
	Offset int64
	// Start and End are the lowest and highest offsets that were allowed.
	Start, End int64
}

// Error names the offset and both bounds.
func (e *RangeError) Error() string {
	return fmt.Sprintf("offset %d is outside the log, which runs from %d to %d", e.Offset, e.Start, e.End)
}

// Unwrap returns [ErrOutOfRange].
func (e *RangeError) Unwrap() error { return ErrOutOfRange }

// ConflictError reports an append that was refused, because its [Condition] did not hold. It
// matches [ErrConflict].
type ConflictError struct {
	// Expected is the condition's offset. Actual is the log's end, or the offset of the key's last
	// record, or -1 if the key is absent.
	Expected, Actual int64
	// DecidedBelow is an offset below which lie all the records that cause the conflict. A leader
	// must not report the conflict until its high watermark has reached that.
	DecidedBelow int64
}

// Error gives both offsets.
func (e *ConflictError) Error() string {
	switch {
	case e.Expected == -1:
		return fmt.Sprintf("%v: it expects the key to be absent, and the log has offset %d", ErrConflict, e.Actual)
	case e.Actual == -1:
		return fmt.Sprintf("%v: it expects offset %d, and the key is absent", ErrConflict, e.Expected)
	}
	return fmt.Sprintf("%v: it expects offset %d, and the log has %d", ErrConflict, e.Expected, e.Actual)
}

// Unwrap returns [ErrConflict].
func (e *ConflictError) Unwrap() error { return ErrConflict }

// FullError reports an append that was refused, because it would pass
// [Options.MaxBytes] and the records in its way are still wanted. It can be tried again
// once a [Bookmark] has moved on or records have been deleted. It matches [ErrFull].
type FullError struct {
	// Size is the log's, and Needed the append's, in bytes.
	Size, Needed, MaxBytes int64
}

// Error gives the log's size, its cap and what the append needs.
func (e *FullError) Error() string {
	return fmt.Sprintf("%v: it has %d bytes of %d, and the append needs %d", ErrFull, e.Size, e.MaxBytes, e.Needed)
}

// Unwrap returns [ErrFull].
func (e *FullError) Unwrap() error { return ErrFull }

// CorruptError reports damage to records that had been synced. Nothing is deleted
// because of it; [Log.Replace] undoes it, and [Repair] gets past it. It matches [ErrCorrupt].
type CorruptError struct {
	// File is empty if the damage is in a log that was read through a broker.
	File string
	// Position is the byte at which the damaged batch begins.
	Position int64
	Reason   string
	// Offsets are those that cannot be read. A read from Offsets.To goes on after the
	// damage. It is zero if they are not known, as when a log does not open.
	Offsets Span
	// GivenUp is set if [Repair] has dropped the records at Offsets.
	GivenUp bool
}

// Error names the file, the byte, the reason and any offsets.
func (e *CorruptError) Error() string {
	text := e.Reason
	if e.File != "" {
		text = fmt.Sprintf("%s is corrupt at byte %d: %s", e.File, e.Position, e.Reason)
	}
	if e.Offsets.From < e.Offsets.To {
		text += fmt.Sprintf("; offsets %d to %d cannot be read", e.Offsets.From, e.Offsets.To-1)
	}
	return text
}

// Unwrap returns [ErrCorrupt].
func (e *CorruptError) Unwrap() error { return ErrCorrupt }

func corrupt(file string, position int64, format string, args ...any) error {
	return &CorruptError{File: file, Position: position, Reason: fmt.Sprintf(format, args...)}
}

func newCorruptError(c segment.Corruption) *CorruptError {
	return &CorruptError{File: c.File, Position: c.Position, Reason: c.Reason, Offsets: Span(c.Offsets), GivenUp: c.GivenUp}
}

// scanError is the [segment.Scanner.NewError] of every scanner.
func scanError(c segment.Corruption) error { return newCorruptError(c) }

// wrap names a directory in an error, which may be nil.
func wrap(dir string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("log: %s: %w", dir, err)
}

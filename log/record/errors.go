package record

import (
	"errors"
	"fmt"
)

// Every error from this package matches exactly one of these. Each comment
// gives the code with which a Kafka broker answers.
var (
	// ErrCorrupt means damaged bytes: a wrong checksum, an impossible header,
	// or records that do not decompress. CORRUPT_MESSAGE.
	ErrCorrupt = errors.New("corrupt batch")
	// ErrInvalid means an undamaged batch that breaks a rule. INVALID_RECORD.
	ErrInvalid = errors.New("invalid batch")
	// ErrMagic means a message set from before Kafka 0.11. INVALID_RECORD.
	ErrMagic = errors.New("unsupported message format")
	// ErrTooLarge means that a batch is over a limit, as it is or once
	// decompressed. MESSAGE_TOO_LARGE.
	ErrTooLarge = errors.New("batch too large")
	// ErrTimestamp means a record's time is not allowed. INVALID_TIMESTAMP.
	ErrTimestamp = errors.New("invalid timestamp")
	// ErrCodec means an unknown compression codec. UNSUPPORTED_COMPRESSION_TYPE.
	ErrCodec = errors.New("unsupported codec")
)

// ErrIncomplete is the kind of [ErrCorrupt] in which the data ends before the
// batch does. Reading more may cure it.
var ErrIncomplete = fmt.Errorf("%w: cut short", ErrCorrupt)

func errorf(kind error, format string, args ...any) error {
	return fmt.Errorf("record: %w: %s", kind, fmt.Sprintf(format, args...))
}

// RejectedError names the records for which [Validate] refused a well-formed
// batch (KIP-467). It matches [ErrTimestamp] if any has a bad time, and
// [ErrInvalid] otherwise.
type RejectedError struct {
	// Records is in batch order, and stops after the first 1,000.
	Records []Rejection
	kind    error
}

// Rejection says why one record was refused.
type Rejection struct {
	Index  int32 // within the batch
	Reason string
}

const maxRejections = 1000

// Error gives the reason for the first record that was refused.
func (e *RejectedError) Error() string {
	text := fmt.Sprintf("record: %v", e.kind)
	if len(e.Records) > 0 {
		text += fmt.Sprintf(": record %d %s", e.Records[0].Index, e.Records[0].Reason)
	}
	if len(e.Records) > 1 {
		text += ", and others were refused too"
	}
	return text
}

// Unwrap returns [ErrTimestamp] or [ErrInvalid].
func (e *RejectedError) Unwrap() error { return e.kind }

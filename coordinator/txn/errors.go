package txn

import (
	"errors"

	"github.com/brokerkit/brokerkit/internal/shard"
	core "github.com/brokerkit/brokerkit/internal/txncore"
)

// After these errors, find the id's coordinator again and repeat the request. See [Retriable].
var (
	// ErrNotCoordinator means that the id's partition is not loaded here.
	ErrNotCoordinator = errors.New("txn: not the coordinator of this transactional id")
	// ErrLoading means that the partition's journal is still being replayed, or that
	// [Options.NewProducerID] has failed.
	ErrLoading = errors.New("txn: still loading this transactional id")
	// ErrUnavailable means that the journal refused a write, or did not commit it or confirm the
	// coordinator in time. The request may yet take effect.
	ErrUnavailable = shard.ErrUnavailable
	// ErrConcurrent means that the request waited a second for the last transaction's markers.
	ErrConcurrent = core.ErrConcurrent
)

// Repeating the request does not help with these errors.
var (
	// ErrFenced means that the producer's epoch has ended: another producer has the id, or the
	// transaction timed out.
	ErrFenced = core.ErrFenced
	// ErrProducerIDMismatch means that the transactional id is unknown, has expired, or has
	// another producer id.
	ErrProducerIDMismatch = core.ErrProducerIDMismatch
	// ErrInvalidState means that there is nothing to end, or that it ended the other way.
	ErrInvalidState = core.ErrInvalidState
	// ErrNotAdded means that a partition is not in the producer's ongoing transaction.
	ErrNotAdded = core.ErrNotAdded
	// ErrInvalidID means that the transactional id is empty or too long to store.
	ErrInvalidID = core.ErrInvalidID
	// ErrInvalidTimeout means that the timeout is under a millisecond or over [Options.MaxTimeout].
	ErrInvalidTimeout = core.ErrInvalidTimeout
	// ErrLimit means that the request would exceed a limit of [Options].
	ErrLimit = core.ErrLimit
	// ErrNotFound means that there is no such transactional id to describe.
	ErrNotFound = core.ErrNotFound
	// ErrUnknownPartition means that a partition does not exist.
	ErrUnknownPartition = core.ErrUnknownPartition
)

// Retriable reports whether a request that failed with err may succeed if it is repeated.
func Retriable(err error) bool {
	return errors.Is(err, ErrNotCoordinator) || errors.Is(err, ErrLoading) ||
		errors.Is(err, ErrUnavailable) || errors.Is(err, ErrConcurrent)
}

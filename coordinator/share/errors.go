package share

import (
	"errors"

	"github.com/brokerkit/brokerkit/internal/shard"
	core "github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// After these errors, find the key's coordinator again and repeat the request. See [Retriable].
var (
	// ErrNotCoordinator means that the key's partition is not loaded here.
	ErrNotCoordinator = errors.New("share: not the coordinator of this share partition")
	// ErrLoading means that the partition's journal is still being replayed.
	ErrLoading = errors.New("share: still loading this share partition")
	// ErrUnavailable means that the journal refused a write, or did not commit it or confirm the
	// coordinator in time. The request may yet take effect.
	ErrUnavailable = shard.ErrUnavailable
)

// Repeating the request does not help with these errors.
var (
	// ErrFencedLeader means that a leader with a higher epoch has read the state.
	ErrFencedLeader = core.ErrFencedLeader
	// ErrFencedState means that the state has another state epoch. A leader must read it again.
	ErrFencedState = core.ErrFencedState
	// ErrNotRead means that a leader writes a state that it has not read. It wraps [ErrFencedState].
	ErrNotRead = core.ErrNotRead
	// ErrUninitialized means that the key has no state: it has had none, or it has been deleted.
	ErrUninitialized = core.ErrUninitialized
	// ErrUnknownPartition means that the topic or the partition does not exist.
	ErrUnknownPartition = core.ErrUnknownPartition
	// ErrInvalid means that a field of the request is out of range.
	ErrInvalid = core.ErrInvalid
	// ErrLimit means that the request would exceed a limit of [Options], or [MaxRanges].
	ErrLimit = core.ErrLimit
)

// Retriable reports whether a request that failed with err may succeed if it is repeated.
func Retriable(err error) bool {
	return errors.Is(err, ErrNotCoordinator) || errors.Is(err, ErrLoading) || errors.Is(err, ErrUnavailable)
}

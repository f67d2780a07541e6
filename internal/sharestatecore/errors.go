package sharestatecore

import (
	"errors"
	"fmt"
)

// Package share exports these errors, and explains them.
var (
	ErrFencedLeader     = errors.New("share: the partition has a newer leader")
	ErrFencedState      = errors.New("share: the share partition has been reset")
	ErrNotRead          = fmt.Errorf("%w, or this leader has not read it", ErrFencedState)
	ErrUninitialized    = errors.New("share: the share partition is not initialized")
	ErrUnknownPartition = errors.New("share: no such partition")
	ErrInvalid          = errors.New("share: invalid request")
	ErrLimit            = errors.New("share: a limit is reached")
)

//go:build !linux

package proc

import (
	"errors"
	"time"
)

// CPU needs Linux.
func (*Process) CPU() (time.Duration, error) { return 0, errors.ErrUnsupported }

// Resident needs Linux.
func (*Process) Resident() (int64, error) { return 0, errors.ErrUnsupported }

// Freeze needs Linux.
func (*Process) Freeze() error { return errors.ErrUnsupported }

// Thaw needs Linux.
func (*Process) Thaw() error { return errors.ErrUnsupported }

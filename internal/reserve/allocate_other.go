//go:build !linux && !windows

package reserve

import (
	"errors"
	"os"
)

func preallocateOS(*os.File, int64) error { return errors.ErrUnsupported }

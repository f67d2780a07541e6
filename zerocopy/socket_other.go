//go:build !linux

package zerocopy

import (
	"errors"
	"io"
)

// socket never attaches on this system, so every region is copied.
type socket struct{}

func (*socket) attach(io.Writer, io.ReaderAt) bool   { return false }
func (*socket) detach()                              {}
func (*socket) Write([]byte) (int, error)            { return 0, errors.ErrUnsupported }
func (*socket) sendfile(int64, int64) (int64, error) { return 0, errors.ErrUnsupported }

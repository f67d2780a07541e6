package vfs

import (
	"errors"
	"io/fs"
	"math"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestIsFullKnowsEachErrorOfTheSystem(t *testing.T) {
	for _, full := range append([]error{syscall.ENOSPC, syscall.EDQUOT}, fullErrors...) {
		require.True(t, IsFull(errors.Join(fs.ErrClosed, &fs.PathError{Op: "write", Err: full})), full)
	}
	require.False(t, IsFull(nil))
	require.False(t, IsFull(syscall.EIO))
}

func TestMemReportsItsSpace(t *testing.T) {
	disk := NewMem()
	require.NoError(t, ReplaceFile(disk, "a", make([]byte, 30)))
	for capacity, want := range map[int64]Space{-1: {math.MaxInt64, math.MaxInt64}, 100: {100, 70}, 10: {10, 0}} {
		space, err := disk.SetCapacity(capacity).Space(".")
		require.NoError(t, err)
		require.Equal(t, want, space)
	}
}

package vfs_test

import (
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// withFailingSyncs makes a call on a thread of its own, to which the kernel answers every
// fsync and fdatasync with EIO. The thread ends with the call.
func withFailingSyncs(t *testing.T, call func() error) (err error) {
	t.Helper()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the number of the system call
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FSYNC, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EIO)},
	}
	setUp := make(chan error)
	go func() {
		runtime.LockOSThread()
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		refusal := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
			refusal = errno
		}
		err = call()
		setUp <- refusal
	}()
	require.NoError(t, <-setUp)
	return err
}

// No test on the disk in memory can tell whether the real one asks the kernel.
func TestSyncsReachTheKernelAndReportItsErrors(t *testing.T) {
	disk, dir := vfs.OS(), t.TempDir()
	f, err := disk.Open(filepath.Join(dir, "f"), os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	defer f.Close()
	require.ErrorIs(t, withFailingSyncs(t, f.Sync), syscall.EIO)
	require.ErrorIs(t, withFailingSyncs(t, func() error { return disk.SyncDir(dir) }), syscall.EIO)
	require.NoError(t, f.Sync())
}

package filecache

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// descriptorWait is how long a pool waits for the process to have a descriptor to spare.
const descriptorWait = 10 * time.Second

// RetryFS is a disk that waits out a shortage of descriptors (EMFILE or ENFILE). Syncing a
// directory or the checkpoint takes a descriptor, at points where an error would fail the log
// although nothing is wrong with the disk.
type RetryFS struct {
	vfs.FS
	// files has the pool's idle descriptors, which are given up first.
	files *Cache[vfs.File]
	// shortage is nil unless there is one. All calls share one wait, so that Close stays
	// bounded however many files it has to write.
	shortage atomic.Pointer[shortage]
}

// shortage is when calls were first and last refused a descriptor.
type shortage struct{ began, lastSeen time.Time }

// NewRetryFS wraps a disk. When descriptors run out, it closes the idle entries of files.
func NewRetryFS(disk vfs.FS, files *Cache[vfs.File]) *RetryFS {
	return &RetryFS{FS: disk, files: files}
}

// Open implements [vfs.FS].
func (r *RetryFS) Open(name string, flag int) (f vfs.File, err error) {
	err = r.retry(func() (err error) {
		f, err = r.FS.Open(name, flag)
		return err
	})
	return f, err
}

// List implements [vfs.FS].
func (r *RetryFS) List(dir string) (names []string, err error) {
	err = r.retry(func() (err error) {
		names, err = r.FS.List(dir)
		return err
	})
	return names, err
}

// SyncDir implements [vfs.FS].
func (r *RetryFS) SyncDir(dir string) error {
	return r.retry(func() error { return r.FS.SyncDir(dir) })
}

// retry repeats a call while it lacks a descriptor. It closes idle files first, and once there are
// none waits up to descriptorWait.
func (r *RetryFS) retry(call func() error) error {
	const longestPause = 100 * time.Millisecond
	var began time.Time
	for pause := time.Millisecond; ; {
		err := call()
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
			r.shortage.Store(nil)
			return err
		}
		if r.files.closeOldestIdle() {
			continue
		}
		if since := r.noteShortage(); began.IsZero() {
			began = since
		}
		if time.Since(began) >= descriptorWait {
			return err
		}
		time.Sleep(pause)
		pause = min(2*pause, longestPause)
	}
}

// noteShortage records a refusal, and returns when the shortage began. A shortage that no call has
// met for descriptorWait is taken to have ended.
func (r *RetryFS) noteShortage() time.Time {
	now := time.Now()
	s := shortage{began: now, lastSeen: now}
	if earlier := r.shortage.Load(); earlier != nil && now.Sub(earlier.lastSeen) < descriptorWait {
		s.began = earlier.began
	}
	r.shortage.Store(&s)
	return s.began
}

// Locked implements [vfs.LockProber].
func (r *RetryFS) Locked(name string) (held bool, err error) {
	prober, ok := r.FS.(vfs.LockProber)
	if !ok {
		return false, errors.ErrUnsupported
	}
	err = r.retry(func() (err error) {
		held, err = prober.Locked(name)
		return err
	})
	return held, err
}

// Space implements [vfs.SpaceReporter].
func (r *RetryFS) Space(dir string) (vfs.Space, error) {
	reporter, ok := r.FS.(vfs.SpaceReporter)
	if !ok {
		return vfs.Space{}, errors.ErrUnsupported
	}
	return reporter.Space(dir)
}

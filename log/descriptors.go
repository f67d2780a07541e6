package log

import (
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// descriptorWait is how long a pool waits for the process to have a descriptor to spare.
const descriptorWait = 10 * time.Second

// patientFS outlasts a shortage of descriptors. Syncing a directory or the checkpoint takes
// one, at points where an error would fail the log although nothing is wrong with the disk.
type patientFS struct {
	vfs.FS
	// files has the pool's idle descriptors, which are given up first.
	files *cache[vfs.File]
	// shortage is nil unless there is one. All calls share one wait, so that Close stays
	// bounded however many files it has to write.
	shortage atomic.Pointer[shortage]
}

// shortage is when calls were first and last refused a descriptor.
type shortage struct{ began, met time.Time }

func (p *patientFS) Open(name string, flag int) (f vfs.File, err error) {
	err = p.retry(func() (err error) {
		f, err = p.FS.Open(name, flag)
		return err
	})
	return f, err
}

func (p *patientFS) List(dir string) (names []string, err error) {
	err = p.retry(func() (err error) {
		names, err = p.FS.List(dir)
		return err
	})
	return names, err
}

func (p *patientFS) SyncDir(dir string) error {
	return p.retry(func() error { return p.FS.SyncDir(dir) })
}

func (p *patientFS) retry(call func() error) error {
	const longestPause = 100 * time.Millisecond
	var began time.Time
	for pause := time.Millisecond; ; {
		err := call()
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
			p.shortage.Store(nil)
			return err
		}
		if p.files.shed() {
			continue
		}
		if since := p.noteShortage(); began.IsZero() {
			began = since
		}
		if time.Since(began) >= descriptorWait {
			return err
		}
		time.Sleep(pause)
		pause = min(2*pause, longestPause)
	}
}

// noteShortage returns when the shortage began. One that no call has met for a whole wait
// is taken to have ended.
func (p *patientFS) noteShortage() time.Time {
	now := time.Now()
	s := shortage{began: now, met: now}
	if earlier := p.shortage.Load(); earlier != nil && now.Sub(earlier.met) < descriptorWait {
		s.began = earlier.began
	}
	p.shortage.Store(&s)
	return s.began
}

package segment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// A sector that the disk cannot read fails every read of its page with EIO. In place of that page a
// scanner is given filler bytes that make any batch invalid. The batches on the page are then
// located, reported and replaced as any other damage is, and writing the whole page again makes the
// disk remap the sector. If no other page of the file can be read either, the disk is taken to have
// failed, and the EIO is returned.
const (
	pageSize = 4 << 10
	// maxUnreadablePages is how many one file may have before its disk counts as failed.
	maxUnreadablePages = 1024
	// badPagePeriod is how long a page counts as unreadable before it is tried again.
	badPagePeriod = time.Minute
)

// UnreadablePages remembers a file's bad pages for badPagePeriod, since a disk can take seconds to
// give up on one, and locating damage reads it many times. The zero value is ready to use.
type UnreadablePages struct {
	// found is set once there has been one.
	found atomic.Bool

	mu sync.Mutex
	// failedAt is by the position at which the page begins.
	failedAt map[int64]time.Time
}

// sizedFile is what [UnreadablePages] needs of a file.
type sizedFile interface {
	io.ReaderAt
	Stat() (fs.FileInfo, error)
}

// ReadAt is f.ReadAt, with bad pages filled in.
func (u *UnreadablePages) ReadAt(f sizedFile, p []byte, off int64) (int, error) {
	if _, known := u.FirstIn(off, off+int64(len(p))); !known {
		n, err := f.ReadAt(p, off)
		if !errors.Is(err, syscall.EIO) {
			return n, err
		}
	}
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	end := min(off+int64(len(p)), info.Size())
	for at := off; at < end; {
		next := min(pageOf(at)+pageSize, end)
		if n, err := u.readPage(f, p[at-off:next-off], at, info.Size()); err != nil {
			return int(at-off) + n, err
		}
		at = next
	}
	if n := int(max(end-off, 0)); n < len(p) {
		return n, io.EOF
	}
	return len(p), nil
}

// readPage reads part of one page.
func (u *UnreadablePages) readPage(f sizedFile, p []byte, off, size int64) (int, error) {
	if _, known := u.FirstIn(off, off+1); !known {
		n, err := f.ReadAt(p, off)
		if !errors.Is(err, syscall.EIO) || !readsElsewhere(f, off, size) || !u.add(off) {
			return n, err
		}
	}
	// The top bit makes an offset or a length negative. Zeros could pass for padding or a value.
	for i := range p {
		p[i] = 0x80 | byte(off+int64(i))
	}
	return len(p), nil
}

// readsElsewhere reports whether the first, last or middle page of a file can be read. It leaves
// out the page that holds position.
func readsElsewhere(f io.ReaderAt, position, size int64) bool {
	for _, at := range []int64{0, size - 1, size / 2} {
		if pageOf(at) == pageOf(position) {
			continue
		}
		if n, _ := f.ReadAt(make([]byte, 1), at); n == 1 {
			return true
		}
	}
	return false
}

func pageOf(position int64) int64 { return position - position%pageSize }

// add records the bad page that holds a position. It reports false if there are too many.
func (u *UnreadablePages) add(position int64) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.failedAt, func(_ int64, at time.Time) bool { return time.Since(at) >= badPagePeriod })
	if len(u.failedAt) >= maxUnreadablePages {
		return false
	}
	if u.failedAt == nil {
		u.failedAt = map[int64]time.Time{}
	}
	u.failedAt[pageOf(position)] = time.Now()
	u.found.Store(true)
	return true
}

// FirstIn returns the first bad page that has a byte from one position to just below another.
func (u *UnreadablePages) FirstIn(from, to int64) (page int64, known bool) {
	if !u.found.Load() {
		return 0, false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for page := pageOf(from); page < to; page += pageSize {
		if at, failed := u.failedAt[page]; failed && time.Since(at) < badPagePeriod {
			return page, true
		}
	}
	return 0, false
}

// Forget has the pages from one position to just below another read again.
func (u *UnreadablePages) Forget(from, to int64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.failedAt, func(page int64, _ time.Time) bool { return page >= pageOf(from) && page < to })
}

// Explain returns the hole with a bad page as its reason, if it has one.
func (u *UnreadablePages) Explain(h Hole) Hole {
	if page, known := u.FirstIn(h.Position, h.EndPosition); known {
		h.Reason = UnreadableReason(page)
	}
	return h
}

// UnreadableReason describes the bad page that begins at a position.
func UnreadableReason(page int64) string {
	return fmt.Sprintf("the disk cannot read bytes %d to %d: %v", page, page+pageSize-1, syscall.EIO)
}

// filledFile reads a file with its bad pages filled in.
type filledFile struct {
	file       sizedFile
	unreadable UnreadablePages
}

// FillBadPages returns a reader of a file that fills in the pages that the disk cannot read.
func FillBadPages(f vfs.File) io.ReaderAt { return &filledFile{file: f} }

func (f *filledFile) ReadAt(p []byte, off int64) (int, error) {
	return f.unreadable.ReadAt(f.file, p, off)
}

package log

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Above the recovery point, damage to an acknowledged batch looks the same as a write that a
// crash tore. So whatever recovery cuts, unless it is all zeros, is first copied to
// OFFSET.N.torn, where OFFSET is the log's new end and N counts up.
const (
	extTorn = ".torn"
	// A log always keeps its latest copy. It keeps earlier ones while all together are within these
	// limits.
	maxTornFiles = 8
	maxTornBytes = 64 << 20
	// maxTornInMemory is how much is held in memory if the disk has no room for the copy until the
	// tail is cut off.
	maxTornInMemory = 16 << 20
)

// tornPart is the bytes of one segment that are to be cut.
type tornPart struct {
	name     string
	from, to int64
}

// cutTornTail drops what follows a segment's last valid batch, later segments included. Padding
// alone is not reported.
func (ld *loader) cutTornTail(s *logSegment, size int64, later []int64) error {
	if ld.log.readOnly {
		return nil
	}
	if err := ld.prepareToModify(); err != nil {
		return err
	}
	parts := []tornPart{{s.name, s.Size, size}}
	total := size - s.Size
	for _, base := range later {
		name := ld.dir.File(base, segment.ExtLog)
		info, err := ld.dir.FS.Stat(name)
		if err != nil {
			return err
		}
		parts = append(parts, tornPart{name, 0, info.Size()})
		total += info.Size()
	}
	var found nonZeroFinder
	if err := ld.dir.copyParts(&found, parts, total); err != nil && !errors.Is(err, errNonZero) {
		return err
	}
	if found || total > segment.MaxPadding || len(later) > 0 {
		ld.recovery.TornFile = s.name
		ld.recovery.TornPosition = s.Size
		ld.recovery.TornBytes = total
	}
	cut := func() error { return ld.removeTail(s, later) }
	if !found {
		return cut()
	}
	return ld.keepTornTail(s.Next, parts, cut)
}

func (ld *loader) removeTail(s *logSegment, later []int64) error {
	for _, base := range later {
		if err := ld.dir.RemoveSegment(base); err != nil {
			return err
		}
	}
	f, err := s.file.Acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	return f.Truncate(s.Size)
}

// keepTornTail copies the parts and then cuts them. On a full disk it cuts first, and keeps
// what fits in the room that this makes.
func (ld *loader) keepTornTail(offset int64, parts []tornPart, cut func() error) error {
	earlier := ld.tornCopies()
	r := &ld.recovery
	next := tornCopy{offset, 1}
	if len(earlier) > 0 {
		next.number = earlier[0].number + 1
	}
	name := next.name(ld.dir)
	kept, err := ld.dir.writeTornCopy(name, func(w io.Writer) error { return ld.dir.copyParts(w, parts, r.TornBytes) })
	if err != nil {
		_ = ld.dir.FS.Remove(name) // a part of the copy does no harm
	}
	switch {
	case err == nil:
		err = cut()
	case vfs.IsFull(err):
		var carried bytes.Buffer
		if err := ld.dir.copyParts(&carried, parts, maxTornInMemory); err != nil {
			return err
		}
		if err := cut(); err != nil {
			return err
		}
		kept, err = ld.dir.writeTornCopy(name, func(w io.Writer) error {
			_, err := carried.WriteTo(w)
			return err
		})
		ld.log.warn("could not keep all of a torn tail", err)
		err = nil
	}
	if err != nil {
		return fmt.Errorf("keep a torn tail: %w", err)
	}
	if kept == 0 {
		_ = ld.dir.FS.Remove(name) // it is empty, if it is there
		return nil
	}
	r.TornCopy = name
	r.TornCopyBytes = kept
	ld.pruneTornCopies(earlier, kept)
	return nil
}

// writeTornCopy durably writes a new file, and returns its length even after an error.
func (d directory) writeTornCopy(name string, write func(io.Writer) error) (int64, error) {
	f, err := d.FS.Open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return 0, err
	}
	w := io.NewOffsetWriter(f, 0)
	err = errors.Join(write(w), f.Sync(), f.Close(), d.Sync())
	length, _ := w.Seek(0, io.SeekCurrent) // which cannot fail
	return length, err
}

// copyParts writes the parts end to end, up to a limit.
func (d directory) copyParts(w io.Writer, parts []tornPart, limit int64) error {
	for _, part := range parts {
		f, err := d.FS.Open(part.name, os.O_RDONLY)
		if err != nil {
			return err
		}
		n, err := io.Copy(w, io.NewSectionReader(f, part.from, min(part.to-part.from, limit)))
		if err = errors.Join(err, f.Close()); err != nil {
			return err
		}
		limit -= n
	}
	return nil
}

// nonZeroFinder is a writer that stops at the first bytes that are not zeros.
type nonZeroFinder bool

var errNonZero = errors.New("a byte is not zero")

func (f *nonZeroFinder) Write(p []byte) (int, error) {
	if bytes.Count(p, []byte{0}) < len(p) {
		*f = true
		return 0, errNonZero
	}
	return len(p), nil
}

type tornCopy struct{ offset, number int64 }

func (c tornCopy) name(d directory) string {
	return d.File(c.offset, fmt.Sprintf(".%d%s", c.number, extTorn))
}

// tornCopies returns those in the directory, latest first.
func (ld *loader) tornCopies() (all []tornCopy) {
	for ext, offsets := range ld.files {
		digits, torn := strings.CutSuffix(ext, extTorn)
		number, err := strconv.ParseUint(strings.TrimPrefix(digits, "."), 10, 62)
		for _, offset := range offsets {
			if torn && err == nil {
				all = append(all, tornCopy{offset, int64(number)})
			}
		}
	}
	slices.SortFunc(all, func(a, b tornCopy) int { return cmp.Compare(b.number, a.number) })
	return all
}

// pruneTornCopies removes the earlier copies that do not fit beside a new one of that size.
func (ld *loader) pruneTornCopies(earlier []tornCopy, size int64) {
	for i, c := range earlier {
		name := c.name(ld.dir)
		info, err := ld.dir.FS.Stat(name)
		if err == nil {
			size += info.Size()
			if i+1 < maxTornFiles && size <= maxTornBytes {
				continue
			}
			err = ld.dir.FS.Remove(name)
		}
		if err == nil {
			ld.log.pool.opts.Logger.Warn("removed the copy of an earlier torn tail", "file", name, "bytes", info.Size())
		}
		ld.log.warn("could not remove the copy of an earlier torn tail", err)
	}
}

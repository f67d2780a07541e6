package log

import (
	"fmt"
	"hash/crc32"
	"io"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// Dirty files.
//
// If the kernel fails to write a file back, it reports that to the next sync. But once no process has
// the file open, it may drop the file from its cache and forget the error. So a segment stays open
// from a write until its sync, as long as such files take at most a quarter of the pool's
// descriptors. The rest are for whichever files are busiest.
//
// Past that, a segment may be closed while it is dirty. If it was, its sync reads back what was
// written, and compares a checksum. If the kernel has kept the file, the sync reports any error. If it
// has not, the bytes come from the disk, and show what was lost.

// dirtyFile is a segment that has been written since its last sync began.
type dirtyFile struct {
	segment *logSegment
	// held is set if the file is kept open.
	held bool
	// Otherwise, sum is the checksum of the batches that were written, from one position to another.
	from, to int64
	sum      uint32
	// loads is how often the file had been opened at the first of them.
	loads uint64
}

// heldFiles counts the dirty files that a pool keeps open.
type heldFiles struct{ count atomic.Int64 }

// markDirtyLocked notes a change to the active segment, whose file the caller has acquired. batches
// were written at its end, and are not yet counted in its size.
func (sy *syncer) markDirtyLocked(s *logSegment, batches []byte) {
	l := sy.log
	if n := len(l.mu.dirty); n == 0 || l.mu.dirty[n-1].segment != s {
		l.mu.dirty = append(l.mu.dirty, dirtyFile{segment: s, held: l.pool.hold(s), from: s.Size, to: s.Size, loads: s.file.Loads()})
	}
	if d := &l.mu.dirty[len(l.mu.dirty)-1]; !d.held {
		d.to += int64(len(batches))
		d.sum = segment.ExtendChecksum(d.sum, batches)
	}
}

// hold keeps an acquired file open, and reports false if the budget does not allow that.
func (p *Pool) hold(s *logSegment) bool {
	if p.heldFiles.count.Add(1) <= int64(p.opts.MaxOpenFiles+3)/4 {
		if _, err := s.file.Acquire(); err == nil {
			return true
		}
	}
	p.heldFiles.count.Add(-1)
	return false
}

// release lets a dirty file be closed.
func (p *Pool) release(d dirtyFile) {
	if d.held {
		d.segment.file.Release()
		p.heldFiles.count.Add(-1)
	}
}

// sync makes the file durable.
func (d dirtyFile) sync() error {
	f, err := d.segment.acquireFlushed()
	if err != nil {
		return err
	}
	defer d.segment.file.Release()
	if err := f.Sync(); err != nil || d.held || d.segment.file.Loads() == d.loads {
		return err
	}
	buffer := verifyBuffers.Get().(*[verifyWindow]byte)
	defer verifyBuffers.Put(buffer)
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	if _, err := io.CopyBuffer(sum, io.NewSectionReader(f, d.from, d.to-d.from), buffer[:]); err != nil {
		return err
	}
	if sum.Sum32() != d.sum {
		return fmt.Errorf("%s does not hold what was written from byte %d to %d", d.segment.name, d.from, d.to)
	}
	return nil
}

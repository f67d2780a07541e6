package log

import (
	"errors"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// upset is a link in the chain of changes that readers must notice: a cut, a new
// start, or closing. A reader holds the last link that it has seen.
type upset struct {
	// cutAt is the offset from which records may have been replaced, or noBound.
	cutAt int64
	next  atomic.Pointer[upset]
}

func (l *Log) upsetLocked(cutAt int64) {
	u := &upset{cutAt: cutAt}
	l.latest.Swap(u).next.Store(u)
	l.wakeReadersLocked()
}

func (l *Log) wakeReadersLocked() {
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

// since returns the latest link, and the lowest cut among those after u.
func (u *upset) since() (latest *upset, cutAt int64) {
	cutAt = noBound
	for next := u.next.Load(); next != nil; next = u.next.Load() {
		u, cutAt = next, min(cutAt, next.cutAt)
	}
	return u, cutAt
}

// lockToRead takes mu once the segments may be pinned. After an error it is not held.
func (l *Log) lockToRead() error {
	l.mu.Lock()
	for l.rebuilding != nil {
		done := l.rebuilding
		l.mu.Unlock()
		<-done
		l.mu.Lock()
	}
	if l.closed || l.unloaded {
		defer l.mu.Unlock()
		if l.closed {
			return ErrClosed
		}
		return l.failure
	}
	return nil
}

// pin returns the segment that holds an offset, or would.
func (l *Log) pin(offset int64) (view, error) {
	if err := l.lockToRead(); err != nil {
		return view{}, err
	}
	defer l.mu.Unlock()
	if err := l.checkRange(offset); err != nil {
		return view{}, err
	}
	return l.pinLocked(l.find(offset)), nil
}

func (l *Log) pinLocked(i int) view {
	s := l.segments[i]
	s.pins.Add(1)
	return view{
		outline: s.outline, log: l, segment: s, inMemory: s.inMemory, fresh: s.unsaved, inner: s.base > l.start,
		limit: l.limit(i), epochs: attested{l.epochs, Span{l.start, s.Next}},
	}
}

// steadily runs a read again until no cut has come in the middle of it.
func (l *Log) steadily(read func() error) error {
	for {
		seen := l.latest.Load()
		err := read()
		if errors.Is(err, ErrCorrupt) {
			_ = l.refresh() // A writer elsewhere may have cut the file. If not, err stands.
		}
		if _, cutAt := seen.since(); cutAt == noBound {
			return l.wrap(err)
		}
	}
}

// Read returns, as a region of one file, the batches from the first that reaches
// offset from to the last that ends before offset limit. They are whole, so the first
// may begin before from. They fit in maxBytes, except that with atLeastOne the first
// is returned whatever its size. The next read should begin at next.
//
// The region stays readable, even if its records are deleted, until the caller closes
// it; only a truncation inside it makes it fail. Its checksums are not verified.
func (l *Log) Read(from, limit int64, maxBytes int, atLeastOne bool) (region zerocopy.Region, next int64, err error) {
	buffer := buffers.Get().(*[]byte)
	defer releaseBuffer(buffer)
	if cap(*buffer) < seekWindow {
		*buffer = make([]byte, seekWindow)
	}
	err = l.steadily(func() error {
		region.Close()
		region, next, err = l.read(from, limit, min(int64(maxBytes), maxRelative), atLeastOne, *buffer)
		return err
	})
	return region, next, err
}

func (l *Log) read(from, limit, maxBytes int64, atLeastOne bool, buffer []byte) (zerocopy.Region, int64, error) {
	for {
		v, err := l.pin(from)
		if err != nil || from >= min(limit, v.limit) {
			v.close()
			return zerocopy.Region{}, from, err
		}
		scan, h, err := v.scanFrom(from, seekWindow, buffer)
		if h == nil && err == nil { // compaction has removed the rest of this segment
			from = min(v.limit, limit)
			v.close()
			continue
		}
		if err == nil && atLeastOne {
			maxBytes = max(maxBytes, int64(h.Size()))
		}
		if err != nil || h.LastOffset() >= limit || int64(h.Size()) > maxBytes {
			v.close()
			return zerocopy.Region{}, from, err
		}
		begin := scan.position
		end, err := v.furthest(&scan, limit, begin+maxBytes)
		if err != nil {
			v.close()
			return zerocopy.Region{}, from, err
		}
		return zerocopy.NewRegion(v.segment, begin, end.Position-begin, v.segment.unpinFunc), min(end.Offset, limit), nil
	}
}

// furthest moves a scanner past the batches that end before an offset and by a position.
// It looks at the last of them, since a receiver can judge each batch's offset and epoch
// only by the one that follows.
func (v *view) furthest(scan *scanner, offset, position int64) (mark, error) {
	if v.fresh && v.Next <= offset && v.Size <= position {
		return v.end(), nil
	}
	at, _, err := v.seek(offset-1, position)
	if err != nil {
		return mark{}, err
	}
	if at.position > scan.position {
		scan.position, scan.next, scan.landing = at.position, v.base+at.relative, true
	}
	for {
		h, err := scan.header()
		switch {
		case h == nil:
			return v.end(), err
		case h.LastOffset() >= offset || scan.position+int64(h.Size()) > position:
			return mark{v.base, scan.position, h.BaseOffset()}, nil
		}
		scan.skip(h)
	}
}

// Verify reads the batches that hold the offsets from one to just below another, and
// returns a [CorruptError] if any is damaged. Besides the checksum, it holds each batch's
// offsets to its neighbours', and its leader epoch to the log's table.
func (l *Log) Verify(from, limit int64) error {
	c := l.newCursor(from, limit)
	defer c.release()
	return l.wrap(c.each(func(record.Batch) (bool, error) { return true, nil }))
}

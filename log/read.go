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

// steadily runs a read again until no cut has come in the middle of it, and any damage
// that it meets has been located.
func (l *Log) steadily(read func() error) error {
	for retried := false; ; {
		seen := l.latest.Load()
		err := read()
		if errors.Is(err, ErrCorrupt) {
			_ = l.refresh() // A writer elsewhere may have cut the file. If not, err stands.
		}
		if _, cutAt := seen.since(); cutAt != noBound {
			continue
		}
		if again, err := l.examine(err, &retried); !again {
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
// it; only a truncation inside it makes it fail.
//
// Its batches are verified as by [Log.Verify], except those that within the last minute
// were verified, or were written to the segment that is still active. It ends before any
// damage, and a read that begins there gives a [CorruptError].
func (l *Log) Read(from, limit int64, maxBytes int, atLeastOne bool) (region zerocopy.Region, next int64, err error) {
	l.catchUp()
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
		begin, end := scan.position, mark{}
		if err == nil {
			end, err = v.regionEnd(&scan, h, limit, maxBytes, atLeastOne)
		}
		if err != nil || end.Position <= begin {
			v.close()
			return zerocopy.Region{}, from, err
		}
		return zerocopy.NewRegion(v.segment, begin, end.Position-begin, v.segment.unpinFunc), min(end.Offset, limit), nil
	}
}

// regionEnd verifies the region that begins with the batch whose header a scanner has just
// returned, and says where it ends.
func (v *view) regionEnd(scan *scanner, h record.Batch, limit, maxBytes int64, atLeastOne bool) (mark, error) {
	begin, size := mark{v.base, scan.position, h.BaseOffset()}, int64(h.Size())
	switch {
	case h.LastOffset() >= limit: // which would keep a reader waiting, were it damage
		return begin, v.verifyRegion(begin, begin.Position+size)
	case size > maxBytes && !atLeastOne:
		return begin, nil
	}
	end, err := v.furthest(scan, limit, begin.Position+max(maxBytes, size))
	if err != nil {
		return mark{}, err
	}
	return end, v.verifyRegion(begin, end.Position)
}

// furthest moves a scanner past the batches that end before an offset and by a position.
// It looks at the last of them, since a receiver can judge each batch's offset and epoch
// only by the one that follows.
func (v *view) furthest(scan *scanner, offset, position int64) (mark, error) {
	damage, damaged := v.holes.from(scan.position)
	if damaged {
		position = min(position, damage.position)
	}
	if v.fresh && v.Next <= offset && v.Size <= position {
		return v.end(), nil
	}
	at, _, err := v.seek(offset-1, position)
	if err != nil {
		return mark{}, err
	}
	if at.position > scan.position {
		scan.position, scan.next, scan.landing = at.position, v.base+at.relative, true
		scan.skipped = 0
	}
	for {
		if damaged && scan.position == damage.position {
			return mark{v.base, damage.position, damage.From}, nil
		}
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
	l.catchUp()
	return l.wrap(l.verify(from, limit))
}

func (l *Log) verify(from, limit int64) error {
	c := l.newCursor(from, limit)
	defer c.release()
	return c.each(func(record.Batch) (bool, error) { return true, nil })
}

package log

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// Scrub verifies about maxBytes of batches from an offset on, or from the start of the log if
// that is later, and the indexes of a segment that it begins. It passes damage, which
// [Log.Damage] then lists, and rebuilds a damaged index. It returns the offset to go on from,
// and how many bytes it covered. At the end of the log, next is not past from.
func (l *Log) Scrub(from int64, maxBytes int) (next, covered int64, err error) {
	buffer := verifyBuffers.Get().(*[verifyWindow]byte)
	defer verifyBuffers.Put(buffer)
	err = l.steadily(func() error {
		for {
			next, covered, err = l.scrub(from, int64(maxBytes), buffer[:])
			if !errors.Is(err, ErrOutOfRange) {
				return err
			}
			if start := l.StartOffset(); from < start {
				from = start
				continue
			}
			next = from
			return nil
		}
	})
	if damage, ok := errors.AsType[*CorruptError](err); ok && damage.Offsets.To > from {
		return damage.Offsets.To, max(covered, record.HeaderSize), nil
	}
	return next, covered, err
}

func (l *Log) scrub(from, maxBytes int64, buffer []byte) (next, covered int64, err error) {
	v, err := l.pin(from)
	defer v.close()
	if err != nil || from >= v.limit {
		return from, 0, err
	}
	if from == v.base || from == v.epochs.From {
		if err := v.checkIndexes(); err != nil {
			return from, 0, err
		}
	}
	scan, h, err := v.scanFrom(from, len(buffer), buffer)
	if h == nil {
		return v.limit, 0, err
	}
	begin, end := scan.position, scan.size
	if known, ok := v.holes.from(begin); ok {
		end = known.position
	}
	for err == nil && scan.position < end && scan.position-begin < max(maxBytes, 1) {
		err = scan.verifyNext()
	}
	covered = scan.position - begin
	if err == nil && scan.unindexedGap && !v.inMemory && len(v.holes) == 0 {
		// An earlier release wrote the index, which does not yet vouch for the gaps.
		covered, err = covered+v.Size, v.rebuildIndex()
	}
	return scan.next, covered, err
}

// checkIndexes verifies the files of a sealed segment's index, and rebuilds it if need be.
func (v *view) checkIndexes() error {
	for _, file := range []*cached[indexFile]{&v.segment.offsets, &v.segment.times} {
		if v.inMemory {
			break
		}
		if err := v.searchWithin(0, file, func([]byte) {}); err != nil {
			return err
		}
	}
	return nil
}

// check verifies a mapping again unless it has been within a period, since it shows whatever
// becomes of its file.
func (x indexFile) check(period time.Duration) error {
	now := time.Now().UnixNano()
	if age := now - x.checkedAt.Load(); 0 <= age && age < int64(period) {
		return nil
	}
	var matches bool
	if err := x.view(func(data []byte) { matches = checksum(data) == x.sum }); err != nil || !matches {
		x.checkedAt.Store(0)
		return errBadIndex
	}
	x.checkedAt.Store(now)
	return nil
}

package log

import (
	"errors"

	"github.com/brokerkit/brokerkit/log/record"
)

// Scrub verifies about maxBytes of batches from an offset on, or from the start of the log if
// that is later, and the indexes of a segment that it begins. It passes damage, which
// [Log.Damage] then lists, and rebuilds a damaged index. It returns the offset to go on from,
// and how many bytes it covered. At the end of the log, next is not past from.
func (l *Log) Scrub(from int64, maxBytes int) (next, covered int64, err error) {
	buffer := verifyBuffers.Get().(*[verifyWindow]byte)
	defer verifyBuffers.Put(buffer)
	err = l.retryIfTruncated(func() error {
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
	if from == v.Base || from == v.epochs.From {
		if err := v.checkIndexes(); err != nil {
			return from, 0, err
		}
	}
	scan, h, err := v.scanFrom(from, len(buffer), buffer)
	if h == nil {
		return v.limit, 0, err
	}
	begin := scan.Position
	end := scan.Size
	if known, ok := v.Holes.From(begin); ok {
		end = known.Position
	}
	for err == nil && scan.Position < end && scan.Position-begin < max(maxBytes, 1) {
		err = scan.VerifyNext()
	}
	covered = scan.Position - begin
	if err == nil && scan.SawUnindexedGap && !v.indexInMemory && len(v.Holes) == 0 {
		// An earlier release wrote the index, which does not yet confirm the gaps.
		covered += v.Size
		err = v.rebuildIndex()
	}
	return scan.Next, covered, err
}

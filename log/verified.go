package log

import (
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// sendfile checks nothing, so [Log.Read] verifies a region before it returns it. Doing so
// every time would halve the speed of reading the tail, or of several readers of the same
// records. So a log remembers which bytes it has lately verified, or written to its active
// segment, and trusts those for a minute. Forgetting a range costs only its verification.
const (
	trustPeriod = time.Minute
	// mergePeriod is how long a range may be extended by the bytes that follow it. All of it
	// expires at the time of its first bytes.
	mergePeriod = 10 * time.Second
	// maxVerifiedRanges is for each log. A reader that keeps reading has six live ranges behind it.
	maxVerifiedRanges = 64
	// verifyWindow is how much a verification reads at once.
	verifyWindow = 64 << 10
)

var verifyBuffers = sync.Pool{New: func() any { return new([verifyWindow]byte) }}

// verifiedRange is whole batches of the segment with that serial number.
type verifiedRange struct {
	serial uint64
	from   int64 // a position
	to     segment.OffsetPosition
	at     time.Time
}

// verifiedRanges is the bytes that a log trusts without reading them again.
type verifiedRanges struct {
	mu     sync.Mutex
	ranges []verifiedRange // oldest first
}

func (r *verifiedRanges) add(now time.Time, s *logSegment, from int64, to segment.OffsetPosition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := len(r.ranges) - 1; i >= 0 && now.Sub(r.ranges[i].at) < mergePeriod; i-- {
		if recent := &r.ranges[i]; recent.serial == s.serial && recent.to.Position == from {
			recent.to = to
			return
		}
	}
	expired := max(len(r.ranges)+1-maxVerifiedRanges, 0)
	for expired < len(r.ranges) && now.Sub(r.ranges[expired].at) >= trustPeriod {
		expired++
	}
	r.ranges = append(slices.Delete(r.ranges, 0, expired), verifiedRange{s.serial, from, to, now})
}

// trustedTo returns how far a segment is trusted from a place on. It looks no further than position
// to.
func (r *verifiedRanges) trustedTo(now time.Time, s *logSegment, from segment.OffsetPosition, to int64) segment.OffsetPosition {
	r.mu.Lock()
	defer r.mu.Unlock()
	for grew := true; grew && from.Position < to; {
		grew = false
		for i := range r.ranges {
			known := &r.ranges[i]
			covers := known.serial == s.serial && known.from <= from.Position && from.Position < known.to.Position
			if covers && now.Sub(known.at) < trustPeriod {
				from = known.to
				grew = true
			}
		}
	}
	return from
}

func (r *verifiedRanges) forget(s *logSegment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ranges = slices.DeleteFunc(r.ranges, func(known verifiedRange) bool { return known.serial == s.serial })
}

// verifyRegion verifies the batches from a place up to a position, except those that are trusted.
// The offset at that place must have been checked.
func (v *segmentView) verifyRegion(from segment.OffsetPosition, to int64) error {
	now := time.Now()
	trusted := v.log.verified.trustedTo(now, v.segment, from, to)
	if trusted.Position >= to {
		return nil
	}
	buffer := verifyBuffers.Get().(*[verifyWindow]byte)
	defer verifyBuffers.Put(buffer)
	scan := v.scanner(segment.IndexEntry{RelativeOffset: trusted.Offset - v.Base, Position: trusted.Position}, int(min(to-trusted.Position, verifyWindow)))
	scan.AtFirstBatch = false
	scan.Buffer = buffer[:0]
	for scan.Position < to {
		if err := scan.VerifyNext(); err != nil {
			return err
		}
	}
	v.log.verified.add(now, v.segment, trusted.Position, segment.OffsetPosition{Base: v.Base, Position: scan.Position, Offset: scan.Next})
	return nil
}

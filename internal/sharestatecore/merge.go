package sharestatecore

import "cmp"

// Merge returns the state after a write, whose epochs and ranges have been checked. It changes
// neither argument. Apart from Replace, it is commutative and idempotent in its writes.
func Merge(state State, w WriteRequest) State {
	e := entry{StateEpoch: state.StateEpoch, LeaderEpoch: state.LeaderEpoch, WrittenEpoch: state.WrittenEpoch, StartOffset: state.StartOffset}
	e.ranges = e.ranges.merge(state.Ranges, state.StartOffset)
	return e.merge(w).state()
}

// merge is [Merge] for an entry.
func (e entry) merge(w WriteRequest) entry {
	if e.isReplacedBy(w) {
		e.StartOffset = NoOffset
		e.ranges = rangeList{}
	}
	e.WrittenEpoch = w.LeaderEpoch
	e.StartOffset = max(e.StartOffset, w.StartOffset)
	e.ranges = e.ranges.merge(w.Ranges, e.StartOffset)
	return e
}

func (e entry) isReplacedBy(w WriteRequest) bool {
	return w.Replace && e.WrittenEpoch < w.LeaderEpoch
}

// compareProgress orders two states of an offset. The greater is the one to keep.
func compareProgress(a, b Range) int {
	return cmp.Or(
		cmp.Compare(a.State.stage(), b.State.stage()), cmp.Compare(a.Refunds, b.Refunds), cmp.Compare(a.Deliveries, b.Deliveries),
		cmp.Compare(a.State, b.State), cmp.Compare(a.RetryAtMs, b.RetryAtMs),
	)
}

// stage only rises in the life of a record.
func (s RecordState) stage() int {
	switch {
	case s.Final():
		return 2
	case s == Archiving:
		return 1
	}
	return 0
}

// disjoint returns ranges that ascend without overlap, and say the same as the given ones.
func disjoint(ranges []Range) []Range {
	if ascends(ranges) {
		return ranges
	}
	half := len(ranges) / 2
	return overlay(disjoint(ranges[:half]), disjoint(ranges[half:]), 0)
}

func ascends(ranges []Range) bool {
	for i := 1; i < len(ranges); i++ {
		if ranges[i].First <= ranges[i-1].Last {
			return false
		}
	}
	return true
}

// overlay combines two lists that each ascend without overlap, and leaves out the offsets below from.
func overlay(a, b []Range, from int64) []Range {
	var combined []Range
	for {
		a, b = skipBelow(a, from), skipBelow(b, from)
		if len(a) == 0 || len(b) > 0 && comesFirst(b[0], a[0], from) {
			a, b = b, a
		}
		if len(a) == 0 {
			return combined
		}
		next := a[0]
		next.First = max(next.First, from)
		if len(b) > 0 && b[0].First > next.First {
			next.Last = min(next.Last, b[0].First-1)
		} else if len(b) > 0 {
			next.Last = min(next.Last, b[0].Last)
		}
		combined = appendJoined(combined, next)
		from = next.Last + 1
	}
}

func skipBelow(ranges []Range, offset int64) []Range {
	for len(ranges) > 0 && ranges[0].Last < offset {
		ranges = ranges[1:]
	}
	return ranges
}

// comesFirst reports whether a, and not b, decides the lowest offset that either has at or above from.
func comesFirst(a, b Range, from int64) bool {
	return cmp.Or(cmp.Compare(max(a.First, from), max(b.First, from)), compareProgress(b, a)) < 0
}

// appendJoined appends r, or extends the last range if r continues it.
func appendJoined(ranges []Range, r Range) []Range {
	if n := len(ranges); n > 0 && joins(ranges[n-1], r) {
		ranges[n-1].Last = r.Last
		return ranges
	}
	return append(ranges, r)
}

// joins reports whether one range can stand for both.
func joins(r, next Range) bool { return r.Last+1 == next.First && compareProgress(r, next) == 0 }

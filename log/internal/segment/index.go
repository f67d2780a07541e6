package segment

import (
	"math"
	"sort"

	"github.com/brokerkit/brokerkit/log/record"
)

// Kafka's two sparse indexes. Offsets are relative to the segment's base.
//
//	.index      a batch's last offset u32, its position u32
//	.timeindex  the latest timestamp so far i64, the last offset of its batch u32
const (
	offsetEntrySize = 8
	timeEntrySize   = 12

	// MaxRelativeOffset is how far past its base a segment's offsets may reach.
	MaxRelativeOffset = math.MaxInt32
)

// Index is both indexes, as their files hold them. Entries never change once added, so a copy can
// be read while the original grows.
type Index struct{ Offsets, Times []byte }

// IndexEntry is an entry of the offset index: a batch's last offset, less the segment's base, and
// its position.
type IndexEntry struct{ RelativeOffset, Position int64 }

func (x Index) entry(i int) IndexEntry {
	data := x.Offsets[i*offsetEntrySize:]
	return IndexEntry{int64(be.Uint32(data)), int64(be.Uint32(data[4:]))}
}

// Lookup returns the last entry that exceeds neither field of bound, and the entry after it. A zero
// floor stands for the start of the segment, and a zero next for its end.
func (x Index) Lookup(bound IndexEntry) (floor, next IndexEntry) {
	count := len(x.Offsets) / offsetEntrySize
	beyond := func(i int) bool {
		e := x.entry(i)
		return e.RelativeOffset > bound.RelativeOffset || e.Position > bound.Position
	}
	// Offsets mostly rise evenly, and each step of a search is a miss in the processor's
	// cache. So it starts where the entry should be, and widens from there.
	low, high := 0, count
	if count > 0 {
		last := x.entry(count - 1).RelativeOffset
		low = int(min(max(bound.RelativeOffset, 0), last) * int64(count) / (last + 1))
		high = low + 1
	}
	for step := 1; low > 0 && beyond(low-1); step *= 4 {
		low, high = max(low-step, 0), low-1
	}
	for step := 1; high < count && !beyond(high); step *= 4 {
		low, high = high+1, min(high+step, count)
	}
	n := low + sort.Search(high-low, func(i int) bool { return beyond(low + i) })
	if n > 0 {
		floor = x.entry(n - 1)
	}
	if n < count {
		next = x.entry(n)
	}
	return floor, next
}

func (x Index) timeEntry(i int) (timestamp, relative int64) {
	if i < 0 {
		return record.NoTimestamp, -1
	}
	data := x.Times[i*timeEntrySize:]
	return int64(be.Uint64(data)), int64(be.Uint32(data[8:]))
}

// TimeFloor returns the last time entry that is below both bounds. No record up to
// its offset is later than its timestamp. Both are -1 if there is none.
func (x Index) TimeFloor(timestampBound, relativeBound int64) (timestamp, relative int64) {
	return x.timeEntry(sort.Search(len(x.Times)/timeEntrySize, func(i int) bool {
		timestamp, relative := x.timeEntry(i)
		return timestamp >= timestampBound || relative >= relativeBound
	}) - 1)
}

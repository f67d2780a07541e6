package log

import (
	"math"
	"slices"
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
	maxRelative     = math.MaxInt32
)

// index is both indexes as their files have them. Entries never change once added,
// so a copy can be read while the original grows.
type index struct{ offsets, times []byte }

// entry is a batch that the offset index points at.
type entry struct{ relative, position int64 }

func (x index) entry(i int) entry {
	data := x.offsets[i*offsetEntrySize:]
	return entry{int64(be.Uint32(data)), int64(be.Uint32(data[4:]))}
}

// around returns the last entry that is within both bounds, and the one after it. The
// zero entry stands for the start of the segment, and for its end.
func (x index) around(bound entry) (floor, next entry) {
	count := len(x.offsets) / offsetEntrySize
	beyond := func(i int) bool {
		e := x.entry(i)
		return e.relative > bound.relative || e.position > bound.position
	}
	// Offsets mostly rise evenly, and each step of a search is a miss in the processor's
	// cache. So it starts where the entry should be, and widens from there.
	low, high := 0, count
	if count > 0 {
		last := x.entry(count - 1).relative
		low = int(min(max(bound.relative, 0), last) * int64(count) / (last + 1))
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

func (x index) timeEntry(i int) (timestamp, relative int64) {
	if i < 0 {
		return record.NoTimestamp, -1
	}
	data := x.times[i*timeEntrySize:]
	return int64(be.Uint64(data)), int64(be.Uint32(data[8:]))
}

// timeFloor returns the last time entry that is below both bounds. No record up to
// its offset is later than its timestamp. Both are -1 if there is none.
func (x index) timeFloor(timestampBound, relativeBound int64) (timestamp, relative int64) {
	return x.timeEntry(sort.Search(len(x.times)/timeEntrySize, func(i int) bool {
		timestamp, relative := x.timeEntry(i)
		return timestamp >= timestampBound || relative >= relativeBound
	}) - 1)
}

// extent is what a segment holds.
type extent struct {
	Size int64
	// Next is the offset after the last batch, or the base if there is none.
	Next int64
	// FirstTime is the first timestamp that any batch has as its latest. MaxTime is
	// the latest of any record, first reached by the batch that ends at MaxTimeAt.
	FirstTime, MaxTime, MaxTimeAt int64
	// Gaps is set unless each batch begins where the last one ended. No checksum
	// covers a batch's offset, so this is how damage to one is noticed.
	Gaps bool
}

// outline is a segment without its bytes. Appends, recovery and compaction all
// build one in the same way, a batch at a time.
type outline struct {
	base int64
	extent
	index index
	// lastPosition is where the last batch begins, or zero if that is not known.
	lastPosition int64
	// lastGap is the first offset after the last gap that was added, or zero.
	lastGap int64
	holes   holes
}

func newOutline(base int64) outline {
	return outline{base: base, extent: extent{Next: base, FirstTime: record.NoTimestamp, MaxTime: record.NoTimestamp}}
}

// add takes the header of the next batch.
func (o *outline) add(b record.Batch, indexInterval int) {
	// The batches on both sides of a gap are indexed: see [indexEvidence].
	gap := b.BaseOffset() > o.Next
	if gap {
		o.indexBatch(o.lastPosition, o.Next-1)
		o.lastGap = b.BaseOffset()
	}
	if o.FirstTime == record.NoTimestamp {
		o.FirstTime = b.MaxTimestamp()
	}
	if b.MaxTimestamp() > o.MaxTime && b.Count() > 0 {
		o.MaxTime, o.MaxTimeAt = b.MaxTimestamp(), b.LastOffset()
	}
	if gap || o.Size-o.lastIndexed() > int64(indexInterval) {
		o.indexBatch(o.Size, b.LastOffset())
	}
	o.Gaps, o.lastPosition = o.Gaps || gap, o.Size
	o.Size, o.Next = o.Size+int64(b.Size()), b.LastOffset()+1
}

// lastIndexed returns the position in the last entry, or zero.
func (o *outline) lastIndexed() int64 {
	if n := len(o.index.offsets) / offsetEntrySize; n > 0 {
		return o.index.entry(n - 1).position
	}
	return 0
}

// indexBatch gives a batch an entry, unless it has one or is the first.
func (o *outline) indexBatch(position, lastOffset int64) {
	if position > o.lastIndexed() {
		o.index.offsets = be.AppendUint32(o.index.offsets, uint32(lastOffset-o.base))
		o.index.offsets = be.AppendUint32(o.index.offsets, uint32(position))
	}
	o.indexMaxTime()
}

func (o *outline) indexMaxTime() {
	if last, _ := o.index.timeEntry(len(o.index.times)/timeEntrySize - 1); o.MaxTime > last {
		o.index.times = be.AppendUint64(o.index.times, uint64(o.MaxTime))
		o.index.times = be.AppendUint32(o.index.times, uint32(o.MaxTimeAt-o.base))
	}
}

// finished returns the index as it is saved, ending with the latest timestamp.
func (o outline) finished() index {
	o.index.times = slices.Clip(o.index.times)
	o.indexMaxTime()
	return o.index
}

func (o *outline) end() mark { return mark{o.base, o.Size, o.Next} }

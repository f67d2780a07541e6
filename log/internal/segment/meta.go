package segment

import (
	"math"
	"slices"

	"github.com/brokerkit/brokerkit/log/record"
)

// NoBound is an offset, position or timestamp that is beyond every real one.
const NoBound = math.MaxInt64

// OffsetPosition is a place between two batches, as both an offset and a position.
type OffsetPosition struct {
	Base     int64 // of the segment
	Position int64
	Offset   int64 // of the next batch
}

// BytesSince returns how many bytes of m's segment lie between an earlier place and m.
func (m OffsetPosition) BytesSince(earlier OffsetPosition) int64 {
	if earlier.Base != m.Base {
		return m.Position
	}
	return m.Position - earlier.Position
}

// PositionIn returns how much of a segment, which is m's or a later one, lies before m.
func (m OffsetPosition) PositionIn(base int64) int64 {
	if base == m.Base {
		return m.Position
	}
	return 0
}

// Bounds is the size of a segment, and the range of its offsets and times. Its fields, in this
// order, are part of the summary's format.
type Bounds struct {
	Size int64
	// Next is the offset after the last batch, or the base if there is none.
	Next int64
	// FirstTime is the max timestamp of the first batch that has one. MaxTime is the latest of any
	// record, first reached by the batch whose last offset is MaxTimeOffset.
	FirstTime, MaxTime, MaxTimeOffset int64
	// HasGaps is set unless each batch begins where the last one ended. No checksum
	// covers a batch's offset, so this is how damage to one is noticed.
	HasGaps bool
}

// Meta is all that is known of a segment but its bytes. Appends, recovery and compaction all build
// one in the same way, a batch at a time.
type Meta struct {
	Base int64
	Bounds
	Index Index
	// LastPosition is where the last batch begins, or zero if that is not known.
	LastPosition int64
	// LastGap is the first offset after the last gap that was added, or zero.
	LastGap int64
	Holes   Holes
	Txns    TxnIndex
}

// NewMeta returns the metadata of an empty segment.
func NewMeta(base int64) Meta {
	m := Meta{Base: base, Bounds: Bounds{Next: base, FirstTime: record.NoTimestamp, MaxTime: record.NoTimestamp}}
	m.Txns.State = TxnNone
	return m
}

// Add extends the segment by a batch, of which it needs only the header unless it is a marker.
func (m *Meta) Add(b record.Batch, indexInterval int) {
	if b.Transactional() {
		m.Txns.note(b)
	}
	m.extend(b, indexInterval)
}

// AddIndexedMarker is [Meta.Add] for a marker whose entry, if it has one, the caller appends to Txns.
func (m *Meta) AddIndexedMarker(b record.Batch, indexInterval int) {
	switch m.Txns.State {
	case TxnNone:
		m.Txns.State = TxnIndexed
	case TxnUnknown:
		m.Txns.State = TxnStale
	}
	m.extend(b, indexInterval)
}

func (m *Meta) extend(b record.Batch, indexInterval int) {
	// The batches on both sides of a gap are indexed: see [IndexCheck].
	gap := b.BaseOffset() > m.Next
	if gap {
		m.indexBatch(m.LastPosition, m.Next-1)
		m.LastGap = b.BaseOffset()
	}
	if m.FirstTime == record.NoTimestamp {
		m.FirstTime = b.MaxTimestamp()
	}
	if b.MaxTimestamp() > m.MaxTime && b.Count() > 0 {
		m.MaxTime = b.MaxTimestamp()
		m.MaxTimeOffset = b.LastOffset()
	}
	if gap || m.Size-m.lastIndexed() > int64(indexInterval) {
		m.indexBatch(m.Size, b.LastOffset())
	}
	m.HasGaps = m.HasGaps || gap
	m.LastPosition = m.Size
	m.Size += int64(b.Size())
	m.Next = b.LastOffset() + 1
}

// AddHole extends the segment by damaged bytes, as many as the hole has.
func (m *Meta) AddHole(h Hole) {
	length := h.EndPosition - h.Position
	h.Position = m.Size
	h.EndPosition = m.Size + length
	h.Unindexed = true
	m.Holes = m.Holes.With(h)
	m.Size = h.EndPosition
	m.Next = h.To
	m.LastPosition = 0
	m.Txns.State = TxnStale
}

// lastIndexed returns the position in the last entry, or zero.
func (m *Meta) lastIndexed() int64 {
	if n := len(m.Index.Offsets) / offsetEntrySize; n > 0 {
		return m.Index.entry(n - 1).Position
	}
	return 0
}

// indexBatch gives a batch an entry, unless it has one or is the first.
func (m *Meta) indexBatch(position, lastOffset int64) {
	if position > m.lastIndexed() {
		m.Index.Offsets = be.AppendUint32(m.Index.Offsets, uint32(lastOffset-m.Base))
		m.Index.Offsets = be.AppendUint32(m.Index.Offsets, uint32(position))
	}
	m.indexMaxTime()
}

func (m *Meta) indexMaxTime() {
	if last, _ := m.Index.timeEntry(len(m.Index.Times)/timeEntrySize - 1); m.MaxTime > last {
		m.Index.Times = be.AppendUint64(m.Index.Times, uint64(m.MaxTime))
		m.Index.Times = be.AppendUint32(m.Index.Times, uint32(m.MaxTimeOffset-m.Base))
	}
}

// indexToSave returns the index as it is saved, ending with the latest timestamp.
func (m Meta) indexToSave() Index {
	m.Index.Times = slices.Clip(m.Index.Times)
	m.indexMaxTime()
	return m.Index
}

// End returns the place after the last batch.
func (m *Meta) End() OffsetPosition { return OffsetPosition{m.Base, m.Size, m.Next} }

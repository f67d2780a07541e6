package segment

import (
	"encoding/binary"
	"errors"
)

// Summary describes a segment, or the start of one that has grown since. It is written only after
// those bytes are synced. It lets a log open without reading the segment, and has the checksums
// that Kafka's index files lack.
type Summary struct {
	Bounds Bounds
	// Successor is the base of the next segment, or -1 if there was none.
	Successor int64
	Sums      IndexSums
	// Txns is zero in a summary from an earlier release, whose frame ends before it.
	Txns TxnSummary
}

// AddedBytes is the size of Txns.
func (Summary) AddedBytes() int { return binary.Size(TxnSummary{}) }

// Plausible implements [Framed].
func (s Summary) Plausible() bool { return s.Bounds.Size >= 0 && s.Successor >= -1 }

// IndexSums is the checksums of a segment's two index files.
type IndexSums struct{ Offsets, Times uint32 }

// ErrBadIndex means that an index must be rebuilt from its segment.
var ErrBadIndex = errors.New("the index is missing or does not match its checksum")

// ReadSummary reads a segment's summary. It reports false if there is none or it is damaged.
func (d Dir) ReadSummary(base int64) (Summary, bool, error) {
	data, err := d.ReadDerived(d.File(base, ExtSummary))
	if err != nil {
		return Summary{}, false, err
	}
	s, ok, err := DecodeFrame[Summary](data)
	return s, ok && s.Bounds.Next >= base && s.Bounds.Next-base <= MaxRelativeOffset+1, err
}

// Describes reports whether the summary matches a segment's metadata and index.
func (s Summary) Describes(m Meta) bool {
	return s.Bounds == m.Bounds && s.Sums == m.indexToSave().sums()
}

func (x Index) sums() IndexSums {
	return IndexSums{Checksum(x.Offsets), Checksum(x.Times)}
}

// SaveIndex writes the side files of a segment that is synced. successor is the next segment's
// base, or -1.
func (d Dir) SaveIndex(m Meta, successor int64) (IndexSums, error) {
	x := m.indexToSave()
	sums := x.sums()
	if err := d.WriteDisposable(m.Base, ExtIndex, x.Offsets); err != nil {
		return sums, err
	}
	if err := d.WriteDisposable(m.Base, ExtTimeIndex, x.Times); err != nil {
		return sums, err
	}
	return sums, d.SaveSummary(m, successor, sums)
}

// SaveSummary is [Dir.SaveIndex] for a segment whose offset and time indexes are saved already.
func (d Dir) SaveSummary(m Meta, successor int64, sums IndexSums) error {
	if err := d.saveTxnIndex(m.Base, m.Txns); err != nil {
		return err
	}
	return d.WriteDisposable(m.Base, ExtSummary, EncodeFrame(Summary{m.Bounds, successor, sums, m.Txns.summary()}))
}

// ReadIndex reads a segment's indexes into memory, so that they can grow.
func (d Dir) ReadIndex(base int64, sums IndexSums) (x Index, err error) {
	if x.Offsets, err = d.ReadDerived(d.File(base, ExtIndex)); err != nil {
		return Index{}, err
	}
	if x.Times, err = d.ReadDerived(d.File(base, ExtTimeIndex)); err != nil {
		return Index{}, err
	}
	if sums != x.sums() {
		return Index{}, ErrBadIndex
	}
	return x, nil
}

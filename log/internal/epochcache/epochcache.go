// Package epochcache records the offset at which each leader epoch begins in a log (KIP-101).
//
// A follower asks its leader where an epoch ends, and so learns where their logs diverge. The
// [Table] that answers this is built from the batches' headers, and is saved in the format of Kafka's
// leader-epoch-checkpoint. No checksum covers a batch's epoch, so a table that was kept apart from
// the batches also serves to check them: see [Trusted].
//
// The package does no I/O and no locking.
package epochcache

import (
	"fmt"
	"slices"
	"sort"
	"strings"
)

// NoEpoch is the leader epoch of a batch that no leader wrote.
const NoEpoch int32 = -1

// Entry is the offset at which a leader epoch begins.
type Entry struct {
	Epoch       int32
	StartOffset int64
}

// Table says where each leader epoch's batches begin. Both fields rise from one entry to the next.
// It holds only epochs that have batches, so the batches alone can restore it.
type Table []Entry

// Last returns the latest epoch, or [NoEpoch].
func (t Table) Last() int32 {
	if len(t) == 0 {
		return NoEpoch
	}
	return t[len(t)-1].Epoch
}

// Assign records that an epoch begins at an offset, unless it is not above the latest.
func (t *Table) Assign(epoch int32, offset int64) {
	if epoch > t.Last() {
		*t = append(*t, Entry{epoch, offset})
	}
}

// CountUpTo returns how many epochs begin at or before an offset.
func (t Table) CountUpTo(offset int64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].StartOffset > offset })
}

// At returns the epoch in which an offset was written, or [NoEpoch].
func (t Table) At(offset int64) int32 {
	if n := len(t); n == 0 || t[n-1].StartOffset <= offset {
		return t.Last()
	}
	return t[:t.CountUpTo(offset)].Last()
}

// EndOf returns the largest epoch that is not above the given one, or the given one if there is
// none (KIP-279). The offset is where the next larger epoch begins, or else logEnd.
func (t Table) EndOf(epoch int32, logEnd int64) (found int32, end int64) {
	found, end = epoch, logEnd
	n := sort.Search(len(t), func(i int) bool { return t[i].Epoch > epoch })
	if n > 0 {
		found = t[n-1].Epoch
	}
	if n < len(t) {
		end = t[n].StartOffset
	}
	return found, end
}

// Within returns the table of the offsets from start to just below end.
func (t Table) Within(start, end int64) Table {
	if start >= end {
		return nil
	}
	kept := slices.Clone(t[max(t.CountUpTo(start)-1, 0):t.CountUpTo(end-1)])
	if len(kept) > 0 {
		kept[0].StartOffset = max(kept[0].StartOffset, start)
	}
	return kept
}

// Encode returns Kafka's leader-epoch-checkpoint: a version, a count and the pairs.
func (t Table) Encode() []byte {
	text := fmt.Appendf(nil, "0\n%d\n", len(t))
	for _, e := range t {
		text = fmt.Appendf(text, "%d %d\n", e.Epoch, e.StartOffset)
	}
	return text
}

// Decode reads what [Table.Encode] returned, and reports false for anything else.
func Decode(text []byte) (t Table, ok bool) {
	lines := strings.Split(string(text), "\n")
	for _, line := range lines[min(2, len(lines)-1) : len(lines)-1] {
		var e Entry
		if _, err := fmt.Sscanf(line, "%d %d", &e.Epoch, &e.StartOffset); err != nil || e.StartOffset < 0 || len(t) > 0 && e.StartOffset < t[len(t)-1].StartOffset {
			return nil, false
		}
		t.Assign(e.Epoch, e.StartOffset)
	}
	return t, string(t.Encode()) == string(text)
}

// Trusted is a table that was kept apart from the batches, and so can show that the epoch in one of
// them is damaged. The zero value covers no offset.
type Trusted struct {
	Table
	// The table is valid for the offsets from From to just below To.
	From, To int64
}

// Covers reports whether the table can be trusted for an offset.
func (t *Trusted) Covers(offset int64) bool { return t.From <= offset && offset < t.To }

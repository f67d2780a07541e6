package segment

import (
	"hash/crc32"
	"iter"
	"sort"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/record"
)

// An entry of Kafka's .txnindex is version i16, producer id i64, first offset i64, last offset i64
// and last stable offset i64. The entries are in the order of their markers.
const (
	txnEntryVersion = 0
	txnEntrySize    = 34
)

// TxnState says what is known of a segment's transactions. Its values are part of the summary's
// format.
type TxnState uint8

const (
	// TxnUnknown is the state in a summary from a release that did not look.
	TxnUnknown TxnState = iota
	// TxnNone means that no batch is transactional.
	TxnNone
	// TxnIndexed means that the index has each transaction that a marker in the segment aborts.
	TxnIndexed
	// TxnStale means that the index must be rebuilt.
	TxnStale
)

// TxnSummary describes a segment's index of aborted transactions. Its fields, in this order, are
// part of the summary's format.
type TxnSummary struct {
	State TxnState
	// Count is the number of entries, and Sum their checksum.
	Count, Sum uint32
	// Earliest is the lowest first offset of any entry, and LastStable is the last entry's.
	Earliest, LastStable int64
}

// NeedsRebuild reports whether the segment must be read to learn what it aborts.
func (s TxnSummary) NeedsRebuild() bool { return s.State != TxnNone && s.State != TxnIndexed }

// TxnIndex lists the transactions that a segment's markers abort.
type TxnIndex struct {
	TxnSummary
	// Entries is nil if they are only in their file. Readers share it, so it only ever grows.
	Entries []byte
	// Unsaved is set from a rebuild until the files have the result.
	Unsaved bool
	// Provisional is set if the index was rebuilt without the batches in some hole. It is then not
	// saved, and is rebuilt once the hole is filled.
	Provisional bool
	// Doubts has the holes, in this segment or on the way to it, at which a transaction was open.
	Doubts []Doubt
}

// StaleTxnIndex returns an index that has to be rebuilt.
func StaleTxnIndex() TxnIndex { return TxnIndex{TxnSummary: TxnSummary{State: TxnStale}} }

// Doubt says that the outcome of transactions is unknown from an offset up to some damage, because
// their markers may be in it.
type Doubt struct {
	From   int64
	Damage Corruption
}

// Append adds an entry.
func (x *TxnIndex) Append(a producerstate.Aborted) {
	at := len(x.Entries)
	x.Entries = be.AppendUint16(x.Entries, txnEntryVersion)
	for _, field := range []int64{a.ProducerID, a.First, a.Last, a.LastStable} {
		x.Entries = be.AppendUint64(x.Entries, uint64(field))
	}
	if x.Count == 0 || a.First < x.Earliest {
		x.Earliest = a.First
	}
	x.Count++
	x.Sum = crc32.Update(x.Sum, castagnoli, x.Entries[at:])
	x.LastStable = a.LastStable
}

// note takes a whole batch. The bytes of one segment do not say where an aborted transaction began,
// so an abort makes the index stale.
func (x *TxnIndex) note(b record.Batch) {
	if m, ok := b.Marker(); ok && !m.Commit {
		x.State = TxnStale
	} else if x.State == TxnNone {
		x.State = TxnIndexed
	}
}

// Saved frees the entries of a sealed segment, if they are still those that were saved.
func (x *TxnIndex) Saved(saved TxnIndex) {
	if x.TxnSummary == saved.TxnSummary && !x.Provisional && !saved.Provisional {
		x.Entries = nil
		x.Unsaved = false
	}
}

// summary returns what may be saved of the index.
func (x TxnIndex) summary() TxnSummary {
	switch {
	case x.State == TxnUnknown:
		return TxnSummary{}
	case x.State == TxnStale || x.Provisional:
		return TxnSummary{State: TxnStale}
	}
	return x.TxnSummary
}

// AbortedFrom yields the entries whose markers are at or after an offset.
func AbortedFrom(entries []byte, offset int64) iter.Seq[producerstate.Aborted] {
	field := func(entry, n int) int64 { return int64(be.Uint64(entries[entry*txnEntrySize+2+8*n:])) }
	return func(yield func(producerstate.Aborted) bool) {
		count := len(entries) / txnEntrySize
		for i := sort.Search(count, func(i int) bool { return field(i, 2) >= offset }); i < count; i++ {
			if !yield(producerstate.Aborted{ProducerID: field(i, 0), First: field(i, 1), Last: field(i, 2), LastStable: field(i, 3)}) {
				return
			}
		}
	}
}

// ReadTxnIndex reads the index that a summary describes into memory, so that it can grow. If the
// file is lost or damaged, the result is stale.
func (d Dir) ReadTxnIndex(base int64, saved TxnSummary) (TxnIndex, error) {
	if saved.Count == 0 {
		return TxnIndex{TxnSummary: saved}, nil
	}
	entries, err := d.ReadDerived(d.File(base, ExtTxnIndex))
	if len(entries) != int(saved.Count)*txnEntrySize || Checksum(entries) != saved.Sum {
		return StaleTxnIndex(), err
	}
	return TxnIndex{TxnSummary: saved, Entries: entries}, nil
}

// saveTxnIndex writes the entries that are in memory. As in Kafka, a segment that aborts nothing has
// no file.
func (d Dir) saveTxnIndex(base int64, x TxnIndex) error {
	switch {
	case x.summary().State != TxnIndexed:
		return nil
	case x.Count == 0:
		return d.Remove(base, ExtTxnIndex)
	case x.Entries == nil:
		return nil
	}
	return d.WriteDisposable(base, ExtTxnIndex, x.Entries)
}

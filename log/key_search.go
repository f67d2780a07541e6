package log

import (
	"bytes"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/keyindex"
	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// keySearch goes through the records that have a key.
type keySearch struct {
	view *readView
	key  []byte
	// offsets are those that are yet to be searched.
	offsets     Span
	newestFirst bool
}

// keyVisitor is given a record, and whether its transaction is open.
type keyVisitor func(rec Record, open bool) (more bool)

// each visits the records until visit returns false.
func (s *keySearch) each(visit keyVisitor) error {
	if s.offsets.From >= s.offsets.To {
		return nil
	}
	x := s.view.log.keys.Load()
	q := keyindex.Query{Hash: keyindex.Hash(s.key), NewestFirst: s.newestFirst, Limit: 1}
	var first [1]keyindex.Entry
	buffer := first[:0]
	for s.offsets.From < s.offsets.To {
		q.Offsets = segment.Span(s.offsets)
		entries, covered, indexed, err := x.search(buffer, q)
		if err == nil && !indexed {
			x.awaitGaps()
			entries, covered, indexed, err = x.search(buffer, q)
		}
		if err != nil {
			return err
		}
		var more bool
		if indexed {
			more, err = s.readEntries(entries, visit)
		} else {
			more, err = s.scan(Span(covered), visit)
		}
		switch {
		case !more:
			return err
		case len(entries) < q.Limit:
			s.pass(Span(covered))
		default:
			q.Limit = min(8*q.Limit, maxSearchedEntries)
		}
		buffer = entries
	}
	return nil
}

// maxSearchedEntries is how many entries a search takes from the index at once.
const maxSearchedEntries = 4096

// search returns entries from the part of the index in which a query begins, and those of the query's
// offsets that the part covers. indexed is false if that part is a gap.
func (x *keyIndex) search(dst []keyindex.Entry, q keyindex.Query) (found []keyindex.Entry, covered segment.Span, indexed bool, err error) {
	// A flush adds its run before it empties the memtable, so the memtable comes first.
	found, inMemory, indexed := x.memtable.Search(dst, q)
	if indexed {
		return found, keyindex.Overlap(inMemory, q.Offsets), true, nil
	}
	found, covered, indexed, err = x.runs.search(dst, q)
	if !indexed && q.First() < inMemory.From {
		covered.To = min(covered.To, inMemory.From)
	}
	return found, keyindex.Overlap(covered, q.Offsets), indexed, err
}

// readEntries visits the records that entries point at, if they are there and have the key.
func (s *keySearch) readEntries(entries []keyindex.Entry, visit keyVisitor) (more bool, err error) {
	for _, e := range entries {
		if e.Offset < s.offsets.From || e.Offset >= s.offsets.To { // It was in the batch of an earlier one.
			continue
		}
		at := Span{e.Offset, e.Offset + 1}
		if rec, ok := s.view.log.keys.Load().readEntry(e); ok {
			more = rec.Key == nil || !bytes.Equal(rec.Key, s.key) || visit(rec, false)
			s.pass(at)
		} else {
			more, err = s.scan(at, visit)
		}
		if !more {
			return false, err
		}
	}
	return true, nil
}

// readEntry is [keyindex.RecordReader.Read] in the entry's segment.
func (x *keyIndex) readEntry(e keyindex.Entry) (Record, bool) {
	v, err := x.log.pin(e.Offset)
	if err != nil {
		return Record{}, false
	}
	defer v.close()
	return x.records.Read(e, v.segment, v.segment.serial)
}

// scan reads every batch that overlaps some offsets.
func (s *keySearch) scan(offsets Span, visit keyVisitor) (more bool, err error) {
	more = true
	visitBatch := func(b storedBatch) (bool, error) {
		recs, err := s.view.records(nil, b, s.offsets, s.key)
		if err != nil {
			return false, err
		}
		if s.newestFirst {
			slices.Reverse(recs)
		}
		for i := 0; more && i < len(recs); i++ {
			more = visit(recs[i], b.open)
		}
		s.pass(Span{b.BaseOffset(), b.LastOffset() + 1})
		return more, nil
	}
	if s.newestFirst {
		err = s.view.backward(offsets, visitBatch)
	} else {
		err = s.view.forward(offsets, visitBatch)
	}
	s.pass(offsets)
	return more && err == nil, err
}

// pass notes that the search has been through some offsets, and all before them in its order.
func (s *keySearch) pass(offsets Span) {
	if s.newestFirst {
		s.offsets.To = min(s.offsets.To, offsets.From)
	} else {
		s.offsets.From = max(s.offsets.From, offsets.To)
	}
}

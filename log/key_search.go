package log

import "slices"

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
	_, err := s.scan(s.offsets, visit)
	return err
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

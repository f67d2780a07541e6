package log

import (
	"cmp"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// txnSurvey follows a damaged log's transactions: see repair_markers.go.
type txnSurvey struct {
	repairer *repairer
	open     map[int64]*surveyedTxn
	damages  []*damagedRange
	// crossings is in order of damage.
	crossings []*crossing
	// end is the offset after all that has been read.
	end int64

	// saved is the summary of the segment being read, and index its aborts, unless that needs a rebuild.
	saved segment.Summary
	index segment.TxnIndex
	// aborts counts the markers met in that segment which the summary must have counted.
	aborts uint32

	cached   producerstate.Table
	cachedAt int64
}

// surveyedTxn is a producer's batches since its last known marker.
type surveyedTxn struct {
	records   Span
	epoch     int16
	crossings []*crossing
}

// damagedRange is a run of offsets without a valid batch.
type damagedRange struct {
	offsets Span
	markers []plannedMarker
	// free is the lowest offset that may have no marker yet.
	free int64
	// abortsKnown is set if markers has every abort that was there.
	abortsKnown bool
}

// crossing is a transaction that was open where damage begins, and may have ended in it.
type crossing struct {
	damage     *damagedRange
	producerID int64
	epoch      int16
	records    Span
	// next is the producer's next known marker, and later its next crossing before that. Either may be nil.
	next  *knownMarker
	later *crossing
}

type knownMarker struct {
	offset int64
	commit bool
	// first is where the index says that the aborted transaction began, or offset if it had no batch.
	first      int64
	firstKnown bool
}

func (r *repairer) surveyTransactions(bases []int64) (*txnSurvey, error) {
	s := &txnSurvey{repairer: r, open: map[int64]*surveyedTxn{}}
	for i, base := range bases {
		if err := s.readSegment(base, successorOf(bases, i)); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *txnSurvey) readSegment(base, successor int64) error {
	r := s.repairer
	scan, f, err := r.dir.scanFile(base, segment.ExtLog)
	if err != nil {
		return err
	}
	defer f.Close()
	knownEnd, err := r.setScanBounds(&scan, base, successor)
	if err != nil {
		return err
	}
	if err := s.readIndex(base); err != nil {
		return err
	}
	earlier := len(s.damages)
	s.end = base
	var validTo int64
	err = eachValid(&scan, knownEnd, func(b record.Batch, afterDamage bool) (bool, error) {
		var err error
		if afterDamage {
			err = s.addDamage(remains{scan.File, validTo, scan.Position - int64(b.Size()), true}, b.BaseOffset())
		}
		s.addBatch(b)
		validTo = scan.Position
		return true, err
	})
	if err == nil {
		err = s.addDamage(remains{scan.File, validTo, scan.Size, false}, knownEnd)
	}
	if !s.saved.Txns.NeedsRebuild() && s.aborts == s.saved.Txns.Count {
		for _, d := range s.damages[earlier:] {
			d.abortsKnown = d.abortsKnown || d.offsets.To <= s.saved.Bounds.Next
		}
	}
	return err
}

func (s *txnSurvey) readIndex(base int64) error {
	saved, ok, err := s.repairer.summary(base)
	if err != nil {
		return err
	}
	if !ok {
		saved = segment.Summary{}
	}
	s.saved = saved
	s.aborts = 0
	s.index, err = s.repairer.dir.ReadTxnIndex(base, saved.Txns)
	return err
}

// isIndexed reports whether the index has all of the segment's aborts below an offset.
func (s *txnSurvey) isIndexed(to int64) bool {
	return !s.index.NeedsRebuild() && to <= s.saved.Bounds.Next
}

func (s *txnSurvey) addBatch(b record.Batch) {
	s.end = b.LastOffset() + 1
	id := b.ProducerID()
	switch {
	case b.Control():
		m, ok := b.Marker()
		s.addMarker(id, b.LastOffset(), m.Commit || !ok)
	case b.Transactional():
		if s.open[id] == nil {
			s.open[id] = &surveyedTxn{records: Span{From: b.BaseOffset()}}
		}
		s.open[id].records.To = s.end
		s.open[id].epoch = b.ProducerEpoch()
	}
}

func (s *txnSurvey) addMarker(producerID, offset int64, commit bool) {
	t := s.open[producerID]
	if t == nil {
		return
	}
	delete(s.open, producerID)
	n := len(t.crossings)
	surelyOpen := n == 0 || t.records.To > t.crossings[n-1].damage.offsets.To
	if !commit && surelyOpen && offset < s.saved.Bounds.Next {
		s.aborts++
	}
	m := &knownMarker{offset: offset, commit: commit, first: offset, firstKnown: s.isIndexed(offset + 1)}
	for a := range segment.AbortedFrom(s.index.Entries, offset) {
		if a.Last == offset {
			m.first = a.First
		}
		break
	}
	for _, c := range t.crossings {
		c.next = m
	}
}

// addDamage takes the offsets from the last valid batch to just below to.
func (s *txnSurvey) addDamage(bytes remains, to int64) error {
	if s.end >= to {
		return nil
	}
	d := &damagedRange{offsets: Span{s.end, to}, free: s.end, abortsKnown: s.isIndexed(to)}
	s.damages = append(s.damages, d)
	s.end = to
	markers, complete, err := bytes.markers(d.offsets)
	if err != nil {
		return err
	}
	d.markers = markers
	if !complete {
		d.markers = s.indexedAborts(d.offsets)
		s.addCrossings(d)
	}
	for _, m := range d.markers {
		s.addMarker(m.ProducerID, m.offset, m.Commit)
	}
	return nil
}

func (s *txnSurvey) indexedAborts(offsets Span) (markers []plannedMarker) {
	for a := range segment.AbortedFrom(s.index.Entries, offsets.From) {
		if a.Last >= offsets.To {
			break
		}
		m := plannedMarker{Marker: record.Marker{ProducerID: a.ProducerID}, offset: a.Last}
		if t := s.open[a.ProducerID]; t != nil {
			m.ProducerEpoch = t.epoch
		}
		markers = append(markers, m)
	}
	return markers
}

// addCrossings notes the open transactions. Those whose producers have an abort in the damage come first,
// since a commit must find an offset before that.
func (s *txnSurvey) addCrossings(d *damagedRange) {
	aborts := map[int64]int64{}
	for _, m := range slices.Backward(d.markers) {
		aborts[m.ProducerID] = m.offset - d.offsets.To
	}
	order := func(a, b int64) int { return cmp.Or(cmp.Compare(aborts[a], aborts[b]), cmp.Compare(a, b)) }
	for _, id := range slices.SortedFunc(maps.Keys(s.open), order) {
		t := s.open[id]
		c := &crossing{damage: d, producerID: id, epoch: t.epoch, records: t.records}
		if n := len(t.crossings); n > 0 {
			t.crossings[n-1].later = c
		}
		t.crossings = append(t.crossings, c)
		s.crossings = append(s.crossings, c)
	}
}

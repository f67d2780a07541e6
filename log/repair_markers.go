package log

import (
	"cmp"
	"slices"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Markers that damage has taken.
//
// If [Repair] just dropped a marker, the producer's next one would decide that transaction too. So before
// it changes anything, it reads the whole log (repair_survey.go), and settles each transaction that
// was open where damage begins:
//
//  1. The damaged bytes may still show that they held no marker, or which: see repair_remains.go.
//  2. The segment's .txnindex has its aborts. Without that file, the summary's count may show that none is missing.
//  3. If no abort is missing, the transaction was committed in the damage, or went on after it. A later
//     snapshot or index says which. If none does it is left alone, which can show no aborted record.
//  4. Otherwise it may have been aborted, and is taken to have been. A snapshot that has it open proves
//     nothing, since the log may have been loaded with the damage in it.
//
// The markers of steps 3 and 4 are stand-ins. They lie among the offsets that are given up, so
// [Log.Replace] puts another replica's batches in their place. If those offsets are too few for
// an abort, the transaction's batches are given up too.

// UnknownOutcome is a transaction whose marker may have been among the offsets that [Repair] gave up.
type UnknownOutcome struct {
	ProducerID int64
	// Offsets runs from its first batch to its last before the damage.
	Offsets Span
	// Aborted is set if it may have been aborted, and so readers of committed records no longer get it.
	// Otherwise it was committed or still open, and its producer's next marker decides it.
	Aborted bool
}

// plannedMarker is a marker that a repair will write.
type plannedMarker struct {
	record.Marker
	offset int64
	// original is the batch as it was, if that is known.
	original record.Batch
	standIn  bool
}

// markerPlan is what a repair does about transactions.
type markerPlan struct {
	// markers is in order of offset.
	markers []plannedMarker
	// dropped holds, by producer, the offsets at which its transactional batches are given up.
	dropped map[int64][]Span
}

// drops reports whether a valid batch is given up.
func (p *markerPlan) drops(b record.Batch) bool {
	return b.Transactional() && !b.Control() && slices.ContainsFunc(p.dropped[b.ProducerID()], func(s Span) bool {
		return s.From <= b.BaseOffset() && b.BaseOffset() < s.To
	})
}

func (p *markerPlan) hasMarkerBelow(offset int64) bool {
	return len(p.markers) > 0 && p.markers[0].offset < offset
}

// within returns the markers at some offsets.
func (p *markerPlan) within(offsets Span) []plannedMarker {
	search := func(offset int64) int {
		i, _ := slices.BinarySearchFunc(p.markers, offset, func(m plannedMarker, offset int64) int { return cmp.Compare(m.offset, offset) })
		return i
	}
	return p.markers[search(offsets.From):search(max(offsets.From, offsets.To))]
}

// planMarkers must come before any segment is repaired, which removes snapshots and indexes.
func (r *repairer) planMarkers(bases []int64) error {
	s, err := r.surveyTransactions(bases)
	if err != nil {
		return err
	}
	r.plan.dropped = map[int64][]Span{}
	endedAt := map[int64]int64{}
	for _, c := range s.crossings {
		if c.records.To <= endedAt[c.producerID] {
			continue
		}
		c.records.From = max(c.records.From, endedAt[c.producerID])
		ended, err := r.settle(s, c)
		if err != nil {
			return err
		}
		if ended {
			endedAt[c.producerID] = c.damage.offsets.To
		}
	}
	for _, d := range s.damages {
		r.plan.markers = append(r.plan.markers, d.markers...)
	}
	slices.SortFunc(r.plan.markers, func(a, b plannedMarker) int { return cmp.Compare(a.offset, b.offset) })
	return nil
}

// settle plans what becomes of a transaction, and reports whether that ends it.
func (r *repairer) settle(s *txnSurvey, c *crossing) (ended bool, err error) {
	if c.next != nil && !c.next.commit && c.next.firstKnown && c.next.first < c.damage.offsets.From {
		return false, nil // It went on to that abort.
	}
	unknown := UnknownOutcome{ProducerID: c.producerID, Offsets: c.records, Aborted: !c.damage.abortsKnown}
	if unknown.Aborted {
		if !c.addStandIn(false) {
			r.plan.dropped[c.producerID] = append(r.plan.dropped[c.producerID], c.records)
		}
		r.repaired.Unknown = append(r.repaired.Unknown, unknown)
		return true, nil
	}
	if c.next != nil && c.next.commit {
		return false, nil // It was committed, by that marker or by an earlier.
	}
	began, known, err := r.nextTransactionStart(s, c)
	switch {
	case err != nil:
		return false, err
	case known && began < c.damage.offsets.From:
		return false, nil
	case c.later != nil && (!known || began >= c.later.damage.offsets.From):
		return false, nil // The marker may be in later damage, where this is asked again.
	case known && c.addStandIn(true):
		return true, nil
	}
	r.repaired.Unknown = append(r.repaired.Unknown, unknown)
	return false, nil
}

// nextTransactionStart returns the first offset of the transaction that the producer has open at its
// next abort, or else at the next snapshot. If it has none open there, the result is that place.
func (r *repairer) nextTransactionStart(s *txnSurvey, c *crossing) (offset int64, known bool, err error) {
	if c.next != nil && c.next.firstKnown {
		return c.next.first, true, nil
	}
	for _, at := range r.files[segment.ExtSnapshot] {
		if at < c.damage.offsets.To || at > s.end || c.next != nil && at > c.next.offset {
			continue
		}
		producers, err := s.snapshot(at)
		if err != nil {
			return 0, false, err
		}
		if producers == nil {
			continue
		}
		if p := producers[c.producerID]; p != nil && p.TransactionStart >= 0 {
			return p.TransactionStart, true, nil
		}
		return at, true, nil
	}
	return 0, false, nil
}

// snapshot returns nil if the file is damaged. It keeps the last that it has read.
func (s *txnSurvey) snapshot(offset int64) (producerstate.Table, error) {
	if s.cached == nil || s.cachedAt != offset {
		producers, found, err := s.repairer.dir.readProducers(offset, segment.ExtSnapshot)
		if !found || err != nil {
			return nil, err
		}
		s.cached = producers
		s.cachedAt = offset
	}
	return s.cached, nil
}

// addStandIn plans a marker at the first damaged offset that has none, and reports whether there is one.
// The marker gets the producer's last epoch, and the lowest of any coordinator.
func (c *crossing) addStandIn(commit bool) bool {
	d := c.damage
	for slices.ContainsFunc(d.markers, func(m plannedMarker) bool { return m.offset == d.free }) {
		d.free++
	}
	if d.free >= d.offsets.To || c.next != nil && d.free >= c.next.offset {
		return false
	}
	m := record.Marker{ProducerID: c.producerID, ProducerEpoch: c.epoch, Commit: commit}
	d.markers = append(d.markers, plannedMarker{Marker: m, offset: d.free, standIn: true})
	return true
}

// batch encodes the marker for the end of a salvaged segment.
func (m plannedMarker) batch(out *replacement, leaderEpoch int32) record.Batch {
	b := m.original
	if b == nil {
		b = record.AppendMarker(nil, m.Marker, record.Time(out.MaxTime))
	}
	b.SetBaseOffset(m.offset)
	b.SetLeaderEpoch(leaderEpoch)
	return b
}

// keepStandIns returns another replica's batches for a hole that a repair left. If they leave offsets
// out, a marker may still be missing. So each stand-in stays, unless they have its producer's marker.
func (v *segmentView) keepStandIns(h segment.Hole, batches []byte) ([]byte, error) {
	own := make([]byte, h.EndPosition-h.Position)
	if _, err := v.segment.ReadAt(own, h.Position); err != nil {
		return nil, err
	}
	var merged []record.Batch
	marked := map[int64]bool{}
	for rest := record.Batch(batches); len(rest) > 0; rest = rest[rest.Size():] {
		marked[rest.ProducerID()] = marked[rest.ProducerID()] || rest.Control()
		if isFiller := rest.Size() == record.HeaderSize && rest.ProducerID() < 0; !isFiller {
			merged = append(merged, rest[:rest.Size()])
		}
	}
	for b, err := range record.Split(own) {
		if err != nil || b.CheckCRC() != nil {
			break
		}
		m, ok := b.Marker()
		if !ok || marked[m.ProducerID] {
			continue
		}
		// A commit takes in as few of the copy's batches as it can, and an abort as many.
		if offset, i, ok := unusedOffset(merged, Span(h.Span), m.Commit); ok {
			b.SetBaseOffset(offset)
			b.SetLeaderEpoch(v.epochs.At(offset))
			merged = slices.Insert(merged, i, b)
		}
	}
	return slices.Concat(merged...), nil
}

// unusedOffset returns the first or the last of some offsets that no batch covers, and how many batches
// come before it.
func unusedOffset(batches []record.Batch, offsets Span, first bool) (offset int64, before int, ok bool) {
	from := offsets.From
	for i := 0; i <= len(batches); i++ {
		to := offsets.To
		if i < len(batches) {
			to = batches[i].BaseOffset()
		}
		if from < to && first {
			return from, i, true
		}
		if from < to {
			offset, before, ok = to-1, i, true
		}
		if i < len(batches) {
			from = batches[i].LastOffset() + 1
		}
	}
	return offset, before, ok
}

package txncore

import (
	"errors"

	"github.com/brokerkit/brokerkit"
)

// Markers asks the driver to end a transaction on some partitions, and to report to
// [Shard.MarkersDone]. The driver adds the coordinator's epoch, and must not modify Partitions.
type Markers struct {
	ID string
	// Attempt is unique within the shard.
	Attempt    uint64
	Producer   Producer
	Commit     bool
	Protocol   Protocol
	Partitions []brokerkit.TopicPartition
}

// markerProgress is how far the markers of a prepared transaction have got. It is not stored, so a
// new coordinator sends them all again. A partition accepts a repeat.
type markerProgress struct {
	// unwritten has the partitions that are not known to have their marker.
	unwritten []brokerkit.TopicPartition
	// attempt is the one whose report is awaited, or zero.
	attempt uint64
}

// decide stores a Prepare entry, and sends its markers once that is committed.
func (s *Shard) decide(t *transaction, prepared entry, done func(error)) {
	s.store(t, prepared, func(err error) {
		if err == nil {
			s.sendMarkersIfDecided(t)
		}
		done(err)
	})
}

// sendMarkersIfDecided sends the markers that t lacks, unless they are on their way or its decision
// could still be lost.
func (s *Shard) sendMarkersIfDecided(t *transaction) {
	if !t.state.prepared() || t.markers.attempt != 0 || !s.IsCommitted(t) {
		return
	}
	if len(t.markers.unwritten) == 0 {
		s.complete(t)
		return
	}
	s.lastAttempt++
	t.markers.attempt = s.lastAttempt
	s.SetTimer(&t.timer, s.opts.MarkerTimeout)
	s.outbox = append(s.outbox, Markers{
		ID: t.id, Attempt: s.lastAttempt, Producer: t.producer,
		Commit: t.state == PrepareCommit, Protocol: t.protocol, Partitions: t.markers.unwritten,
	})
}

// TakeMarkers returns the markers to send, each only once.
func (s *Shard) TakeMarkers() []Markers {
	markers := s.outbox
	s.outbox = nil
	return markers
}

// MarkersDone takes the outcome of m, which this shard returned, for each of its partitions. Those
// that [MarkerSettled] does not accept are sent again after a pause, for as long as it takes.
func (s *Shard) MarkersDone(m Markers, errs []error) {
	t := s.transactions[m.ID]
	if t == nil || t.markers.attempt != m.Attempt {
		return
	}
	var unwritten []brokerkit.TopicPartition
	for i, p := range m.Partitions {
		if len(errs) != len(m.Partitions) || !MarkerSettled(errs[i]) {
			unwritten = append(unwritten, p)
		}
	}
	t.markers = markerProgress{unwritten: unwritten}
	if len(unwritten) > 0 {
		s.retryLater(t)
		return
	}
	s.complete(t)
}

// MarkerSettled reports whether a partition that answered a marker with err has nothing left to end.
// That is so if it wrote the marker, has been deleted ([ErrUnknownPartition]), or has seen the
// producer go on to a later transaction ([ErrFenced]).
func MarkerSettled(err error) bool {
	return err == nil || errors.Is(err, ErrUnknownPartition) || errors.Is(err, ErrFenced)
}

// complete ends a transaction whose markers are all written.
//
// The Complete record only spares a new coordinator from sending them again, and any later record
// of the id does that too. So it is held back for a moment. A busy producer's next transaction then
// replaces it, and does not queue behind its sync.
func (s *Shard) complete(t *transaction) {
	if t.state == PrepareCommit {
		s.outcomes.Committed++
	} else {
		s.outcomes.Aborted++
	}
	s.apply(t, t.completed())
	t.unrecorded = true
	s.SetTimer(&t.timer, s.opts.CompleteDelay)
	s.resumeWaiting(t)
}

package sharepartitioncore

// DeadLetters is consecutive offsets, both ends included, that are bound for the dead-letter topic.
type DeadLetters struct {
	First, Last int64
	Deliveries  int16
	// Rejected is set if a member rejected them. Otherwise they reached the delivery limit.
	Rejected bool
	// Cause is that of their last acknowledgement. It is not stored, so a later leader lacks it.
	Cause string
}

// TakeDeadLetters returns what is to be written to the dead-letter topic, in order. Ask after every
// event. If it returns any, it returns no more until DeadLettersDone.
//
// A record is returned only once it is stored as archiving, so it cannot be both delivered again and
// a dead letter. A leader that fails before it has stored the end of that leaves its successor to
// write the dead letter again.
func (p *Partition) TakeDeadLetters() (letters []DeadLetters) {
	if p.sendingDeadLetters {
		return nil
	}
	for s := range p.spans.read(0, chunksWith(archiving)) {
		if s.status == archiving && p.IsStored(s.write) {
			letters = append(letters, DeadLetters{First: s.from, Last: s.to - 1, Deliveries: s.deliveries, Rejected: s.rejected, Cause: s.cause})
		}
	}
	p.sendingDeadLetters = letters != nil
	return letters
}

// DeadLettersDone finishes with those of the taken records that have been dealt with. The rest will be
// returned again.
func (p *Partition) DeadLettersDone(done []DeadLetters) {
	p.sendingDeadLetters = false
	for _, d := range done {
		p.spans.editOffsets(d.First, d.Last+1, p.finish)
	}
	p.normalize()
}

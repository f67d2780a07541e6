package sharepartitioncore

import (
	"time"

	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// maxWritesInFlight lets a request's write join the coordinator's next sync while earlier ones wait
// for theirs. Beyond it, changes gather for one write.
const maxWritesInFlight = 4

// refusalPause is how long new records wait after the coordinator has had no room for them.
const refusalPause = 10 * time.Second

// A WriteID numbers a partition's writes in order. Zero is no write, and counts as stored.
type WriteID uint64

// A Write is a change to the stored state.
type Write struct {
	ID          WriteID
	StartOffset int64
	Ranges      []sharestatecore.Range
	// Replace is set if this is the whole state, which takes the place of what an earlier leader wrote.
	Replace bool
}

type writes struct {
	// next is the id of the next write to be taken, and stored the highest that has succeeded.
	next, stored WriteID
	// wanted is set if the next write has something that no write in flight has.
	wanted   bool
	inFlight int
	// blocking must be stored before anything more is acquired.
	blocking WriteID
	// replace is set until a write has replaced the stored state.
	replace bool
}

// changed notes a change, and returns the first write that will have it.
func (w *writes) changed() WriteID {
	w.wanted = true
	return w.next
}

// latest returns the first write that has every change so far.
func (w *writes) latest() WriteID {
	if w.wanted {
		return w.next
	}
	return w.next - 1
}

// TakeWrite returns the next write, if one is due. Ask after every event. Its outcome must be given
// to WriteStored or WriteFailed, unless it is fenced: then the partition must be dropped.
func (p *Partition) TakeWrite() (Write, bool) {
	w := &p.writes
	if !w.wanted || w.inFlight == maxWritesInFlight {
		return Write{}, false
	}
	write := Write{ID: w.next, StartOffset: p.StartOffset(), Replace: w.replace}
	for s := range p.spans.read(0, func(c *chunk) bool { return c.lastWrite > w.stored }) {
		if s.write > w.stored && s.state != (state{}) {
			write.Ranges = append(write.Ranges, p.storedRange(s))
		}
	}
	w.next++
	w.wanted = false
	w.inFlight++
	return write, true
}

// WriteStored takes the success of a write.
func (p *Partition) WriteStored(id WriteID) {
	w := &p.writes
	w.inFlight--
	w.stored = max(w.stored, id)
	w.replace = false
}

// WriteFailed takes the outcome of a write that may or may not have been stored. Its changes will
// be in the next.
func (p *Partition) WriteFailed(id WriteID) {
	w := &p.writes
	w.inFlight--
	if id == w.next-1 {
		w.wanted = true
	}
}

// WriteRefused is for a write that the coordinator had no room for, and comes before WriteFailed. No new
// record is acquired for a while, so that writes can succeed which have only those in flight.
func (p *Partition) WriteRefused(now time.Time) { p.pausedUntil = now.Add(refusalPause) }

// IsStored reports whether the changes in a write are stored, by that write or a later one.
func (p *Partition) IsStored(id WriteID) bool { return id <= p.writes.stored }

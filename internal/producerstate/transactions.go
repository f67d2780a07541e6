package producerstate

import (
	"cmp"
	"slices"
	"sort"

	"github.com/brokerkit/brokerkit/log/record"
)

// maxSteps bounds [Transactions.steps]. If a step is dropped early, a marker counts before it is
// replicated. That shows no wrong outcome, since a marker only repeats a durable decision.
const maxSteps = 1 << 14

// Transactions follows a log's transactions, to give its last stable offset: the offset below which
// every transaction has ended. The zero value has none.
//
// A marker counts only once it is below the high watermark, so the question is which transaction
// was the oldest one open when the log ended there. That changes only at a marker that ends the
// oldest. Each such marker is kept as a step until the watermark has passed it.
type Transactions struct {
	// open is in order of first offset, and firsts has the same offsets by producer.
	open   []Open
	firsts map[int64]int64
	steps  []step
	// stepsFrom is the offset from which no step is missing.
	stepsFrom int64
}

// Open is a transaction that no marker has ended.
type Open struct {
	ProducerID, First int64
	// Since is when it began or, if it was read from a snapshot, when its producer last wrote.
	Since int64
}

// step says that the oldest open transaction began at first, until the marker at that offset.
type step struct{ first, marker int64 }

// Aborted is a transaction that was aborted, as Kafka's .txnindex has it.
type Aborted struct {
	// First is the offset of its first record, and Last that of its marker.
	ProducerID, First, Last int64
	// LastStable is the log's last stable offset just after the marker. No transaction that ends
	// later began below it.
	LastStable int64
}

// Restore begins from a snapshot that was taken at an offset. A snapshot has no steps, so the markers
// before it count whatever the high watermark.
func (x *Transactions) Restore(t Table, offset int64) {
	*x = Transactions{stepsFrom: offset}
	x.SetOpen(t)
}

// IsExact reports whether [Transactions.LastStable] counts no marker at or above a high watermark.
func (x *Transactions) IsExact(highWatermark int64) bool { return highWatermark >= x.stepsFrom }

// SetOpen makes the open transactions those of a table.
func (x *Transactions) SetOpen(t Table) {
	x.open = nil
	x.firsts = nil
	for id, p := range t {
		if p.inTransaction() {
			x.begin(Open{id, p.TransactionStart, p.lastActive})
		}
	}
	slices.SortFunc(x.open, func(a, b Open) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.ProducerID, b.ProducerID))
	})
}

func (x *Transactions) begin(o Open) {
	if x.firsts == nil {
		x.firsts = map[int64]int64{}
	}
	x.firsts[o.ProducerID] = o.First
	x.open = append(x.open, o)
}

// Update records a batch that is now in the log, and returns the transaction that it aborts, if it
// does. It needs all of a control batch, and only the header of any other.
func (x *Transactions) Update(b record.Batch, now int64) (aborted Aborted, aborts bool) {
	id := b.ProducerID()
	if id < 0 || !b.Transactional() && !b.Control() {
		return Aborted{}, false
	}
	first, isOpen := x.firsts[id]
	if !isOpen && !b.Control() {
		x.begin(Open{id, b.BaseOffset(), now})
	}
	if !isOpen || !b.Control() {
		return Aborted{}, false
	}
	x.end(id, first, b.LastOffset())
	if m, ok := b.Marker(); !ok || m.Commit {
		return Aborted{}, false
	}
	aborted = Aborted{ProducerID: id, First: first, Last: b.LastOffset(), LastStable: b.LastOffset() + 1}
	if oldest, ok := x.Oldest(); ok {
		aborted.LastStable = oldest.First
	}
	return aborted, true
}

func (x *Transactions) end(id, first, marker int64) {
	i := sort.Search(len(x.open), func(i int) bool { return x.open[i].First >= first })
	for x.open[i].ProducerID != id { // only a damaged snapshot gives two the same offset
		i++
	}
	x.open = slices.Delete(x.open, i, i+1)
	delete(x.firsts, id)
	if i > 0 {
		return
	}
	if len(x.steps) == maxSteps {
		x.stepsFrom = x.steps[maxSteps/2].marker
		x.steps = slices.Delete(x.steps, 0, maxSteps/2)
	}
	x.steps = append(x.steps, step{first, marker})
}

// LastStable returns the last stable offset for a high watermark.
func (x *Transactions) LastStable(highWatermark int64) int64 {
	if i := x.stepsBelow(highWatermark); i < len(x.steps) {
		return min(highWatermark, x.steps[i].first)
	}
	if len(x.open) > 0 {
		return min(highWatermark, x.open[0].First)
	}
	return highWatermark
}

// Forget frees what only a high watermark below the given one would need.
func (x *Transactions) Forget(highWatermark int64) {
	x.steps = x.steps[x.stepsBelow(highWatermark):]
}

func (x *Transactions) stepsBelow(offset int64) int {
	return sort.Search(len(x.steps), func(i int) bool { return x.steps[i].marker >= offset })
}

// Oldest returns the open transaction that began first.
func (x *Transactions) Oldest() (Open, bool) {
	if len(x.open) == 0 {
		return Open{}, false
	}
	return x.open[0], true
}

// All returns the open transactions, oldest first. The slice is valid until the next change.
func (x *Transactions) All() []Open { return x.open }

// IsOpen reports whether a producer has an open transaction.
func (x *Transactions) IsOpen(producerID int64) bool {
	_, open := x.firsts[producerID]
	return open
}

package txncore

import (
	"cmp"
	"container/list"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

// A Shard is the transactional ids of one partition, and the rules that they follow.
//
// Its driver handles one event at a time. It calls Begin and one other method, passes what NextWrite
// returns to the journal until nothing is left, and then sends what TakeMarkers returns. Every reply
// is a function, called exactly once, during that event or a later one. A reply must not call the shard.
type Shard struct {
	*shard.Runtime[*transaction, entry]
	opts Options
	// newProducerID returns an id that has never been used, or false if the driver has none at hand.
	newProducerID func() (int64, bool)

	transactions map[string]*transaction
	// open lists those that are in an open state, the oldest first. Start fills it.
	open    list.List
	started bool

	// resumed holds the requests that have waited for markers, and are to run in this event.
	resumed []*waitingRequest
	// outbox holds the markers that the driver has yet to take.
	outbox      []Markers
	lastAttempt uint64
	outcomes    Outcomes

	// usage is what this shard holds. otherUsage is what the shards that share its limits hold.
	usage, otherUsage Usage
}

// A transaction is a transactional id, and the latest transaction made under it.
type transaction struct {
	shard.LastAppend
	id string
	// entry is the last one appended, except that it is completed as soon as the markers are written.
	entry
	// unrecorded is set while the journal still has the Prepare record of a completed entry.
	unrecorded bool
	markers    markerProgress
	// waiting is empty unless the state is prepared.
	waiting []*waitingRequest

	// timer always runs, once the shard has started. [Shard.timerFired] says what for.
	timer shard.Timer
	// failures counts the failed tries of the timer's present task.
	failures int
	// listed is its place in the shard's list of open transactions, or nil.
	listed *list.Element
	// counted is this id's part of the shard's usage.
	counted Usage
}

// New returns a shard that is ready for replay and then Start.
func New(opts Options, newProducerID func() (int64, bool)) *Shard {
	s := &Shard{
		opts:          opts.withDefaults(),
		newProducerID: newProducerID,
		transactions:  map[string]*transaction{},
	}
	s.Runtime = shard.New(shard.Config[*transaction, entry]{Encode: encode, Apply: s.apply, CommitTimeout: s.opts.CommitTimeout})
	return s
}

// Replay applies the journal's next record.
func (s *Shard) Replay(rec record.Record) error {
	id, known, err := decodeKey(rec.Key)
	if err != nil {
		return fmt.Errorf("txn: the key of the record at offset %d: %w", rec.Offset, err)
	}
	if !known {
		return nil
	}
	e, err := decodeValue(rec.Value)
	if err != nil {
		return fmt.Errorf("txn: the record of %q at offset %d: %w", id, rec.Offset, err)
	}
	t := s.transactions[id]
	if t == nil {
		t = s.newTransaction(id)
	}
	s.apply(t, e)
	return nil
}

// Begin opens an event. It gives the time, and what the shards that share this one's limits hold.
func (s *Shard) Begin(now time.Time, otherUsage Usage) {
	s.Runtime.Begin(now)
	s.otherUsage = otherUsage
}

// Start ends the replay, and sends the markers of every prepared transaction.
func (s *Shard) Start() {
	s.started = true
	all := s.sorted()
	slices.SortStableFunc(all, func(a, b *transaction) int { return cmp.Compare(a.startedMs, b.startedMs) })
	for _, t := range all {
		s.listIfOpen(t)
		s.resetTimer(t)
		s.sendMarkersIfDecided(t)
	}
}

// Abandon fails every request that is waiting. The shard must not be used afterwards.
func (s *Shard) Abandon(err error) {
	for _, t := range s.sorted() {
		for _, w := range t.waiting {
			w.fail(err)
		}
	}
	s.Runtime.Abandon(err)
}

func (s *Shard) sorted() []*transaction {
	sorted := make([]*transaction, 0, len(s.transactions))
	for _, id := range slices.Sorted(maps.Keys(s.transactions)) {
		sorted = append(sorted, s.transactions[id])
	}
	return sorted
}

// newTransaction returns one that the shard will hold once an entry has been applied to it.
func (s *Shard) newTransaction(id string) *transaction {
	t := &transaction{id: id}
	t.entry = entry{producer: noProducer, startedMs: none, previousID: none, nextID: none, previousEpoch: none}
	t.timer.Fire = func() { s.timerFired(t) }
	return t
}

// store appends an entry for t, and calls done once it is committed or has failed.
func (s *Shard) store(t *transaction, e entry, done func(error)) {
	e.updatedMs = s.Now().UnixMilli()
	s.Submit(&shard.Write[*transaction, entry]{Entity: t, Changes: []entry{e}, Done: done})
}

// afterCommit calls done once all that is known of t is committed. For an unknown id, t is nil.
func (s *Shard) afterCommit(t *transaction, done func(error)) {
	s.Submit(&shard.Write[*transaction, entry]{Entity: t, Done: done})
}

// apply makes e the state of t. Nothing else changes an entry.
func (s *Shard) apply(t *transaction, e entry) {
	s.usage = s.usage.Minus(t.counted)
	t.entry = e
	t.unrecorded = false
	t.markers = markerProgress{unwritten: e.partitions}
	t.failures = 0
	if e.state == Dead {
		delete(s.transactions, t.id)
		s.StopTimer(&t.timer)
		s.EntityDeleted()
		return
	}
	s.transactions[t.id] = t
	t.counted = usageOf(t.id, e)
	s.usage = s.usage.Plus(t.counted)
	if s.started {
		s.listIfOpen(t)
		s.resetTimer(t)
	}
}

func (s *Shard) listIfOpen(t *transaction) {
	switch open := t.state.Open(); {
	case open && t.listed == nil:
		t.listed = s.open.PushBack(t)
	case !open && t.listed != nil:
		s.open.Remove(t.listed)
		t.listed = nil
	}
}

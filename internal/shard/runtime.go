package shard

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// DefaultCommitTimeout is how long a request waits for the journal unless configured otherwise.
const DefaultCommitTimeout = 5 * time.Second

var (
	// ErrUnavailable means that the journal refused a write, or did not commit it or confirm
	// the coordinator in time.
	ErrUnavailable = errors.New("coordinator: not available")
	// ErrTooLarge means that a write is too large for the journal.
	ErrTooLarge = errors.New("coordinator: too large for the journal")
	// ErrFenced means that the journal refused a transaction's records or marker for good.
	ErrFenced = errors.New("coordinator: the producer or its coordinator has been replaced")
	// ErrNoTransactions means that the journal cannot hold transactions.
	ErrNoTransactions = errors.New("coordinator: the journal does not support transactions")
)

// An Entity is a pointer to a unit of state, such as a group, whose struct embeds [LastAppend].
// A read of one entity does not wait for the appends of another.
type Entity interface {
	comparable
	appendNumber() *uint64
}

// LastAppend remembers which append last changed the [Entity] that embeds it.
type LastAppend struct {
	number uint64 // zero if there has been none since the entity was created or replayed
}

func (a *LastAppend) appendNumber() *uint64 { return &a.number }

// Config ties a [Runtime] to a state machine whose entities are E and whose changes are C.
type Config[E Entity, C any] struct {
	// Encode returns the key and value of the record that stores a change.
	Encode func(E, C) record.Record
	// Apply makes a change that the journal has accepted.
	Apply func(E, C)
	// ApplyMarker ends a transaction whose marker the journal has accepted. It must call
	// [Runtime.EntityChanged] for each entity concerned. It may be nil if no write has a marker.
	ApplyMarker func(record.Marker)
	// CommitTimeout is how long a reply waits for the journal to commit.
	CommitTimeout time.Duration
}

// A Runtime holds one shard's timers and pending writes. It is not safe for concurrent use.
//
// The driver calls Begin, NextWrite, Appended, Committed, Deadline, Tick and Abandon.
// The other methods are for the state machine.
type Runtime[E Entity, C any] struct {
	cfg    Config[E, C]
	now    time.Time
	timers timers

	// queue holds the writes of the current event. It is empty between events.
	queue []*Write[E, C]
	// offered is what NextWrite last returned. Its records are the first changes of queue[0],
	// unless they are a rewrite.
	offered  Batch
	rewrites rewrites

	// Appends are numbered from 1. These are the last that the journal has accepted and committed.
	appended, committed uint64
	// lastDeletion is the append that last deleted an entity. Until it is committed, an
	// entity that is absent could come back after a failover.
	lastDeletion uint64

	waiters     []waiter // in order of both append number and deadline
	commitTimer Timer    // runs while there are waiters
}

// New returns a runtime with no timers and no writes.
func New[E Entity, C any](cfg Config[E, C]) *Runtime[E, C] {
	r := &Runtime[E, C]{cfg: cfg}
	r.commitTimer.Fire = r.timeOutWaiters
	return r
}

// Begin opens an event that happens at the given time.
func (r *Runtime[E, C]) Begin(now time.Time) { r.now = now }

// Now returns the time of the current event.
func (r *Runtime[E, C]) Now() time.Time { return r.now }

// Abandon fails every reply that waits for the journal. The runtime must not be used afterwards.
func (r *Runtime[E, C]) Abandon(err error) {
	for _, w := range r.waiters {
		w.done(err)
	}
}

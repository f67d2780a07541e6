package replica

import (
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log"
)

// minResentConflicts is how many each partition may have, whatever the others do.
const minResentConflicts = 16

// resentConflicts holds a broker's conflicts whose batches may yet arrive again, each for
// [producerstate.RetryWindow]: see partition_condition.go. Each has used up a producer id, so they have the
// same limit as the producers that the logs remember. It is safe for concurrent use.
type resentConflicts struct {
	limit int

	mu     sync.Mutex
	causes map[resender]*log.ConflictError
	counts map[partitionID]int
	// expiries has an item for each of causes, soonest first.
	expiries []resentExpiry
}

// A resender is a producer that has sent a batch more than once to the leader of one epoch.
type resender struct {
	partition   partitionID
	leaderEpoch int32
	producerID  int64
}

type resentExpiry struct {
	sender resender
	at     time.Time
}

// find returns the conflict that a producer has been given, or nil.
func (r *resentConflicts) find(sender resender) *log.ConflictError {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expireLocked()
	return r.causes[sender]
}

// add remembers the conflict of a producer for which find has just returned nil.
func (r *resentConflicts) add(sender resender, cause *log.ConflictError) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.causes) >= r.limit && r.counts[sender.partition] >= minResentConflicts {
		return fmt.Errorf("%w: this broker remembers the conflicts of %d that may yet retry", log.ErrTooManyProducers, len(r.causes))
	}
	if r.causes == nil {
		r.causes = map[resender]*log.ConflictError{}
		r.counts = map[partitionID]int{}
	}
	r.causes[sender] = cause
	r.counts[sender.partition]++
	r.expiries = append(r.expiries, resentExpiry{sender, time.Now().Add(producerstate.RetryWindow)})
	return nil
}

func (r *resentConflicts) expireLocked() {
	for len(r.expiries) > 0 && time.Now().After(r.expiries[0].at) {
		sender := r.expiries[0].sender
		r.expiries = r.expiries[1:]
		delete(r.causes, sender)
		r.counts[sender.partition]--
		if r.counts[sender.partition] == 0 {
			delete(r.counts, sender.partition)
		}
	}
	if len(r.expiries) == 0 { // maps never shrink
		r.causes, r.counts, r.expiries = nil, nil, nil
	}
}

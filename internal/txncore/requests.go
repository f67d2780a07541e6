package txncore

import (
	"math"
	"strconv"
	"time"

	"github.com/brokerkit/brokerkit"
)

// A Producer is one holder of a transactional id.
type Producer struct {
	ID    int64
	Epoch int16
}

const (
	// LastEpoch is the highest epoch that a producer is given. The one above it is kept for the
	// markers that fence that producer.
	LastEpoch = math.MaxInt16 - 1
	// none stands for a producer id, an epoch or a time that is not set.
	none = -1
)

var noProducer = Producer{none, none}

// A Protocol is the set of rules that a client follows. Its values are Kafka's transaction versions.
type Protocol int8

// The protocols before and since KIP-890.
const (
	Classic Protocol = 0
	V2      Protocol = 2
)

// State is where a transactional id is in the life of a transaction. Its values are Kafka's.
type State int8

// The states. The last two are never stored.
const (
	Empty State = iota
	Ongoing
	PrepareCommit
	PrepareAbort
	CompleteCommit
	CompleteAbort
	Dead
	PrepareEpochFence
)

var stateNames = [...]string{
	"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence",
}

// String returns Kafka's name for the state.
func (s State) String() string {
	if s < 0 || int(s) >= len(stateNames) {
		return "State(" + strconv.Itoa(int(s)) + ")"
	}
	return stateNames[s]
}

func (s State) prepared() bool { return s == PrepareCommit || s == PrepareAbort }

// Open reports whether a transaction has begun and has yet to get all its markers.
func (s State) Open() bool { return s == Ongoing || s.prepared() }

// InitRequest asks for the producer that is to hold a transactional id from now on.
type InitRequest struct {
	ID      string
	Timeout time.Duration
	// Previous is set by a producer that had the id, and wants it only if no other has had it since.
	Previous *Producer
}

// AddRequest names partitions of a producer's transaction.
type AddRequest struct {
	ID         string
	Producer   Producer
	Partitions []brokerkit.TopicPartition
	Protocol   Protocol
}

// EndRequest commits or aborts a producer's transaction.
type EndRequest struct {
	ID       string
	Producer Producer
	Commit   bool
	Protocol Protocol
}

// Ended is the answer to an [EndRequest].
type Ended struct {
	// Producer is the one to use for the next transaction.
	Producer Producer
	// Wrote is set if the request's own record was committed, which confirms the coordinator.
	Wrote bool
}

// Description is the state of a transactional id.
type Description struct {
	ID       string
	State    State
	Producer Producer
	Timeout  time.Duration
	// Started is when the latest transaction began. It is zero if there has been none.
	Started time.Time
	// Partitions are those of the open transaction that have no marker yet, sorted.
	Partitions []brokerkit.TopicPartition
}

package txn

import (
	"time"

	"github.com/brokerkit/brokerkit"
	core "github.com/brokerkit/brokerkit/internal/txncore"
	"github.com/brokerkit/brokerkit/log/record"
)

// A Producer is one holder of a transactional id. Its batches carry both numbers.
type Producer struct {
	ID    int64
	Epoch int16
}

// A Protocol is the set of rules that a producer follows. Its values are Kafka's transaction versions.
type Protocol int8

const (
	// Classic is the protocol from before KIP-890. The epoch stays the same from one transaction to
	// the next, so a request that arrives late can take effect in the wrong one.
	Classic Protocol = 0
	// V2 is the protocol of KIP-890, in which each transaction has an epoch of its own. Prefer it.
	V2 Protocol = 2
)

// State is where a transactional id is in the life of a transaction. Its values are Kafka's.
type State int8

// The states. In the two that begin with Prepare, the outcome is decided and markers are on their way.
const (
	Empty State = iota
	Ongoing
	PrepareCommit
	PrepareAbort
	CompleteCommit
	CompleteAbort
)

// String returns Kafka's name for the state.
func (s State) String() string { return core.State(s).String() }

// InitRequest asks for a transactional id.
type InitRequest struct {
	ID string
	// Timeout is how long each of the producer's transactions may stay open.
	Timeout time.Duration
	// Previous is for a producer that had the id and needs a new epoch, as after a timeout. It gets
	// [ErrFenced] if another has had the id since.
	Previous *Producer
}

func (r InitRequest) core() core.InitRequest {
	req := core.InitRequest{ID: r.ID, Timeout: r.Timeout}
	if r.Previous != nil {
		req.Previous = new(core.Producer(*r.Previous))
	}
	return req
}

// AddRequest names partitions of a producer's transaction.
type AddRequest struct {
	ID         string
	Producer   Producer
	Partitions []brokerkit.TopicPartition
	Protocol   Protocol
}

func (r AddRequest) core() core.AddRequest {
	return core.AddRequest{ID: r.ID, Producer: core.Producer(r.Producer), Partitions: r.Partitions, Protocol: r.Protocol.core()}
}

// EndRequest commits or aborts a producer's transaction.
type EndRequest struct {
	ID       string
	Producer Producer
	Commit   bool
	Protocol Protocol
}

func (r EndRequest) core() core.EndRequest {
	return core.EndRequest{ID: r.ID, Producer: core.Producer(r.Producer), Commit: r.Commit, Protocol: r.Protocol.core()}
}

// core takes Kafka's version 1, which changed only how records are stored, for Classic.
func (p Protocol) core() core.Protocol {
	if p >= V2 {
		return core.V2
	}
	return core.Classic
}

// Description is the state of a transactional id.
type Description struct {
	ID       string
	State    State
	Producer Producer
	Timeout  time.Duration
	// Started is when the producer's latest transaction began. It is zero if it has had none.
	Started time.Time
	// Partitions are those of the open transaction that have no marker yet, sorted.
	Partitions []brokerkit.TopicPartition
}

func descriptionOf(d core.Description) Description {
	return Description{
		ID: d.ID, State: State(d.State), Producer: Producer(d.Producer),
		Timeout: d.Timeout, Started: d.Started, Partitions: d.Partitions,
	}
}

// Markers is one transaction's marker, and the partitions that need it.
type Markers struct {
	// ID is the transactional id.
	ID string
	// Marker has, as its coordinator epoch, the epoch that was given to [Coordinator.Load].
	Marker record.Marker
	// Protocol is [V2] if the marker's epoch is above that of the transaction's records.
	Protocol   Protocol
	Partitions []brokerkit.TopicPartition
}

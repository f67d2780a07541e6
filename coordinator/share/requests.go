package share

import (
	"github.com/brokerkit/brokerkit"
	core "github.com/brokerkit/brokerkit/internal/sharestatecore"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

const (
	// NoOffset is the start offset of a share partition whose leader has yet to choose one.
	NoOffset int64 = -1
	// NoEpoch stands in for an epoch where there has been none.
	NoEpoch int32 = -1
	// MaxRanges bounds the ranges of a write, and of a state.
	MaxRanges = core.MaxRanges
)

// A Key names a share partition: one group's view of one partition.
type Key struct {
	Group     string
	TopicID   brokerkit.TopicID
	Partition int32
}

// String returns "group:topicId:partition", which is the key's name in Kafka's FindCoordinator.
func (k Key) String() string { return core.Key(k).String() }

// ParseKey is the inverse of [Key.String]. Its error is [ErrInvalid].
func ParseKey(text string) (Key, error) {
	key, err := core.ParseKey(text)
	return Key(key), err
}

// A RecordState is how far a record's delivery has come. Its values are Kafka's. A lock is never
// stored, so there is none for an acquired record.
type RecordState int8

const (
	// Available is a record that is to be delivered again.
	Available RecordState = 0
	// Acknowledged is a record that a member has accepted.
	Acknowledged RecordState = 2
	// Archiving is a record that is on its way to a dead-letter topic.
	Archiving RecordState = 3
	// Archived is a record that has been given up, or an offset that has none.
	Archived RecordState = 4
)

// A Range is consecutive offsets, both ends included, with the same state and delivery count.
type Range struct {
	First, Last int64
	State       RecordState
	Deliveries  int16
	// Refunds counts the deliveries that were taken back, since their member did not start on them.
	Refunds int16
	// RetryAtMs is when the records' backoff ends, in Unix time, or zero.
	RetryAtMs int64
}

func (r Range) core() core.Range {
	return core.Range{First: r.First, Last: r.Last, State: core.RecordState(r.State), Deliveries: r.Deliveries, Refunds: r.Refunds, RetryAtMs: r.RetryAtMs}
}

func rangeOf(r core.Range) Range {
	return Range{First: r.First, Last: r.Last, State: RecordState(r.State), Deliveries: r.Deliveries, Refunds: r.Refunds, RetryAtMs: r.RetryAtMs}
}

// State is what is stored of a share partition.
type State struct {
	StateEpoch int32
	// LeaderEpoch is that of the last leader to read the state, and WrittenEpoch that of the last to
	// write it. Initialization sets both to [NoEpoch].
	LeaderEpoch, WrittenEpoch int32
	// StartOffset is the offset below which every record is finished with, or [NoOffset].
	StartOffset int64
	// Ranges ascend from StartOffset on, without overlap. An offset in none has not been delivered.
	Ranges []Range
}

func stateOf(s core.State) State {
	return State{
		StateEpoch: s.StateEpoch, LeaderEpoch: s.LeaderEpoch, WrittenEpoch: s.WrittenEpoch,
		StartOffset: s.StartOffset, Ranges: slicex.Map(s.Ranges, rangeOf),
	}
}

// Summary is a [State] without its ranges.
type Summary struct {
	StateEpoch, LeaderEpoch int32
	StartOffset             int64
	// Completed counts the offsets from StartOffset on that are acknowledged or archived. The group's
	// lag is the partition's end, less StartOffset and Completed.
	Completed int64
}

// InitializeRequest creates a share partition's state, or resets it.
type InitializeRequest struct {
	Key Key
	// StateEpoch must be higher for each reset. A request with the stored one is taken for a repeat,
	// and changes nothing. A lower one gets [ErrFencedState].
	StateEpoch int32
	// StartOffset may be [NoOffset], which leaves the choice to the partition's leader.
	StartOffset int64
}

// ReadRequest asks for the state on behalf of the partition's leader.
type ReadRequest struct {
	Key         Key
	LeaderEpoch int32
}

// WriteRequest is a leader's change to the state.
//
// A write only moves the state forwards, so writes have the same result in any order, and however
// often each is repeated. The higher start offset is kept. Of two states for an offset, Acknowledged
// or Archived replaces Archiving, which replaces Available; and otherwise the one with more
// refunds is kept, then the one with more deliveries, and then the one with the later retry time.
type WriteRequest struct {
	Key Key
	// Both epochs must be those of the state that the leader has read.
	StateEpoch, LeaderEpoch int32
	// StartOffset may be [NoOffset], to leave it as it is.
	StartOffset int64
	// Ranges has those that have changed, in any order.
	Ranges []Range
	// Replace is for a leader whose log has lost records that the state refers to. If this is the first
	// write of its epoch to arrive, its start offset and ranges replace the stored ones. The leader must
	// set it, and give all its ranges, in every write until one has succeeded.
	Replace bool
}

func (r WriteRequest) core() core.WriteRequest {
	return core.WriteRequest{
		Key: core.Key(r.Key), StateEpoch: r.StateEpoch, LeaderEpoch: r.LeaderEpoch,
		StartOffset: r.StartOffset, Ranges: slicex.Map(r.Ranges, Range.core), Replace: r.Replace,
	}
}

// DeleteRequest removes a share partition's state.
type DeleteRequest struct {
	Key Key
	// StateEpoch protects a later state from a request that arrives late: one with a higher epoch is
	// kept, and the request gets [ErrFencedState]. With [NoEpoch] any state is deleted.
	StateEpoch int32
}

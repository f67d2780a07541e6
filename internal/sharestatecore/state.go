package sharestatecore

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
)

// NoOffset is the start offset of a share partition whose leader has yet to choose one.
const NoOffset int64 = -1

// NoEpoch stands in for an epoch where there has been none.
const NoEpoch int32 = -1

// A Key names a share partition: one group's view of one partition.
type Key struct {
	Group     string
	TopicID   brokerkit.TopicID
	Partition int32
}

// String returns "group:topicId:partition", whose hash places the key in a partition of the state topic.
func (k Key) String() string {
	return k.Group + ":" + k.TopicID.String() + ":" + strconv.Itoa(int(k.Partition))
}

// ParseKey is the inverse of [Key.String]. A group's id may have colons of its own.
func ParseKey(text string) (Key, error) {
	rest, partitionText := cutLastColon(text)
	group, topicText := cutLastColon(rest)
	key := Key{Group: group}
	partition, err := strconv.ParseInt(partitionText, 10, 32)
	if err != nil || key.TopicID.UnmarshalText([]byte(topicText)) != nil {
		return Key{}, fmt.Errorf("%w: a key must have the form group:topicId:partition", ErrInvalid)
	}
	key.Partition = int32(partition)
	return key, key.Check()
}

func cutLastColon(text string) (before, after string) {
	i := strings.LastIndexByte(text, ':')
	return text[:max(i, 0)], text[i+1:]
}

// Compare orders keys by group, topic id and partition.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Group, other.Group), bytes.Compare(k.TopicID[:], other.TopicID[:]), cmp.Compare(k.Partition, other.Partition))
}

// A RecordState is how far a record's delivery has come. Its values are Kafka's.
type RecordState int8

// The states of a record.
const (
	Available RecordState = iota
	// Acquired is never stored, since locks end with their leader.
	Acquired
	Acknowledged
	// Archiving is a record that is on its way to a dead-letter topic.
	Archiving
	Archived
)

// Final reports whether nothing more is to be done with a record in this state.
func (s RecordState) Final() bool { return s == Acknowledged || s == Archived }

// A Range is consecutive offsets, both ends included, with the same state and delivery count.
type Range struct {
	First, Last int64
	State       RecordState
	Deliveries  int16
	// Refunds counts the deliveries that were taken back. Only as it rises can Deliveries fall.
	Refunds int16
	// RetryAtMs is when a backoff ends, in Unix time, or zero.
	RetryAtMs int64
}

// State is what is stored of a share partition.
type State struct {
	StateEpoch int32
	// LeaderEpoch is that of the last leader to read, and WrittenEpoch that of the last to write.
	LeaderEpoch, WrittenEpoch int32
	// StartOffset is the offset below which every record is finished with, or [NoOffset].
	StartOffset int64
	// Ranges ascend from StartOffset on, without overlap. An offset in none has not been delivered.
	Ranges []Range
}

// Summary is a [State] without its ranges.
type Summary struct {
	StateEpoch, LeaderEpoch int32
	StartOffset             int64
	// Completed counts the offsets from StartOffset on whose state is final.
	Completed int64
}

// InitializeRequest creates a share partition's state, or resets it.
type InitializeRequest struct {
	Key         Key
	StateEpoch  int32
	StartOffset int64
}

// ReadRequest asks for the state on behalf of the partition's leader.
type ReadRequest struct {
	Key         Key
	LeaderEpoch int32
}

// WriteRequest is a leader's change to the state.
type WriteRequest struct {
	Key                     Key
	StateEpoch, LeaderEpoch int32
	StartOffset             int64
	Ranges                  []Range
	Replace                 bool
}

// DeleteRequest removes the state, unless its state epoch is above this one.
type DeleteRequest struct {
	Key        Key
	StateEpoch int32
}

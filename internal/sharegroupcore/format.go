package sharegroupcore

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// The records are those of Kafka 4.4's __consumer_offsets, and are encoded like a consumer group's.
//
//	key                    value
//	10  group, member      rack, client id, host, topics
//	11  group              epoch, hash of the topics; our tag: [Group.stateEpochBase]
//	12  group              target epoch; tag 0: time
//	13  group, member      [topic id, partitions]
//	14  group, member      epoch, previous epoch, state, [topic id, partitions]
//	15  group              the initializing and the initialized topics, each as
//	                       [topic id, name, partitions], then the deleting ones as [topic id, name]
//
// Each topic in record 15 may have one tagged number of ours, which Kafka skips: its
// [stateTopic.original], or for a deleting one its [stateTopic.deletingBelow]. The hash is not
// computed as Kafka does, so a group that Kafka wrote is assigned once more.
type keyType int16

const (
	subscriptionKey keyType = 10
	groupEpochKey   keyType = 11
	targetEpochKey  keyType = 12
	targetKey       keyType = 13
	assignmentKey   keyType = 14
	stateKey        keyType = 15

	valueVersion = 0
	noTags       = 0
	// numberTag is far above the tags that Kafka will give out.
	numberTag = 10_000
	// stableMember is the only state that a member of a share group has.
	stableMember = 0
)

func (k keyType) hasMember() bool {
	return k == subscriptionKey || k == targetKey || k == assignmentKey
}

// IsKey reports whether a key of __consumer_offsets is one that [Decode] reads.
func IsKey(key []byte) bool {
	if len(key) < 2 {
		return false
	}
	k := keyType(binary.BigEndian.Uint16(key))
	return subscriptionKey <= k && k <= stateKey
}

// Encode returns the record that stores the change.
func (c *Change) Encode(group string) (key, value []byte) {
	key = make([]byte, 0, 6+len(group)+len(c.member))
	key = kbin.AppendInt16(key, int16(c.kind))
	key = kbin.AppendString(key, group)
	if c.kind.hasMember() {
		key = kbin.AppendString(key, c.member)
	}
	if c.deletes {
		return key, nil
	}
	return key, c.appendValue(kbin.AppendInt16(make([]byte, 0, 128), valueVersion))
}

func (c *Change) appendValue(b []byte) []byte {
	switch c.kind {
	case subscriptionKey:
		b = consumercore.AppendOptional(b, c.subscription.rack)
		b = kbin.AppendCompactString(b, c.subscription.clientID)
		b = kbin.AppendCompactString(b, c.subscription.clientHost)
		b = consumercore.AppendNames(b, c.subscription.topics)
	case groupEpochKey:
		b = kbin.AppendInt32(b, c.epoch)
		b = kbin.AppendInt64(b, c.hash)
		return appendNumberTag(b, c.stateEpochBase)
	case targetEpochKey:
		b = kbin.AppendInt32(b, c.epoch)
		return consumercore.AppendTimeTag(b, c.time)
	case targetKey:
		b = consumercore.AppendPartitions(b, c.target)
	case assignmentKey:
		b = kbin.AppendInt32(b, c.assignment.epoch)
		b = kbin.AppendInt32(b, c.assignment.previousEpoch)
		b = kbin.AppendInt8(b, stableMember)
		b = consumercore.AppendPartitions(b, c.assignment.partitions)
	case stateKey:
		b = appendState(b, c.state)
	}
	return append(b, noTags)
}

func appendState(b []byte, state stateTopics) []byte {
	var initializing, initialized, deleting []*stateTopic
	for i := range state {
		t := &state[i]
		if len(t.initializing) > 0 {
			initializing = append(initializing, t)
		}
		if len(t.initialized) > 0 {
			initialized = append(initialized, t)
		}
		if t.deleting {
			deleting = append(deleting, t)
		}
	}
	b = kbin.AppendCompactArrayLen(b, len(initializing))
	for _, t := range initializing {
		b = appendStateTopic(b, t, t.initializing)
	}
	b = kbin.AppendCompactArrayLen(b, len(initialized))
	for _, t := range initialized {
		b = appendStateTopic(b, t, t.initialized)
	}
	b = kbin.AppendCompactArrayLen(b, len(deleting))
	for _, t := range deleting {
		b = kbin.AppendUuid(b, t.id)
		b = kbin.AppendCompactString(b, t.name)
		b = appendNumberTag(b, t.deletingBelow)
	}
	return b
}

func appendStateTopic(b []byte, t *stateTopic, partitions []int32) []byte {
	b = kbin.AppendUuid(b, t.id)
	b = kbin.AppendCompactString(b, t.name)
	b = kbin.AppendCompactArrayLen(b, len(partitions))
	for _, number := range partitions {
		b = kbin.AppendInt32(b, number)
	}
	return appendNumberTag(b, t.original)
}

// appendNumberTag appends tagged fields with n as [numberTag], unless n is zero.
func appendNumberTag(b []byte, n int32) []byte {
	if n == 0 {
		return append(b, noTags)
	}
	const tags, size = 1, 4
	b = kbin.AppendUvarint(append(b, tags), numberTag)
	return kbin.AppendInt32(append(b, size), n)
}

package consumercore

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
)

// The records are those of Kafka 4.4's __consumer_offsets. A key is its type, an int16, and then
// strings. A value is its version, an int16 that is always 0, and then fields in the flexible
// encoding, in which each struct ends with its tagged fields. A nil value deletes.
//
//	key                    value
//	3   group              epoch; tag 0: hash of the subscribed topics
//	4   group              obsolete: only deleted, with its group
//	5   group, member      instance id, rack, client id, host, topics, pattern, rebalance timeout,
//	                       assignor; tag 0: a classic member's session timeout and [protocol, metadata]
//	6   group              target epoch; tag 0: time
//	7   group, member      [topic id, partitions]
//	8   group, member      epoch, previous epoch, state, then the assigned and the revoking
//	                       partitions, each as [topic id, partitions; tag 0: their epochs]
//	16  group, pattern     topics, version of the metadata, time
//
// The hash and the version are not computed as Kafka does. Each is only compared for equality, so
// a group that Kafka wrote is assigned once more and its patterns matched once more.
type keyType int16

const (
	groupEpochKey     keyType = 3
	obsoleteTopicsKey keyType = 4
	subscriptionKey   keyType = 5
	targetEpochKey    keyType = 6
	targetKey         keyType = 7
	assignmentKey     keyType = 8
	patternKey        keyType = 16

	valueVersion = 0
	noTags       = 0
)

// hasName reports whether the key has a second string.
func (k keyType) hasName() bool {
	return k == subscriptionKey || k == targetKey || k == assignmentKey || k == patternKey
}

// IsKey reports whether a key of __consumer_offsets is one that [Decode] reads.
func IsKey(key []byte) bool {
	if len(key) < 2 {
		return false
	}
	k := keyType(binary.BigEndian.Uint16(key))
	return k == groupEpochKey || k == targetEpochKey || k.hasName()
}

// Encode returns the record that stores the change.
func (c *Change) Encode(group string) (key, value []byte) {
	key = make([]byte, 0, 6+len(group)+len(c.name))
	key = kbin.AppendInt16(key, int16(c.kind))
	key = kbin.AppendString(key, group)
	if c.kind.hasName() {
		key = kbin.AppendString(key, c.name)
	}
	if c.deletes {
		return key, nil
	}
	return key, c.appendValue(kbin.AppendInt16(make([]byte, 0, 128), valueVersion))
}

func (c *Change) appendValue(b []byte) []byte {
	switch c.kind {
	case groupEpochKey:
		b = kbin.AppendInt32(b, c.epoch)
		return appendInt64Tag(b, c.hash)
	case targetEpochKey:
		b = kbin.AppendInt32(b, c.epoch)
		return AppendTimeTag(b, c.time)
	case subscriptionKey:
		return appendSubscription(b, c.subscription)
	case targetKey:
		b = AppendPartitions(b, c.target)
	case assignmentKey:
		b = kbin.AppendInt32(b, c.assignment.epoch)
		b = kbin.AppendInt32(b, c.assignment.previousEpoch)
		b = kbin.AppendInt8(b, int8(c.assignment.state))
		b = appendAssigned(b, c.assignment.assigned)
		b = appendAssigned(b, c.assignment.revoking)
	case patternKey:
		b = AppendNames(b, c.topics)
		b = kbin.AppendInt64(b, c.hash)
		b = kbin.AppendInt64(b, toMillis(c.time))
	}
	return append(b, noTags)
}

func appendSubscription(b []byte, s *subscription) []byte {
	b = AppendOptional(b, s.instanceID)
	b = AppendOptional(b, s.rack)
	b = kbin.AppendCompactString(b, s.clientID)
	b = kbin.AppendCompactString(b, s.clientHost)
	b = AppendNames(b, s.topics)
	b = kbin.AppendCompactString(b, s.pattern)
	b = kbin.AppendInt32(b, int32(s.rebalanceTimeout.Milliseconds()))
	b = AppendOptional(b, s.assignor)
	if s.classic == nil {
		return append(b, noTags)
	}
	classic := encodeClassic(s.classic)
	return append(appendTagHeader(b, len(classic)), classic...)
}

func encodeClassic(c *classicMetadata) []byte {
	const notNull = 1
	b := kbin.AppendInt32([]byte{notNull}, int32(c.sessionTimeout.Milliseconds()))
	b = kbin.AppendCompactArrayLen(b, len(c.protocols))
	for _, p := range c.protocols {
		b = kbin.AppendCompactString(b, p.Name)
		b = kbin.AppendCompactBytes(b, p.Metadata)
		b = append(b, noTags)
	}
	return append(b, noTags)
}

// AppendPartitions appends a sorted list as an array of topics, each with its partitions.
func AppendPartitions(b []byte, target []Partition) []byte {
	return appendTopics(b, target, func(p Partition) Partition { return p }, func(b []byte, _ []Partition) []byte {
		return append(b, noTags)
	})
}

func appendAssigned(b []byte, list []assignedPartition) []byte {
	return appendTopics(b, list, func(p assignedPartition) Partition { return p.Partition }, func(b []byte, run []assignedPartition) []byte {
		b = appendTagHeader(b, kbin.UvarintLen(uint32(len(run)+1))+4*len(run))
		b = kbin.AppendCompactArrayLen(b, len(run))
		for _, p := range run {
			b = kbin.AppendInt32(b, p.epoch)
		}
		return b
	})
}

// appendTopics appends a sorted list as an array of topics, each with its partitions and its tags.
func appendTopics[T any](b []byte, list []T, partition func(T) Partition, appendTags func([]byte, []T) []byte) []byte {
	topics := 0
	for range byTopic(list, partition) {
		topics++
	}
	b = kbin.AppendCompactArrayLen(b, topics)
	for run := range byTopic(list, partition) {
		b = kbin.AppendUuid(b, partition(run[0]).Topic)
		b = kbin.AppendCompactArrayLen(b, len(run))
		for _, item := range run {
			b = kbin.AppendInt32(b, partition(item).Number)
		}
		b = appendTags(b, run)
	}
	return b
}

// ByTopic yields the runs of a sorted list of partitions that have one topic.
func ByTopic(sorted []Partition) iter.Seq[[]Partition] {
	return byTopic(sorted, func(p Partition) Partition { return p })
}

// byTopic yields the runs of a sorted list that have one topic.
func byTopic[T any](list []T, partition func(T) Partition) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for rest := list; len(rest) > 0; {
			topic := partition(rest[0]).Topic
			n := 1
			for n < len(rest) && partition(rest[n]).Topic == topic {
				n++
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// AppendNames appends an array of strings.
func AppendNames(b []byte, names []string) []byte {
	b = kbin.AppendCompactArrayLen(b, len(names))
	for _, name := range names {
		b = kbin.AppendCompactString(b, name)
	}
	return b
}

// AppendOptional appends a string, or null for the empty one.
func AppendOptional(b []byte, s string) []byte {
	if s == "" {
		return kbin.AppendCompactNullableString(b, nil)
	}
	return kbin.AppendCompactString(b, s)
}

// appendTagHeader begins tagged fields that consist of tag 0, with a value of the given size.
func appendTagHeader(b []byte, size int) []byte {
	const count, tag = 1, 0
	return kbin.AppendUvarint(append(b, count, tag), uint32(size))
}

// appendInt64Tag appends tagged fields with v as tag 0, unless v is the default of zero.
func appendInt64Tag(b []byte, v int64) []byte {
	if v == 0 {
		return append(b, noTags)
	}
	return kbin.AppendInt64(appendTagHeader(b, 8), v)
}

// AppendTimeTag appends tagged fields with t as tag 0, unless t is zero.
func AppendTimeTag(b []byte, t time.Time) []byte { return appendInt64Tag(b, toMillis(t)) }

func toMillis(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func fromMillis(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

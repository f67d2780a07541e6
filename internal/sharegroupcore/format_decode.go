package sharegroupcore

import (
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// maxStoredCount bounds a count of partitions that a record gives without listing them.
const maxStoredCount = 1 << 20

// Decode returns the group that a record is about, and what it does to it. [IsKey] must have
// accepted the key. The change shares no memory with the record.
func Decode(key, value []byte) (group string, c *Change, err error) {
	k := kbin.Reader{Src: key}
	c = &Change{kind: keyType(k.Int16()), deletes: value == nil}
	group = k.String()
	if c.kind.hasMember() {
		c.member = k.String()
	}
	// With bytes to spare it would be another key to compaction, which our tombstone would not remove.
	if !k.Ok() || len(k.Src) > 0 {
		return "", nil, fmt.Errorf("its key of type %d is malformed", c.kind)
	}
	if c.deletes {
		return group, c, nil
	}
	if err := c.readValue(consumercore.NewValueReader(value)); err != nil {
		return "", nil, fmt.Errorf("reading a value of type %d for group %q: %w", c.kind, group, err)
	}
	return group, c, nil
}

func (c *Change) readValue(r *consumercore.ValueReader) error {
	if version := r.Int16(); version != valueVersion {
		return fmt.Errorf("it has version %d, and the newest known is %d", version, valueVersion)
	}
	switch c.kind {
	case subscriptionKey:
		c.subscription = &subscription{rack: r.Optional(), clientID: r.CompactString(), clientHost: r.CompactString()}
		c.subscription.topics = consumercore.SortedSet(r.Names())
	case groupEpochKey:
		c.epoch = r.Int32()
		c.hash = r.Int64()
		c.stateEpochBase = readNumberTag(r, math.MaxInt32)
		return r.Err()
	case targetEpochKey:
		c.epoch = r.Int32()
		c.time = r.TimeTag()
		return r.Err()
	case targetKey:
		c.target = r.Partitions()
	case assignmentKey:
		c.assignment = &assignment{epoch: r.Int32(), previousEpoch: r.Int32()}
		r.Int8() // the member's state
		c.assignment.partitions = r.Partitions()
	case stateKey:
		c.state = readState(r)
	}
	r.Tags()
	return r.Err()
}

// readState takes a partition that is in two lists to be initialized, so that none loses its state.
func readState(r *consumercore.ValueReader) stateTopics {
	e := stateEdit{edited: make(map[brokerkit.TopicID]*stateTopic)}
	readTopics := func(list func(*stateTopic) *[]int32) {
		for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
			id, name := r.Uuid(), r.CompactString()
			if e.find(id) == nil {
				e.put(stateTopic{id: id, name: name})
			}
			t := e.find(id)
			for partitions := r.CompactArrayLen(); partitions > 0 && r.Ok(); partitions-- {
				*list(t) = append(*list(t), r.Int32())
			}
			t.original = readNumberTag(r, maxStoredCount)
		}
	}
	readTopics(func(t *stateTopic) *[]int32 { return &t.initializing })
	readTopics(func(t *stateTopic) *[]int32 { return &t.initialized })
	for id, t := range e.edited {
		t.initialized = sortedUnion(t.initialized, nil)
		t.initializing = slices.DeleteFunc(sortedUnion(t.initializing, nil), func(p int32) bool { return contains(t.initialized, p) })
		if t.listed() == 0 {
			delete(e.edited, id)
		}
	}
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		t := stateTopic{id: r.Uuid(), name: r.CompactString(), deleting: true, deletingBelow: readNumberTag(r, maxStoredCount)}
		if e.find(t.id) == nil {
			e.put(t)
		}
	}
	return e.result()
}

// readNumberTag reads a struct's tagged fields. It returns zero unless one is a [numberTag] from 0 to limit.
func readNumberTag(r *consumercore.ValueReader, limit int32) (number int32) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		tag := r.Uvarint()
		value := kbin.Reader{Src: r.Span(int(r.Uvarint()))}
		if tag == numberTag {
			number = value.Int32()
		}
	}
	if number < 0 || number > limit {
		return 0
	}
	return number
}

package consumercore

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
)

// Decode returns the group that a record is about, and what it does to it. [IsKey] must have
// accepted the key. The change shares no memory with the record.
func Decode(key, value []byte) (group string, c *Change, err error) {
	k := kbin.Reader{Src: key}
	c = &Change{kind: keyType(k.Int16()), deletes: value == nil}
	group = k.String()
	if c.kind.hasName() {
		c.name = k.String()
	}
	// With bytes to spare it would be another key to compaction, which our tombstone would not remove.
	if !k.Ok() || len(k.Src) > 0 {
		return "", nil, fmt.Errorf("its key of type %d is malformed", c.kind)
	}
	if c.deletes {
		return group, c, nil
	}
	r := valueReader{Reader: kbin.Reader{Src: value}}
	r.readValue(c)
	if !r.Ok() {
		r.err = errors.New("it is cut short")
	}
	if r.err != nil {
		return "", nil, fmt.Errorf("reading a value of type %d for group %q: %w", c.kind, group, r.err)
	}
	return group, c, nil
}

type valueReader struct {
	kbin.Reader
	err error // a fault other than running out of bytes
}

func (r *valueReader) readValue(c *Change) {
	if version := r.Int16(); version != valueVersion {
		r.err = fmt.Errorf("it has version %d, and the newest known is %d", version, valueVersion)
		return
	}
	switch c.kind {
	case groupEpochKey:
		c.epoch = r.Int32()
		c.hash = r.int64Tag()
	case targetEpochKey:
		c.epoch = r.Int32()
		c.time = fromMillis(r.int64Tag())
	case subscriptionKey:
		c.subscription = r.subscription()
	case targetKey:
		c.target = withoutEpochs(r.partitions(0))
		r.tags()
	case assignmentKey:
		c.assignment = r.assignment()
	case patternKey:
		c.topics = sortedSet(r.names())
		c.hash = r.Int64()
		c.time = fromMillis(r.Int64())
		r.tags()
	}
}

func (r *valueReader) subscription() *subscription {
	s := new(subscription)
	s.instanceID = r.optional()
	s.rack = r.optional()
	s.clientID = r.CompactString()
	s.clientHost = r.CompactString()
	s.setTopics(r.names())
	s.pattern = r.optional()
	s.rebalanceTimeout = time.Duration(r.Int32()) * time.Millisecond
	s.assignor = r.optional()
	s.classic = r.classicTag()
	return s
}

func (r *valueReader) classicTag() *classicMetadata {
	tag := valueReader{Reader: kbin.Reader{Src: r.tags()}}
	if isNull := len(tag.Src) == 0 || tag.Uvarint() == 0; isNull {
		return nil
	}
	c := &classicMetadata{sessionTimeout: time.Duration(tag.Int32()) * time.Millisecond}
	for n := tag.CompactArrayLen(); n > 0 && tag.Ok(); n-- {
		c.protocols = append(c.protocols, ClassicProtocol{Name: tag.CompactString(), Metadata: slices.Clone(tag.CompactBytes())})
		tag.tags()
	}
	if !tag.Ok() {
		r.err = errors.New("a classic member's protocols are cut short")
	}
	return c
}

func (r *valueReader) assignment() *assignment {
	a := new(assignment)
	a.epoch = r.Int32()
	a.previousEpoch = r.Int32()
	a.state = memberState(r.Int8())
	// Before KIP-1251, a record did not say since when the member has had each partition.
	since := max(a.epoch, JoinEpoch)
	a.assigned = r.partitions(since)
	a.revoking = r.partitions(since)
	r.tags()
	return a
}

// partitions reads an array of topics, and returns their partitions, sorted.
func (r *valueReader) partitions(defaultEpoch int32) []assignedPartition {
	var list []assignedPartition
	for topics := r.CompactArrayLen(); topics > 0 && r.Ok(); topics-- {
		id := r.Uuid()
		first := len(list)
		for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
			list = append(list, assignedPartition{Partition{id, r.Int32()}, defaultEpoch})
		}
		r.readEpochs(list[first:])
	}
	slices.SortFunc(list, compareAssigned)
	return slices.CompactFunc(list, func(a, b assignedPartition) bool { return a.Partition == b.Partition })
}

// readEpochs reads the tagged fields of one topic into its partitions.
func (r *valueReader) readEpochs(list []assignedPartition) {
	tag := kbin.Reader{Src: r.tags()}
	if len(tag.Src) == 0 {
		return
	}
	n := int(tag.CompactArrayLen())
	if n < 0 {
		return
	}
	for i := range list {
		list[i].epoch = tag.Int32()
	}
	if n != len(list) || !tag.Ok() {
		r.err = fmt.Errorf("the epochs do not match a topic's %d partitions", len(list))
	}
}

func (r *valueReader) names() []string {
	var names []string
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		names = append(names, r.CompactString())
	}
	return names
}

func (r *valueReader) optional() string {
	if s := r.CompactNullableString(); s != nil {
		return *s
	}
	return ""
}

// tags reads a struct's tagged fields, and returns the value of tag 0, or nil.
func (r *valueReader) tags() []byte {
	var first []byte
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		tag := r.Uvarint()
		value := r.Span(int(r.Uvarint()))
		if tag == 0 {
			first = value
		}
	}
	return first
}

func (r *valueReader) int64Tag() int64 {
	tag := kbin.Reader{Src: r.tags()}
	if len(tag.Src) != 0 && len(tag.Src) != 8 {
		r.err = fmt.Errorf("its tagged number has %d bytes", len(tag.Src))
	}
	return tag.Int64()
}

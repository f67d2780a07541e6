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
	r := NewValueReader(value)
	r.readValue(c)
	if err := r.Err(); err != nil {
		return "", nil, fmt.Errorf("reading a value of type %d for group %q: %w", c.kind, group, err)
	}
	return group, c, nil
}

// A ValueReader reads the fields of a record's value.
type ValueReader struct {
	kbin.Reader
	err error // a fault other than running out of bytes
}

// NewValueReader returns a reader at the start of a value.
func NewValueReader(value []byte) *ValueReader { return &ValueReader{Reader: kbin.Reader{Src: value}} }

// Err returns what is wrong with the fields that have been read, if anything.
func (r *ValueReader) Err() error {
	if !r.Ok() {
		return errors.New("it is cut short")
	}
	return r.err
}

func (r *ValueReader) readValue(c *Change) {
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
		c.time = r.TimeTag()
	case subscriptionKey:
		c.subscription = r.subscription()
	case targetKey:
		c.target = r.Partitions()
		r.Tags()
	case assignmentKey:
		c.assignment = r.assignment()
	case patternKey:
		c.topics = SortedSet(r.Names())
		c.hash = r.Int64()
		c.time = fromMillis(r.Int64())
		r.Tags()
	}
}

func (r *ValueReader) subscription() *subscription {
	s := new(subscription)
	s.instanceID = r.Optional()
	s.rack = r.Optional()
	s.clientID = r.CompactString()
	s.clientHost = r.CompactString()
	s.setTopics(r.Names())
	s.pattern = r.Optional()
	s.rebalanceTimeout = time.Duration(r.Int32()) * time.Millisecond
	s.assignor = r.Optional()
	s.classic = r.classicTag()
	return s
}

func (r *ValueReader) classicTag() *classicMetadata {
	tag := ValueReader{Reader: kbin.Reader{Src: r.Tags()}}
	if isNull := len(tag.Src) == 0 || tag.Uvarint() == 0; isNull {
		return nil
	}
	c := &classicMetadata{sessionTimeout: time.Duration(tag.Int32()) * time.Millisecond}
	for n := tag.CompactArrayLen(); n > 0 && tag.Ok(); n-- {
		c.protocols = append(c.protocols, ClassicProtocol{Name: tag.CompactString(), Metadata: slices.Clone(tag.CompactBytes())})
		tag.Tags()
	}
	if !tag.Ok() {
		r.err = errors.New("a classic member's protocols are cut short")
	}
	return c
}

func (r *ValueReader) assignment() *assignment {
	a := new(assignment)
	a.epoch = r.Int32()
	a.previousEpoch = r.Int32()
	a.state = memberState(r.Int8())
	// Before KIP-1251, a record did not say since when the member has had each partition.
	since := max(a.epoch, JoinEpoch)
	a.assigned = r.partitions(since)
	a.revoking = r.partitions(since)
	r.Tags()
	return a
}

// Partitions reads what [AppendPartitions] appends. The result is sorted, and not nil.
func (r *ValueReader) Partitions() []Partition { return withoutEpochs(r.partitions(0)) }

// partitions reads an array of topics, and returns their partitions, sorted.
func (r *ValueReader) partitions(defaultEpoch int32) []assignedPartition {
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
func (r *ValueReader) readEpochs(list []assignedPartition) {
	tag := kbin.Reader{Src: r.Tags()}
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

// Names reads what [AppendNames] appends.
func (r *ValueReader) Names() []string {
	var names []string
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		names = append(names, r.CompactString())
	}
	return names
}

// Optional reads what [AppendOptional] appends.
func (r *ValueReader) Optional() string {
	if s := r.CompactNullableString(); s != nil {
		return *s
	}
	return ""
}

// Tags reads a struct's tagged fields, and returns the value of tag 0, or nil.
func (r *ValueReader) Tags() []byte {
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

// TimeTag reads what [AppendTimeTag] appends.
func (r *ValueReader) TimeTag() time.Time { return fromMillis(r.int64Tag()) }

func (r *ValueReader) int64Tag() int64 {
	tag := kbin.Reader{Src: r.Tags()}
	if len(tag.Src) != 0 && len(tag.Src) != 8 {
		r.err = fmt.Errorf("its tagged number has %d bytes", len(tag.Src))
	}
	return tag.Int64()
}

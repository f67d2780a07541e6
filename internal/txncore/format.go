package txncore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

// The records are those of Kafka's __transaction_state. A nil value deletes.
//
//	key     type i16 = 0 | transactional id
//	value   version i16 | producer id i64 | epoch i16 | timeout i32 | state i8 |
//	        [topic, [partition i32]] | updated i64 | started i64 | tags
//
// Version 1 is written. Version 0 has no tags, and the lengths of a message that is not flexible.
const (
	keyType      = 0
	valueVersion = 1

	previousIDTag = 0
	nextIDTag     = 1
	protocolTag   = 2
	nextEpochTag  = 3
	// previousEpochTag is ours, and Kafka skips it. Kafka keeps that epoch only in memory, and so
	// fences a producer whose retry reaches a new coordinator.
	previousEpochTag = 10_000
)

func encode(t *transaction, e entry) record.Record {
	key := kbin.AppendString(kbin.AppendInt16(make([]byte, 0, 4+len(t.id)), keyType), t.id)
	if e.state == Dead {
		return record.Record{Key: key}
	}
	v := make([]byte, 0, 80+encodedBytes(e.partitions))
	v = kbin.AppendInt16(v, valueVersion)
	v = kbin.AppendInt64(v, e.producer.ID)
	v = kbin.AppendInt16(v, e.producer.Epoch)
	v = kbin.AppendInt32(v, int32(e.timeout.Milliseconds()))
	v = kbin.AppendInt8(v, int8(e.state))
	v = appendPartitions(v, e)
	v = kbin.AppendInt64(v, e.updatedMs)
	v = kbin.AppendInt64(v, e.startedMs)
	return record.Record{Key: key, Value: appendTags(v, e)}
}

func appendPartitions(v []byte, e entry) []byte {
	topics := slices.Collect(byTopic(e.partitions))
	v = kbin.AppendCompactNullableArrayLen(v, len(topics), e.state == Empty)
	for _, topic := range topics {
		v = kbin.AppendCompactString(v, topic[0].Topic)
		v = kbin.AppendCompactArrayLen(v, len(topic))
		for _, p := range topic {
			v = kbin.AppendInt32(v, p.Partition)
		}
		v = append(v, 0) // no tags
	}
	return v
}

// appendTags appends the fields that differ from their defaults.
func appendTags(v []byte, e entry) []byte {
	count := len(v)
	v = append(v, 0)
	begin := func(tag, size uint32) []byte {
		v[count]++
		return kbin.AppendUvarint(kbin.AppendUvarint(v, tag), size)
	}
	if e.previousID != none {
		v = kbin.AppendInt64(begin(previousIDTag, 8), e.previousID)
	}
	if e.nextID != none {
		v = kbin.AppendInt64(begin(nextIDTag, 8), e.nextID)
	}
	if e.protocol != Classic {
		v = kbin.AppendInt16(begin(protocolTag, 2), int16(e.protocol))
	}
	if e.nextID != none {
		v = kbin.AppendInt16(begin(nextEpochTag, 2), 0)
	}
	if e.previousEpoch != none {
		v = kbin.AppendInt16(begin(previousEpochTag, 2), e.previousEpoch)
	}
	return v
}

// byTopic yields the runs of sorted partitions that share a topic.
func byTopic(partitions []brokerkit.TopicPartition) iter.Seq[[]brokerkit.TopicPartition] {
	return func(yield func([]brokerkit.TopicPartition) bool) {
		for rest := partitions; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n].Topic == rest[0].Topic {
				n++
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// decodeKey returns a record's transactional id, or false for a type of record that a later Kafka
// may have added, which is skipped.
func decodeKey(key []byte) (id string, known bool, err error) {
	r := kbin.Reader{Src: key}
	if r.Int16() != keyType {
		return "", false, nil
	}
	id = r.String()
	return id, true, r.Complete()
}

func decodeValue(value []byte) (entry, error) {
	if value == nil {
		return entry{state: Dead}, nil
	}
	r := valueReader{Reader: kbin.Reader{Src: value}}
	version := r.Int16()
	if version < 0 || version > valueVersion {
		return entry{}, fmt.Errorf("%w: a value of version %d", brokerkit.ErrFormat, version)
	}
	r.flexible = version > 0
	e := entry{previousID: none, nextID: none, previousEpoch: none}
	e.producer = Producer{r.Int64(), r.Int16()}
	e.timeout = time.Duration(r.Int32()) * time.Millisecond
	e.state = State(r.Int8())
	if partitions := r.partitions(); e.state.Open() {
		e.partitions = partitions
	}
	e.updatedMs = r.Int64()
	e.startedMs = r.Int64()
	r.tags(e.setTag)
	switch {
	case !r.Ok():
		return entry{}, errors.New("the value is cut short")
	case e.state < Empty || e.state > Dead:
		return entry{}, fmt.Errorf("%v is not a state that is stored", e.state)
	case e.state == Ongoing && e.producer.Epoch > LastEpoch:
		return entry{}, errors.New("an open transaction has no epoch left to end in")
	}
	return e, nil
}

func (e *entry) setTag(tag uint32, field []byte) {
	switch {
	case tag == previousIDTag && len(field) == 8:
		e.previousID = int64(binary.BigEndian.Uint64(field))
	case tag == nextIDTag && len(field) == 8:
		e.nextID = int64(binary.BigEndian.Uint64(field))
	case tag == protocolTag && len(field) == 2 && binary.BigEndian.Uint16(field) >= uint16(V2):
		e.protocol = V2
	case tag == previousEpochTag && len(field) == 2:
		e.previousEpoch = int16(binary.BigEndian.Uint16(field))
	}
}

// A valueReader reads either version of a value.
type valueReader struct {
	kbin.Reader
	flexible bool
}

func (r *valueReader) partitions() []brokerkit.TopicPartition {
	var partitions []brokerkit.TopicPartition
	for topics := r.arrayLen(); topics > 0 && r.Ok(); topics-- {
		topic := r.topic()
		for n := r.arrayLen(); n > 0 && r.Ok(); n-- {
			partitions = append(partitions, brokerkit.TopicPartition{Topic: topic, Partition: r.Int32()})
		}
		r.tags(func(uint32, []byte) {})
	}
	slices.SortFunc(partitions, brokerkit.TopicPartition.Compare)
	return slices.Compact(partitions)
}

func (r *valueReader) arrayLen() int32 {
	if r.flexible {
		return r.CompactArrayLen()
	}
	return r.ArrayLen()
}

func (r *valueReader) topic() string {
	if r.flexible {
		return r.CompactString()
	}
	return r.String()
}

func (r *valueReader) tags(set func(tag uint32, field []byte)) {
	if !r.flexible {
		return
	}
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		tag := r.Uvarint()
		set(tag, r.Span(int(r.Uvarint())))
	}
}

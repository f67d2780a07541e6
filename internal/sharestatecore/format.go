package sharestatecore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit/log/record"
)

// The records are those of Kafka's __share_group_state. A snapshot with a nil value deletes.
//
//	key        type i16 | group | topic id | partition i32
//	snapshot   version i16 = 0 | snapshot epoch i32 | state epoch i32 | leader epoch i32 |
//	           start offset i64 | created i64 | written i64 | ranges | tags
//	update     version i16 = 0 | snapshot epoch i32 | leader epoch i32 | start offset i64 | ranges | tags
//	ranges     [first i64 | last i64 | state i8 | deliveries i16 | tags]
const (
	snapshotType = 0
	updateType   = 1
	valueVersion = 0

	// completedTag is written for Kafka's tools. A replay counts the ranges instead.
	completedTag = 0
	// writtenEpochTag is ours, and Kafka skips it. An update needs none, since it is always a write.
	writtenEpochTag = 10_000
	// partTag is ours too, on a snapshot that takes several records: its number i32.
	partTag = 10_002
	// retryTag is ours, on a range: refunds i16 | retry time i64.
	retryTag      = 10_001
	retryTagBytes = 10

	// rangeBytes is the size of a range without that tag, and taggedRangeBytes with it.
	rangeBytes       = 20
	taggedRangeBytes = rangeBytes + 3 + retryTagBytes
	// snapshotBytes is about the size of a snapshot without its group and ranges.
	snapshotBytes = 80
)

var errMalformed = errors.New("it is malformed")

func encode(c change) record.Record {
	if c.kind == deletion {
		return record.Record{Key: encodeKey(snapshotType, c.key)}
	}
	keyType := int16(snapshotType)
	if c.kind == update {
		keyType = updateType
	}
	v := make([]byte, 0, snapshotBytes+encodedSize(c.ranges))
	v = kbin.AppendInt16(v, valueVersion)
	v = kbin.AppendInt32(v, c.next.snapshotEpoch)
	if c.kind == snapshot {
		v = kbin.AppendInt32(v, c.next.StateEpoch)
	}
	v = kbin.AppendInt32(v, c.next.LeaderEpoch)
	v = kbin.AppendInt64(v, c.next.StartOffset)
	if c.kind == snapshot {
		v = kbin.AppendInt64(v, c.next.createdMs)
		v = kbin.AppendInt64(v, c.writtenMs)
	}
	v = appendRanges(v, c.ranges)
	return record.Record{Key: encodeKey(keyType, c.key), Value: appendTags(v, c)}
}

func encodeKey(keyType int16, key Key) []byte {
	k := make([]byte, 0, 24+len(key.Group))
	k = kbin.AppendInt16(k, keyType)
	k = kbin.AppendString(k, key.Group)
	k = kbin.AppendUuid(k, key.TopicID)
	return kbin.AppendInt32(k, key.Partition)
}

func appendRanges(v []byte, ranges []Range) []byte {
	v = kbin.AppendCompactArrayLen(v, len(ranges))
	for _, r := range ranges {
		v = kbin.AppendInt64(v, r.First)
		v = kbin.AppendInt64(v, r.Last)
		v = kbin.AppendInt8(v, int8(r.State))
		v = kbin.AppendInt16(v, r.Deliveries)
		if !r.needsTag() {
			v = append(v, 0)
			continue
		}
		v = kbin.AppendUvarint(append(v, 1), retryTag)
		v = kbin.AppendInt16(append(v, retryTagBytes), r.Refunds)
		v = kbin.AppendInt64(v, r.RetryAtMs)
	}
	return v
}

func (r Range) needsTag() bool { return r.Refunds != 0 || r.RetryAtMs != 0 }

func encodedSize(ranges []Range) (size int) {
	for _, r := range ranges {
		if r.needsTag() {
			size += taggedRangeBytes
		} else {
			size += rangeBytes
		}
	}
	return size
}

func readRange(r *kbin.Reader) Range {
	read := Range{First: r.Int64(), Last: r.Int64(), State: RecordState(r.Int8()), Deliveries: r.Int16()}
	readTags(r, func(tag uint32, field []byte) {
		if tag == retryTag && len(field) == retryTagBytes {
			read.Refunds = int16(binary.BigEndian.Uint16(field))
			read.RetryAtMs = int64(binary.BigEndian.Uint64(field[2:]))
		}
	})
	return read
}

// appendTags appends the fields that differ from their defaults.
func appendTags(v []byte, c change) []byte {
	count := len(v)
	v = append(v, 0)
	add := func(tag uint32, value int32) {
		v[count]++
		v = kbin.AppendInt32(kbin.AppendUvarint(kbin.AppendUvarint(v, tag), 4), value)
	}
	if c.next.StartOffset != NoOffset {
		add(completedTag, int32(min(c.next.ranges.completed, math.MaxInt32)))
	}
	if c.kind == snapshot && c.next.WrittenEpoch != c.next.LeaderEpoch {
		add(writtenEpochTag, c.next.WrittenEpoch)
	}
	if c.part > 0 {
		add(partTag, c.part)
	}
	return v
}

// decode returns a record's change, or false for a record of an unknown type. Of the next entry, it
// fills in only what the record has, and no ranges.
func decode(rec record.Record) (c change, known bool, err error) {
	r := &kbin.Reader{Src: rec.Key}
	keyType := r.Int16()
	if r.Ok() && keyType != snapshotType && keyType != updateType {
		return change{}, false, nil
	}
	c.key = Key{Group: r.String(), TopicID: r.Uuid(), Partition: r.Int32()}
	switch {
	case !r.Ok():
		return change{}, false, errMalformed
	case rec.Value == nil:
		c.kind = deletion
		return c, keyType == snapshotType, nil
	case keyType == updateType:
		c.kind = update
	}
	return c, true, decodeValue(&c, &kbin.Reader{Src: rec.Value})
}

func decodeValue(c *change, r *kbin.Reader) error {
	if version := r.Int16(); version != valueVersion {
		return fmt.Errorf("its value has version %d, which this release does not know", version)
	}
	c.next.snapshotEpoch = r.Int32()
	if c.kind == snapshot {
		c.next.StateEpoch = r.Int32()
	}
	c.next.LeaderEpoch = r.Int32()
	c.next.WrittenEpoch = c.next.LeaderEpoch
	c.next.StartOffset = r.Int64()
	if c.kind == snapshot {
		c.next.createdMs = r.Int64()
		c.writtenMs = r.Int64()
	}
	for n := r.CompactArrayLen(); n > 0 && r.Ok(); n-- {
		c.ranges = append(c.ranges, readRange(r))
	}
	readTags(r, func(tag uint32, field []byte) {
		if tag == writtenEpochTag && len(field) == 4 {
			c.next.WrittenEpoch = int32(binary.BigEndian.Uint32(field))
		}
		if tag == partTag && len(field) == 4 && c.kind == snapshot {
			c.part = int32(binary.BigEndian.Uint32(field))
		}
	})
	if !r.Ok() || c.next.StartOffset < NoOffset || checkRanges(c.ranges) != nil {
		return errMalformed
	}
	return nil
}

func readTags(r *kbin.Reader, set func(tag uint32, field []byte)) {
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		tag := r.Uvarint()
		set(tag, r.Span(int(r.Uvarint())))
	}
}

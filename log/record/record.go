// Package record reads and writes Kafka's record batches, format version 2.
//
// A [Batch] is the unit that a producer sends, a log stores and a consumer
// receives, and it is the same bytes at each step. So it is a byte slice with
// accessors, not a decoded struct: a broker reads its header, checks it with
// [Validate], stamps an offset on it and writes it out. Only code that wants
// keys and values decodes the [Record]s inside.
//
// The header is big-endian and never compressed:
//
//	 0  base offset       int64  ┐
//	 8  length            int32  │ outside the checksum, so that a broker
//	12  leader epoch      int32  │ can set offset and epoch without a new one
//	16  magic = 2         int8   ┘
//	17  CRC-32C           uint32   of everything that follows
//	21  attributes        int16    codec and flags
//	23  last offset delta int32
//	27  base timestamp    int64    or the delete horizon
//	35  max timestamp     int64
//	43  producer id       int64
//	51  producer epoch    int16
//	53  base sequence     int32
//	57  record count      int32
//	61  records                    compressed as one block
//
// A record is a run of zigzag varints and the bytes they measure, where a
// length of -1 means nil:
//
//	length, attributes (one byte), timestamp delta, offset delta,
//	key length, key, value length, value,
//	header count, then for each: key length, key, value length, value
//
// Compaction removes records but not their offsets, so a stored batch may have
// gaps, or no records at all.
package record

import "time"

// Record is one entry of a log.
type Record struct {
	// Offset is the record's place in its log. It is ignored when writing.
	Offset int64
	// Time is kept to the millisecond. The zero time means none.
	Time time.Time
	// Key and Value keep nil and empty distinct. A nil value is a tombstone:
	// it tells compaction to forget the key.
	Key, Value []byte
	// Headers keep their order, and keys may repeat.
	Headers []Header
}

// Header is a named value attached to a record.
type Header struct {
	Key   string
	Value []byte
}

// NoTimestamp is the timestamp of a record or batch that has none.
const NoTimestamp int64 = -1

// Timestamp converts a time to the form that batches hold: milliseconds since
// the Unix epoch, or [NoTimestamp] for the zero time.
func Timestamp(t time.Time) int64 {
	if t.IsZero() {
		return NoTimestamp
	}
	return t.UnixMilli()
}

// Time is the inverse of [Timestamp].
func Time(timestamp int64) time.Time {
	if timestamp == NoTimestamp {
		return time.Time{}
	}
	return time.UnixMilli(timestamp)
}

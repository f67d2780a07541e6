// Package fetchtag carries the offsets of damaged records in a Fetch response, whose errors
// have no text. They go in a tagged field of the partition, which other clients skip:
//
//	first offset i64 | the offset after the last i64
package fetchtag

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Damaged is the field's tag, which is far above Kafka's.
const Damaged = 30000

// Encode returns the field's value.
func Encode(from, to int64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(from)), uint64(to))
}

// Decode returns the damaged offsets, the range [from, to), if the partition's response has the
// field.
func Decode(p *kmsg.FetchResponseTopicPartition) (from, to int64, found bool) {
	p.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == Damaged && len(value) == 16 {
			from = int64(binary.BigEndian.Uint64(value))
			to = int64(binary.BigEndian.Uint64(value[8:]))
			found = true
		}
	})
	return from, to, found
}

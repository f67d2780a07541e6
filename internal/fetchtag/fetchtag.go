// Package fetchtag has the tagged fields that brokerkit adds to Kafka's messages. Their tags are far
// above Kafka's, and other clients skip them.
package fetchtag

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Damaged is the tag of a partition's field in a Fetch response, whose errors have no text. It gives
// the offsets of damaged records:
//
//	first offset i64 | the offset after the last i64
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

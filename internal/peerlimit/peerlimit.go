// Package peerlimit estimates the memory that a request between brokers would take once decoded,
// its cost, without decoding it. A few encoded bytes can stand for a whole structure, so a limit on
// a request's size alone does not bound its memory.
package peerlimit

import (
	"fmt"
	"math"
	"unicode/utf8"
)

// MaxCost is the most memory that one request may decode to. It is not a setting, since a cluster
// at its limit of partitions needs most of it.
const MaxCost = 128 << 20

// ErrTooLarge is returned for a request whose cost is over [MaxCost].
var ErrTooLarge = fmt.Errorf("it would decode to more than %d MiB, which is the limit between brokers", MaxCost>>20)

const (
	// itemCost covers one entry of a request's own lists, and its outcome.
	itemCost = 256
	// nestedCost covers one entry of a list or a map within such an entry.
	nestedCost = 96
	// elementCost covers one element of a MessagePack array, or one entry of a map.
	elementCost = 128
)

// ReplicaCost covers a follower's decoded request, its session and the answers.
func ReplicaCost(message []byte) int64 { return 4 * int64(len(message)) }

// TransactionsCost covers each decoded partition, which takes four bytes, and its pending marker.
func TransactionsCost(message []byte) int64 { return 64 * int64(len(message)) }

// SharesCost covers each decoded range, its copies as it is merged, and its record.
func SharesCost(message []byte) int64 { return 8 * int64(len(message)) }

// TablesCost covers each decoded call, and its share of a confirmation.
func TablesCost(message []byte) int64 { return 8 * int64(len(message)) }

// JSONCost returns the cost of a request to the controller, which is a JSON object of lists.
func JSONCost(message []byte) (cost int64) {
	const listDepth, itemDepth = 2, 3
	var (
		depth           int
		quoted, escaped bool
	)
	for _, b := range message {
		cost++
		switch {
		case b >= utf8.RuneSelf:
			cost += 2 // if it is not UTF-8, it decodes to three bytes
		case escaped:
			escaped = false
		case quoted:
			quoted = b != '"'
			escaped = b == '\\'
		case b == '"':
			quoted = true
		case b == ']' || b == '}':
			depth--
		case b == '[' || b == '{' || b == ',':
			if b != ',' {
				depth++
			}
			if depth == listDepth {
				cost += itemCost
			} else if depth > itemDepth {
				cost += nestedCost
			}
		}
	}
	return cost
}

// MsgpackCost returns the cost of the arrays in a MessagePack value, going by the lengths that they
// declare. A map costs nothing, since each decodes to the fields of a struct. Strings take only
// their own bytes, and are left out.
func MsgpackCost(message []byte) (cost int64) {
	for len(message) > 0 && cost < math.MaxInt64/2 {
		h := readHeader(message)
		cost += h.elements * elementCost
		message = message[min(h.skip, int64(len(message))):]
	}
	return cost
}

// A header begins a MessagePack value.
type header struct {
	// skip is the distance to the next header, which in an array or a map is within the value.
	skip int64
	// elements is the length of an array.
	elements int64
}

// fixedSizes holds the whole size of the values whose first byte gives it.
var fixedSizes = map[byte]int64{
	0xca: 5, 0xcb: 9, // floats
	0xcc: 2, 0xcd: 3, 0xce: 5, 0xcf: 9, 0xd0: 2, 0xd1: 3, 0xd2: 5, 0xd3: 9, // integers
	0xd4: 3, 0xd5: 4, 0xd6: 6, 0xd7: 10, 0xd8: 18, // extensions
	0xde: 3, 0xdf: 5, // the headers of maps
}

func readHeader(message []byte) header {
	length := func(width int64) (n int64) {
		for _, b := range message[1:min(1+width, int64(len(message)))] {
			n = n<<8 | int64(b)
		}
		return n
	}
	switch first := message[0]; {
	case first&0xf0 == 0x90: // a short array
		return header{skip: 1, elements: int64(first & 0x0f)}
	case first&0xe0 == 0xa0: // a short string
		return header{skip: 1 + int64(first&0x1f)}
	case first < 0xc4 || first > 0xdf:
		return header{skip: 1}
	case first <= 0xc6: // bytes
		width := int64(1) << (first - 0xc4)
		return header{skip: 1 + width + length(width)}
	case first <= 0xc9: // an extension
		width := int64(1) << (first - 0xc7)
		return header{skip: 2 + width + length(width)}
	case first >= 0xd9 && first <= 0xdb: // a string
		width := int64(1) << (first - 0xd9)
		return header{skip: 1 + width + length(width)}
	case first == 0xdc || first == 0xdd: // an array
		width := int64(2) << (first - 0xdc)
		return header{skip: 1 + width, elements: length(width)}
	default:
		return header{skip: fixedSizes[first]}
	}
}

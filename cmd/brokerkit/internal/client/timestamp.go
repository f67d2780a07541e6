package client

import (
	"fmt"
	"math"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// maxTimestamp is the latest time, in milliseconds, that franz-go can send. It counts in
// nanoseconds, which overflow after the year 2262 and before 1678.
const maxTimestamp = math.MaxInt64 / int64(time.Millisecond)

// timeToProduce checks a timestamp in milliseconds. The zero time asks for the present.
func timeToProduce(timestamp int64) (time.Time, error) {
	var problem string
	switch {
	case timestamp == record.NoTimestamp:
		return time.Time{}, nil
	case timestamp >= 1e9 && timestamp < 1e10: // early 1970, so retention would soon delete the record
		problem = "looks like seconds"
	case timestamp >= 1e14 && timestamp < 1e16:
		problem = "looks like microseconds"
	case timestamp >= 1e17:
		problem = "looks like nanoseconds"
	case timestamp > maxTimestamp || timestamp < -maxTimestamp:
		problem = "lies outside the years 1678 to 2262"
	default:
		return time.UnixMilli(timestamp), nil
	}
	return time.Time{}, fmt.Errorf("the timestamp %d %s, and must be in milliseconds", timestamp, problem)
}

// consumedTimestamp returns the timestamp from which franz-go made t, even if that overflowed,
// as one that a producer gave in microseconds does. It is exact within 2^57 of zero.
//
// franz-go multiplies by a million, which is 2^6 times 15,625. Multiplying by an odd number
// loses nothing modulo 2^64, so its inverse undoes it.
func consumedTimestamp(t time.Time) int64 {
	const inverseOf15625 = 0x790fb65668c26139
	return int64(uint64(t.UnixNano())*inverseOf15625) >> 6
}

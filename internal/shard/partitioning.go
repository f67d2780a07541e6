package shard

import (
	"math"
	"unicode/utf16"
)

// PartitionFor returns which of n partitions holds the entity with the given key, such as a
// group id, by Kafka's hash. It returns -1 if n is not positive.
func PartitionFor(key string, n int32) int32 {
	if n <= 0 {
		return -1
	}
	var hash int32 // Java's String.hashCode, which runs over UTF-16 code units
	for _, r := range key {
		if utf16.RuneLen(r) == 2 {
			high, low := utf16.EncodeRune(r)
			hash = 31*hash + high
			r = low
		}
		hash = 31*hash + r
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % n
}

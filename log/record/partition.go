package record

import (
	"encoding/binary"
	"math"
)

// Partition returns the partition in which Kafka's Java client puts a key. If
// there are no partitions it returns -1.
func Partition(key []byte, partitions int32) int32 {
	if partitions <= 0 {
		return -1
	}
	return int32(murmur2(key)&math.MaxInt32) % partitions
}

// murmur2 is the 32-bit MurmurHash2, with Kafka's seed.
func murmur2(data []byte) uint32 {
	const seed, m, r = 0x9747b28c, 0x5bd1e995, 24
	h := seed ^ uint32(len(data))
	for ; len(data) >= 4; data = data[4:] {
		k := binary.LittleEndian.Uint32(data) * m
		h = h*m ^ (k^k>>r)*m
	}
	if len(data) > 0 {
		var tail [4]byte
		copy(tail[:], data)
		h = (h ^ binary.LittleEndian.Uint32(tail[:])) * m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}

package keyindex

import (
	"math/bits"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// A run's file begins with a directory, which divides the hashes evenly into buckets. A bucket fills
// one line of the processor's cache, and is all that most searches read of a run that lacks their key:
//
//	the number of its first entry u32, its count of entries u32, a Bloom filter of their hashes, checksum u32
const (
	bucketSize     = 64
	bucketFilterAt = 8
	bucketSumAt    = bucketSize - 4

	// entriesPerBucket and filterProbes let about one absent hash in 200 through.
	entriesPerBucket = 32
	filterProbes     = 4
	filterBits       = (bucketSumAt - bucketFilterAt) * 8
)

// mixer spreads the low bits of a number over all of its product. It is 2^64 over the golden ratio.
const mixer = 0x9e3779b97f4a7c15

type bucket [bucketSize]byte

// bucketsFor returns how many buckets a run of some entries has. They fill whole blocks.
func bucketsFor(entries int64) int64 {
	const perBlock = blockSize / bucketSize
	return (entries/(entriesPerBucket*perBlock) + 1) * perBlock
}

// bucketOf returns the number of a hash's bucket, and how far through that it lies, in units of 2^-64.
func (r Run) bucketOf(hash uint64) (number int64, fraction uint64) {
	high, low := bits.Mul64(hash<<(64-hashBits), uint64(r.Buckets))
	return int64(high), low
}

// bucketSum is like [Run.blockSum].
func (r Run) bucketSum(number int64, b *bucket) uint32 {
	return segment.ExtendChecksum(uint32(r.ID>>32)+uint32(number), b[:bucketSumAt])
}

// entries returns the numbers of the bucket's first entry, and of the one after its last.
func (b *bucket) entries() (from, to int64) {
	from = int64(be.Uint32(b[:]))
	return from, from + int64(be.Uint32(b[4:]))
}

func (b *bucket) add(hash uint64) {
	be.PutUint32(b[4:], be.Uint32(b[4:])+1)
	for probe := range filterProbes {
		at, mask := filterBit(hash, probe)
		b[at] |= mask
	}
}

func (b *bucket) mayHave(hash uint64) bool {
	for probe := range filterProbes {
		if at, mask := filterBit(hash, probe); b[at]&mask == 0 {
			return false
		}
	}
	return true
}

// filterBit returns the byte of a bucket, and the bit in it, that one probe of its filter tests.
func filterBit(hash uint64, probe int) (at int, mask byte) {
	bit := int(uint16(hash*mixer>>(16*probe))) * filterBits >> 16
	return bucketFilterAt + bit/8, 1 << (bit % 8)
}

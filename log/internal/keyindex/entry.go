package keyindex

import (
	"crypto/sha256"
	"encoding/binary"
	"math"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

var be = binary.BigEndian

// hashBits leaves room in a uint64 for a uint16.
const hashBits = 48

// Hash returns the hash by which a key is indexed. It is cryptographic, so that nobody can slow a
// search down with many keys that share one.
func Hash(key []byte) uint64 {
	sum := sha256.Sum256(key)
	return be.Uint64(sum[:]) >> (64 - hashBits)
}

// Entry says that the record at an offset had a key with a hash.
type Entry struct {
	Hash   uint64
	Offset int64
	// The rest lets the record be read without its whole batch, unless length is zero. sum is the
	// checksum of the batch's header and the record, and so fails if either has moved or changed.
	batchPosition, recordPosition, sum uint32
	length                             uint16
}

// entrySize is the length of an entry in a run: hash u48, length u16, offset i64, the batch's position
// u32, the record's u32, and sum u32.
const entrySize = 28

func (e Entry) appendTo(dst []byte) []byte {
	dst = be.AppendUint64(dst, e.Hash<<(64-hashBits)|uint64(e.length))
	dst = be.AppendUint64(dst, uint64(e.Offset))
	dst = be.AppendUint32(dst, e.batchPosition)
	dst = be.AppendUint32(dst, e.recordPosition)
	return be.AppendUint32(dst, e.sum)
}

func decodeEntry(data []byte) Entry {
	data = data[:entrySize]
	return Entry{
		Hash: be.Uint64(data) >> (64 - hashBits), length: be.Uint16(data[6:]), Offset: int64(be.Uint64(data[8:])),
		batchPosition: be.Uint32(data[16:]), recordPosition: be.Uint32(data[20:]), sum: be.Uint32(data[24:]),
	}
}

// Entries visits an entry for each record with a key, in a verified batch that is at a position in
// its segment, until visit returns false.
func Entries(b record.Batch, position int64, maxDecompressed int, visit func(Entry) bool) error {
	// A transaction's record is read with its batch, since its outcome must be looked up.
	located := b.Codec() == record.None && !b.Transactional() && position+int64(len(b)) <= math.MaxUint32
	headerSum := segment.Checksum(b[:record.HeaderSize])
	next := record.HeaderSize
	return b.Scan(maxDecompressed, func(rec record.Record) bool {
		at := next
		if located {
			length, n := binary.Varint(b[at:]) // which Scan has checked
			next += n + int(length)
		}
		if rec.Key == nil {
			return true
		}
		e := Entry{Hash: Hash(rec.Key), Offset: rec.Offset}
		if located && next > at && next <= len(b) && next-at <= math.MaxUint16 {
			e.batchPosition = uint32(position)
			e.recordPosition = uint32(position) + uint32(at)
			e.sum = segment.ExtendChecksum(headerSum, b[at:next])
			e.length = uint16(next - at)
		}
		return visit(e)
	})
}

// Query asks for the first Limit entries with a hash, among some offsets.
type Query struct {
	Hash        uint64
	Offsets     segment.Span
	NewestFirst bool
	Limit       int
}

// First returns the offset at which the search begins.
func (q Query) First() int64 {
	if q.NewestFirst {
		return q.Offsets.To - 1
	}
	return q.Offsets.From
}

func (q Query) matches(e Entry) bool { return e.Hash == q.Hash && contains(q.Offsets, e.Offset) }

func contains(s segment.Span, offset int64) bool { return s.From <= offset && offset < s.To }

// Overlap returns the offsets that two spans share.
func Overlap(a, b segment.Span) segment.Span {
	return segment.Span{From: max(a.From, b.From), To: min(a.To, b.To)}
}

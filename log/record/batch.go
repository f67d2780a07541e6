package record

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"
)

// HeaderSize is the length of a batch's header, and so of an empty batch.
const HeaderSize = 61

// Positions of the header's fields.
const (
	baseOffsetAt      = 0
	lengthAt          = 8
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57
)

const (
	magic        = 2
	lengthEnd    = leaderEpochAt // the length field counts the bytes from here on
	maxBatchSize = math.MaxInt32
)

// Bits of the attributes field.
const (
	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
	deleteHorizonFlag = 0x40
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Batch is exactly one encoded batch. Get one from [Split], [Validate] or
// [AppendBatch], or convert bytes that have passed [CheckHeader].
//
// The methods that return a field need only the first [HeaderSize] bytes, so a
// log can be walked by reading headers alone. Like indexing, they panic on a
// slice shorter than that.
type Batch []byte

func (b Batch) int32At(at int) int32     { return int32(be.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64     { return int64(be.Uint64(b[at:])) }
func (b Batch) putInt32(at int, v int32) { be.PutUint32(b[at:], uint32(v)) }
func (b Batch) putInt64(at int, v int64) { be.PutUint64(b[at:], uint64(v)) }
func (b Batch) attributes() uint16       { return be.Uint16(b[attributesAt:]) }
func (b Batch) setAttributes(a uint16)   { be.PutUint16(b[attributesAt:], a) }
func (b Batch) lastOffsetDelta() int32   { return b.int32At(lastOffsetDeltaAt) }

// Size returns the length of the whole batch according to its header.
func (b Batch) Size() int { return lengthEnd + int(b.int32At(lengthAt)) }

// BaseOffset returns the first offset that the batch covers.
func (b Batch) BaseOffset() int64 { return b.int64At(baseOffsetAt) }

// LastOffset returns the last offset that the batch covers.
func (b Batch) LastOffset() int64 { return b.BaseOffset() + int64(b.lastOffsetDelta()) }

// Count returns the number of records. After compaction it may be less than
// the number of offsets covered.
func (b Batch) Count() int32 { return b.int32At(countAt) }

// LeaderEpoch returns the epoch of the leader that appended the batch, or -1.
func (b Batch) LeaderEpoch() int32 { return b.int32At(leaderEpochAt) }

// Codec returns how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecMask) }

// MaxTimestamp returns the latest timestamp of any record, or [NoTimestamp].
func (b Batch) MaxTimestamp() int64 { return b.int64At(maxTimestampAt) }

// LogAppendTime reports whether the broker stamped the batch, in which case
// every record's timestamp is [Batch.MaxTimestamp].
func (b Batch) LogAppendTime() bool { return b.attributes()&logAppendTimeFlag != 0 }

// DeleteHorizon returns the timestamp from which compaction may drop the
// batch's tombstones, if one has been set (KIP-534).
func (b Batch) DeleteHorizon() (timestamp int64, ok bool) {
	if b.attributes()&deleteHorizonFlag == 0 {
		return NoTimestamp, false
	}
	return b.int64At(baseTimestampAt), true
}

// ProducerID returns the id of the idempotent producer that wrote the batch,
// or -1.
func (b Batch) ProducerID() int64 { return b.int64At(producerIDAt) }

// ProducerEpoch returns that producer's epoch, or -1.
func (b Batch) ProducerEpoch() int16 { return int16(be.Uint16(b[producerEpochAt:])) }

// BaseSequence returns the producer's sequence number for the base offset, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(baseSequenceAt) }

// LastSequence returns the producer's sequence number for the last offset, or
// -1. Sequences wrap from [math.MaxInt32] to 0.
func (b Batch) LastSequence() int32 {
	if b.BaseSequence() < 0 {
		return -1
	}
	return (b.BaseSequence() + b.lastOffsetDelta()) & math.MaxInt32
}

// Transactional reports whether the batch is part of a transaction.
func (b Batch) Transactional() bool { return b.attributes()&transactionalFlag != 0 }

// Control reports whether the batch holds a broker's marker, such as the end
// of a transaction. Consumers do not deliver its records.
func (b Batch) Control() bool { return b.attributes()&controlFlag != 0 }

// SetBaseOffset moves the batch and all its records. The checksum stays valid.
func (b Batch) SetBaseOffset(offset int64) { b.putInt64(baseOffsetAt, offset) }

// SetLeaderEpoch sets the leader epoch. The checksum stays valid.
func (b Batch) SetLeaderEpoch(epoch int32) { b.putInt32(leaderEpochAt, epoch) }

func (b Batch) checksum() uint32 { return crc32.Checksum(b[attributesAt:], castagnoli) }

// setLengthAndCRC brings the header's length and checksum into line with b's bytes.
func (b Batch) setLengthAndCRC() {
	b.putInt32(lengthAt, int32(len(b)-lengthEnd))
	be.PutUint32(b[crcAt:], b.checksum())
}

// CheckCRC verifies the batch's length and checksum. Neither covers the base
// offset or the leader epoch, which can be checked only against the neighbouring batches.
func (b Batch) CheckCRC() error {
	if err := b.CheckLength(); err != nil {
		return err
	}
	return b.compareChecksum()
}

func (b Batch) compareChecksum() error {
	if stored, actual := be.Uint32(b[crcAt:]), b.checksum(); stored != actual {
		return errorf(ErrCorrupt, "checksum is %08x, but the header says %08x", actual, stored)
	}
	return nil
}

// CheckLength verifies that the header is plausible, and that the length in it is that of b.
func (b Batch) CheckLength() error {
	size, err := CheckHeader(b)
	if err == nil && size != len(b) {
		return errorf(ErrCorrupt, "%d bytes, but the header says %d", len(b), size)
	}
	return err
}

// CheckHeader checks that data begins with a plausible header, and returns the
// size of the batch, which may be more than len(data). A size read from damaged
// data can be up to 2 GiB: bound it before allocating.
func CheckHeader(data []byte) (size int, err error) {
	if size, err = checkLengthAndMagic(data); err != nil {
		return 0, err
	}
	b := Batch(data)
	delta := int64(b.lastOffsetDelta())
	switch {
	case delta < 0 || b.BaseOffset() < 0 || b.BaseOffset() >= math.MaxInt64-delta:
		return 0, errorf(ErrCorrupt, "base offset %d with last offset delta %d", b.BaseOffset(), delta)
	case b.Count() < 0 || int64(b.Count()) > delta+1:
		return 0, errorf(ErrCorrupt, "%d records in %d offsets", b.Count(), delta+1)
	}
	return size, nil
}

// checkLengthAndMagic checks the two fields that say how to read the rest, and returns the batch's
// size.
func checkLengthAndMagic(data []byte) (size int, err error) {
	const shortestLegacyLength = 14
	if len(data) <= magicAt {
		return 0, errorf(ErrIncomplete, "%d bytes of a %d-byte header", len(data), HeaderSize)
	}
	length := Batch(data).int32At(lengthAt)
	format := data[magicAt]
	switch {
	case format < magic && length >= shortestLegacyLength:
		return 0, errorf(ErrMagic, "version %d, where only 2 is supported", format)
	case length < HeaderSize-lengthEnd || length > maxBatchSize-lengthEnd:
		return 0, errorf(ErrCorrupt, "impossible length %d", length)
	case format != magic:
		return 0, errorf(ErrCorrupt, "magic byte is %d", format)
	case len(data) < HeaderSize:
		return 0, errorf(ErrIncomplete, "%d bytes of a %d-byte header", len(data), HeaderSize)
	}
	return lengthEnd + int(length), nil
}

// Split yields the batches that lie end to end in data, as views of it. It
// checks their headers but not their checksums, and stops at the first error.
// That is [ErrIncomplete] if data ends inside a batch.
func Split(data []byte) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		for rest := data; len(rest) > 0; {
			size, err := CheckHeader(rest)
			if err == nil && size > len(rest) {
				err = errorf(ErrIncomplete, "%d bytes of %d", len(rest), size)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(Batch(rest[:size:size]), nil) {
				return
			}
			rest = rest[size:]
		}
	}
}

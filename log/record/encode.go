package record

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"time"
)

// BatchOptions describes a batch to [AppendBatch]. The zero value gives an
// uncompressed batch from no particular producer.
type BatchOptions struct {
	Codec Codec
	// DefaultTime is given to records whose Time is zero.
	DefaultTime time.Time
	// Producer makes the batch idempotent. It may be nil.
	Producer *Producer
	// MaxDecompressedBytes refuses to compress more bytes of records than this, since
	// a reader with the same limit could not get them back. Zero selects
	// [DefaultMaxDecompressedBytes].
	MaxDecompressedBytes int
}

// Producer places a batch in the sequence of an idempotent producer (KIP-98).
type Producer struct {
	ID       int64
	Epoch    int16
	Sequence int32 // of the batch's first record
	// Transactional makes the batch part of the producer's transaction, which a [Marker] ends.
	Transactional bool
}

// AppendBatch encodes one or more records as a batch and appends it to dst.
// As from a producer, its base offset is 0 and its leader epoch -1. On error it
// returns dst unchanged.
//
// A time that cannot be stored as a timestamp gets [ErrTimestamp]. That is one that overflows 64
// bits of milliseconds, or the last millisecond of 1969, which would be read back as [NoTimestamp].
func AppendBatch(dst []byte, opts BatchOptions, recs ...Record) ([]byte, error) {
	if len(recs) == 0 {
		return dst, errorf(ErrInvalid, "no records")
	}
	if !isStorable(opts.DefaultTime) {
		return dst, errorf(ErrTimestamp, "no timestamp stands for the default time, %v", opts.DefaultTime)
	}
	fallback := Timestamp(opts.DefaultTime)
	base := recs[0].timestampOr(fallback)
	latest := NoTimestamp
	size := int64(0)
	for i := range recs {
		if !isStorable(recs[i].Time) {
			return dst, errorf(ErrTimestamp, "no timestamp stands for the time of record %d, %v", i, recs[i].Time)
		}
		timestamp := recs[i].timestampOr(fallback)
		latest = max(latest, timestamp)
		n := prefixSize(timestamp-base, int32(i)) + payloadSize(&recs[i])
		size += varintSize(n) + n
	}
	limit := int64(maxBatchSize - HeaderSize)
	if opts.Codec != None {
		limit = int64(decompressionLimit(opts.MaxDecompressedBytes))
	}
	if size > limit {
		return dst, errorf(ErrTooLarge, "%d bytes of records, over the limit of %d", size, limit)
	}

	producer := Producer{ID: -1, Epoch: -1, Sequence: -1}
	if opts.Producer != nil {
		producer = *opts.Producer
	}
	storage := newHeader(producer, len(recs), base, latest)
	header := Batch(storage[:])

	if opts.Codec == None {
		out := append(slices.Grow(dst, HeaderSize+int(size)), header...)
		out = appendRecords(out, base, fallback, recs)
		Batch(out[len(dst):]).setLengthAndCRC()
		return out, nil
	}
	uncompressed := getBuffer()
	defer uncompressed.release()
	uncompressed.data = appendRecords(slices.Grow(uncompressed.data, int(size)), base, fallback, recs)
	return assemble(dst, header, opts.Codec, uncompressed.data)
}

// newHeader returns the header of a batch of count records, without its length and checksum.
func newHeader(producer Producer, count int, baseTimestamp, maxTimestamp int64) (storage [HeaderSize]byte) {
	header := Batch(storage[:])
	header.SetLeaderEpoch(-1)
	header[magicAt] = magic
	if producer.Transactional {
		header.setAttributes(transactionalFlag)
	}
	header.putInt32(lastOffsetDeltaAt, int32(count-1))
	header.putInt64(baseTimestampAt, baseTimestamp)
	header.putInt64(maxTimestampAt, maxTimestamp)
	header.putInt64(producerIDAt, producer.ID)
	be.PutUint16(header[producerEpochAt:], uint16(producer.Epoch))
	header.putInt32(baseSequenceAt, producer.Sequence)
	header.putInt32(countAt, int32(count))
	return storage
}

// assemble appends a batch made of a copy of header and the encoded records.
func assemble(dst []byte, header Batch, codec Codec, records []byte) ([]byte, error) {
	out, err := codec.compress(append(dst, header[:HeaderSize]...), records)
	if err != nil {
		return dst, err
	}
	b := Batch(out[len(dst):])
	if len(b) > maxBatchSize {
		return dst, errorf(ErrTooLarge, "%d bytes, over the limit of %d", len(b), maxBatchSize)
	}
	b.setAttributes(b.attributes()&^codecMask | uint16(codec))
	b.setLengthAndCRC()
	return out, nil
}

func appendRecords(dst []byte, baseTimestamp, fallback int64, recs []Record) []byte {
	for i := range recs {
		r := &recs[i]
		dst = appendPrefix(dst, r.timestampOr(fallback)-baseTimestamp, int32(i), payloadSize(r))
		dst = appendField(appendField(dst, r.Key), r.Value)
		dst = binary.AppendVarint(dst, int64(len(r.Headers)))
		for _, h := range r.Headers {
			dst = append(binary.AppendVarint(dst, int64(len(h.Key))), h.Key...)
			dst = appendField(dst, h.Value)
		}
	}
	return dst
}

// isStorable reports whether t would be read back, to the millisecond.
func isStorable(t time.Time) bool {
	const safeSeconds = 1 << 50 // far from where milliseconds overflow
	if seconds := t.Unix(); -safeSeconds < seconds && seconds < safeSeconds {
		return seconds != -1 || t.UnixMilli() != NoTimestamp
	}
	return time.UnixMilli(t.UnixMilli()).Unix() == t.Unix()
}

func (r *Record) timestampOr(fallback int64) int64 {
	if r.Time.IsZero() {
		return fallback
	}
	return r.Time.UnixMilli()
}

// appendPrefix appends the part of a record that comes before its key.
func appendPrefix(dst []byte, timestampDelta int64, offsetDelta int32, payloadSize int64) []byte {
	dst = binary.AppendVarint(dst, prefixSize(timestampDelta, offsetDelta)+payloadSize)
	dst = append(dst, 0) // attributes
	dst = binary.AppendVarint(dst, timestampDelta)
	return binary.AppendVarint(dst, int64(offsetDelta))
}

func appendField(dst, value []byte) []byte {
	if value == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(value))), value...)
}

func prefixSize(timestampDelta int64, offsetDelta int32) int64 {
	return 1 + varintSize(timestampDelta) + varintSize(int64(offsetDelta))
}

func payloadSize(r *Record) int64 {
	size := fieldSize(len(r.Key)) + fieldSize(len(r.Value)) + varintSize(int64(len(r.Headers)))
	for _, h := range r.Headers {
		size += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	return size
}

// fieldSize holds for nil too: the lengths -1 and 0 both take one byte.
func fieldSize(n int) int64 { return varintSize(int64(n)) + int64(n) }

func varintSize(v int64) int64 {
	zigzag := uint64(v<<1) ^ uint64(v>>63)
	return int64(bits.Len64(zigzag|1)+6) / 7
}

package record

import (
	"encoding/binary"
	"iter"
	"math"
	"slices"
)

// Records yields the batch's records in order, and stops at the first error.
// It does not verify the checksum. A maxDecompressed of zero selects
// [DefaultMaxDecompressed].
//
// Keys and values are views of b or, if b is compressed, of a buffer made for
// this call. They may be kept for as long as b is unchanged.
func (b Batch) Records(maxDecompressed int) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		c, err := b.openChecked(maxDecompressed)
		if err != nil {
			yield(Record{}, err)
			return
		}
		if c.scratch != nil {
			c.rest = slices.Clone(c.rest)
			c.close()
		}
		var rec Record
		for c.next() {
			if c.decode(&rec); c.headerCount > 0 {
				rec.Headers = c.decodeHeaders()
			}
			if !yield(rec, nil) {
				return
			}
		}
		if c.err != nil {
			yield(Record{}, c.err)
		}
	}
}

// Scan is like [Batch.Records] but allocates nothing. It leaves out headers,
// and each key and value is valid only until visit returns. It stops early if
// visit returns false.
func (b Batch) Scan(maxDecompressed int, visit func(Record) bool) error {
	c, err := b.openChecked(maxDecompressed)
	if err != nil {
		return err
	}
	defer c.close()
	for c.next() {
		if !visit(c.record()) {
			break
		}
	}
	return c.err
}

// cursor walks the records of a batch. It is the package's only parser, so
// what Validate accepts is exactly what readers can read.
type cursor struct {
	batch   Batch
	scratch *buffer // holds the records if they had to be decompressed
	rest    []byte
	index   int32 // of the current record
	err     error

	// From the header.
	count, lastOffsetDelta int32
	baseTimestamp          int64

	// The current record.
	length      int // without the field that holds it
	offsetDelta int32
	timestamp   int64 // as the producer wrote it
	encoded     []byte
	// Places in encoded. The payload is the key, value and headers with their lengths.
	key, value           span
	payloadAt, headersAt int
	headerCount          int
}

// span is a field of a record. A length of -1 means nil.
type span struct{ at, length int }

func (s span) of(data []byte) []byte {
	if s.length < 0 {
		return nil
	}
	return data[s.at : s.at+s.length : s.at+s.length]
}

func (b Batch) openChecked(maxDecompressed int) (cursor, error) {
	if err := b.CheckLength(); err != nil {
		return cursor{}, err
	}
	return b.open(maxDecompressed)
}

func (b Batch) open(maxDecompressed int) (cursor, error) {
	c := cursor{
		batch: b, rest: b[HeaderSize:], index: -1, offsetDelta: -1,
		count: b.Count(), lastOffsetDelta: b.lastOffsetDelta(), baseTimestamp: b.int64At(baseTimestampAt),
	}
	if b.Codec() == None || len(c.rest) == 0 {
		return c, nil
	}
	c.scratch = getBuffer()
	if err := b.Codec().decompress(c.scratch, c.rest, decompressionLimit(maxDecompressed)); err != nil {
		c.close()
		return cursor{}, err
	}
	c.rest = c.scratch.data
	return c, nil
}

func (c *cursor) close() {
	if c.scratch != nil {
		c.scratch.release()
		c.scratch = nil
	}
}

// next moves to the next record. When it returns false, err says whether the
// batch ended as its header promised.
func (c *cursor) next() bool {
	c.index++
	switch count := c.count; {
	case c.index == count && len(c.rest) == 0:
		return false
	case c.index == count:
		c.err = errorf(ErrInvalid, "%d bytes follow the %d records that the header declares", len(c.rest), count)
		return false
	case len(c.rest) == 0:
		c.err = errorf(ErrInvalid, "%d records, but the header declares %d", c.index, count)
		return false
	}
	if c.parsePlain() {
		return true
	}
	if problem := c.parse(); problem != "" {
		c.err = errorf(ErrInvalid, "record %d %s", c.index, problem)
		return false
	}
	return true
}

// parsePlain is a short cut through parse for a sound record that has no headers, and no
// number longer than two bytes. It leaves every other record to parse.
func (c *cursor) parsePlain() bool {
	data := c.rest
	if len(data) < plainPrefix {
		return false
	}
	length, lengthEnd := shortUvarint(data, 0)
	timestampDelta, at := shortUvarint(data, lengthEnd+1)
	offsetDelta, payloadAt := shortUvarint(data, at)
	keyLength, keyAt := shortUvarint(data, payloadAt)
	end, keyEnd := lengthEnd+length>>1, keyAt+keyLength>>1
	if end > len(data) || keyEnd+2 > end {
		return false
	}
	valueLength, valueAt := shortUvarint(data, keyEnd)
	// In zigzag form the lowest bit is the sign, and 1 stands for -1.
	if length|timestampDelta|offsetDelta|keyLength|valueLength >= 1<<14 || (length|offsetDelta)&1 != 0 ||
		valueAt+valueLength>>1 != end-1 || data[end-1] != 0 ||
		keyLength&1 != 0 && keyLength != 1 || valueLength&1 != 0 && valueLength != 1 ||
		offsetDelta>>1 <= int(c.offsetDelta) || offsetDelta>>1 > int(c.lastOffsetDelta) {
		return false
	}
	c.encoded, c.rest = data[:end], data[end:]
	c.key, c.value = span{keyAt, keyLength>>1 - keyLength&1}, span{valueAt, valueLength>>1 - valueLength&1}
	c.length, c.offsetDelta, c.payloadAt, c.headerCount = length>>1, int32(offsetDelta>>1), payloadAt, 0
	c.timestamp = c.baseTimestamp + int64(timestampDelta>>1^-(timestampDelta&1))
	return true
}

// plainPrefix is the most that parsePlain reads before a record's key.
const plainPrefix = 9

// shortUvarint reads a number of one or two bytes. A longer one gives 1<<14 or more.
func shortUvarint(data []byte, at int) (value, next int) {
	if value = int(data[at]); value < 0x80 {
		return value, at + 1
	}
	return value&0x7f | int(data[at+1])<<7, at + 2
}

func (c *cursor) parse() (problem string) {
	data := c.rest
	length, at := varint32(data, 0)
	if at < 0 || length < 1 || length > len(data)-at {
		return "has an impossible length"
	}
	data, c.rest = data[:at+length], data[at+length:]

	timestampDelta, at := varint64(data, at+1) // after the attributes, which are unused
	offsetDelta, at := varint32(data, at)
	c.encoded, c.payloadAt = data, at
	c.key, at = field(data, at)
	c.value, at = field(data, at)
	c.headerCount, at = varint32(data, at)
	if at < 0 || c.headerCount < 0 {
		return "is malformed"
	}
	c.headersAt = at
	for range c.headerCount {
		var key span
		key, at = field(data, at)
		if _, at = field(data, at); at < 0 || key.length < 0 {
			return "has a malformed header"
		}
	}
	if at != len(data) {
		return "is longer than its fields"
	}
	if offsetDelta <= int(c.offsetDelta) || offsetDelta > int(c.lastOffsetDelta) {
		return "has an offset out of order or outside the batch"
	}
	c.length, c.offsetDelta = length, int32(offsetDelta)
	c.timestamp = c.baseTimestamp + timestampDelta
	return ""
}

// decode makes rec the current record without its headers.
func (c *cursor) decode(rec *Record) {
	timestamp := c.timestamp
	if c.batch.LogAppendTime() {
		timestamp = c.batch.MaxTimestamp()
	}
	rec.Offset, rec.Time = c.batch.BaseOffset()+int64(c.offsetDelta), Time(timestamp)
	rec.Key, rec.Value, rec.Headers = c.key.of(c.encoded), c.value.of(c.encoded), nil
}

func (c *cursor) record() (rec Record) {
	c.decode(&rec)
	return rec
}

func (c *cursor) decodeHeaders() []Header {
	headers := make([]Header, c.headerCount)
	at := c.headersAt
	for i := range headers {
		var key, value span
		key, at = field(c.encoded, at)
		value, at = field(c.encoded, at)
		headers[i] = Header{Key: string(key.of(c.encoded)), Value: value.of(c.encoded)}
	}
	return headers
}

// The three functions below read at a position and return the next one. That
// is -1 for malformed data and stays -1, so a run of calls needs one check.

func varint64(data []byte, at int) (value int64, next int) {
	if uint(at) >= uint(len(data)) {
		return 0, -1
	}
	if b := data[at]; b < 0x80 {
		return int64(b>>1) ^ -int64(b&1), at + 1
	}
	value, n := binary.Varint(data[at:])
	if n <= 0 {
		return 0, -1
	}
	return value, at + n
}

// varint32 refuses padding to more than five bytes, as Java's clients do.
func varint32(data []byte, at int) (value, next int) {
	if uint(at) >= uint(len(data)) {
		return 0, -1
	}
	if b := data[at]; b < 0x80 {
		return int(b>>1) ^ -int(b&1), at + 1
	}
	v, n := binary.Varint(data[at:])
	if n <= 0 || n > binary.MaxVarintLen32 || v < math.MinInt32 || v > math.MaxInt32 {
		return 0, -1
	}
	return int(v), at + n
}

// field reads a length and that many bytes.
func field(data []byte, at int) (value span, next int) {
	n, at := varint32(data, at)
	if at < 0 || n < -1 || n > len(data)-at {
		return span{length: -1}, -1
	}
	return span{at, n}, at + max(n, 0)
}

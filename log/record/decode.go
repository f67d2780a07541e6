package record

import (
	"encoding/binary"
	"iter"
	"math"
)

// Records yields the batch's records in order, and stops at the first error.
// It does not verify the checksum. A maxDecompressed of zero selects
// [DefaultMaxDecompressedBytes].
//
// Keys and values are views of b or, if b is compressed, of a buffer made for
// this call. They may be kept for as long as b is unchanged.
func (b Batch) Records(maxDecompressed int) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		d := b.Decoder(maxDecompressed)
		for d.Next() {
			if !yield(Record{d.Offset(), Time(d.Timestamp()), d.Key(), d.Value(), d.Headers()}, nil) {
				return
			}
		}
		if err := d.Err(); err != nil {
			yield(Record{}, err)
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

// cursor walks the records of a batch. It is the package's only parser, so what Validate accepts is
// exactly what readers can read. It keeps the current record as positions and not as slices, so
// that advancing stores no pointer and pays for no write barrier.
type cursor struct {
	batch   Batch
	scratch *buffer // holds the records if they had to be decompressed
	records []byte
	index   int32 // of the current record
	err     error

	// From the header.
	count, lastOffsetDelta                  int32
	baseOffset, baseTimestamp, maxTimestamp int64
	logAppendTime                           bool

	// The current record, by positions in records. Its payload is the encoded
	// key, value and headers.
	length                    int // without the field that holds it
	offsetDelta               int32
	timestamp                 int64 // as the producer wrote it
	key, value                span
	headerCount               int
	payloadAt, headersAt, end int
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
		batch: b, records: b[HeaderSize:], index: -1, offsetDelta: -1,
		count: b.Count(), lastOffsetDelta: b.lastOffsetDelta(), baseOffset: b.BaseOffset(),
		baseTimestamp: b.int64At(baseTimestampAt), maxTimestamp: b.MaxTimestamp(), logAppendTime: b.LogAppendTime(),
	}
	if b.Codec() == None || len(c.records) == 0 {
		return c, nil
	}
	c.scratch = getBuffer()
	if err := b.Codec().decompress(c.scratch, c.records, decompressionLimit(maxDecompressed)); err != nil {
		c.close()
		return cursor{}, err
	}
	c.records = c.scratch.data
	return c, nil
}

func (c *cursor) close() {
	if c.scratch != nil {
		c.scratch.release()
		c.scratch = nil
	}
}

// next moves to the next record. When it returns false, c.err is nil if the batch ended as its
// header promised.
//
// This is the fast path, for a valid record in which no varint is longer than two bytes. In every
// other case it falls back on nextSlow, which parses the record again from its start and reports
// any error. So the fast path must not change index, end or offsetDelta until it has succeeded.
func (c *cursor) next() bool {
	const longestPrefix = 9 // enough for the attributes and four varints of two bytes
	data, at := c.records, c.end
	if len(data)-at < longestPrefix || c.index >= c.count-1 {
		return c.nextSlow()
	}
	// The numbers stay in zigzag form: the lowest bit is the sign, and 1 stands for -1.
	length, at := shortUvarint(data, at)
	end := at + length>>1
	timestampDelta, at := shortUvarint(data, at+1)
	offsetDelta, payloadAt := shortUvarint(data, at)
	// Fall back if a varint is too long or wrongly negative, or the record or its offset is out of range.
	if (length|offsetDelta)&(tooLong|1) != 0 || timestampDelta&tooLong != 0 || end > len(data) ||
		offsetDelta>>1 <= int(c.offsetDelta) || offsetDelta>>1 > int(c.lastOffsetDelta) {
		return c.nextSlow()
	}
	data = data[:end]
	c.key, at = shortField(data, payloadAt)
	if at < 0 {
		return c.nextSlow()
	}
	c.value, at = shortField(data, at)
	if at < 0 || at >= end || data[at]&0x81 != 0 { // the header count must be one byte, and not negative
		return c.nextSlow()
	}
	c.headerCount = int(data[at] >> 1)
	c.headersAt = at + 1
	at++
	if c.headerCount > 0 {
		at = skipHeaders(data, at, c.headerCount)
	}
	if at != end {
		return c.nextSlow()
	}
	c.index++
	c.length = length >> 1
	c.offsetDelta = int32(offsetDelta >> 1)
	c.payloadAt = payloadAt
	c.end = end
	c.timestamp = c.baseTimestamp + int64(timestampDelta>>1^-(timestampDelta&1))
	return true
}

// tooLong is a bit that is set in shortUvarint's result if the varint has more than two bytes.
const tooLong = 1 << 14

// shortUvarint reads a varint of one or two bytes, and leaves it in zigzag form. The caller makes
// sure that data has two bytes there.
func shortUvarint(data []byte, at int) (value, next int) {
	value = int(data[at])
	if value < 0x80 {
		return value, at + 1
	}
	return value - 0x80 + int(data[at+1])<<7, at + 2
}

// shortField is the fast form of field, for a length that takes one or two bytes. The position that
// it returns is -1 for any other length, and may be past the end of data.
func shortField(data []byte, at int) (value span, next int) {
	if at+1 < len(data) {
		if n, at := shortUvarint(data, at); n&(tooLong|1) == 0 || n == 1 {
			return span{at, n>>1 - n&1}, at + n>>1
		}
	}
	return value, -1
}

// nextSlow is next for any record, valid or not.
func (c *cursor) nextSlow() bool {
	if c.err != nil || c.index == c.count {
		return false
	}
	c.index++
	switch left := len(c.records) - c.end; {
	case c.index == c.count && left == 0:
		return false
	case c.index == c.count:
		c.err = errorf(ErrInvalid, "%d bytes follow the %d records that the header declares", left, c.count)
	case left == 0:
		c.err = errorf(ErrInvalid, "%d records, but the header declares %d", c.index, c.count)
	default:
		problem := c.parse()
		if problem == "" {
			return true
		}
		c.err = errorf(ErrInvalid, "record %d %s", c.index, problem)
	}
	// It stays stopped, and keeps nothing of a record that it could not parse.
	c.index = c.count
	c.key = span{}
	c.value = span{}
	c.headerCount = 0
	return false
}

// parse reads the record that begins at c.end. It returns what is wrong with it, or "".
func (c *cursor) parse() (problem string) {
	data := c.records
	length, at := varint32(data, c.end)
	if at < 0 || length < 1 || length > len(data)-at {
		return "has an impossible length"
	}
	c.end = at + length
	data = data[:c.end]

	timestampDelta, at := varint64(data, at+1) // after the attributes, which are unused
	offsetDelta, at := varint32(data, at)
	c.payloadAt = at
	c.key, at = field(data, at)
	c.value, at = field(data, at)
	c.headerCount, at = varint32(data, at)
	if at < 0 || c.headerCount < 0 {
		return "is malformed"
	}
	c.headersAt = at
	at = skipHeaders(data, at, c.headerCount)
	if at < 0 {
		return "has a malformed header"
	}
	if at != len(data) {
		return "is longer than its fields"
	}
	if offsetDelta <= int(c.offsetDelta) || offsetDelta > int(c.lastOffsetDelta) {
		return "has an offset out of order or outside the batch"
	}
	c.length = length
	c.offsetDelta = int32(offsetDelta)
	c.timestamp = c.baseTimestamp + timestampDelta
	return ""
}

// skipHeaders returns the position after n headers, or -1.
func skipHeaders(data []byte, at, n int) int {
	for range n {
		var key span
		key, at = field(data, at)
		_, at = field(data, at)
		if at < 0 || key.length < 0 {
			return -1
		}
	}
	return at
}

// effectiveTimestamp returns the timestamp that a consumer sees for the current record.
func (c *cursor) effectiveTimestamp() int64 {
	if c.logAppendTime {
		return c.maxTimestamp
	}
	return c.timestamp
}

// record returns the current record without its headers.
func (c *cursor) record() Record {
	return Record{
		Offset: c.baseOffset + int64(c.offsetDelta),
		Time:   Time(c.effectiveTimestamp()),
		Key:    c.key.of(c.records),
		Value:  c.value.of(c.records),
	}
}

func (c *cursor) payload() []byte { return c.records[c.payloadAt:c.end] }

func (c *cursor) decodeHeaders() []Header {
	headers := make([]Header, c.headerCount)
	at := c.headersAt
	for i := range headers {
		var key, value span
		key, at = field(c.records, at)
		value, at = field(c.records, at)
		headers[i] = Header{Key: string(key.of(c.records)), Value: value.of(c.records)}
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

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
		for c.next() {
			rec := c.record()
			rec.Headers = c.decodeHeaders()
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

	// The current record.
	length      int // without the field that holds it
	offsetDelta int32
	timestamp   int64 // as the producer wrote it
	key, value  []byte
	headerCount int
	headers     []byte // encoded, without their count
	payload     []byte // encoded key, value and headers
}

func (b Batch) openChecked(maxDecompressed int) (cursor, error) {
	if err := b.CheckLength(); err != nil {
		return cursor{}, err
	}
	return b.open(maxDecompressed)
}

func (b Batch) open(maxDecompressed int) (cursor, error) {
	c := cursor{batch: b, rest: b[HeaderSize:], index: -1, offsetDelta: -1}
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
	switch count := c.batch.Count(); {
	case c.index == count && len(c.rest) == 0:
		return false
	case c.index == count:
		c.err = errorf(ErrInvalid, "%d bytes follow the %d records that the header declares", len(c.rest), count)
		return false
	case len(c.rest) == 0:
		c.err = errorf(ErrInvalid, "%d records, but the header declares %d", c.index, count)
		return false
	}
	if problem := c.parse(); problem != "" {
		c.err = errorf(ErrInvalid, "record %d %s", c.index, problem)
		return false
	}
	return true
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
	payloadAt := at
	c.key, at = field(data, at)
	c.value, at = field(data, at)
	c.headerCount, at = varint32(data, at)
	if at < 0 || c.headerCount < 0 {
		return "is malformed"
	}
	c.payload, c.headers = data[payloadAt:], data[at:]
	for range c.headerCount {
		var key []byte
		key, at = field(data, at)
		if _, at = field(data, at); at < 0 || key == nil {
			return "has a malformed header"
		}
	}
	if at != len(data) {
		return "is longer than its fields"
	}
	if offsetDelta <= int(c.offsetDelta) || offsetDelta > int(c.batch.lastOffsetDelta()) {
		return "has an offset out of order or outside the batch"
	}
	c.length, c.offsetDelta = length, int32(offsetDelta)
	c.timestamp = c.batch.int64At(baseTimestampAt) + timestampDelta
	return ""
}

// record returns the current record without its headers.
func (c *cursor) record() Record {
	timestamp := c.timestamp
	if c.batch.LogAppendTime() {
		timestamp = c.batch.MaxTimestamp()
	}
	return Record{Offset: c.batch.BaseOffset() + int64(c.offsetDelta), Time: Time(timestamp), Key: c.key, Value: c.value}
}

func (c *cursor) decodeHeaders() []Header {
	if c.headerCount == 0 {
		return nil
	}
	headers := make([]Header, c.headerCount)
	at := 0
	for i := range headers {
		var key []byte
		key, at = field(c.headers, at)
		headers[i].Key = string(key)
		headers[i].Value, at = field(c.headers, at)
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
func field(data []byte, at int) (value []byte, next int) {
	n, at := varint32(data, at)
	switch {
	case at < 0 || n < -1 || n > len(data)-at:
		return nil, -1
	case n == -1:
		return nil, at
	}
	return data[at : at+n : at+n], at + n
}

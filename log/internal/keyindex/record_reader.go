package keyindex

import (
	"io"
	"sync"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Where a batch's header has its length, which counts the bytes after that field, and its number of
// records.
const (
	batchLengthAt = 8
	batchCountAt  = 57
)

// RecordReader reads single records out of a log's batches. That takes a batch's header as well. One
// read gets both for the first record, and for the others it caches headers. It is safe for concurrent
// use, and the zero value caches none.
type RecordReader struct {
	mu sync.Mutex
	// headers has slots elements, once it is used. Each batch has one slot, which it shares with others.
	headers []cachedHeader
	slots   int
}

// batchID names a batch by its segment's serial number and its position.
type batchID struct {
	segment  uint64
	position uint32
}

type cachedHeader struct {
	batch  batchID
	header [record.HeaderSize]byte
}

// SetCacheSize sets how many headers may be cached.
func (r *RecordReader) SetCacheSize(headers int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if headers != r.slots {
		r.slots = headers
		r.headers = nil
	}
}

// Read reads an entry's record from its segment, whose serial number is not zero and changes whenever
// its batches do. It reports false if that cannot be done, for any reason. The record is then to be
// looked for by its offset.
func (r *RecordReader) Read(e Entry, file io.ReaderAt, serial uint64) (record.Record, bool) {
	if e.length == 0 {
		return record.Record{}, false
	}
	data := make([]byte, record.HeaderSize+int(e.length))
	if !r.readVerified(data, e, file, batchID{serial, e.batchPosition}) {
		return record.Record{}, false
	}
	// The header and the record become a batch of one.
	be.PutUint32(data[batchLengthAt:], uint32(len(data)-batchLengthAt-4))
	be.PutUint32(data[batchCountAt:], 1)
	d := record.Batch(data).Decoder(0)
	if !d.Next() || d.Offset() != e.Offset {
		return record.Record{}, false
	}
	return record.Record{Offset: e.Offset, Time: record.Time(d.Timestamp()), Key: d.Key(), Value: d.Value(), Headers: d.Headers()}, true
}

// readVerified fills data with the batch's header and then the record.
func (r *RecordReader) readVerified(data []byte, e Entry, file io.ReaderAt, batch batchID) bool {
	read := func(part []byte, position uint32) bool {
		n, _ := file.ReadAt(part, int64(position))
		return n == len(part)
	}
	if e.recordPosition == e.batchPosition+record.HeaderSize {
		return read(data, e.batchPosition) && segment.Checksum(data) == e.sum
	}
	header := data[:record.HeaderSize]
	cached := r.copyHeader(header, batch)
	valid := (cached || read(header, e.batchPosition)) && read(data[record.HeaderSize:], e.recordPosition) && segment.Checksum(data) == e.sum
	if valid && !cached {
		r.cacheHeader(header, batch)
	}
	return valid
}

func (r *RecordReader) copyHeader(dst []byte, batch batchID) (found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.headers == nil {
		return false
	}
	slot := r.slotLocked(batch)
	copy(dst, slot.header[:])
	return slot.batch == batch
}

func (r *RecordReader) cacheHeader(header []byte, batch batchID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.slots == 0 {
		return
	}
	if r.headers == nil {
		r.headers = make([]cachedHeader, r.slots)
	}
	*r.slotLocked(batch) = cachedHeader{batch, [record.HeaderSize]byte(header)}
}

func (r *RecordReader) slotLocked(batch batchID) *cachedHeader {
	mixed := (batch.segment<<32 | uint64(batch.position)) * mixer >> 32
	return &r.headers[mixed*uint64(len(r.headers))>>32]
}

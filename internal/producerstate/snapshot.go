package producerstate

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"
)

// Kafka's snapshot of producers: version i16, a CRC-32C of the rest, a count i32,
// and entries of
//
//	producer id i64, epoch i16, last sequence i32, last offset i64, offset delta i32,
//	timestamp i64, coordinator epoch i32, first offset of the open transaction i64
//
// Kafka writes one entry for a producer and, reading, keeps the last that it meets.
// We write one for each remembered batch, oldest first, so all survive a restart.
const (
	snapshotVersion    = 1
	snapshotHeaderSize = 10
	snapshotEntrySize  = 46
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// Encode returns the table as a snapshot.
func (t Table) Encode() []byte {
	data := make([]byte, snapshotHeaderSize)
	for _, id := range slices.Sorted(maps.Keys(t)) {
		p := t[id]
		batches := p.recent
		if len(batches) == 0 {
			batches = []Batch{p.last()}
		}
		for i, b := range batches {
			if i == len(batches)-1 {
				b.Timestamp = p.lastTimestamp // which is a marker's, if one has followed
			}
			data = be.AppendUint64(data, uint64(id))
			data = be.AppendUint16(data, uint16(p.epoch))
			data = be.AppendUint32(data, uint32(b.LastSequence))
			data = be.AppendUint64(data, uint64(b.LastOffset))
			data = be.AppendUint32(data, uint32(b.OffsetDelta))
			data = be.AppendUint64(data, uint64(b.Timestamp))
			data = be.AppendUint32(data, uint32(p.coordinatorEpoch))
			data = be.AppendUint64(data, uint64(p.TransactionStart))
		}
	}
	be.PutUint16(data, snapshotVersion)
	be.PutUint32(data[6:], uint32((len(data)-snapshotHeaderSize)/snapshotEntrySize))
	be.PutUint32(data[2:], checksum(data[6:]))
	return data
}

// DecodeSnapshot reads a snapshot that was taken at an offset. It reports false if the data is
// damaged, or holds a batch that does not lie below that offset.
func DecodeSnapshot(data []byte, offset, now int64) (Table, bool) {
	if len(data) < snapshotHeaderSize || be.Uint16(data) != snapshotVersion || be.Uint32(data[2:]) != checksum(data[6:]) ||
		int64(be.Uint32(data[6:]))*snapshotEntrySize != int64(len(data)-snapshotHeaderSize) {
		return nil, false
	}
	t := Table{}
	for e := range slices.Chunk(data[snapshotHeaderSize:], snapshotEntrySize) {
		b := Batch{
			LastSequence: int32(be.Uint32(e[10:])), LastOffset: int64(be.Uint64(e[14:])),
			OffsetDelta: int32(be.Uint32(e[22:])), Timestamp: int64(be.Uint64(e[26:])),
		}
		id := int64(be.Uint64(e))
		if id < 0 || b.LastOffset >= offset || b.LastOffset >= 0 && (b.OffsetDelta < 0 || int64(b.OffsetDelta) > b.LastOffset) {
			return nil, false
		}
		p := t.getOrCreate(id, int16(be.Uint16(e[8:])), min(b.Timestamp, now))
		p.lastTimestamp = b.Timestamp
		p.coordinatorEpoch = int32(be.Uint32(e[34:]))
		p.TransactionStart = int64(be.Uint64(e[38:]))
		if p.TransactionStart >= offset {
			return nil, false
		}
		if b.LastOffset >= 0 {
			p.remember(b)
		}
	}
	return t, true
}

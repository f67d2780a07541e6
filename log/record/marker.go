package record

import "time"

// Marker ends a producer's transaction in one partition (KIP-98). It is stored as a control batch
// of one record:
//
//	key    version = 0  int16,  type               int16: 0 for an abort, 1 for a commit
//	value  version = 0  int16,  coordinator epoch  int32
type Marker struct {
	ProducerID    int64
	ProducerEpoch int16
	// Commit is false for an abort.
	Commit bool
	// CoordinatorEpoch fences the markers of a coordinator that has been replaced.
	CoordinatorEpoch int32
}

const (
	abortType  = 0
	commitType = 1

	markerKeySize   = 4
	markerValueSize = 6
)

// AppendMarker encodes a marker, dated t, as a batch and appends it to dst.
func AppendMarker(dst []byte, m Marker, t time.Time) []byte {
	var key [markerKeySize]byte
	var value [markerValueSize]byte
	if m.Commit {
		be.PutUint16(key[2:], commitType)
	}
	be.PutUint32(value[2:], uint32(m.CoordinatorEpoch))

	timestamp := Timestamp(t)
	header := newHeader(Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch, Sequence: -1, Transactional: true}, 1, timestamp, timestamp)
	start := len(dst)
	dst = append(dst, header[:]...)
	dst = appendRecords(dst, timestamp, timestamp, []Record{{Key: key[:], Value: value[:]}})
	b := Batch(dst[start:])
	b.setAttributes(b.attributes() | controlFlag)
	b.setLengthAndCRC()
	return dst
}

// Marker returns the marker that a whole batch holds. It reports false for any other batch, and
// for a control batch that compaction has emptied. It does not verify the checksum.
func (b Batch) Marker() (m Marker, ok bool) {
	if !b.Control() || b.ProducerID() < 0 {
		return Marker{}, false
	}
	err := b.Scan(0, func(r Record) bool {
		// As in Kafka, a later version may add fields.
		if len(r.Key) >= markerKeySize && len(r.Value) >= markerValueSize {
			kind := be.Uint16(r.Key[2:])
			m = Marker{b.ProducerID(), b.ProducerEpoch(), kind == commitType, int32(be.Uint32(r.Value[2:]))}
			ok = kind == abortType || kind == commitType
		}
		return false
	})
	if err != nil || !ok {
		return Marker{}, false
	}
	return m, true
}

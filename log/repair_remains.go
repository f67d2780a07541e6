package log

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Every marker has the same size, so a damaged batch of another size was none. And a marker is so short
// that its checksum can locate one wrong byte. The chance that worse damage passes for that is about
// one in 300,000, and the outcome is then wrong only if its own byte was hit.
const (
	markerBytes = 78
	// These are positions in a batch's header.
	lengthPosition, magicPosition, crcPosition, checksummedPosition = 8, 16, 17, 21
	// lengthEnd is the number of bytes that a batch's length leaves out.
	lengthEnd = 12
	magic     = 2
)

// remains is the damaged bytes of a segment between two positions.
type remains struct {
	file     io.ReaderAt
	from, to int64
	// followed is set if a valid batch comes next. Otherwise the file may be cut short, or padded.
	followed bool
}

// markers returns the markers that were at the damaged offsets. complete is false unless every batch
// there is accounted for.
func (r remains) markers(offsets Span) (found []plannedMarker, complete bool, err error) {
	for r.from < r.to && offsets.From < offsets.To {
		b := make(record.Batch, markerBytes)
		n, err := r.file.ReadAt(b, r.from)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, false, err
		}
		size := lengthEnd + int64(binary.BigEndian.Uint32(b[lengthPosition:]))
		own := Span{b.BaseOffset(), b.LastOffset() + 1}
		if offsets.To-offsets.From == 1 && (r.followed || r.to-r.from == markerBytes) {
			size = r.to - r.from
			own = offsets
		}
		fits := offsets.From <= own.From && own.From < own.To && own.To <= offsets.To
		if !fits || size < record.HeaderSize || size > r.to-r.from || int64(n) < min(size, markerBytes) {
			return nil, false, nil
		}
		if size == markerBytes && !correctOneByte(b) || size != markerBytes && b.Control() {
			return nil, false, nil
		}
		if m, ok := b.Marker(); ok {
			found = append(found, plannedMarker{Marker: m, offset: own.From, original: b})
		}
		r.from += size
		offsets.From = own.To
	}
	if r.followed && r.from < r.to || !r.followed && offsets.From < offsets.To {
		return nil, false, nil
	}
	return found, true, nil
}

// correctOneByte makes a batch valid, if at most one byte of its checksum and what that covers is wrong.
func correctOneByte(b record.Batch) bool {
	binary.BigEndian.PutUint32(b[lengthPosition:], uint32(len(b)-lengthEnd))
	b[magicPosition] = magic
	for i := crcPosition; i < len(b); i++ {
		for range 256 { // which leaves the byte as it was
			if segment.Checksum(b[checksummedPosition:]) == binary.BigEndian.Uint32(b[crcPosition:]) {
				return true
			}
			b[i]++
		}
	}
	return false
}

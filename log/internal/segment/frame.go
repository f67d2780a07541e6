package segment

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/brokerkit/brokerkit"
)

// Format is the version of the files that are ours and not Kafka's. Those that only a release with a
// write-ahead log can use rightly have FormatWithWAL.
const (
	Format        = 1
	FormatWithWAL = 2
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Checksum returns the CRC-32C of data.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// ExtendChecksum returns the checksum of data appended to the bytes whose checksum is sum.
func ExtendChecksum(sum uint32, data []byte) uint32 { return crc32.Update(sum, castagnoli, data) }

// Framed is a struct of fixed size that is stored in a frame.
type Framed interface {
	// Plausible reports false for values that no log writes, which count as damage.
	Plausible() bool
}

// extended is a [Framed] that has gained fields at its end. They are zero in a frame from an
// earlier release, which is shorter by up to AddedBytes.
type extended interface {
	AddedBytes() int
}

// versioned is a [Framed] that does not always have Format.
type versioned interface {
	FrameFormat() uint16
}

// EncodeFrame encodes a struct of ours: format u16, length u16, the fields, and a CRC-32C
// of all those. Every later format keeps this frame, so that it can be refused.
func EncodeFrame[T Framed](fields T) []byte {
	var format uint16 = Format
	if v, ok := Framed(fields).(versioned); ok {
		format = v.FrameFormat()
	}
	data := be.AppendUint16(nil, format)
	data = be.AppendUint16(data, uint16(binary.Size(fields)))
	data, _ = binary.Append(data, be, fields) // fails only for a type of no fixed size
	return be.AppendUint32(data, Checksum(data))
}

// DecodeFrame decodes the frame at the start of data, and reports false for damage.
func DecodeFrame[T Framed](data []byte) (fields T, ok bool, err error) {
	if len(data) < 8 {
		return fields, false, nil
	}
	version := be.Uint16(data)
	end := 4 + int(be.Uint16(data[2:]))
	if end+4 > len(data) || be.Uint32(data[end:]) != Checksum(data[:end]) {
		return fields, false, nil
	}
	if version < Format || version > FormatWithWAL {
		return fields, false, fmt.Errorf("%w: the files have format %d, and this release reads up to %d", brokerkit.ErrFormat, version, FormatWithWAL)
	}
	body := data[4:end:end]
	if e, ok := Framed(fields).(extended); ok && len(body) < binary.Size(fields) {
		body = append(body, make([]byte, e.AddedBytes())...)
	}
	_, err = binary.Decode(body, be, &fields)
	if err != nil || !fields.Plausible() {
		return *new(T), false, nil
	}
	return fields, true, nil
}

// EncodeFrameTwice returns two copies of a frame, for a file that is overwritten in place.
func EncodeFrameTwice[T Framed](fields T) []byte {
	data := EncodeFrame(fields)
	return append(data, data...)
}

// DecodeEitherFrame decodes the first valid copy in what [EncodeFrameTwice] returned.
func DecodeEitherFrame[T Framed](data []byte) (fields T, ok bool, err error) {
	fields, ok, err = DecodeFrame[T](data)
	if ok || err != nil {
		return fields, ok, err
	}
	return DecodeFrame[T](data[len(data)/2:])
}

package log

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// format is the version of the files that are ours and not Kafka's.
const format = 1

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

type framed interface {
	checkpoint | summary | savedBookmark | acknowledged
	// plausible reports false for values that no log writes, which count as damage.
	plausible() bool
}

// frame encodes a struct of ours: format u16, length u16, the fields, and a CRC-32C
// of all those. Every later format keeps this frame, so that it can be refused.
func frame[T framed](fields T) []byte {
	data := be.AppendUint16(nil, format)
	data = be.AppendUint16(data, uint16(binary.Size(fields)))
	data, _ = binary.Append(data, be, fields) // fails only for a type of no fixed size
	return be.AppendUint32(data, checksum(data))
}

// unframe decodes the frame at the start of data, and reports false for damage.
func unframe[T framed](data []byte) (fields T, ok bool, err error) {
	if len(data) < 8 {
		return fields, false, nil
	}
	version, end := be.Uint16(data), 4+int(be.Uint16(data[2:]))
	if end+4 > len(data) || be.Uint32(data[end:]) != checksum(data[:end]) {
		return fields, false, nil
	}
	if version != format {
		return fields, false, fmt.Errorf("%w: the files have format %d, and this release reads %d", ErrFormat, version, format)
	}
	body := data[4:end:end]
	if _, grown := any(fields).(checkpoint); grown && len(body)+binary.Size(lastEpoch{}) == binary.Size(fields) {
		body = append(body, make([]byte, binary.Size(lastEpoch{}))...)
	}
	_, err = binary.Decode(body, be, &fields)
	if err != nil || !fields.plausible() {
		return *new(T), false, nil
	}
	return fields, true, nil
}

// twice is two copies of a frame, for a file that is overwritten in place.
func twice[T framed](fields T) []byte {
	data := frame(fields)
	return append(data, data...)
}

// unframeEither decodes the first sound copy in what twice returned.
func unframeEither[T framed](data []byte) (fields T, ok bool, err error) {
	if fields, ok, err = unframe[T](data); ok || err != nil {
		return fields, ok, err
	}
	return unframe[T](data[len(data)/2:])
}

package record

import (
	"bytes"
	"io"
	"slices"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
)

// Snappy comes in two forms. librdkafka and franz-go send one raw block. Java
// sends the framing of its xerial library: a magic string and two version
// numbers, then blocks that each follow an int32 length. Every client reads
// both.
const (
	xerialMagic     = "\x82SNAPPY\x00"
	xerialHeader    = xerialMagic + "\x00\x00\x00\x01\x00\x00\x00\x01"
	xerialBlockSize = 32 << 10
)

func compressSnappy(dst, src []byte) []byte {
	dst = append(dst, xerialHeader...)
	for block := range slices.Chunk(src, xerialBlockSize) {
		dst = slices.Grow(dst, 4+s2.MaxEncodedLen(len(block)))
		n := len(s2.EncodeSnappy(dst[len(dst)+4:cap(dst)], block))
		dst = be.AppendUint32(dst, uint32(n))
		dst = dst[:len(dst)+n]
	}
	return dst
}

func decompressSnappy(dst *buffer, src []byte, limit int) error {
	if len(src) < len(xerialHeader) || !bytes.HasPrefix(src, []byte(xerialMagic)) {
		return decompressSnappyBlock(dst, src, limit)
	}
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		if err := decompressSnappyBlock(dst, src[4:end], limit); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}

func decompressSnappyBlock(dst *buffer, block []byte, limit int) error {
	const maxExpansion = 22 // a three-byte copy gives at most 64 bytes
	n, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return err
	case n/maxExpansion > len(block):
		return snappy.ErrCorrupt
	case n > limit-len(dst.data):
		return errOverLimit
	}
	start := len(dst.data)
	dst.data = slices.Grow(dst.data, n)[:start+n]
	// The lenient decoder also takes S2's extensions, which consumers cannot read.
	_, err = snappy.DecodeStrict(dst.data[start:], block)
	return err
}

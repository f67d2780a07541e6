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

// decompressSnappy adds up the lengths that the blocks declare before it makes room for them.
func decompressSnappy(dst *buffer, src []byte, limit int) error {
	const maxExpansion = 22 // a three-byte copy gives at most 64 bytes
	total := 0
	err := eachSnappyBlock(src, func(block []byte) error {
		n, err := snappy.DecodedLen(block)
		switch {
		case err != nil:
			return err
		case n/maxExpansion > len(block):
			return snappy.ErrCorrupt
		case n > limit-total:
			return errOverLimit
		}
		total += n
		return nil
	})
	if err != nil {
		return err
	}
	dst.data = slices.Grow(dst.data, total)
	return eachSnappyBlock(src, func(block []byte) error {
		// The lenient decoder also takes S2's extensions, which consumers cannot read.
		out, err := snappy.DecodeStrict(dst.data[len(dst.data):cap(dst.data)], block)
		dst.data = dst.data[:len(dst.data)+len(out)]
		return err
	})
}

func eachSnappyBlock(src []byte, visit func(block []byte) error) error {
	if len(src) < len(xerialHeader) || !bytes.HasPrefix(src, []byte(xerialMagic)) {
		return visit(src)
	}
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		if err := visit(src[4:end]); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}

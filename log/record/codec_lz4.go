package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/pierrec/lz4/v4"
)

// The Java client reads only a subset of the LZ4 frame format: one frame, of independent
// blocks, without a dictionary. We write what Java writes, and refuse what it
// cannot read, because such a batch would stop its consumers for ever.
const (
	lz4Magic = "\x04\x22\x4d\x18"
	// lz4Header declares independent 64 KiB blocks and no checksums of data.
	lz4Header    = lz4Magic + "\x60\x40\x82"
	lz4BlockSize = 64 << 10
	lz4Stored    = 1 << 31 // in a block's length: it is not compressed

	lz4DictionaryFlag      = 0x01
	lz4ContentChecksumFlag = 0x04
	lz4ContentSizeFlag     = 0x08
	lz4BlockChecksumFlag   = 0x10
	lz4IndependentFlag     = 0x20
)

type lz4Reader struct {
	src bytes.Reader
	*lz4.Reader
}

var (
	lz4Compressors = sync.Pool{New: func() any { return new(lz4.Compressor) }}
	lz4Readers     = sync.Pool{New: func() any { return &lz4Reader{Reader: lz4.NewReader(nil)} }}
)

func compressLZ4(dst, src []byte) ([]byte, error) {
	c := lz4Compressors.Get().(*lz4.Compressor)
	defer lz4Compressors.Put(c)
	dst = append(dst, lz4Header...)
	for block := range slices.Chunk(src, lz4BlockSize) {
		dst = slices.Grow(dst, 4+lz4.CompressBlockBound(len(block)))
		n, err := c.CompressBlock(block, dst[len(dst)+4:cap(dst)])
		switch {
		case err != nil:
			return nil, errorf(ErrCodec, "%v", err)
		case n == 0 || n >= len(block):
			dst = append(binary.LittleEndian.AppendUint32(dst, uint32(len(block))|lz4Stored), block...)
		default:
			dst = binary.LittleEndian.AppendUint32(dst, uint32(n))
			dst = dst[:len(dst)+n]
		}
	}
	return binary.LittleEndian.AppendUint32(dst, 0), nil
}

func decompressLZ4(dst *buffer, src []byte, limit int) error {
	if err := checkLZ4Frame(src); err != nil {
		return err
	}
	r := lz4Readers.Get().(*lz4Reader)
	defer lz4Readers.Put(r)
	r.src.Reset(src)
	defer r.src.Reset(nil)
	r.Reset(&r.src)
	return dst.fill(r, limit)
}

// checkLZ4Frame checks that src is exactly one frame of the kind Java reads.
func checkLZ4Frame(src []byte) error {
	if len(src) < len(lz4Header) || !bytes.HasPrefix(src, []byte(lz4Magic)) {
		return errors.New("not a frame")
	}
	flags := src[len(lz4Magic)]
	if flags&lz4IndependentFlag == 0 || flags&lz4DictionaryFlag != 0 {
		return errors.New("linked blocks and dictionaries are not allowed")
	}
	optional := func(flag byte, size int64) int64 {
		if flags&flag == 0 {
			return 0
		}
		return size
	}
	end := int64(len(src))
	for at := int64(len(lz4Header)) + optional(lz4ContentSizeFlag, 8); at+4 <= end; {
		size := int64(binary.LittleEndian.Uint32(src[at:]) &^ lz4Stored)
		at += 4
		if size == 0 {
			if at+optional(lz4ContentChecksumFlag, 4) != end {
				return errors.New("the frame does not end with the batch")
			}
			return nil
		}
		at += size + optional(lz4BlockChecksumFlag, 4)
	}
	return io.ErrUnexpectedEOF
}

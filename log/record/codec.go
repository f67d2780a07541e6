package record

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

// Codec is a way of compressing the records of a batch.
type Codec int8

// The codecs, with the numbers that batches give them.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = [...]string{"none", "gzip", "snappy", "lz4", "zstd"}

// String returns the name that Kafka's producers use for the codec.
func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("codec(%d)", int8(c))
	}
	return codecNames[c]
}

// ParseCodec is the inverse of [Codec.String]. It also takes "uncompressed",
// which is what topic settings call [None].
func ParseCodec(name string) (Codec, error) {
	if name == "uncompressed" {
		return None, nil
	}
	i := slices.Index(codecNames[:], name)
	if i < 0 {
		return None, errorf(ErrCodec, "%q is not one of %v", name, codecNames)
	}
	return Codec(i), nil
}

// DefaultMaxDecompressedBytes is the usual limit on the records of a compressed
// batch. Without one, a few kilobytes could ask for gigabytes of memory.
const DefaultMaxDecompressedBytes = 64 << 20

func decompressionLimit(configured int) int {
	if configured <= 0 {
		return DefaultMaxDecompressedBytes
	}
	return min(configured, maxBatchSize-HeaderSize)
}

// compress appends the compressed form of src to dst.
func (c Codec) compress(dst, src []byte) ([]byte, error) {
	switch c {
	case None:
		return append(dst, src...), nil
	case Gzip:
		return compressStream(&gzipWriters, dst, src)
	case Snappy:
		return compressSnappy(dst, src), nil
	case LZ4:
		return compressLZ4(dst, src)
	case Zstd:
		return compressStream(&zstdWriters, dst, src)
	}
	return nil, errorf(ErrCodec, "%v", c)
}

// decompress fills the empty buffer dst with at most limit bytes.
func (c Codec) decompress(dst *buffer, src []byte, limit int) (err error) {
	switch c {
	case Gzip:
		err = decompressGzip(dst, src, limit)
	case Snappy:
		err = decompressSnappy(dst, src, limit)
	case LZ4:
		err = decompressLZ4(dst, src, limit)
	case Zstd:
		err = decompressZstd(dst, src, limit)
	default:
		return errorf(ErrCodec, "%v", c)
	}
	switch {
	case errors.Is(err, errOverLimit):
		return errorf(ErrTooLarge, "%v records expand to more than %d bytes", c, limit)
	case err != nil:
		return errorf(ErrCorrupt, "%v records do not decompress: %v", c, err)
	}
	return nil
}

// streamWriter is a reusable compressor and the place that it writes to.
type streamWriter struct {
	compressor interface {
		io.WriteCloser
		Reset(io.Writer)
	}
	err error // from making the compressor
	out buffer
}

func compressStream(writers *sync.Pool, dst, src []byte) ([]byte, error) {
	w := writers.Get().(*streamWriter)
	if w.err != nil {
		return nil, errorf(ErrCodec, "%v", w.err)
	}
	defer writers.Put(w)
	w.out.data = dst
	w.compressor.Reset(&w.out)
	_, err := w.compressor.Write(src)
	err = errors.Join(err, w.compressor.Close())
	dst, w.out.data = w.out.data, nil
	if err != nil {
		return nil, errorf(ErrCodec, "%v", err)
	}
	return dst, nil
}

package record

import (
	"errors"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// A zstd.Decoder holds a channel, and so does an Encoder once EncodeAll has been called. Using a
// channel outside the testing/synctest bubble in which it was made is fatal, so neither may be made
// on demand and then shared. So there is one decoder, made at start-up, which pools its own state;
// and the encoders are used only as streams, never with EncodeAll.
var (
	zstdDecoder, errZstdDecoder = zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(0), // GOMAXPROCS
		zstd.WithDecodeAllCapLimit(true),
		zstd.WithDecoderMaxWindow(zstdMaxWindow))

	zstdWriters = sync.Pool{New: func() any {
		encoder, err := zstd.NewWriter(nil,
			zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20),
			zstd.WithEncoderCRC(false)) // The batch has its own.
		return &streamWriter{compressor: encoder, err: err}
	}}
)

// zstdMaxWindow is the most that libzstd, and so most consumers, will accept.
const zstdMaxWindow = 1 << 27

// decompressZstd decodes into the room that dst has, and tries again with more
// if that was too little. The Java client's frames do not state their size.
func decompressZstd(dst *buffer, src []byte, limit int) error {
	if errZstdDecoder != nil {
		return errZstdDecoder
	}
	for {
		room := min(cap(dst.data), limit)
		out, err := zstdDecoder.DecodeAll(src, dst.data[:0:room])
		switch {
		case err == nil:
			dst.data = append(dst.data[:0], out...) // a no-op unless the decoder moved it
			return nil
		case !errors.Is(err, zstd.ErrDecoderSizeExceeded):
			return err
		case room == limit:
			return errOverLimit
		}
		dst.data = make([]byte, 0, nextCapacity(room, int64(limit)))
	}
}

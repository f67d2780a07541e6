package record

import (
	"bytes"
	"sync"

	"github.com/klauspost/compress/gzip"
)

type gzipReader struct {
	src bytes.Reader
	gzip.Reader
}

var (
	gzipWriters = sync.Pool{New: func() any { return &streamWriter{compressor: gzip.NewWriter(nil)} }}
	gzipReaders = sync.Pool{New: func() any { return new(gzipReader) }}
)

func decompressGzip(dst *buffer, src []byte, limit int) error {
	r := gzipReaders.Get().(*gzipReader)
	defer gzipReaders.Put(r)
	r.src.Reset(src)
	defer r.src.Reset(nil)
	if err := r.Reset(&r.src); err != nil {
		return err
	}
	return dst.fill(r, limit)
}

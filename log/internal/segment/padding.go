package segment

import (
	"bytes"
	"errors"
	"io"
)

// MaxPadding is the most zeros that a log writes ahead of its active segment's last batch.
const MaxPadding = 1 << 20

// zeros is never written.
var zeros [MaxPadding]byte

// Padding returns n zeros, at most [MaxPadding]. The caller must not change them.
func Padding(n int64) []byte { return zeros[:n] }

// IsPadding reports whether the bytes from one position of a file to its end are padding.
func IsPadding(f io.ReaderAt, from, size int64) (bool, error) {
	if size-from > MaxPadding {
		return false, nil
	}
	data := make([]byte, size-from)
	if n, err := f.ReadAt(data, from); n < len(data) && !errors.Is(err, io.EOF) {
		return false, err
	}
	return bytes.Equal(data, zeros[:len(data)]), nil
}

package cli

import (
	"bufio"
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// WithoutBOM drops a byte-order mark from the start of r, and converts what a mark shows
// to be UTF-16, as Windows tools write it, to UTF-8. Anything else passes unchanged.
func WithoutBOM(r io.Reader) io.Reader {
	b := bufio.NewReader(r)
	// One byte is looked at first, so that a short line typed at a terminal is not held up.
	if first, _ := b.Peek(1); len(first) == 0 || first[0] < 0xEF {
		return b
	}
	switch mark, _ := b.Peek(3); {
	case string(mark) == "\uFEFF":
		_, _ = b.Discard(len(mark))
	case bytes.HasPrefix(mark, []byte{0xFF, 0xFE}), bytes.HasPrefix(mark, []byte{0xFE, 0xFF}):
		return transform.NewReader(b, unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder())
	}
	return b
}

// ReadText reads a whole file of text through [WithoutBOM], and ends its lines with \n.
func ReadText(r io.Reader) ([]byte, error) {
	const limit = 64 << 20
	text, err := io.ReadAll(io.LimitReader(WithoutBOM(r), limit+1))
	switch {
	case err != nil:
		return nil, err
	case bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("it is not text, or is UTF-16 with no byte-order mark: save it as UTF-8")
	case len(text) > limit:
		return nil, fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n")), nil
}

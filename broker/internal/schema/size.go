package schema

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// elementCost covers one element of a request: decoded, looked up, and answered with an error.
	elementCost = 512
	// textCopies is how many copies a request's strings may have at once, in the request,
	// messages to the controller, errors and the response.
	textCopies = 4
	// TagBytesPerElement is how many bytes of a tagged field count as one more element, since such a
	// field may hold further ones.
	TagBytesPerElement = 8
)

// DecodedSize is what a request would hold if it were decoded.
type DecodedSize struct {
	// Elements counts the entries of its arrays, and its tags.
	Elements int64
	// Text counts the bytes of its strings. An element also counts the strings before it
	// in the structures around it, since its answer may quote its topic or its group.
	Text int64
}

// Cost returns the bytes of memory to claim for serving such a request.
func (w DecodedSize) Cost() int64 { return w.Elements*elementCost + w.Text*textCopies }

// EstimateDecodedSize steps through the body of a request without allocating. req gives only the
// version. It fails if the body is cut short, has more than maxElements, or has a string that is
// longer than the protocol allows.
func (l Layout) EstimateDecodedSize(req kmsg.Request, body []byte, maxElements int) (DecodedSize, error) {
	s := sizeScanner{Reader: kbin.Reader{Src: body}, version: req.GetVersion(), flexible: req.IsFlexible(), maxElements: int64(maxElements)}
	s.fields(l.fields, 0)
	s.tags()
	switch {
	case s.Elements > s.maxElements:
		return s.DecodedSize, fmt.Errorf("it has more elements than request.max.elements, which is %d", maxElements)
	case s.longest > math.MaxInt16:
		return s.DecodedSize, fmt.Errorf("it has a string of %d bytes, and the protocol allows %d", s.longest, math.MaxInt16)
	}
	return s.DecodedSize, s.Complete()
}

// A sizeScanner steps through a request, and adds up its size.
type sizeScanner struct {
	kbin.Reader
	DecodedSize
	version     int16
	flexible    bool
	maxElements int64
	longest     int // of the strings
}

func (s *sizeScanner) more() bool { return s.Ok() && s.Elements <= s.maxElements }

// fields steps over one structure or value. around counts the bytes of the strings before it in
// the structures that enclose it.
func (s *sizeScanner) fields(layout []field, around int64) {
	s.Text += around
	for i := range layout {
		switch f := &layout[i]; {
		case s.version < f.min || s.version > f.max:
		case f.kind == fixedField:
			s.Span(f.size)
		case f.kind == bytesField:
			s.Span(s.length(f.kind))
		case f.kind == stringField:
			n := len(s.Span(s.length(f.kind)))
			s.Text += int64(n)
			around += int64(n)
			s.longest = max(s.longest, n)
		case f.kind == optionalField:
			if s.Int8() != -1 {
				s.fields(f.element, around)
				s.tags()
			}
		default:
			s.array(f, around)
		}
	}
}

func (s *sizeScanner) array(f *field, around int64) {
	n := s.length(f.kind)
	s.Elements += int64(n)
	for ; n > 0 && s.more(); n-- {
		s.fields(f.element, around)
		if f.kind == structsField {
			s.tags()
		}
	}
}

// length reads the length of a string, bytes or an array. That of null is zero.
func (s *sizeScanner) length(of fieldKind) int {
	switch {
	case s.flexible:
		return max(int(min(s.Uvarint(), math.MaxInt32))-1, 0)
	case of == stringField:
		return max(int(s.Int16()), 0)
	}
	return max(int(s.Int32()), 0)
}

func (s *sizeScanner) tags() {
	if !s.flexible {
		return
	}
	for n := s.Uvarint(); n > 0 && s.more(); n-- {
		s.Uvarint() // its key
		s.Elements += 1 + int64(len(s.Span(int(s.Uvarint())))/TagBytesPerElement)
	}
}

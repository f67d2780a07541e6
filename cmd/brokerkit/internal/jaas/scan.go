package jaas

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The scanner follows the rules of Java's StreamTokenizer, with which Kafka reads both the setting and
// the file. Where Java would silently drop text, as after a lone slash or in a quote that is not
// closed, the scanner fails instead.

type kind int

const (
	end kind = iota
	word
	quoted
	symbol
)

type token struct {
	kind kind
	text string
}

func (t token) isText() bool { return t.kind == word || t.kind == quoted }

func (t token) is(s string) bool { return t.kind == symbol && t.text == s }

type scanner struct {
	rest string
	// inFile is set for the syntax of a file, in which * is a letter and ' quotes nothing.
	inFile bool
	line   int
	err    error
}

// fail keeps the first error. None quotes the text, which holds passwords.
func (s *scanner) fail(format string, args ...any) {
	if s.err != nil {
		return
	}
	s.err = fmt.Errorf(format, args...)
	s.rest = ""
	if s.inFile {
		s.err = fmt.Errorf("line %d: %w", s.line+1, s.err)
	}
}

func (s *scanner) take(n int) string {
	taken := s.rest[:n]
	s.rest = s.rest[n:]
	s.line += strings.Count(taken, "\n")
	return taken
}

func (s *scanner) takeUntil(stop func(rune) bool) string {
	if n := strings.IndexFunc(s.rest, stop); n >= 0 {
		return s.take(n)
	}
	return s.take(len(s.rest))
}

func isLineEnd(r rune) bool { return r == '\n' || r == '\r' }

func (s *scanner) skipBlanksAndComments() {
	for {
		s.takeUntil(func(r rune) bool { return r > ' ' })
		switch {
		case strings.HasPrefix(s.rest, "//"):
			s.takeUntil(isLineEnd)
		case strings.HasPrefix(s.rest, "/*"):
			n := strings.Index(s.rest[2:], "*/")
			if n < 0 {
				s.fail("a comment is not closed")
				return
			}
			s.take(2 + n + 2)
		default:
			return
		}
	}
}

func (s *scanner) beginsWord(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || r >= 0xA0 || r == '_' || r == '$' || r == '*' && s.inFile
}

func isNumeric(r rune) bool { return '0' <= r && r <= '9' || r == '.' || r == '-' }

func (s *scanner) next() token {
	s.skipBlanksAndComments()
	first, width := utf8.DecodeRuneInString(s.rest)
	switch {
	case width == 0:
		return token{}
	case s.beginsWord(first):
		text := s.takeUntil(func(r rune) bool { return !s.beginsWord(r) && !isNumeric(r) })
		if strings.ContainsAny(text, "“”‘’\u00A0") {
			s.fail(`a word has a typographic quote or a no-break space in it: write " and plain spaces`)
		}
		return token{word, text}
	case first == '"' || first == '\'' && !s.inFile:
		return token{quoted, s.quotation(s.take(1))}
	case first == '#':
		s.fail("# begins no comment in JAAS: write //, or put a value that has it in quotes")
		return token{}
	case !strings.ContainsRune("={};", first):
		s.fail(`a name or a value that begins with a digit, or has punctuation, must be in "double quotes"`)
		return token{}
	}
	return token{symbol, s.take(1)}
}

var escapes = map[string]string{"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}

func (s *scanner) quotation(quote string) string {
	var text strings.Builder
	for {
		text.WriteString(s.takeUntil(func(r rune) bool { return r == rune(quote[0]) || r == '\\' || isLineEnd(r) }))
		switch {
		case strings.HasPrefix(s.rest, quote):
			s.take(1)
			return text.String()
		case len(s.rest) < 2 || s.rest[0] != '\\':
			s.fail("a quote is not closed on its line")
			return ""
		}
		s.take(1)
		text.WriteString(s.escaped())
	}
}

// escaped consumes the escape that follows a backslash, and returns the character that it stands for.
func (s *scanner) escaped() string {
	digits := len(s.rest) - len(strings.TrimLeft(s.rest[:min(3, len(s.rest))], "01234567")) - max(len(s.rest)-3, 0)
	if digits == 3 && s.rest[0] > '3' {
		digits = 2
	}
	if digits > 0 {
		code, _ := strconv.ParseUint(s.take(digits), 8, 8)
		return string(rune(code))
	}
	_, width := utf8.DecodeRuneInString(s.rest)
	char := s.take(width)
	if control, ok := escapes[char]; ok {
		return control
	}
	return char
}

package schema

import (
	"math"
	"strconv"
	"strings"
)

// A Layout says how the body of a request lies on the wire, in just enough detail to step through it.
type Layout struct{ fields []field }

// ParseLayout reads a layout from words that are separated by spaces:
//
//	4       so many bytes of fixed fields
//	s, b    a string, or bytes
//	[ … ]   an array of structures, which end in tags if the version is flexible
//	{ … }   a structure that may be null
//	( … )   an array of plain values
//	x@3-7   x, only in those versions; either end may be left open
//
// It does not check the text. The server's tests compare each layout with what kmsg decodes.
func ParseLayout(text string) Layout {
	fields, _ := parseFields(strings.Fields(text))
	return Layout{fields}
}

type fieldKind int8

const (
	fixedField fieldKind = iota
	stringField
	bytesField
	structsField
	valuesField
	optionalField
)

var fieldKinds = map[string]fieldKind{"s": stringField, "b": bytesField, "[": structsField, "(": valuesField, "{": optionalField}

type field struct {
	kind     fieldKind
	min, max int16   // the versions that have it
	size     int     // of a fixed field
	element  []field // of an array or a structure
}

// parseFields reads up to a closing bracket, and returns the words after it.
func parseFields(words []string) (fields []field, rest []string) {
	number := func(text string, otherwise int) int {
		if n, err := strconv.Atoi(text); err == nil {
			return n
		}
		return otherwise
	}
	for len(words) > 0 {
		word, versions, _ := strings.Cut(words[0], "@")
		words = words[1:]
		if word == "]" || word == ")" || word == "}" {
			break
		}
		first, last, _ := strings.Cut(versions, "-")
		f := field{kind: fieldKinds[word], size: number(word, 0), min: int16(number(first, 0)), max: int16(number(last, math.MaxInt16))}
		if f.kind == structsField || f.kind == valuesField || f.kind == optionalField {
			f.element, words = parseFields(words)
		}
		fields = append(fields, f)
	}
	return fields, words
}

package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"unicode/utf8"
)

// A jsonError describes bad JSON to someone who wrote it by hand, with no Go type names.
type jsonError struct {
	position int64 // zero if it is not known
	message  string
}

func (e *jsonError) Error() string { return e.message }

// decodeJSON reads exactly one value, with no field that v lacks.
func decodeJSON(text []byte, v any) error {
	if !utf8.Valid(text) {
		return &jsonError{message: "it is not UTF-8"}
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(v)
	syntax, isSyntax := errors.AsType[*json.SyntaxError](err)
	mistyped, isMistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case isSyntax:
		return &jsonError{syntax.Offset, "it is not JSON: " + syntax.Error()}
	case isMistyped && mistyped.Field == "":
		return &jsonError{mistyped.Offset, "it is a JSON " + mistyped.Value + ", and not an object"}
	case isMistyped:
		return &jsonError{mistyped.Offset, fmt.Sprintf("%q must be %s, and is a JSON %s", mistyped.Field, jsonName(mistyped.Type), mistyped.Value)}
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return &jsonError{message: "it ends before its JSON is complete"}
	case err != nil:
		return &jsonError{message: strings.Replace(err.Error(), "json: unknown", "it has the unknown", 1)}
	case len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0:
		return &jsonError{decoder.InputOffset(), "more follows its JSON"}
	}
	return nil
}

func jsonName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "an array"
	case reflect.Struct:
		return "an object"
	}
	return "a whole number with no quotes or point"
}

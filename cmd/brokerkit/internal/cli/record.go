package cli

import "unicode/utf8"

// Record is a record as JSON.
type Record struct {
	Topic     string `json:"topic,omitempty"`
	Partition *int32 `json:"partition,omitempty"`
	Offset    int64  `json:"offset"`
	// Timestamp is in milliseconds since the Unix epoch, or -1.
	Timestamp int64 `json:"timestamp"`
	Pair
	Headers []Pair `json:"headers,omitempty"`
}

// Pair is a key and a value as JSON, with no byte lost. Each is a string if it is UTF-8
// and null if it is nil. Otherwise it is in base64, under another name.
type Pair struct {
	Key         **string `json:"key,omitempty"`
	KeyBase64   []byte   `json:"key_base64,omitempty"`
	Value       **string `json:"value,omitempty"`
	ValueBase64 []byte   `json:"value_base64,omitempty"`
}

// NewPair returns the JSON form of a key and a value.
func NewPair(key, value []byte) (p Pair) {
	p.Key, p.KeyBase64 = textOrBinary(key)
	p.Value, p.ValueBase64 = textOrBinary(value)
	return p
}

// textOrBinary returns data as text if it is nil or UTF-8, and otherwise as binary. The text's outer
// pointer says whether the JSON field is present, and the inner one whether it is null.
func textOrBinary(data []byte) (text **string, binary []byte) {
	switch {
	case data == nil:
		return new(*string), nil
	case utf8.Valid(data):
		return new(new(string(data))), nil
	}
	return nil, data
}

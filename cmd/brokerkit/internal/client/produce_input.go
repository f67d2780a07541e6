package client

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

const (
	// maxRecordBytes is what a client can send at once, less room for the request around it.
	maxRecordBytes = 99 << 20
	anyPartition   = -1
)

// An inputFormat says how to make records of a file.
type inputFormat struct {
	name         string // lines, exact, json or whole
	keySeparator string
}

// An input is one record, or why there is none, and where it was read.
type input struct {
	where  string
	record *kgo.Record
	err    error
}

// read yields the records in r. An error is the last thing yielded.
func (f inputFormat) read(name string, r io.Reader) iter.Seq[input] {
	return func(yield func(input) bool) {
		lines := bufio.NewScanner(r)
		switch f.name {
		case "whole":
			lines.Split(scanWhole)
		case "exact":
			lines.Split(scanExactLines)
		default:
			lines = bufio.NewScanner(cli.WithoutBOM(r))
			lines.Split(scanTextLines())
		}
		lines.Buffer(make([]byte, 64<<10), maxRecordBytes)
		n := 1
		for ; lines.Scan(); n++ {
			record, err := f.parse(bytes.Clone(lines.Bytes()))
			if record == nil && err == nil {
				continue
			}
			if !yield(input{f.where(name, n), record, cli.WithCode(cli.Usage, err)}) || err != nil {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(input{where: f.where(name, n), err: cli.Usagef("it is longer than %d MiB", maxRecordBytes>>20)})
		} else if err != nil {
			yield(input{where: name, err: err})
		}
	}
}

func (f inputFormat) where(name string, line int) string {
	if f.name == "whole" {
		return name
	}
	return fmt.Sprintf("%s:%d", name, line)
}

func scanWhole(data []byte, atEOF bool) (advance int, token []byte, err error) {
	if atEOF {
		return len(data), data, bufio.ErrFinalToken
	}
	return 0, nil, nil
}

func scanExactLines(data []byte, atEOF bool) (advance int, token []byte, err error) {
	if line, _, found := bytes.Cut(data, []byte("\n")); found {
		return len(line) + 1, line, nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// scanTextLines ends a line at \n, \r\n or \r, as Kafka's console producer does.
func scanTextLines() bufio.SplitFunc {
	afterCR := false
	return func(data []byte, atEOF bool) (advance int, token []byte, err error) {
		if afterCR && len(data) > 0 && data[0] == '\n' {
			advance = 1
			data = data[1:]
		}
		if i := bytes.IndexAny(data, "\r\n"); i >= 0 {
			afterCR = data[i] == '\r'
			return advance + i + 1, data[:i], nil
		}
		if atEOF && len(data) > 0 {
			return advance + len(data), data, nil
		}
		return 0, nil, nil
	}
}

// parse returns no record for a blank line of text.
func (f inputFormat) parse(line []byte) (*kgo.Record, error) {
	key, value, hasKey := bytes.Cut(line, []byte(f.keySeparator))
	switch text := f.name == "lines" || f.name == "json"; {
	case text && bytes.IndexByte(line, 0) >= 0:
		return nil, errors.New("it has a zero byte: save UTF-16 as UTF-8, or send binary data with --format exact or whole")
	case text && (!hasKey || f.keySeparator == "") && len(bytes.TrimSpace(line)) == 0:
		return nil, nil
	case f.name != "json" && f.keySeparator == "":
		return &kgo.Record{Value: line, Partition: anyPartition}, nil
	case f.name != "json" && hasKey:
		return &kgo.Record{Key: key, Value: value, Partition: anyPartition}, nil
	case f.name == "json":
		return parseJSONRecord(line)
	}
	return nil, fmt.Errorf("it has no key separator %q", f.keySeparator)
}

// jsonPair reads what a [cli.Pair] writes.
type jsonPair struct {
	Key         json.RawMessage `json:"key"`
	KeyBase64   []byte          `json:"key_base64"`
	Value       json.RawMessage `json:"value"`
	ValueBase64 []byte          `json:"value_base64"`
}

func parseJSONRecord(line []byte) (*kgo.Record, error) {
	var in struct {
		jsonPair
		Headers   []jsonPair `json:"headers"`
		Partition *int32     `json:"partition"`
		Timestamp *int64     `json:"timestamp"`
		// These say where a record was consumed from.
		Topic  string `json:"topic"`
		Offset int64  `json:"offset"`
	}
	if err := decodeJSON(line, &in); err != nil {
		return nil, fmt.Errorf(`%w; each line must be an object such as {"key":"k","value":"v"}`, err)
	}
	r := &kgo.Record{Partition: anyPartition}
	if in.Partition != nil {
		r.Partition = *in.Partition
		if r.Partition < 0 {
			return nil, fmt.Errorf("the partition %d is negative", r.Partition)
		}
	}
	var err error
	if in.Timestamp != nil {
		if r.Timestamp, err = timeToProduce(*in.Timestamp); err != nil {
			return nil, err
		}
	}
	if r.Key, r.Value, err = in.bytes(); err != nil {
		return nil, err
	}
	for _, h := range in.Headers {
		key, value, err := h.bytes()
		if err != nil {
			return nil, fmt.Errorf("a header: %w", err)
		}
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(key), Value: value})
	}
	return r, nil
}

func (p jsonPair) bytes() (key, value []byte, err error) {
	if p.Value == nil && p.ValueBase64 == nil {
		return nil, nil, errors.New(`it has no "value"; a tombstone's is null`)
	}
	if key, err = jsonBytes("key", p.Key, p.KeyBase64); err != nil {
		return nil, nil, err
	}
	value, err = jsonBytes("value", p.Value, p.ValueBase64)
	return key, value, err
}

// jsonBytes takes a string for its text, and any other JSON but null as it is written.
func jsonBytes(name string, raw json.RawMessage, binary []byte) ([]byte, error) {
	switch {
	case raw != nil && binary != nil:
		return nil, fmt.Errorf("it has both %s and %[1]s_base64", name)
	case raw == nil || string(raw) == "null":
		return binary, nil
	case raw[0] != '"':
		return raw, nil
	}
	var text string
	err := json.Unmarshal(raw, &text)
	return []byte(text), err
}

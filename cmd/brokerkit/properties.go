package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding/charmap"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// A property is one entry of a file, or one --set.
type property struct {
	key, value string
	// path is empty for --set.
	path string
	line int
	// loneBackslash is set if the value has one before a letter or a digit, as in C:\kafka.
	loneBackslash bool
}

func (p property) where() string {
	if p.path == "" {
		return "--set"
	}
	return fmt.Sprintf("%s:%d", p.path, p.line)
}

// readProperties reads a Java properties file. The parser tells no line numbers, so it is
// given one entry at a time. No error quotes the file, which may hold passwords.
func readProperties(path string) (all []property, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := cli.ReadText(f)
	if err == nil && !utf8.Valid(text) {
		text, err = charmap.ISO8859_1.NewDecoder().Bytes(text) // which is how Kafka reads every file
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	lines := strings.Split(string(text), "\n")
	for i := 0; i < len(lines); i++ {
		p, entry := property{path: path, line: i + 1}, trimIndent(lines[i])
		if entry == "" || entry[0] == '#' || entry[0] == '!' {
			continue
		}
		for (len(entry)-len(strings.TrimRight(entry, `\`)))%2 == 1 {
			if entry = entry[:len(entry)-1]; i+1 < len(lines) {
				i++
				entry += trimIndent(lines[i])
			}
		}
		if err := p.parse(entry); err != nil {
			return nil, fmt.Errorf("%s: %w", p.where(), err)
		}
		if p.key != "" {
			all = append(all, p)
		}
	}
	return all, nil
}

// trimIndent also drops what pasting from a web page, or joining two files, leaves behind.
func trimIndent(line string) string { return strings.TrimLeft(line, " \t\f\u00A0\u200B\uFEFF") }

// escape matches a surrogate pair, which the parser would decode by halves, or any other escape.
var escape = regexp.MustCompile(`\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|\\u[[:xdigit:]]{4}|\\.`)

func (p *property) parse(entry string) error {
	entry = escape.ReplaceAllStringFunc(entry, func(e string) string {
		if len(e) == len(`\ud83d\ude00`) {
			high, _ := strconv.ParseUint(e[2:6], 16, 16)
			low, _ := strconv.ParseUint(e[8:], 16, 16)
			return string(utf16.DecodeRune(rune(high), rune(low)))
		}
		p.loneBackslash = p.loneBackslash || len(e) < len(`\u00e9`) && !strings.ContainsAny(e[1:], `\ :=#!"',`)
		return e
	})
	if strings.HasPrefix(entry, "=") || strings.HasPrefix(entry, ":") {
		return errors.New("the line has no key")
	}
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(entry))
	if err != nil {
		return errors.New(`\u must have four hexadecimal digits after it; ` + backslashAdvice)
	}
	for key, value := range parsed.Map() {
		p.key, p.value = strings.TrimSpace(key), strings.TrimSpace(value) // as Kafka does
	}
	return nil
}

const backslashAdvice = `in a path, write / or \\ for each \`

// splitList splits a comma-separated setting.
func splitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

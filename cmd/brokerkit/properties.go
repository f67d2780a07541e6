package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/magiconair/properties"
)

// A property is one entry of a file, one variable, or one --set.
type property struct {
	key, value string
	// Neither path nor variable is set for --set.
	path, variable string
	line           int
	// entry is its text in a file. continued is set if that was joined from several lines.
	entry     string
	continued bool
	// loneBackslash is set if the value has a single backslash before a letter or a digit, as in C:\kafka.
	// Parsing drops such a backslash.
	loneBackslash bool
	// hasReference is set if some of the value came from a config provider, and may be secret.
	hasReference bool
}

func (p property) where() string {
	switch {
	case p.variable != "":
		return "$" + p.variable
	case p.path != "":
		return fmt.Sprintf("%s:%d", p.path, p.line)
	}
	return "--set"
}

// fromFlag reports whether it came from --set, and so was written for this program and not for Kafka.
func (p property) fromFlag() bool { return p.path == "" && p.variable == "" }

// parseProperties parses the text of a Java properties file. Each result is a copy of origin with an entry
// filled in. The library reports no line numbers, so it is given one entry at a time. No error quotes the
// text, which may hold passwords.
func parseProperties(text string, origin property) (all []property, err error) {
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		p := origin
		p.line = i + 1
		p.entry = trimIndent(lines[i])
		if p.entry == "" || p.entry[0] == '#' || p.entry[0] == '!' {
			continue
		}
		for endsInBackslash(p.entry) {
			p.entry = p.entry[:len(p.entry)-1]
			p.continued = true
			if i+1 < len(lines) {
				i++
				p.entry += trimIndent(lines[i])
			}
		}
		if err := p.parse(p.entry); err != nil {
			return nil, fmt.Errorf("%s: %w", p.where(), err)
		}
		if p.key != "" {
			all = append(all, p)
		}
	}
	return all, nil
}

// endsInBackslash reports whether a line goes on in the next.
func endsInBackslash(line string) bool { return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 }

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
		p.key = strings.TrimSpace(key)
		p.value = strings.TrimSpace(value) // as Kafka does
	}
	return nil
}

const backslashAdvice = `in a path, write / or \\ for each \`

// splitList splits a comma-separated setting.
func splitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

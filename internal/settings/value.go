package settings

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// kind is the set of values that a setting can take.
type kind struct {
	Type Type
	// Allowed completes "must be ...".
	Allowed string
	read    func(text string) (value, bool)
}

// value is a parsed value. Its kind decides which of the fields mean anything.
type value struct {
	text     string // in Kafka's own spelling
	number   int64
	ratio    float64
	list     []string
	replicas Replicas
	reset    OffsetReset
}

func (k kind) parse(text string) (value, error) {
	v, ok := k.read(strings.TrimSpace(text))
	if !ok {
		return value{}, errors.New("must be " + k.Allowed + k.overflowHint(strings.TrimSpace(text)))
	}
	return v, nil
}

// overflowHint names the bound that Allowed leaves out, for a number that does not fit in 64 bits.
func (k kind) overflowHint(text string) string {
	nearest, err := strconv.ParseInt(text, 10, 64)
	switch {
	case k.Type != Long || !errors.Is(err, strconv.ErrRange):
		return ""
	case nearest > 0 && !strings.Contains(k.Allowed, " to "):
		return fmt.Sprintf(", and at most %d", nearest)
	case nearest < 0 && k.Allowed == anyWholeNumber:
		return fmt.Sprintf(", and at least %d", nearest)
	}
	return ""
}

var numberWithSuffix = regexp.MustCompile(`^\s*[\d.]+\s*\pL[\pL/]*\s*$`)

// unitHint names the unit of a setting, if text is a number with a suffix, such as 64MiB.
func unitHint(name, text string) string {
	if !numberWithSuffix.MatchString(text) {
		return ""
	}
	for _, u := range []struct{ ending, unit string }{
		{".bytes", "bytes"}, {".buffer.size", "bytes"}, {".bytes.per.second", "bytes a second"}, {".throttled.rate", "bytes a second"},
		{".ms", "milliseconds"}, {".seconds", "seconds"}, {".minutes", "minutes"}, {".hours", "hours"},
	} {
		if strings.HasSuffix(name, u.ending) {
			return ", in " + u.unit + " and with no suffix"
		}
	}
	return ""
}

func (v value) isTrue() bool { return v.text == "true" }

func (v value) duration(unit time.Duration) time.Duration {
	if v.number < 0 {
		return -1
	}
	return time.Duration(saturatingProduct(v.number, int64(unit)))
}

func (v value) millis() time.Duration { return v.duration(time.Millisecond) }

func saturatingProduct(n, scale int64) int64 {
	if n > math.MaxInt64/scale {
		return math.MaxInt64
	}
	return n * scale
}

var boolean = kind{Boolean, "true or false", func(text string) (value, bool) {
	text = strings.ToLower(text)
	return value{text: text}, text == "true" || text == "false"
}}

var onlyFalse = kind{Boolean, "false", func(text string) (value, bool) {
	return value{text: "false"}, strings.EqualFold(text, "false")
}}

// inAnyCase also allows capitals for a kind whose values are in lower case.
func inAnyCase(k kind) kind {
	read := k.read
	k.read = func(text string) (value, bool) { return read(strings.ToLower(text)) }
	return k
}

var ratio = kind{Double, "a number from 0 to 1", func(text string) (value, bool) {
	f, err := strconv.ParseFloat(text, 64)
	text = strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return value{text: text, ratio: f}, err == nil && f >= 0 && f <= 1
}}

const anyWholeNumber = "a whole number"

func between(t Type, least, most int64) kind {
	allowed := fmt.Sprintf("a whole number from %d to %d", least, most)
	switch {
	case least == math.MinInt64:
		allowed = anyWholeNumber
	case most == math.MaxInt64:
		allowed = fmt.Sprintf("a whole number, at least %d", least)
	}
	return kind{t, allowed, func(text string) (value, bool) {
		n, err := strconv.ParseInt(text, 10, 64)
		return value{text: strconv.FormatInt(n, 10), number: n}, err == nil && n >= least && n <= most
	}}
}

func shortFrom(least int64) kind { return between(Short, least, math.MaxInt16) }
func intFrom(least int64) kind   { return between(Int, least, math.MaxInt32) }
func longFrom(least int64) kind  { return between(Long, least, math.MaxInt64) }

// zeroOr also allows 0 for a kind of number.
func zeroOr(number kind) kind {
	read := number.read
	number.Allowed = "0, or " + number.Allowed
	number.read = func(text string) (value, bool) {
		v, ok := read(text)
		return v, ok || text == "0"
	}
	return number
}

func oneOf(choices ...string) kind {
	return kind{String, "one of " + strings.Join(choices, ", "), func(text string) (value, bool) {
		return value{text: text}, slices.Contains(choices, text)
	}}
}

func listOf(choices ...string) kind {
	return kind{List, "a list of " + strings.Join(choices, ", "), func(text string) (value, bool) {
		v := readList(text)
		return v, !slices.ContainsFunc(v.list, func(item string) bool { return !slices.Contains(choices, item) })
	}}
}

var replicaList = kind{List, "* or a list of PARTITION:BROKER", func(text string) (value, bool) {
	v := readList(text)
	if v.text == "*" {
		v.replicas.all = true
		return v, true
	}
	for _, item := range v.list {
		left, right, _ := strings.Cut(item, ":")
		partition, err1 := strconv.ParseUint(left, 10, 31)
		broker, err2 := strconv.ParseUint(right, 10, 31)
		if err1 != nil || err2 != nil {
			return v, false
		}
		v.replicas.listed = append(v.replicas.listed, [2]int32{int32(partition), int32(broker)})
	}
	return v, true
}}

func readList(text string) value {
	var v value
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			v.list = append(v.list, item)
		}
	}
	v.text = strings.Join(v.list, ",")
	return v
}

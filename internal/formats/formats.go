// Package formats says which formats of the data directory and of the store's keys this
// release supports. The two share one series of numbers.
package formats

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
)

// Range is the formats from Min to Max.
type Range struct{ Min, Max int }

// Supported returns the formats that this release reads and writes.
func Supported() Range { return Range{Min: 1, Max: 2} }

// Has reports whether format is in the range.
func (r Range) Has(format int) bool { return r.Min <= format && format <= r.Max }

// String returns "format 1" or "formats 1 to 2".
func (r Range) String() string {
	if r.Min == r.Max {
		return fmt.Sprint("format ", r.Min)
	}
	return fmt.Sprintf("formats %d to %d", r.Min, r.Max)
}

// Check returns [brokerkit.ErrFormat] unless the format that subject has is in the range.
func (r Range) Check(subject string, format int) error {
	if r.Has(format) {
		return nil
	}
	remedy := "run a later release"
	if format < r.Min {
		remedy = "raise it with an earlier release first"
	}
	return fmt.Errorf("%w: %s has format %d, and this release supports only %v: %s", brokerkit.ErrFormat, subject, format, r, remedy)
}

// A data directory's format is the value of DirectoryKey in its DirectoryFile, a file that Kafka
// has too. Every later format must keep it there, or this release could not recognise that format
// and refuse it.
const (
	DirectoryFile = "meta.properties"
	DirectoryKey  = "brokerkit.format"
)

// OfDirectory returns the format that the text of a [DirectoryFile] names, or zero.
func OfDirectory(text []byte) (format int) {
	for _, value := range valuesOf(text, DirectoryKey) {
		named, _ := strconv.Atoi(value)
		format = max(format, named)
	}
	return format
}

// ClusterOf returns the id of the cluster that the text of a [DirectoryFile] names, or "".
func ClusterOf(text []byte) string { return cmp.Or(valuesOf(text, "cluster.id")...) }

func valuesOf(text []byte, key string) (values []string) {
	text, _ = CheckText(text)
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == key {
			values = append(values, strings.TrimSpace(value))
		}
	}
	return values
}

// CheckDirectory returns [brokerkit.ErrFormat] if dir, on the real disk, is a broker's data
// directory in an unsupported format. It is for code other than the broker that writes there. A
// directory that names no format passes.
func CheckDirectory(dir string) error {
	text, _ := os.ReadFile(filepath.Join(dir, DirectoryFile))
	if format := OfDirectory(text); format != 0 {
		return Supported().Check(dir, format)
	}
	return nil
}

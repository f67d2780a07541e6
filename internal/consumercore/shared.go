package consumercore

import (
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit"
)

// Share groups have the same topics as consumer groups, and much the same records. Package
// sharegroupcore uses the parts below.

// Partitions returns how many partitions a topic has, or zero if there is no such topic.
func (ts *Topics) Partitions(id brokerkit.TopicID) int32 {
	if t := ts.byID[id]; t != nil {
		return t.Partitions
	}
	return 0
}

// Hash returns a topic's hash, or zero if there is no such topic.
func (ts *Topics) Hash(id brokerkit.TopicID) int64 {
	if t := ts.byID[id]; t != nil {
		return t.hash
	}
	return 0
}

// ByTopic yields the runs of a sorted list that have one topic.
func ByTopic(sorted []Partition) iter.Seq[[]Partition] {
	return byTopic(sorted, func(p Partition) Partition { return p })
}

// SortedSet returns a sorted copy of names, without duplicates.
func SortedSet(names []string) []string { return sortedSet(names) }

// NamesBytes estimates the memory of a list of topics, with their entries in a map.
func NamesBytes(names []string) int64 { return estimateNamesBytes(names) }

// AsStored returns t as a replay would find it.
func AsStored(t time.Time) time.Time { return asStored(t) }

// AppendPartitions appends a sorted list as an array of topics, each with its partitions.
func AppendPartitions(b []byte, sorted []Partition) []byte { return appendTarget(b, sorted) }

// AppendNames appends an array of strings.
func AppendNames(b []byte, names []string) []byte { return appendNames(b, names) }

// AppendOptional appends a string, or null for the empty one.
func AppendOptional(b []byte, s string) []byte { return appendOptional(b, s) }

// AppendTimeTag appends tagged fields with t as tag 0, unless t is zero.
func AppendTimeTag(b []byte, t time.Time) []byte { return appendInt64Tag(b, toMillis(t)) }

// A ValueReader reads what the functions above append.
type ValueReader struct{ valueReader }

// NewValueReader returns a reader of a record's value.
func NewValueReader(value []byte) *ValueReader {
	return &ValueReader{valueReader{Reader: kbin.Reader{Src: value}}}
}

// Partitions reads what [AppendPartitions] appends. The result is sorted, and not nil.
func (r *ValueReader) Partitions() []Partition { return withoutEpochs(r.partitions(0)) }

// Names reads what [AppendNames] appends.
func (r *ValueReader) Names() []string { return r.names() }

// Optional reads what [AppendOptional] appends.
func (r *ValueReader) Optional() string { return r.optional() }

// TimeTag reads what [AppendTimeTag] appends.
func (r *ValueReader) TimeTag() time.Time { return fromMillis(r.int64Tag()) }

// SkipTags reads a struct's tagged fields.
func (r *ValueReader) SkipTags() { r.tags() }

// Err returns the first fault that the reader has met.
func (r *ValueReader) Err() error {
	if err := r.Complete(); err != nil {
		return err
	}
	return r.err
}

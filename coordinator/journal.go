package coordinator

import (
	"context"
	"iter"
	"math"
	"unicode/utf16"

	"github.com/brokerkit/brokerkit/log/record"
)

// A Journal stores the records of one partition. Only the last record of each
// key matters, and one with a nil value deletes its key, so a journal may be
// compacted. While it is loaded, the coordinator must be its only writer.
type Journal interface {
	// Replay yields the records, oldest first. It must include every record that
	// is committed or may yet become so, waiting for those in doubt if need be.
	// A record's bytes need stay valid only until the next is yielded.
	Replay(ctx context.Context) iter.Seq2[record.Record, error]

	// Append adds the records, all or none, after those of earlier calls. It must
	// not wait for them to commit: wait does, and returns early if its context ends.
	//
	// An error from Append means that nothing was added; it wraps
	// [record.ErrTooLarge] if size was the cause. An error from wait leaves the
	// outcome unknown, so the coordinator drops what it knows and replays. So does
	// a panic in either. Append must not call the coordinator.
	Append(recs ...record.Record) (wait func(context.Context) error, err error)
}

// PartitionFor returns which of n partitions holds a group, by Kafka's hash.
// It returns -1 if n is not positive.
func PartitionFor(group string, n int32) int32 {
	if n <= 0 {
		return -1
	}
	var hash int32 // Java's String.hashCode
	for _, r := range group {
		if utf16.RuneLen(r) == 2 {
			high, low := utf16.EncodeRune(r)
			hash, r = 31*hash+high, low
		}
		hash = 31*hash + r
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % n
}

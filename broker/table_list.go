package broker

import (
	"bytes"
	"context"
	"maps"
	"slices"
)

// List returns the records of the keys that begin with a prefix, which may be nil, in order of key. Those
// of each partition are a snapshot, which has every write that had returned when List was called. It waits
// for the transactions that are then open in the topic.
//
// It reads the whole topic, whatever the prefix.
func (t *Table) List(ctx context.Context, prefix []byte) ([]Record, error) {
	ctx, cancel := t.broker.whileOpen(ctx)
	defer cancel()
	var all []Record
	for partition := range int32(len(t.topic.Partitions)) {
		r := t.newReader(partition, prefix)
		current, err := r.snapshot(ctx)
		r.close()
		if err != nil {
			return nil, t.readError(err)
		}
		all = slices.AppendSeq(all, maps.Values(current))
	}
	slices.SortFunc(all, func(a, b Record) int { return bytes.Compare(a.Key, b.Key) })
	return all, nil
}

// A tableReader reads the keys with some prefix from one partition of a table.
type tableReader struct {
	*partitionReader
	table  *Table
	prefix []byte
}

// newReader returns a reader, which the caller closes.
func (t *Table) newReader(partition int32, prefix []byte) *tableReader {
	return &tableReader{t.broker.newPartitionReader(partitionOf(t.topic, partition), Earliest, Latest, readCommitted), t, prefix}
}

// includes leaves out what [Table.Get] would not find: a record from before the topic was a table may
// have no key, or be in another partition than its key's.
func (r *tableReader) includes(rec Record) bool {
	return rec.Key != nil && bytes.HasPrefix(rec.Key, r.prefix) && partitionOfKey(r.table.topic, rec.Key) == r.topicIDPartition
}

// snapshot returns the records that are current at some offset, by key, and leaves the reader there.
//
// Compaction can remove a record from under a reader, in favour of one past the end at which it stops, or
// a tombstone whose key it has already seen. So it starts again unless the leader and its log's count of
// rewrites were the same throughout.
func (r *tableReader) snapshot(ctx context.Context) (map[string]Record, error) {
	tables := r.broker.tables
	before, err := tables.ConfirmEnd(ctx, r.table.topic, r.Partition)
	if err != nil {
		return nil, err
	}
	for {
		current, err := r.readCurrent(ctx, before.HighWatermark)
		if err != nil {
			return nil, err
		}
		after, err := tables.ConfirmEnd(ctx, r.table.topic, r.Partition)
		if err != nil {
			return nil, err
		}
		if after.LeaderEpoch == before.LeaderEpoch && after.Rewrites == before.Rewrites {
			return current, nil
		}
		before = after
	}
}

// readCurrent reads from the start to an offset, and keeps the last record of each key that is not deleted.
func (r *tableReader) readCurrent(ctx context.Context, end int64) (map[string]Record, error) {
	r.next = Earliest
	r.end = end
	r.lastEpoch = -1
	// The last fetch may go past the end.
	epochAtEnd := int32(-1)
	r.onBatchEnd = func(next int64) {
		if next <= end {
			epochAtEnd = r.lastEpoch
		}
	}
	current := map[string]Record{}
	err := r.run(ctx, func(rec Record) bool {
		switch {
		case !r.includes(rec):
		case rec.Value == nil:
			delete(current, string(rec.Key))
		default:
			current[string(rec.Key)] = detach(rec)
		}
		return true
	})
	r.next = end
	r.lastEpoch = epochAtEnd
	r.onBatchEnd = nil
	return current, err
}

// detach copies a record's bytes, so that it does not keep the rest of its batch in memory.
func detach(rec Record) Record {
	rec.Key = bytes.Clone(rec.Key)
	rec.Value = bytes.Clone(rec.Value)
	rec.Headers = slices.Clone(rec.Headers)
	for i := range rec.Headers {
		rec.Headers[i].Value = bytes.Clone(rec.Headers[i].Value)
	}
	return rec
}

package broker

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit/log/record"
)

// A Change is what [Table.Watch] yields.
type Change struct {
	Kind ChangeKind
	Record
}

// ChangeKind says what a [Change] is.
type ChangeKind int8

const (
	// KeyPut gives a key's record.
	KeyPut ChangeKind = iota + 1
	// KeyDeleted gives a key's tombstone. If compaction has removed that, its offset is -1.
	KeyDeleted
	// CaughtUp comes once, after the current values and before the first change. It has no record.
	CaughtUp
)

// String returns the constant's name.
func (k ChangeKind) String() string {
	switch k {
	case KeyPut:
		return "KeyPut"
	case KeyDeleted:
		return "KeyDeleted"
	case CaughtUp:
		return "CaughtUp"
	}
	return fmt.Sprintf("ChangeKind(%d)", int8(k))
}

// Watch yields the records that [Table.List] would return when the loop begins, then [CaughtUp], and then
// every change to a key with that prefix, in order for each partition. Applying them to a map keeps a copy
// of the table.
//
// If compaction overtakes the loop, it yields the difference between what it has yielded and the table as
// it is. So it may skip values that have been replaced, but never a key's last, nor its deletion. For that
// it keeps each key in memory.
//
// It ends only with an error, as [Broker.Follow] does.
func (t *Table) Watch(ctx context.Context, prefix []byte) iter.Seq2[Change, error] {
	prefix = bytes.Clone(prefix)
	return func(yield func(Change, error) bool) {
		if err := t.watch(ctx, prefix, func(c Change) bool { return yield(c, nil) }); err != nil {
			yield(Change{}, t.readError(err))
		}
	}
}

// watch returns nil when yield asks it to stop.
func (t *Table) watch(ctx context.Context, prefix []byte, yield func(Change) bool) error {
	ctx, cancel := t.broker.whileOpen(ctx)
	defer cancel()
	var watchers []*partitionWatcher
	defer func() {
		for _, w := range watchers {
			w.close()
		}
	}()
	for partition := range int32(len(t.topic.Partitions)) {
		w := &partitionWatcher{t.newReader(partition, prefix), map[string]int64{}}
		watchers = append(watchers, w)
		if more, err := w.catchUp(ctx, yield); !more {
			return err
		}
	}
	if !yield(Change{Kind: CaughtUp, Record: Record{Offset: -1}}) {
		return nil
	}
	return followAll(ctx, watchers, yield)
}

// followAll runs each watcher on a goroutine of its own, and yields their changes on the caller's.
func followAll(ctx context.Context, watchers []*partitionWatcher, yield func(Change) bool) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	changes := make(chan Change)
	send := func(c Change) bool {
		select {
		case changes <- c:
			return true
		case <-ctx.Done():
			return false
		}
	}
	for _, w := range watchers {
		running.Go(func() { stop(w.follow(ctx, send)) })
	}
	for {
		select {
		case c := <-changes:
			if !yield(c) {
				return nil
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// A partitionWatcher yields one partition's changes.
type partitionWatcher struct {
	*tableReader
	// yielded has the offset last yielded for each key that has not been deleted since.
	yielded map[string]int64
}

// catchUp takes a snapshot, and yields how it differs from what has been yielded.
func (w *partitionWatcher) catchUp(ctx context.Context, yield func(Change) bool) (more bool, err error) {
	current, err := w.snapshot(ctx)
	if err != nil {
		return false, err
	}
	var differences []Record
	for _, key := range slices.Sorted(maps.Keys(w.yielded)) {
		if _, remains := current[key]; !remains {
			differences = append(differences, Record{Key: []byte(key), Offset: -1})
		}
	}
	for key, rec := range current {
		if offset, known := w.yielded[key]; !known || offset != rec.Offset {
			differences = append(differences, rec)
		}
	}
	slices.SortStableFunc(differences, func(a, b Record) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, rec := range differences {
		if ctx.Err() != nil || !w.apply(rec, yield) {
			return false, context.Cause(ctx)
		}
	}
	return true, nil
}

// follow yields changes until there is an error, or yield asks it to stop.
func (w *partitionWatcher) follow(ctx context.Context, yield func(Change) bool) error {
	for {
		var batches []byte
		err := w.retry(ctx, func() (again bool, err error) {
			batches, again, err = w.fetch(ctx)
			return again, err
		})
		if err != nil {
			return err
		}
		var more bool
		if hasGap(batches, w.next) {
			more, err = w.catchUp(ctx, yield)
		} else {
			w.end = math.MaxInt64
			more, err = w.yieldRecords(ctx, batches, func(rec Record) bool { return !w.includes(rec) || w.apply(rec, yield) })
		}
		if !more {
			return err
		}
	}
}

// apply yields the change that a record makes, if it makes one.
func (w *partitionWatcher) apply(rec Record, yield func(Change) bool) (more bool) {
	if rec.Value != nil {
		w.yielded[string(rec.Key)] = rec.Offset
		return yield(Change{KeyPut, rec})
	}
	if _, present := w.yielded[string(rec.Key)]; !present {
		return true
	}
	delete(w.yielded, string(rec.Key))
	return yield(Change{KeyDeleted, rec})
}

// hasGap reports whether compaction has removed any record from the batches that begin at an offset. It may
// have been a tombstone.
func hasGap(batches []byte, next int64) bool {
	for batch, err := range record.Split(batches) {
		if err != nil {
			return false // reading the records reports it
		}
		if batch.BaseOffset() > next || int64(batch.Count()) != batch.LastOffset()-batch.BaseOffset()+1 {
			return true
		}
		next = batch.LastOffset() + 1
	}
	return false
}

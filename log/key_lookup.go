package log

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
)

var (
	errNoKeyIndex = fmt.Errorf("finding a key needs option IndexKeys: %w", fs.ErrInvalid)
	errNilKey     = fmt.Errorf("the key is nil, which means that a record has none: %w", fs.ErrInvalid)
)

// Last returns the newest record with a key, of those that [Log.Records] would yield without
// waiting. It needs [Options.IndexKeys]. The key may be empty, but not nil.
//
// It gives [ErrNotFound] if the key is absent: the log has no such record, or has [Options.Compact]
// and that record is a tombstone. With any error the record's offset is -1, which [LastIs] takes for absent.
func (l *Log) Last(key []byte) (Record, error) {
	return l.last(key, visibleEnd, l.options().Compact)
}

// LastCommitted is [Log.Last] for a broker, which gives its high watermark. If [Log.SetCleanupLimit]
// has had a higher one, that counts instead. A tombstone always means absent. It passes over the
// records of a transaction that does not end below the watermark, but unlike Last, it sees those
// of others that come after them.
func (l *Log) LastCommitted(key []byte, highWatermark int64) (Record, error) {
	return l.last(key, committedEnd(highWatermark), true)
}

func (l *Log) last(key []byte, end viewEnd, tombstoneIsAbsent bool) (Record, error) {
	last, err := l.findLast(lastQuery{key: key}, end)
	if err == nil && last.isAbsent(tombstoneIsAbsent) {
		err = ErrNotFound
	}
	if err != nil {
		return Record{Offset: -1}, l.wrap(err)
	}
	return last.Record, nil
}

// ByKey yields the records with a key, oldest first, of those that [Log.Records] would now yield
// without waiting. It needs [Options.IndexKeys]. Its errors are those of [Log.Backward].
func (l *Log) ByKey(key []byte) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		v, err := l.viewForKey(key, visibleEnd)
		if err == nil {
			err = v.yieldAll(yield, func(visit func(Record) bool) error {
				search := keySearch{view: &v, key: key, offsets: Span{v.start, v.limit}}
				return search.each(func(rec Record, _ bool) bool { return visit(rec) })
			})
		}
		if err != nil {
			yield(Record{}, l.wrap(err))
		}
	}
}

// IndexKeys turns the key index on, as [Options.IndexKeys] does, and waits until it has the records
// appended so far. Appends go on meanwhile. If the context ends, the index is still built, in the
// background. Once that is done, a call costs little.
func (l *Log) IndexKeys(ctx context.Context) error {
	x := l.startKeyIndex()
	if x == nil {
		return l.wrap(ErrClosed)
	}
	return l.wrap(x.catchUp(ctx, l.EndOffset()))
}

// viewForKey returns a view in which a key can be searched for.
func (l *Log) viewForKey(key []byte, end viewEnd) (readView, error) {
	x := l.keys.Load()
	switch {
	case x == nil:
		return readView{}, errNoKeyIndex
	case key == nil:
		return readView{}, errNilKey
	}
	if err := l.refresh(); err != nil {
		return readView{}, err
	}
	v, err := l.newView(end)
	if err != nil {
		return readView{}, err
	}
	return v, x.catchUp(context.Background(), v.limit)
}

// lastQuery asks for a key's last record.
type lastQuery struct {
	key []byte
	// stopAtOpen takes a record of an open transaction, which is otherwise passed over.
	stopAtOpen bool
	// earlier, unless nil, is the answer in an earlier view.
	earlier *lastRecord
}

// lastRecord is a key's last record in a view. Its offset is -1 if there is none.
type lastRecord struct {
	Record
	open bool
	view readView
}

func (r *lastRecord) isAbsent(tombstoneIsAbsent bool) bool {
	return r.Offset < 0 || r.Value == nil && tombstoneIsAbsent
}

// findLast searches until the log has not changed under it in a way that matters.
func (l *Log) findLast(q lastQuery, end viewEnd) (lastRecord, error) {
	for {
		v, err := l.viewForKey(q.key, end)
		if err != nil {
			return lastRecord{}, err
		}
		last := lastRecord{Record: Record{Offset: -1}, view: v}
		search := keySearch{view: &v, key: q.key, offsets: Span{v.start, v.limit}, newestFirst: true}
		if e := q.earlier; e != nil && !e.open && e.view.seen == v.seen && e.view.rewrites == v.rewrites {
			last.Record = e.Record
			search.offsets.From = e.view.limit
		}
		err = search.each(func(rec Record, open bool) (more bool) {
			if open && !q.stopAtOpen {
				return true
			}
			last.Record = rec
			last.open = open
			return false
		})
		overtaken := errors.Is(err, ErrOutOfRange) || errors.Is(err, ErrTruncated)
		if !v.mayHaveLostLast() && (!overtaken || v.seen.next.Load() == nil) {
			return last, err
		}
	}
}

// mayHaveLostLast reports whether the view may have lost a key's last record, to a truncation, or
// to compaction in favour of a record past its limit.
func (v *readView) mayHaveLostLast() bool {
	l := v.log
	l.mu.Lock()
	defer l.mu.Unlock()
	return v.checkNotTruncated() != nil || l.mu.rewrites != v.rewrites && l.mu.active().Base > v.limit
}

package log

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Position is a record that a search has found.
type Position struct {
	Offset int64
	Time   time.Time
	// LeaderEpoch is that of the record's batch, or -1.
	LeaderEpoch int32
}

// FindTime returns the first record whose time is t or later, if there is one.
func (l *Log) FindTime(t time.Time) (at Position, found bool, err error) {
	timestamp := t.UnixMilli()
	if t.After(time.UnixMilli(timestamp)) {
		timestamp++
	}
	err = l.search(func(start int64) error {
		at, found, err = l.findTime(timestamp, start)
		return err
	})
	return at, found, err
}

// MaxTime returns the first record that has the latest time of those below an offset.
// It finds none if none has a time. If none has one from 1970 on, it reads them all.
func (l *Log) MaxTime(limit int64) (at Position, found bool, err error) {
	err = l.search(func(start int64) error {
		latest, err := l.maxTimestamp(start, limit)
		if err == nil && latest == record.NoTimestamp {
			latest, err = l.maxTimestampBefore1970(start, limit)
		}
		found = false
		if err == nil && latest != record.NoTimestamp {
			at, found, err = l.findTime(latest, start)
		}
		return err
	})
	return at, found, err
}

// search runs a search from the start of the log, and again if deletion overtakes it.
func (l *Log) search(from func(start int64) error) error {
	if err := l.refresh(); err != nil {
		return l.wrap(err)
	}
	return l.retryIfTruncated(func() error {
		for {
			if err := from(l.StartOffset()); !errors.Is(err, ErrOutOfRange) {
				return err
			}
		}
	})
}

// eachSegment visits the segments that hold offsets from one to just below another.
func (l *Log) eachSegment(from, limit int64, visit func(v *segmentView, from int64) (more bool, err error)) error {
	for more := true; more && from < limit; {
		v, err := l.pin(from)
		more = err == nil && from < v.limit
		if more {
			more, err = visit(&v, from)
		}
		v.close()
		from = v.limit
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) findTime(timestamp, start int64) (at Position, found bool, err error) {
	err = l.eachSegment(start, segment.NoBound, func(v *segmentView, from int64) (bool, error) {
		if v.MaxTime < timestamp {
			return true, nil
		}
		_, earlier, err := v.seekTime(timestamp, segment.NoBound)
		if err != nil {
			return false, err
		}
		late := func(h record.Batch) bool { return h.MaxTimestamp() >= timestamp }
		err = v.eachRecord(max(from, earlier+1), segment.NoBound, late, func(rec Record, epoch int32) bool {
			found = !rec.Time.IsZero() && rec.Time.UnixMilli() >= timestamp
			if found {
				at = Position{rec.Offset, rec.Time, epoch}
			}
			return !found
		})
		return !found, err
	})
	return at, found, err
}

func (l *Log) maxTimestamp(start, limit int64) (latest int64, err error) {
	latest = record.NoTimestamp
	err = l.eachSegment(start, limit, func(v *segmentView, from int64) (bool, error) {
		switch {
		case v.MaxTime <= latest:
			return true, nil
		case from == v.Base && v.Base > start && v.MaxTimeOffset < limit:
			latest = v.MaxTime
			return true, nil
		}
		// The index gives the latest timestamp up to some batch. That counts only if its
		// record is not deleted, so begin with that batch and read the records themselves.
		timestamp, offset, err := v.seekTime(segment.NoBound, limit)
		scanFrom := func(offset int64) error {
			later := func(h record.Batch) bool { return h.MaxTimestamp() > latest }
			return v.eachRecord(offset, limit, later, func(rec Record, _ int32) bool {
				latest = max(latest, record.Timestamp(rec.Time))
				return true
			})
		}
		if err == nil && offset > from {
			if offset, err = v.batchStart(offset); err == nil {
				err = scanFrom(max(from, offset))
			}
			if err != nil || latest >= timestamp {
				return true, err
			}
		}
		if err == nil {
			err = scanFrom(from)
		}
		return true, err
	})
	return latest, err
}

// maxTimestampBefore1970 reads every record. As in Kafka, no header or index holds a latest
// time below [record.NoTimestamp], so none tells those times from none at all.
func (l *Log) maxTimestampBefore1970(start, limit int64) (latest int64, err error) {
	latest = record.NoTimestamp
	err = l.eachSegment(start, limit, func(v *segmentView, from int64) (bool, error) {
		return true, v.eachRecord(from, limit, func(record.Batch) bool { return true }, func(rec Record, _ int32) bool {
			if t := record.Timestamp(rec.Time); t != record.NoTimestamp && (latest == record.NoTimestamp || t > latest) {
				latest = t
			}
			return true
		})
	})
	return latest, err
}

// batchStart returns the first offset of the batch that reaches an offset.
func (v *segmentView) batchStart(offset int64) (int64, error) {
	_, h, err := v.scanFrom(offset, segment.SeekWindow, nil)
	if h == nil {
		return offset, err
	}
	return h.BaseOffset(), nil
}

// eachRecord visits the records from one offset to just below another, in the batches
// that are wanted, until visit returns false. It leaves their headers out.
func (v *segmentView) eachRecord(from, limit int64, wanted func(record.Batch) bool, visit func(Record, int32) bool) error {
	scan, h, err := v.scanFrom(from, segment.SeekWindow, nil)
	for more := true; h != nil && h.BaseOffset() < limit; h, err = scan.Header() {
		b, err := scan.Read(h) // even if it is not wanted, since its header may be damaged
		if err == nil && wanted(b) {
			err = b.Scan(v.log.options().MaxDecompressedBytes, func(rec Record) bool {
				more = rec.Offset < from || rec.Offset < limit && visit(rec, b.LeaderEpoch())
				return more
			})
		}
		if err != nil || !more {
			return err
		}
	}
	return err
}

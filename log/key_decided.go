package log

import "fmt"

// LastDecided is [Log.LastCommitted], but gives [ErrOpenTransaction] where that would pass over a record.
// Its answer is therefore one that the end of no transaction can replace.
func (l *Log) LastDecided(key []byte, highWatermark int64) (Record, error) {
	last, err := l.findLast(lastQuery{key: key, stopAtOpen: true}, committedEnd(highWatermark))
	switch {
	case err != nil:
		return Record{Offset: -1}, l.wrap(err)
	case last.open:
		return Record{Offset: -1}, l.wrap(fmt.Errorf("%w, and has the key at offset %d", ErrOpenTransaction, last.Offset))
	case last.isAbsent(true):
		return Record{Offset: -1}, l.wrap(ErrNotFound)
	}
	return last.Record, nil
}

// Rewrites returns a count that rises whenever segments are replaced, as by compaction. A reader that
// finds it the same before and after has had no record compacted away meanwhile. It starts again at each
// open.
func (l *Log) Rewrites() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.rewrites
}

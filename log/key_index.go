package log

import "context"

// keyIndex is present in a log whose keys may be searched.
type keyIndex struct{ log *Log }

func (l *Log) startKeyIndex() *keyIndex {
	l.keys.CompareAndSwap(nil, &keyIndex{log: l})
	return l.keys.Load()
}

func (x *keyIndex) catchUp(ctx context.Context, _ int64) error { return ctx.Err() }

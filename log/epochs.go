package log

// LastEpoch returns the leader epoch of the last batch, or -1 if it has none or
// the log is empty.
func (l *Log) LastEpoch() int32 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.epochs.Last()
}

// EpochAt returns the leader epoch in which an offset was written, or -1.
func (l *Log) EpochAt(offset int64) int32 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.epochs.At(offset)
}

// EndOfEpoch returns the log's largest epoch that is not above the given one, or
// the given one if there is none (KIP-279). The offset is where the next larger
// epoch begins, or else the end of the log.
func (l *Log) EndOfEpoch(epoch int32) (found int32, end int64) {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.epochs.EndOf(epoch, l.mu.active().Next)
}

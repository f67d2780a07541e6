package log

// ShrinkMemtables gives a log's key index the small memtable that it would have in a pool of thousands.
func ShrinkMemtables(l *Log) { l.pool.keyIndexes.Add(poolMemtableEntries / minMemtableEntries) }

// KeyIndexState is what a key index holds.
type KeyIndexState struct{ Runs, Gaps, InMemory, OnDisk int }

// SettleKeyIndex does all of the index's background work now.
func SettleKeyIndex(l *Log) (KeyIndexState, error) {
	x := l.keys.Load()
	if err := x.catchUp(x.background, l.EndOffset()); err != nil {
		return KeyIndexState{}, err
	}
	x.maintenance.mu.Lock()
	defer x.maintenance.mu.Unlock()
	x.maintenance.retryAt.Store(0)
	err := x.maintain(x.background)
	state := KeyIndexState{Gaps: len(x.gaps()), InMemory: int(x.memtable.Extent().Entries)}
	for _, run := range x.runs.all() {
		state.Runs++
		state.OnDisk += int(run.Entries)
	}
	return state, err
}

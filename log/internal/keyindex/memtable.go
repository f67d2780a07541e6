package keyindex

import (
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// MaxMemtableEntries is the most that a memtable can hold. An entry's number then fits beside its hash.
const MaxMemtableEntries = 1 << (64 - hashBits)

// Memtable holds in memory the entries of consecutive offsets. One goroutine may change it while
// others search it. The zero value is empty, at offset zero.
type Memtable struct {
	mu     sync.Mutex
	extent Extent
	// entries is in order of offset. newest has the number of the last entry with each hash, and
	// previous that of the one before each entry with the same hash, or -1.
	entries  []Entry
	newest   map[uint64]int32
	previous []int32
}

// Extent is the part of a log that a memtable or a run covers.
type Extent struct {
	segment.Span
	// Entries counts those that it holds. LogBytes is the length that the batches which end in the
	// span had when they were indexed.
	Entries, LogBytes int64
}

// Extent returns what the memtable now covers.
func (m *Memtable) Extent() Extent {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.extent
}

// Reset frees the entries, and has the memtable begin at an offset.
func (m *Memtable) Reset(offset int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.extent = Extent{Span: segment.Span{From: offset, To: offset}}
	m.entries = nil
	m.newest = nil
	m.previous = nil
}

// Add extends the memtable through an entry, for which it must have room. It returns how many it
// then has.
func (m *Memtable) Add(e Entry) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.newest == nil {
		m.newest = map[uint64]int32{}
	}
	m.previous = append(m.previous, m.newestLocked(e.Hash))
	m.newest[e.Hash] = int32(len(m.entries))
	m.entries = append(m.entries, e)
	m.extent.Entries++
	m.extent.To = e.Offset + 1
	return len(m.entries)
}

// Advance extends the memtable to just below an offset, past batches of some length whose entries
// it has been given.
func (m *Memtable) Advance(to, logBytes int64) Extent {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.extent.To = max(m.extent.To, to)
	m.extent.LogBytes += logBytes
	return m.extent
}

func (m *Memtable) newestLocked(hash uint64) int32 {
	if i, ok := m.newest[hash]; ok {
		return i
	}
	return -1
}

// Search returns the offsets that the memtable covers. If the query begins among them, it reports
// true, and returns the entries that match in dst's memory.
func (m *Memtable) Search(dst []Entry, q Query) (found []Entry, covered segment.Span, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	found = dst[:0]
	if !contains(m.extent.Span, q.First()) {
		return found, m.extent.Span, false
	}
	for i := m.newestLocked(q.Hash); i >= 0 && m.entries[i].Offset >= q.Offsets.From; i = m.previous[i] {
		if q.matches(m.entries[i]) {
			found = append(found, m.entries[i])
		}
		if q.NewestFirst && len(found) == q.Limit {
			break
		}
	}
	if !q.NewestFirst {
		slices.Reverse(found)
	}
	return found[:min(len(found), q.Limit)], m.extent.Span, true
}

// WriteRun writes the entries to a new run, which it does not sync. Only the goroutine that changes
// the memtable may call it.
func (m *Memtable) WriteRun(dir segment.Dir) (Run, error) {
	// Sorting numbers is several times faster than sorting entries.
	order := make([]uint64, len(m.entries))
	for i, e := range m.entries {
		order[i] = e.Hash*MaxMemtableEntries + uint64(i)
	}
	slices.Sort(order)
	return writeRun(dir, m.extent, func(w *runWriter) error {
		for _, key := range order {
			if err := w.add(m.entries[key%MaxMemtableEntries]); err != nil {
				return err
			}
		}
		return nil
	})
}

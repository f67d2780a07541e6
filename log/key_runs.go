package log

import (
	"errors"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/log/internal/filecache"
	"github.com/brokerkit/brokerkit/log/internal/keyindex"
	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// keyRuns is the runs of a key index.
type keyRuns struct {
	log *Log
	// unsaved is set if they have changed since the manifest was written.
	unsaved atomic.Bool

	// mu guards the rest, and is never held across I/O.
	mu sync.Mutex
	// list is in order of offset, and is replaced and never changed.
	list []keyindex.Run
	// files has the file of each run, by its id.
	files map[uint64]*filecache.Entry[keyindex.File]
	// damaged is the id of the last few runs that were found damaged.
	damaged []uint64
}

// maxDamagedRuns is more than a manifest lists.
const maxDamagedRuns = 256

func (r *keyRuns) all() []keyindex.Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.list
}

// replace takes some offsets from the runs that have them, and gives them to another unless that is nil.
func (r *keyRuns) replace(offsets segment.Span, by *keyindex.Run) {
	r.update(func(old []keyindex.Run) (list []keyindex.Run) {
		for _, run := range old {
			if run.From < offsets.From {
				run.To = min(run.To, offsets.From)
				list = append(list, run)
			}
		}
		if by != nil && !slices.Contains(r.damaged, by.ID) {
			list = append(list, *by)
		}
		for _, run := range old {
			if run.To > offsets.To {
				run.From = max(run.From, offsets.To)
				list = append(list, run)
			}
		}
		return list
	})
}

// dropBefore drops the runs that lie wholly below an offset.
func (r *keyRuns) dropBefore(offset int64) {
	r.update(func(old []keyindex.Run) []keyindex.Run {
		return slices.DeleteFunc(slices.Clone(old), func(run keyindex.Run) bool { return run.To <= offset })
	})
}

// dropIfDamaged drops a run if an error says that it is damaged, and reports whether it does say so.
func (r *keyRuns) dropIfDamaged(err error) bool {
	damage, ok := errors.AsType[*keyindex.DamageError](err)
	if !ok {
		return false
	}
	dropped := r.update(func(old []keyindex.Run) []keyindex.Run {
		r.damaged = append(r.damaged[max(len(r.damaged)-maxDamagedRuns, 0):], damage.Run.ID)
		return slices.DeleteFunc(slices.Clone(old), func(run keyindex.Run) bool { return run.ID == damage.Run.ID })
	})
	if dropped && !r.log.readOnly { // whose writer removes runs as a matter of course
		r.log.warn("a file of the key index is lost or damaged, and will be rebuilt", err)
	}
	return true
}

// update replaces the list, and reports whether it has changed. change is called with mu held.
func (r *keyRuns) update(change func([]keyindex.Run) []keyindex.Run) (changed bool) {
	r.mu.Lock()
	list := change(r.list)
	if slices.Equal(list, r.list) {
		r.mu.Unlock()
		return false
	}
	unused := r.files
	r.list = list
	r.files = make(map[uint64]*filecache.Entry[keyindex.File], len(list))
	for _, run := range list {
		if r.files[run.ID] == nil {
			r.files[run.ID] = r.fileOf(run, unused[run.ID])
			delete(unused, run.ID)
		}
	}
	r.unsaved.Store(true)
	r.mu.Unlock()
	for _, file := range unused {
		file.Drop()
	}
	return true
}

// fileOf returns known, unless that is nil.
func (r *keyRuns) fileOf(run keyindex.Run, known *filecache.Entry[keyindex.File]) *filecache.Entry[keyindex.File] {
	if known != nil {
		return known
	}
	file := new(filecache.Entry[keyindex.File])
	file.Init(r.log.pool.keyFiles, func() (keyindex.File, error) { return keyindex.Open(r.log.dir.Dir, run) })
	return file
}

// search is [keyindex.Memtable.Search] for the run in which the query begins. If there is none, covered
// is the gap between runs.
func (r *keyRuns) search(dst []keyindex.Entry, q keyindex.Query) (found []keyindex.Entry, covered segment.Span, ok bool, err error) {
	for {
		run, file := r.find(q.First())
		if file == nil || run.Entries == 0 {
			return dst[:0], run.Span, file != nil, nil
		}
		opened, err := file.Acquire()
		if err == nil {
			found, err = opened.Search(dst, run, q)
			file.Release()
		}
		// A run that has been dropped gives ErrClosed.
		if err == nil || !errors.Is(err, ErrClosed) && !r.dropIfDamaged(err) {
			return found, run.Span, true, err
		}
	}
}

// find returns the run that has an offset. If there is none, file is nil and the run's span is the gap.
func (r *keyRuns) find(offset int64) (run keyindex.Run, file *filecache.Entry[keyindex.File]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := sort.Search(len(r.list), func(i int) bool { return r.list[i].To > offset })
	if i < len(r.list) && r.list[i].From <= offset {
		return r.list[i], r.files[r.list[i].ID]
	}
	run.To = segment.NoBound
	if i < len(r.list) {
		run.To = r.list[i].From
	}
	if i > 0 {
		run.From = r.list[i-1].To
	}
	return run, nil
}

// gaps returns the offsets within some that no run has.
func (r *keyRuns) gaps(within segment.Span) (gaps []segment.Span) {
	for at := within.From; at < within.To; {
		run, file := r.find(at)
		if file == nil {
			gaps = append(gaps, keyindex.Overlap(run.Span, within))
		}
		at = run.To
	}
	return gaps
}

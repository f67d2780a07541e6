package log

import (
	"sync"
	"sync/atomic"
)

// maxWorkers bounds a pool's syncs in flight. Several at once let the file system
// commit them together.
const maxWorkers = 16

// workers runs tasks in order of arrival, on goroutines that end when there are none.
// Each log queues at most one sync and one save, which bounds the queue.
type workers struct {
	mu      sync.Mutex
	queue   []func()
	running int
	done    sync.WaitGroup
}

func (w *workers) run(task func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running == maxWorkers {
		w.queue = append(w.queue, task)
		return
	}
	w.running++
	w.done.Go(func() {
		for ; task != nil; task = w.next() {
			task()
		}
	})
}

func (w *workers) next() (task func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		w.running--
		return nil
	}
	task = w.queue[0]
	w.queue[0] = nil
	w.queue = w.queue[1:]
	return task
}

// forEachIndex calls do for each index below n, on up to maxWorkers goroutines, and waits for them.
// They are not a pool's own workers, which the calls may be waiting for.
func forEachIndex(n int, do func(i int)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for range min(n, maxWorkers) {
		running.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	running.Wait()
}

func forEach[T any](items []T, do func(T)) {
	forEachIndex(len(items), func(i int) { do(items[i]) })
}

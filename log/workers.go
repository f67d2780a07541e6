package log

import "sync"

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

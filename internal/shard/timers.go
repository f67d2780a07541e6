package shard

import (
	"container/heap"
	"time"
)

// A Timer is a deadline and what to do then. It is stopped until [Runtime.SetTimer] starts it,
// and must not be copied while it runs.
type Timer struct {
	// Fire is called by [Runtime.Tick], after the timer has been stopped.
	Fire func()

	at       time.Time
	sequence uint64 // timers with the same deadline fire in the order they were set, so that runs repeat
	slot     int    // one more than its index in the heap; zero when stopped
}

// Running reports whether the timer is set.
func (t *Timer) Running() bool { return t.slot != 0 }

// SetTimer makes t fire d after the current event, whether or not it was running.
func (r *Runtime[E, C]) SetTimer(t *Timer, d time.Duration) { r.timers.set(t, r.now.Add(d)) }

// StopTimer stops t if it is running.
func (r *Runtime[E, C]) StopTimer(t *Timer) { r.timers.stop(t) }

// RunningTimers returns how many of the state machine's timers are running, so that its
// invariant checks can find a leaked one. The runtime's own timer is counted only when it is
// out of step with the waiting replies, so that those checks find that too.
func (r *Runtime[E, C]) RunningTimers() int { return len(r.timers.heap) - min(len(r.waiters), 1) }

// Deadline returns when Tick next has something to do, or false if no timer is running.
func (r *Runtime[E, C]) Deadline() (time.Time, bool) {
	if t := r.timers.earliest(); t != nil {
		return t.at, true
	}
	return time.Time{}, false
}

// Tick fires one timer that is due, and reports whether there was one. Each timer needs an
// event of its own, so that its writes are applied before the next one fires.
func (r *Runtime[E, C]) Tick() bool {
	t := r.timers.earliest()
	if t == nil || t.at.After(r.now) {
		return false
	}
	r.timers.stop(t)
	t.Fire()
	return true
}

// timers holds the running timers, the earliest first.
type timers struct {
	heap         timerHeap
	lastSequence uint64
}

// set starts t, or moves it if it is running.
func (ts *timers) set(t *Timer, at time.Time) {
	ts.lastSequence++
	t.sequence = ts.lastSequence
	t.at = at
	if t.Running() {
		heap.Fix(&ts.heap, t.slot-1)
	} else {
		heap.Push(&ts.heap, t)
	}
}

func (ts *timers) stop(t *Timer) {
	if t.Running() {
		heap.Remove(&ts.heap, t.slot-1)
	}
}

func (ts *timers) earliest() *Timer {
	if len(ts.heap) == 0 {
		return nil
	}
	return ts.heap[0]
}

// timerHeap implements [heap.Interface].
type timerHeap []*Timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	if c := h[i].at.Compare(h[j].at); c != 0 {
		return c < 0
	}
	return h[i].sequence < h[j].sequence
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	t := x.(*Timer)
	*h = append(*h, t)
	t.slot = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	t.slot = 0
	return t
}

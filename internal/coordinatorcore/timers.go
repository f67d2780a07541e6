package coordinatorcore

import (
	"container/heap"
	"time"
)

// A timer is a deadline and what to do then. The zero value is stopped.
type timer struct {
	at    time.Time
	order uint64 // breaks ties, so that a run can be replayed
	slot  int    // one more than its index in the heap; zero when stopped
	fire  func()
}

// timers holds the running timers, the earliest first. It has no clock.
type timers struct {
	heap    timerHeap
	started uint64
}

// set starts t, or moves it if it is running.
func (ts *timers) set(t *timer, at time.Time) {
	ts.started++
	t.at, t.order = at, ts.started
	if t.slot == 0 {
		heap.Push(&ts.heap, t)
	} else {
		heap.Fix(&ts.heap, t.slot-1)
	}
}

func (ts *timers) stop(t *timer) {
	if t.slot != 0 {
		heap.Remove(&ts.heap, t.slot-1)
	}
}

func (ts *timers) earliest() *timer {
	if len(ts.heap) == 0 {
		return nil
	}
	return ts.heap[0]
}

type timerHeap []*timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	if c := h[i].at.Compare(h[j].at); c != 0 {
		return c < 0
	}
	return h[i].order < h[j].order
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	t := x.(*timer)
	*h = append(*h, t)
	t.slot = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	t.slot = 0
	return t
}

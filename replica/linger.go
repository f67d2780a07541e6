package replica

import (
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// linger is how long news without records waits for some to travel with.
const linger = 5 * time.Millisecond

// lingerTimer wakes a session's poll once news has lingered. Under load, news comes with
// every append and leaves with the next. Setting a timer for each would wake a thread, so
// the timer is left running and looks again when it fires.
type lingerTimer struct {
	wake chan<- struct{}

	mu sync.Mutex
	// since is when the oldest news arose, or zero if there is none.
	since   time.Time
	timer   *time.Timer
	running bool
}

func (r *lingerTimer) start(at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since.IsZero() || at.Before(r.since) {
		r.since = at
	}
	switch {
	case r.timer == nil:
		r.timer = time.AfterFunc(linger-time.Since(at), r.fire)
	case !r.running:
		r.timer.Reset(linger - time.Since(at))
	}
	r.running = true
}

// take forgets the news, and returns when it arose.
func (r *lingerTimer) take() (since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	since, r.since = r.since, time.Time{}
	return since
}

func (r *lingerTimer) fire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running = false; r.since.IsZero() {
		return
	}
	if left := linger - time.Since(r.since); left > 0 {
		r.running = true
		r.timer.Reset(left)
		return
	}
	syncx.Signal(r.wake)
}

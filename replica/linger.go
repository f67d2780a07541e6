package replica

import (
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// linger is how long a reply that has only a new high watermark or log start waits for records to
// travel with.
const linger = 5 * time.Millisecond

// lingerTimer signals wake once something has been pending for linger. Under load, the high
// watermark moves with every append and leaves with the next records. Setting a timer each time
// would wake a thread, so the timer is left running, and checks when it fires whether anything is
// due.
type lingerTimer struct {
	wake chan<- struct{}

	mu sync.Mutex
	// since is when the oldest pending thing arose, or zero if there is none.
	since   time.Time
	timer   *time.Timer
	running bool
}

// start notes that something has been pending since at.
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

// take cancels the signal, and returns since when something was pending, or zero.
func (r *lingerTimer) take() (since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	since = r.since
	r.since = time.Time{}
	return since
}

func (r *lingerTimer) fire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running = false
	if r.since.IsZero() {
		return
	}
	if left := linger - time.Since(r.since); left > 0 {
		r.running = true
		r.timer.Reset(left)
		return
	}
	syncx.Signal(r.wake)
}

package memconn

import (
	"net"
	"os"
	"sync"
	"time"
)

// An end is the reading or the writing side of a stream, whose lock guards it.
type end struct {
	// changed is broadcast after any change that may unblock a call at this end.
	changed sync.Cond
	// busy is set during a Read or Write, so that calls do not interleave.
	busy bool
	// pending is the part of that call's slice that a Read has yet to fill, or a Write to deliver.
	pending []byte
	closed  bool

	deadline time.Time
	timer    *time.Timer
	timerAt  time.Time // when the timer fires; zero if it is not set
}

// beginCall locks the stream, waits until no other call is using this end, and publishes p.
func (e *end) beginCall(p []byte) {
	e.changed.L.Lock()
	for e.busy {
		e.changed.Wait()
	}
	e.busy = true
	e.pending = p
}

func (e *end) endCall() {
	e.busy = false
	e.pending = nil
	e.changed.Broadcast()
	e.changed.L.Unlock()
}

// check returns the error that stops a call at this end.
func (e *end) check() error {
	switch {
	case e.closed:
		return net.ErrClosed
	case !e.deadline.IsZero() && time.Until(e.deadline) <= 0:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// wait unlocks the stream until something changes or the deadline passes.
func (e *end) wait() {
	e.armTimer()
	e.changed.Wait()
}

func (e *end) setDeadline(t time.Time) {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	e.deadline = t
	if e.busy && !e.closed {
		e.armTimer()
	}
}

// armTimer makes sure that a waiting call wakes no later than the deadline. It never postpones the
// timer: callers extend the deadline with each request, and an early wake-up now and then is
// cheaper than resetting the timer each time.
func (e *end) armTimer() {
	if e.deadline.IsZero() || !e.timerAt.IsZero() && !e.deadline.Before(e.timerAt) {
		return
	}
	e.timerAt = e.deadline
	if e.timer == nil {
		e.timer = time.AfterFunc(time.Until(e.deadline), e.onTimer)
	} else {
		e.timer.Reset(time.Until(e.deadline))
	}
}

func (e *end) onTimer() {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	e.timerAt = time.Time{}
	e.changed.Broadcast()
}

package memconn

import (
	"net"
	"os"
	"sync"
	"time"
)

// An end is the reading or the writing side of a stream, whose lock guards it.
type end struct {
	// changed is broadcast after whatever may let a call go on.
	changed sync.Cond
	// busy is set during a Read or Write, so that calls do not interleave.
	busy bool
	// lent is the part of that call's slice that is still to be filled, or to be read.
	lent   []byte
	closed bool

	deadline time.Time
	alarm    *time.Timer
	alarmAt  time.Time // zero unless the alarm is set
}

// enter takes the lock, and the end's turn.
func (e *end) enter(p []byte) {
	e.changed.L.Lock()
	for e.busy {
		e.changed.Wait()
	}
	e.busy, e.lent = true, p
}

func (e *end) leave() {
	e.busy, e.lent = false, nil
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

// wait releases the stream until something changes or the deadline passes.
func (e *end) wait() {
	e.setAlarm()
	e.changed.Wait()
}

func (e *end) setDeadline(t time.Time) {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	if e.deadline = t; e.busy && !e.closed {
		e.setAlarm()
	}
}

// setAlarm only ever brings the alarm forward. Each request puts the deadline off, and
// waking for nothing now and then is cheaper than a timer for each.
func (e *end) setAlarm() {
	if e.deadline.IsZero() || !e.alarmAt.IsZero() && !e.deadline.Before(e.alarmAt) {
		return
	}
	if e.alarmAt = e.deadline; e.alarm == nil {
		e.alarm = time.AfterFunc(time.Until(e.deadline), e.ring)
	} else {
		e.alarm.Reset(time.Until(e.deadline))
	}
}

func (e *end) ring() {
	e.changed.L.Lock()
	defer e.changed.L.Unlock()
	e.alarmAt = time.Time{}
	e.changed.Broadcast()
}

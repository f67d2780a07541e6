package raft

import (
	"context"
	"maps"
	"time"

	"github.com/brokerkit/brokerkit/controller"
)

// renew reports whether the session lives, and if so for its whole timeout again.
// That is noted only in memory. A leader that is cut off steps down about when
// another can be elected, and the next gives every session a whole timeout.
func (t *term) renew(id controller.SessionID) bool {
	t.leaseMu.Lock()
	defer t.leaseMu.Unlock()
	var timeout time.Duration
	t.machine.view(func(s *state) { timeout = s.sessions[id] })
	if deadline, seen := t.deadlines[id]; timeout == 0 || seen && deadline.IsZero() {
		return false
	}
	t.deadlines[id] = time.Now().Add(timeout)
	return true
}

// expireSessions ends, through the log, each session that is not renewed.
func (t *term) expireSessions() {
	t.overdue(time.Now(), true)
	for last := time.Now(); sleep(t.leads, t.cfg.retryPause()); {
		now := time.Now()
		// If this process was stopped, the renewals are still waiting to be read.
		overdue := t.overdue(now, now.Sub(last) > t.cfg.patience())
		for _, id := range overdue {
			ctx, cancel := context.WithTimeout(t.leads, t.cfg.quorumWait())
			if _, err := t.propose(ctx, command{End: id}); err == nil {
				t.cfg.Logger.Info("raft: a session expired", "session", int64(id))
			}
			cancel()
		}
		last = time.Now()
	}
}

// overdue returns the sessions to end, which can no longer be renewed. If afresh is
// set, it counts every timeout from now.
func (t *term) overdue(now time.Time, afresh bool) (ids []controller.SessionID) {
	t.leaseMu.Lock()
	defer t.leaseMu.Unlock()
	t.machine.view(func(s *state) {
		maps.DeleteFunc(t.deadlines, func(id controller.SessionID, _ time.Time) bool { return s.sessions[id] == 0 })
		for id, timeout := range s.sessions {
			if deadline, seen := t.deadlines[id]; !seen || afresh && !deadline.IsZero() {
				t.deadlines[id] = now.Add(timeout)
			} else if now.After(deadline) {
				t.deadlines[id], ids = time.Time{}, append(ids, id)
			}
		}
	})
	return ids
}

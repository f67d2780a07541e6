package raft

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// renew reports whether the session is alive, and if so gives it its whole timeout again.
// A renewal is not written to the log. A leader that is cut off steps down about when
// another can be elected, and the next gives every session a whole timeout.
func (l *leadership) renew(id controller.SessionID) bool {
	l.deadlinesMu.Lock()
	defer l.deadlinesMu.Unlock()
	var timeout time.Duration
	l.fsm.view(func(s *state) { timeout = s.sessions[id] })
	if deadline, seen := l.deadlines[id]; timeout == 0 || seen && deadline.IsZero() {
		return false
	}
	l.deadlines[id] = time.Now().Add(timeout)
	return true
}

// expireSessions ends, through the log, each session that is not renewed.
func (l *leadership) expireSessions() {
	l.expiredSessions(time.Now(), true)
	for last := time.Now(); syncx.Sleep(l.ctx, l.cfg.retryPause()); {
		now := time.Now()
		// If this process was stopped, the renewals are still waiting to be read.
		overdue := l.expiredSessions(now, now.Sub(last) > l.cfg.requestTimeout())
		for _, id := range overdue {
			ctx, cancel := context.WithTimeout(l.ctx, l.cfg.quorumWait())
			if _, err := l.propose(ctx, command{End: id}); err == nil {
				l.cfg.Logger.Info("raft: a session expired", "session", int64(id))
			}
			cancel()
		}
		last = time.Now()
	}
}

// expiredSessions returns the sessions to end, which can no longer be renewed. If restartTimeouts is
// set, it counts every timeout from now.
func (l *leadership) expiredSessions(now time.Time, restartTimeouts bool) (ids []controller.SessionID) {
	l.deadlinesMu.Lock()
	defer l.deadlinesMu.Unlock()
	l.fsm.view(func(s *state) {
		maps.DeleteFunc(l.deadlines, func(id controller.SessionID, _ time.Time) bool { return s.sessions[id] == 0 })
		for id, timeout := range s.sessions {
			if deadline, seen := l.deadlines[id]; !seen || restartTimeouts && !deadline.IsZero() {
				l.deadlines[id] = now.Add(timeout)
			} else if now.After(deadline) {
				l.deadlines[id] = time.Time{}
				ids = append(ids, id)
			}
		}
	})
	return ids
}

// watchOwners ends the sessions of each process that has died. See owners.go.
func (l *leadership) watchOwners() {
	for l.ctx.Err() == nil {
		for _, o := range l.server.owners.dead(l.disk.groupID()) {
			l.endSessionsOf(o)
		}
		syncx.Sleep(l.ctx, l.cfg.retryPause())
	}
}

func (l *leadership) endSessionsOf(o owner) {
	open := slices.Clone(o.Sessions)
	l.fsm.view(func(s *state) {
		open = slices.DeleteFunc(open, func(id controller.SessionID) bool { return s.sessions[id] == 0 })
	})
	if len(open) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(l.ctx, l.cfg.quorumWait())
	defer cancel()
	// The barrier comes first: a leader whose own network refuses everything must not leave an
	// entry in its log that could be committed when the network is back.
	if l.barrier(ctx) != nil || !l.server.owners.checkDead(ctx, o.conn) {
		return
	}
	for _, id := range open {
		if _, err := l.propose(ctx, command{End: id}); err == nil {
			l.cfg.Logger.Info("raft: ended a session, since its process is gone", "session", int64(id), "addr", o.Addr)
		}
	}
}

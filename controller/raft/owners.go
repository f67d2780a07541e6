package raft

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Ending the sessions of a dead process.
//
// A session's timeout is long, since silence may be a pause or a slow network. But when a process
// dies on a machine that stays up, the kernel closes its connections and refuses new ones, and
// there is nothing to wait for.
//
// The owner of a session is the process that opened it. Each owner keeps one connection open to
// every voter, on which it announces its sessions and an address where it listens (announcer.go).
// A voter takes an owner for dead when all of these hold:
//
//  1. That connection has closed, and the owner has made no other. A live owner makes one at once,
//     so a reset proves nothing, nor does a port that refuses while the owner can still call out.
//  2. This voter has connected to the address before. One that always refuses proves nothing.
//  3. Every dial since, for a whole election timeout, has been refused. A dial that succeeds, times
//     out or fails in another way starts the count again. If another process has announced the same
//     address, the owner has been restarted, and that counts as a refusal.
//
// Every voter keeps this count, so that when the leader dies, the next has done so during the
// election. Only the leader acts on it: it checks that it still has a quorum, dials once more, and
// ends the sessions through the log, as it does those that expire. Nothing else is stored, and
// releases that know none of this just wait for the timeout.
//
// An owner that is refused in both directions for that long is taken for dead although it lives.
// That costs an election and no safety, which never rests on a session's timeout: the controller
// is fenced by its epoch, and a partition's leader by its ISR. The broker registers again.

// refusalsNeeded is how many dials in a row, a retryPause apart, make an election timeout. They
// are counted, and not timed, so that a voter which was paused concludes nothing from that.
const refusalsNeeded = 10

// An owner is what a voter knows of a process that has announced itself.
type owner struct {
	announcement
	group string
	// conn is the connection of its latest announcement. An earlier one may linger, half open.
	conn *peerSession
	// reached is set once its address has accepted a connection from this voter.
	reached bool
	// replaced is set if another process has announced its address since it last did.
	replaced bool
	// refusals counts the latest dials that were refused. It is zero while conn is open.
	refusals int
}

// owners holds at most one owner for each of the server's maxConns.
type owners struct {
	cfg *Config
	// own is this process's announcer.
	own *announcer

	mu        sync.Mutex
	byProcess map[string]*owner
}

func newOwners(cfg *Config, own *announcer) *owners {
	return &owners{cfg: cfg, own: own, byProcess: map[string]*owner{}}
}

// announced records an announcement that arrived on conn.
func (all *owners) announced(ctx context.Context, conn *peerSession, req *request) error {
	a := req.Announce
	if a == nil || a.Process == "" || conn.process != "" && conn.process != a.Process {
		return refusef("the announcement names no process, or not the same as before")
	}
	if conn.process == "" {
		all.own.repeat() // the sender may be a voter that has just started, and could lead next
	}
	conn.process = a.Process
	if reached := all.record(conn, req.Group, *a); reached {
		return nil
	}
	// If the address is silent, announcements must not queue up behind the dials.
	ctx, cancel := context.WithTimeout(ctx, all.cfg.ElectionTimeout/2)
	defer cancel()
	if all.dial(ctx, a.Addr) == nil {
		all.update(conn, func(o *owner) { o.reached = true })
	}
	return nil
}

func (all *owners) record(conn *peerSession, group string, a announcement) (reached bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if earlier := all.byProcess[a.Process]; earlier != nil {
		reached = earlier.reached && earlier.Addr == a.Addr
	} else {
		for _, other := range all.byProcess {
			other.replaced = other.replaced || other.Addr == a.Addr
		}
	}
	all.byProcess[a.Process] = &owner{announcement: a, group: group, conn: conn, reached: reached}
	return reached
}

// update calls change with the owner whose latest connection is conn, and returns a copy of the
// result. It returns false if there is none, as when the owner has connected again.
func (all *owners) update(conn *peerSession, change func(*owner)) (owner, bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	o := all.byProcess[conn.process]
	if o == nil || o.conn != conn {
		return owner{}, false
	}
	change(o)
	return *o, true
}

func (all *owners) find(conn *peerSession) (owner, bool) { return all.update(conn, func(*owner) {}) }

// disconnected is called once conn has closed. It dials conn's owner, if there is one, until that
// connects again or is found dead. It forgets the owner once a leader has had time to act.
func (all *owners) disconnected(ctx context.Context, conn *peerSession) {
	defer all.update(conn, func(o *owner) { delete(all.byProcess, o.Process) })
	for until := time.Now().Add(all.cfg.quorumWait()); time.Now().Before(until); {
		o, ok := all.find(conn)
		if !ok || !o.reached || len(o.Sessions) == 0 || !syncx.Sleep(ctx, all.cfg.retryPause()) {
			return
		}
		if o.refusals < refusalsNeeded {
			all.checkDead(ctx, conn)
		}
	}
}

// checkDead dials the owner of conn, which has closed, and reports whether it now counts as dead.
func (all *owners) checkDead(ctx context.Context, conn *peerSession) bool {
	o, ok := all.find(conn)
	if !ok {
		return false
	}
	refused := o.replaced || errors.Is(all.dial(ctx, o.Addr), syscall.ECONNREFUSED)
	o, ok = all.update(conn, func(o *owner) {
		o.refusals++
		if !refused {
			o.refusals = 0
		}
	})
	return ok && o.refusals >= refusalsNeeded
}

// dial connects to addr, and hangs up without a word.
func (all *owners) dial(ctx context.Context, addr string) error {
	ctx, cancel := context.WithTimeout(ctx, all.cfg.requestTimeout())
	defer cancel()
	conn, err := all.cfg.Dial(ctx, "tcp", addr)
	if err == nil {
		closeAbruptly(conn)
	}
	return err
}

// dead returns the owners of sessions in group that count as dead.
func (all *owners) dead(group string) (found []owner) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, o := range all.byProcess {
		if o.group == group && o.refusals >= refusalsNeeded {
			found = append(found, *o)
		}
	}
	return found
}

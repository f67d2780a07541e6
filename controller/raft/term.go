package raft

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

var errDeposed = errors.New("it no longer leads")

// A term is one spell of a node as leader.
type term struct {
	*node
	// leads ends with the term.
	leads context.Context
	// changing is held across each change of the voters.
	changing chan struct{}

	leaseMu sync.Mutex
	// deadlines has the sessions seen in this term. Zero marks one that is expiring.
	deadlines map[controller.SessionID]time.Time
}

// lead serves until ctx ends.
func (n *node) lead(ctx context.Context) {
	t := &term{node: n, leads: ctx, changing: make(chan struct{}, 1), deadlines: map[controller.SessionID]time.Time{}}
	// Raft announces a leader before it has applied what earlier ones committed.
	if t.settle() != nil {
		return
	}
	select {
	case <-n.probed: // a sole voter is elected without a message
	case <-ctx.Done():
		return
	}
	if len(n.others(nil)) == 0 {
		n.ledAlone.Store(true)
	}
	if n.disk.older.Load() {
		return
	}
	n.cfg.Logger.Info("raft: became the leader", "term", n.raft.CurrentTerm())
	earlier, _ := n.leading()
	n.replaceTerm(earlier, t)

	var running sync.WaitGroup
	running.Go(t.expireSessions)
	running.Go(t.tendVoters)
	<-ctx.Done()
	n.replaceTerm(t, nil)
	running.Wait()
	n.cfg.Logger.Info("raft: no longer the leader")
}

// propose appends c to the log, and waits until it has been applied here. The library
// drops a command during a transfer of leadership, so ctx must have a deadline.
func (t *term) propose(ctx context.Context, c command) (outcome, error) {
	if ctx.Err() != nil {
		return outcome{}, context.Cause(ctx)
	}
	c.Ticket = rand.Text()
	result, abandon := t.machine.expect(c.Ticket)
	defer abandon()
	t.raft.Apply(encode(&c), timeLeft(ctx))
	select {
	case o := <-result:
		return o, nil
	case <-ctx.Done():
		return outcome{}, context.Cause(ctx)
	}
}

// timeLeft is positive, since to the library zero is for ever.
func timeLeft(ctx context.Context) time.Duration {
	deadline, _ := ctx.Deadline()
	return max(time.Until(deadline), time.Millisecond)
}

// barrier returns once the state has everything committed before the call. It goes
// through the log: the library's VerifyLeader counts replies to heartbeats that were
// sent before it was called, which a leader that had been paused would still be reading.
func (t *term) barrier(ctx context.Context) error {
	_, err := t.propose(ctx, command{})
	return err
}

// settle is barrier for as long as the term lasts.
func (t *term) settle() error {
	for t.leads.Err() == nil {
		ctx, cancel := context.WithTimeout(t.leads, t.cfg.quorumWait())
		err := t.barrier(ctx)
		cancel()
		if err == nil {
			break
		}
	}
	return context.Cause(t.leads)
}

func (t *term) answer(ctx context.Context, req *request) (*reply, error) {
	ctx, cancel := syncx.JoinContext(ctx, t.leads)
	defer cancel()
	if err := req.check(); err != nil {
		return nil, refusal{err}
	}
	r := &reply{Group: t.disk.joined()}
	err := context.Cause(ctx)
	if err == nil {
		err = t.do(ctx, req, r)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("it leads, but could not finish in time")
	}
	r.Addrs = convert(t.seats(), func(s seat) string { return s.Addr })
	return r, err
}

// check repeats what a Store checks before it asks.
func (req *request) check() error {
	switch {
	case req.Op == opCommit && req.Commit != nil:
		return limits.Check(req.Commit.txn())
	case req.Op == opAdd:
		return checkVoters(req.Voter)
	case req.Op == opCommit, req.Op == opOpen && req.Timeout <= 0, (req.Op == opList || req.Op == opWatch) && len(req.Keys) != 1:
		return errors.New("the request is incomplete")
	}
	return checkKeys(req.Keys...)
}

func (t *term) do(ctx context.Context, req *request, r *reply) (err error) {
	switch req.Op {
	case opHello:
		t.machine.view(func(s *state) { r.Outcome.Index = s.index })
	case opGet:
		if err = t.barrier(ctx); err == nil {
			t.machine.view(func(s *state) { r.Entries = convert(req.Keys, s.get) })
		}
	case opList:
		if err = t.barrier(ctx); err == nil {
			t.machine.view(func(s *state) { r.Entries = s.children(req.Keys[0]) })
		}
	case opCommit:
		r.Outcome, err = t.propose(ctx, command{Commit: req.Commit})
	case opWatch:
		err = t.watch(ctx, req, r)
	case opOpen:
		r.Outcome, err = t.propose(ctx, command{Open: req.Timeout})
	case opRenew:
		r.Outcome.SessionLost = !t.renew(req.Session)
	case opEnd:
		r.Outcome, err = t.propose(ctx, command{End: req.Session})
	case opMembers:
		r.Members, err = t.members(ctx)
	case opAdd:
		err = t.add(ctx, req.Voter)
	case opRemove:
		err = t.remove(ctx, req.Voter.ID)
	default:
		err = refusef("the leader does not know the request %q", req.Op)
	}
	return err
}

// watch returns once there is something to report, or after the request's timeout.
func (t *term) watch(ctx context.Context, req *request, r *reply) error {
	timeout := time.After(req.Timeout)
	for after := req.After; ; after = max(after, r.Outcome.Index) {
		changed := t.machine.view(func(s *state) {
			event := s.changedAfter(after, req.Keys[0])
			r.Outcome.Index, r.Resync, r.Keys = s.index, event.Resync, event.Keys
		})
		if r.Resync || len(r.Keys) > 0 {
			return nil
		}
		select {
		case <-changed:
		case <-timeout:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

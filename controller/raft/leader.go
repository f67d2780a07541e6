package raft

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

var errDeposed = errors.New("it no longer leads")

// A leadership is what a node holds from winning an election until it stops leading.
type leadership struct {
	*node
	// ctx ends when the node stops leading.
	ctx context.Context
	// membershipLock is held across each change of the voters.
	membershipLock chan struct{}

	deadlinesMu sync.Mutex
	// deadlines has the sessions seen by this leader. Zero marks one that is expiring.
	deadlines map[controller.SessionID]time.Time
}

// lead serves until ctx ends.
func (n *node) lead(ctx context.Context) {
	l := &leadership{node: n, ctx: ctx, membershipLock: make(chan struct{}, 1), deadlines: map[controller.SessionID]time.Time{}}
	// Raft announces a leader before it has applied what earlier ones committed.
	if l.awaitApplied() != nil {
		return
	}
	select {
	case <-n.firstProbeDone: // a sole voter is elected without a message
	case <-ctx.Done():
		return
	}
	if len(n.otherVoters(nil)) == 0 {
		n.ledAlone.Store(true)
	}
	if n.disk.older.Load() {
		return
	}
	n.cfg.Logger.Info("raft: became the leader", "term", n.raft.CurrentTerm())
	earlier, _ := n.currentLeadership()
	n.replaceLeadership(earlier, l)

	var running sync.WaitGroup
	running.Go(l.expireSessions)
	running.Go(l.watchOwners)
	running.Go(l.reconcileMembership)
	<-ctx.Done()
	n.replaceLeadership(l, nil)
	running.Wait()
	n.cfg.Logger.Info("raft: no longer the leader")
}

// propose appends c to the log, and waits until it has been applied here. The library
// drops a command during a transfer of leadership, so ctx must have a deadline.
func (l *leadership) propose(ctx context.Context, c command) (outcome, error) {
	if ctx.Err() != nil {
		return outcome{}, context.Cause(ctx)
	}
	c.ProposalID = rand.Text()
	result, abandon := l.fsm.expect(c.ProposalID)
	defer abandon()
	l.raft.Apply(encode(&c), timeLeft(ctx))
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
func (l *leadership) barrier(ctx context.Context) error {
	_, err := l.propose(ctx, command{})
	return err
}

// awaitApplied repeats [leadership.barrier] until it succeeds, or the node stops leading.
func (l *leadership) awaitApplied() error {
	for l.ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(l.ctx, l.cfg.quorumWait())
		err := l.barrier(ctx)
		cancel()
		if err == nil {
			break
		}
	}
	return context.Cause(l.ctx)
}

func (l *leadership) answer(ctx context.Context, req *request) (*reply, error) {
	ctx, cancel := syncx.JoinContext(ctx, l.ctx)
	defer cancel()
	if err := req.check(); err != nil {
		return nil, refusalError{err}
	}
	r := &reply{Group: l.disk.groupID()}
	err := context.Cause(ctx)
	if err == nil {
		err = l.dispatch(ctx, req, r)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("it leads, but could not finish in time")
	}
	r.Addrs = slicex.Map(l.members(), func(s raftMember) string { return s.Addr })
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

func (l *leadership) dispatch(ctx context.Context, req *request, r *reply) (err error) {
	switch req.Op {
	case opHello:
		l.fsm.view(func(s *state) { r.Outcome.Index = s.index })
	case opGet:
		if err = l.barrier(ctx); err == nil {
			l.fsm.view(func(s *state) { r.Entries = slicex.Map(req.Keys, s.get) })
		}
	case opList:
		if err = l.barrier(ctx); err == nil {
			l.fsm.view(func(s *state) { r.Entries = s.children(req.Keys[0]) })
		}
	case opCommit:
		r.Outcome, err = l.propose(ctx, command{Commit: req.Commit})
	case opWatch:
		err = l.watch(ctx, req, r)
	case opOpen:
		r.Outcome, err = l.propose(ctx, command{Open: req.Timeout})
	case opRenew:
		r.Outcome.SessionLost = !l.renew(req.Session)
	case opEnd:
		r.Outcome, err = l.propose(ctx, command{End: req.Session})
	case opMembers:
		r.Members, r.Lasts, err = l.listMembers(ctx)
	case opAdd:
		err = l.add(ctx, req.Voter)
	case opRemove:
		err = l.remove(ctx, req.Voter.ID)
	default:
		err = refusef("the leader does not know the request %q", req.Op)
	}
	return err
}

// watch returns once there is something to report, or after the request's timeout.
func (l *leadership) watch(ctx context.Context, req *request, r *reply) error {
	timeout := time.After(req.Timeout)
	for after := req.After; ; after = max(after, r.Outcome.Index) {
		changed := l.fsm.view(func(s *state) {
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

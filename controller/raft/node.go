package raft

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	hraft "github.com/hashicorp/raft"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A node is one run of hashicorp/raft, from opening the disk until it fails or the
// voter is closed.
type node struct {
	*voter
	alive     context.Context
	disk      *disk
	machine   *machine
	transport *transport
	raft      *hraft.Raft

	// unfounded says what keeps this node from founding the group, if it is to.
	unfounded atomic.Pointer[string]
	// probed is closed once the node has asked the other voters about itself.
	probed chan struct{}
	// ledAlone is set once the node has led as the only voter.
	ledAlone atomic.Bool
	// everLed is set once it has led or followed a leader.
	everLed atomic.Bool
	// abandoned is set once its log is known to be from a history that the cluster has left.
	// Unlike another older copy, it is of no use even when there is nothing better.
	abandoned atomic.Bool
	// toldBy is the address of the last voter to say that this one's files are an older copy.
	toldBy atomic.Pointer[string]
	// resumedAt, if the node goes on with an older copy, is the latest log that any voter had.
	resumedAt atomic.Pointer[position]
}

// runNode returns why the node stopped, once all its goroutines have.
func runNode(ctx context.Context, v *voter, d *disk) error {
	n := &node{voter: v, disk: d, machine: newMachine(d, v.cfg.beforeApply), probed: make(chan struct{})}
	alive, cancel := syncx.JoinContext(d.healthy, ctx)
	defer cancel()
	n.alive, n.transport = alive, newTransport(n)

	leads := make(chan bool)
	var err error
	if n.raft, err = hraft.NewRaft(n.config(leads), n.machine, d, d, d.snapshots, n.transport); err != nil {
		return err
	}
	close(n.transport.started)
	v.setNode(n, nil)

	var running sync.WaitGroup
	running.Go(n.found)
	running.Go(n.watchLeader)
	running.Go(n.watchPeers)
	running.Go(n.scrub)
	running.Go(n.keepReserve)
	for end := func() {}; alive.Err() == nil; {
		select {
		case won := <-leads:
			if end(); won {
				var leading context.Context
				leading, end = withEnd(alive, errDeposed)
				running.Go(func() { n.lead(leading) })
			}
		case <-alive.Done():
		}
	}
	_ = n.raft.Shutdown().Error()
	running.Wait()
	return context.Cause(alive)
}

func withEnd(ctx context.Context, cause error) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, func() { cancel(cause) }
}

func (n *node) config(leads chan<- bool) *hraft.Config {
	c, timeout := hraft.DefaultConfig(), n.cfg.ElectionTimeout
	c.LocalID, c.NotifyCh, c.Logger = hraft.ServerID(n.disk.RaftID), leads, newLibraryLogger(n.cfg.Logger)
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = timeout, timeout, timeout
	c.CommitTimeout = timeout / 2 // followers serve no reads, so they can hear late
	c.SnapshotThreshold, c.TrailingLogs, c.SnapshotInterval = n.cfg.snapshotEvery, n.cfg.snapshotEvery, 10*timeout
	c.ShutdownOnRemove = false
	return c
}

// watchLeader has the library look at a leader's silence as soon as that has lasted an
// election timeout. By itself it looks at random moments, up to two more timeouts later,
// and nobody is elected until a majority has looked. It still does the judging.
func (n *node) watchLeader() {
	timeout := n.cfg.ElectionTimeout
	for wait := timeout; sleep(n.alive, wait+rand.N(timeout/4)); { // at random, or votes would split
		if wait = timeout - time.Since(n.raft.LastContact()); wait > 0 {
			continue
		}
		if wait = timeout; n.raft.State() == hraft.Follower {
			n.lookAtLeader()
		}
	}
}

// lookAtLeader relies on a follower's looking whenever its timeout is lowered. Should the
// library refuse, it looks in its own time.
func (n *node) lookAtLeader() {
	usual := n.raft.ReloadableConfig()
	raised := usual
	raised.HeartbeatTimeout++
	raised.ElectionTimeout++
	_ = n.raft.ReloadConfig(raised)
	_ = n.raft.ReloadConfig(usual)
}

func (n *node) status() status {
	s := status{
		ID: n.self.ID, RaftID: n.disk.RaftID, Group: n.disk.joined(), Listed: n.cfg.Voters,
		LastIndex: n.raft.LastIndex(), LastTerm: n.lastTerm(), Standing: n.standing.Load() > 0,
		Led: n.led(), Older: n.disk.older.Load() || n.resumedAt.Load() != nil && !n.led(),
	}
	if n.abandoned.Load() {
		s.LastIndex, s.LastTerm = 0, 0 // so that nobody takes its log for the latest
	}
	return s
}

// redirect is the reply to a request that is for the leader.
func (n *node) redirect() *reply {
	_, id := n.raft.LeaderWithID()
	if leader, ok := n.seats().find(string(id)); ok && leader.raftID != n.disk.RaftID {
		return &reply{Unable: "it follows " + leader.String(), Leader: leader.Addr}
	}
	if n.disk.older.Load() {
		return failure(errOlderCopy)
	}
	if n.disk.joined() != "" {
		return &reply{Unable: "it knows of no leader"}
	}
	if why := n.unfounded.Load(); why != nil {
		return &reply{Unable: "it is new, and cannot found a cluster: " + *why}
	}
	return &reply{Unable: "it is new, and waits for a cluster to take it in"}
}

// found begins the group, if this is the first voter listed and every other one says
// that it has no state. One that is silent might have some, so it is waited for.
func (n *node) found() {
	if len(n.cfg.Voters) == 1 && n.disk.joined() == "" && !sleep(n.alive, n.cfg.patience()) {
		return // that is time for a cluster that has grown since the list was written to reach it
	}
	for n.self == n.cfg.Voters[0] && n.disk.joined() == "" {
		founders, err := n.founders()
		if err == nil {
			err = n.disk.join(n.disk.RaftID)
		}
		if err == nil {
			if err := n.raft.BootstrapCluster(founders).Error(); err != nil {
				n.disk.fail(fmt.Errorf("found the cluster: %w", err))
				return
			}
			n.cfg.Logger.Info("raft: founded a cluster", "voters", fmt.Sprint(n.cfg.Voters))
			n.transport.standNow()
			return
		}
		why := err.Error()
		if n.unfounded.Store(&why); !sleep(n.alive, n.cfg.retryPause()) {
			return
		}
	}
	if own, seated := n.seats().find(n.disk.RaftID); seated && !own.learner && len(n.others(nil)) == 0 {
		n.transport.standNow() // there is no other leader to wait for
	}
}

func (n *node) founders() (founders hraft.Configuration, err error) {
	if len(n.cfg.Voters) == 1 {
		if err := n.mayFoundAlone(); err != nil {
			return founders, err
		}
	}
	for _, v := range n.cfg.Voters {
		s, err := n.peers.probe(n.alive, v.Addr)
		switch {
		case err != nil:
		case s.ID != v.ID:
			err = fmt.Errorf("it says that it is voter %d", s.ID)
		case s.Group != "":
			err = errors.New("it has state, so there is a cluster already")
		case !slices.Equal(s.Listed, n.cfg.Voters):
			err = fmt.Errorf("it lists other voters, %v", s.Listed)
		}
		if err != nil {
			return founders, fmt.Errorf("voter %v: %w", v, err)
		}
		founders.Servers = append(founders.Servers, seat{Voter: v, raftID: s.RaftID}.server())
	}
	return founders, nil
}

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
	fsm       *stateMachine
	transport *transport
	raft      *hraft.Raft

	// bootstrapBlocker says what keeps this node from founding the group, if it is to.
	bootstrapBlocker atomic.Pointer[string]
	// firstProbeDone is closed once the node has asked the other voters about itself.
	firstProbeDone chan struct{}
	// ledAlone is set once the node has led as the only voter.
	ledAlone atomic.Bool
	// everHadLeader is set once it has led or followed a leader.
	everHadLeader atomic.Bool
	// abandoned is set once its log is known to be from a history that the cluster has left.
	// Unlike another older copy, it is of no use even when there is nothing better.
	abandoned atomic.Bool
	// olderReportedBy is the address of the last voter to say that this one's files are an older copy.
	olderReportedBy atomic.Pointer[string]
	// resumedAt, if the node goes on with an older copy, is the latest log that any voter had.
	resumedAt atomic.Pointer[logEnd]
}

// runNode returns why the node stopped, once all its goroutines have.
func runNode(ctx context.Context, v *voter, d *disk) error {
	n := &node{voter: v, disk: d, fsm: newStateMachine(d, v.cfg.beforeApply), firstProbeDone: make(chan struct{})}
	alive, cancel := syncx.JoinContext(d.healthy, ctx)
	defer cancel()
	n.alive = alive
	n.transport = newTransport(n)

	leads := make(chan bool)
	var err error
	if n.raft, err = hraft.NewRaft(n.config(leads), n.fsm, d, d, d.snapshots, n.transport); err != nil {
		return err
	}
	close(n.transport.started)
	v.setNode(n, nil)

	var running sync.WaitGroup
	running.Go(n.bootstrap)
	running.Go(n.watchLeader)
	running.Go(n.watchPeers)
	running.Go(n.scrub)
	running.Go(n.keepReserve)
	for end := func() {}; alive.Err() == nil; {
		select {
		case won := <-leads:
			end()
			if won {
				var leading context.Context
				leading, end = withCancelCause(alive, errDeposed)
				running.Go(func() { n.lead(leading) })
			}
		case <-alive.Done():
		}
	}
	_ = n.raft.Shutdown().Error()
	running.Wait()
	return context.Cause(alive)
}

func withCancelCause(ctx context.Context, cause error) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, func() { cancel(cause) }
}

func (n *node) config(leads chan<- bool) *hraft.Config {
	timeout := n.cfg.ElectionTimeout
	c := hraft.DefaultConfig()
	c.LocalID = hraft.ServerID(n.disk.RaftID)
	c.NotifyCh = leads
	c.Logger = newLibraryLogger(n.cfg.Logger)
	c.HeartbeatTimeout = timeout
	c.ElectionTimeout = timeout
	c.LeaderLeaseTimeout = timeout
	c.CommitTimeout = timeout / 2 // followers serve no reads, so they can hear of commits late
	c.SnapshotThreshold = n.cfg.snapshotEvery
	c.TrailingLogs = n.cfg.snapshotEvery
	c.SnapshotInterval = 10 * timeout
	c.ShutdownOnRemove = false
	return c
}

// watchLeader makes elections prompt. Left alone, hashicorp/raft checks for a silent leader at
// random moments, up to two election timeouts late, and nobody is elected until a majority has
// checked. This triggers the check as soon as the timeout has passed. The library still decides.
func (n *node) watchLeader() {
	timeout := n.cfg.ElectionTimeout
	for wait := timeout; syncx.Sleep(n.alive, wait+rand.N(timeout/4)); { // at random, or votes would split
		wait = timeout - time.Since(n.raft.LastContact())
		if wait > 0 {
			continue
		}
		wait = timeout
		if n.raft.State() == hraft.Follower {
			n.checkHeartbeatTimeout()
		}
	}
}

// checkHeartbeatTimeout makes a follower check for a silent leader now. The library has no call for
// that, but checks whenever its timeout is lowered, so this raises the timeout and lowers it again.
// If either change is refused, the check just happens at the usual time.
func (n *node) checkHeartbeatTimeout() {
	usual := n.raft.ReloadableConfig()
	raised := usual
	raised.HeartbeatTimeout++
	raised.ElectionTimeout++
	_ = n.raft.ReloadConfig(raised)
	_ = n.raft.ReloadConfig(usual)
}

func (n *node) status() status {
	s := status{
		ID: n.self.ID, RaftID: n.disk.RaftID, Group: n.disk.groupID(), Listed: n.cfg.Voters,
		LastIndex: n.raft.LastIndex(), LastTerm: n.lastTerm(), Candidate: n.candidacies.Load() > 0,
		HasLeader: n.hasLeader(), Older: n.disk.older.Load() || n.resumedAt.Load() != nil && !n.hasLeader(),
	}
	if n.abandoned.Load() {
		s.LastIndex, s.LastTerm = 0, 0 // so that nobody takes its log for the latest
	}
	return s
}

// redirect is the reply to a request that is for the leader.
func (n *node) redirect() *reply {
	_, id := n.raft.LeaderWithID()
	if leader, ok := n.members().find(string(id)); ok && leader.raftID != n.disk.RaftID {
		return &reply{Unable: "it follows " + leader.String(), Leader: leader.Addr}
	}
	if n.disk.older.Load() {
		return failure(errOlderCopy)
	}
	if n.disk.groupID() != "" {
		return &reply{Unable: "it knows of no leader"}
	}
	if why := n.bootstrapBlocker.Load(); why != nil {
		return &reply{Unable: "it is new, and cannot found a cluster: " + *why}
	}
	return &reply{Unable: "it is new, and waits for a cluster to take it in"}
}

// bootstrap begins the group, if this is the first voter listed and every other one says
// that it has no state. One that is silent might have some, so it is waited for.
func (n *node) bootstrap() {
	if len(n.cfg.Voters) == 1 && n.disk.groupID() == "" && !syncx.Sleep(n.alive, n.cfg.requestTimeout()) {
		return // the sleep lets a cluster that has grown since the list was written reach this voter first
	}
	for n.self == n.cfg.Voters[0] && n.disk.groupID() == "" {
		founders, err := n.bootstrapConfiguration()
		if err == nil {
			err = n.disk.joinGroup(foundedGroup(n.disk.RaftID, time.Now()))
		}
		if err == nil {
			if err := n.raft.BootstrapCluster(founders).Error(); err != nil {
				n.disk.fail(fmt.Errorf("found the cluster: %w", err))
				return
			}
			n.cfg.Logger.Info("raft: founded a cluster", "voters", fmt.Sprint(n.cfg.Voters))
			n.transport.campaignNow()
			return
		}
		why := err.Error()
		n.bootstrapBlocker.Store(&why)
		if !syncx.Sleep(n.alive, n.cfg.retryPause()) {
			return
		}
	}
	if own, isMember := n.members().find(n.disk.RaftID); isMember && !own.learner && len(n.otherVoters(nil)) == 0 {
		n.transport.campaignNow() // there is no other leader to wait for
	}
}

func (n *node) bootstrapConfiguration() (bootstrapConfiguration hraft.Configuration, err error) {
	if len(n.cfg.Voters) == 1 {
		if err := n.mayBootstrapAlone(); err != nil {
			return bootstrapConfiguration, err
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
			return bootstrapConfiguration, fmt.Errorf("voter %v: %w", v, err)
		}
		bootstrapConfiguration.Servers = append(bootstrapConfiguration.Servers, raftMember{Voter: v, raftID: s.RaftID}.server())
	}
	return bootstrapConfiguration, nil
}

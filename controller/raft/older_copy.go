package raft

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A voter that learns that its files are an older copy (see progress.go) falls silent in Raft,
// and stays so across restarts. Then one of two things happens.
//
// Usually the others commit without it. It sets its files aside and joins under a new Raft id,
// as after losing its disk, so its forgotten votes never count twice.
//
// If so many are older copies that the rest are no majority, as when every directory is restored
// from a copy made while running, it waits until every voter answers. No better log can then
// turn up, so it resumes, but votes only for a candidate whose log is the latest of them all.

var errOlderCopy = errors.New("its files are an older copy of what it once had")

// A logEnd is the end of a log.
type logEnd struct{ term, index uint64 }

func (p logEnd) compare(other logEnd) int {
	return cmp.Or(cmp.Compare(p.term, other.term), cmp.Compare(p.index, other.index))
}

func (s status) logEnd() logEnd { return logEnd{s.LastTerm, s.LastIndex} }

// lastTerm is that of the last entry, which may be in the snapshot.
func (n *node) lastTerm() uint64 {
	stats := n.raft.Stats()
	inLog, _ := strconv.ParseUint(stats["last_log_term"], 10, 64)
	inSnapshot, _ := strconv.ParseUint(stats["last_snapshot_term"], 10, 64)
	return max(inLog, inSnapshot)
}

// progress is nil once the disk has failed, since its last commit may not be durable.
func (n *node) progress() *progress {
	d := n.disk
	p := &progress{RaftID: d.RaftID, Run: d.run, Opened: d.pages.CommitsFound, Commits: d.pages.Commits()}
	if n.resumedAt.Load() != nil {
		p.Opened = resumed
	}
	_, p.Era = d.peerTracker.eras()
	if d.err() != nil {
		return nil
	}
	return p
}

// observePeer records the progress that a peer reports. It returns [errOlderCopy] if the peer must be ignored.
func (n *node) observePeer(group string, from *progress) error {
	n.observeGroup(group)
	if group != "" && group == n.disk.groupID() && n.disk.peerTracker.observe(from) {
		return errOlderCopy
	}
	return nil
}

// checkOwnProgress finds out from a peer whether this voter is an older copy. The peer is at addr,
// from is its own progress, and seen is what it has seen of the other voters.
func (n *node) checkOwnProgress(group, addr string, from *progress, seen []progress) {
	own, joined := n.progress(), n.disk.groupID()
	if own == nil || joined != "" && joined != group {
		return
	}
	i := slices.IndexFunc(seen, own.predates)
	if i < 0 {
		return
	}
	era, _ := n.disk.peerTracker.eras()
	missedThisEra := from != nil && seen[i].Commits != rejected && seen[i].Era < era
	if missedThisEra || n.everHadLeader.Load() && n.isFormerDisk(addr, from) {
		n.disk.peerTracker.reject(from.RaftID)
		return
	}
	if seen[i].Commits == rejected {
		n.abandoned.Store(true)
	}
	n.olderReportedBy.Store(&addr)
	if !n.disk.setOlder(true) {
		return
	}
	n.cfg.Logger.Error("raft: the voter's files are an older copy of what it once had, so it does not vote with them", "told_by", addr)
	if n.ledAlone.Load() { // the copy is from before the cluster grew
		n.client.closeIfUsed(fmt.Errorf("the voter has led by itself, and %w", errOlderCopy))
	}
}

// isFormerDisk reports whether the peer is not the one that votes for its address. If such a one has
// seen more of this voter than it has, it is from a history that a restore has ended. Its log may
// then have other entries under the same terms and indexes, so it is the one that must refill.
func (n *node) isFormerDisk(addr string, from *progress) bool {
	here := slices.DeleteFunc(n.members(), func(s raftMember) bool { return s.Addr != addr })
	votes := func(s raftMember) bool { return s.raftID == from.RaftID && !s.learner }
	return from != nil && len(here) > 0 && !slices.ContainsFunc(here, votes)
}

// probe is [peers.probe] between voters.
func (n *node) probe(addr string) (status, error) {
	req := &request{Op: opStatus, Group: n.disk.groupID(), Progress: n.progress(), Seen: n.disk.peerTracker.all(), From: n.self.Addr}
	r, err := n.peers.callWithTimeout(n.alive, addr, req)
	if err != nil {
		return status{}, err
	}
	n.checkOwnProgress(r.Status.Group, addr, r.Progress, r.Seen)
	if n.observePeer(r.Status.Group, r.Progress) != nil {
		r.Status.Older = true
	}
	return r.Status, nil
}

// otherAddrs returns where other voters may be.
func (n *node) otherAddrs() []string {
	addrs := slices.Concat(slicex.Map(n.members(), func(s raftMember) string { return s.Addr }), slicex.Map(n.cfg.Voters, func(v Voter) string { return v.Addr }))
	if toldBy := n.olderReportedBy.Load(); toldBy != nil {
		addrs = append(addrs, *toldBy)
	}
	slices.Sort(addrs)
	return slices.DeleteFunc(slices.Compact(addrs), func(addr string) bool { return addr == n.self.Addr })
}

// probeOthers returns what answered at those addresses.
func (n *node) probeOthers() []status {
	addrs := n.otherAddrs()
	found := make([]status, len(addrs))
	var probing sync.WaitGroup
	for i, addr := range addrs {
		probing.Go(func() { found[i], _ = n.probe(addr) })
	}
	probing.Wait()
	return found
}

// savePeerProgressEvery is in rounds of probes.
const savePeerProgressEvery = 4

// watchPeers keeps every voter in touch with every other, where Raft joins only the leader to each.
func (n *node) watchPeers() {
	defer n.savePeerProgress()
	probed := sync.OnceFunc(func() { close(n.firstProbeDone) })
	eraBegun := false
	for round := 0; n.alive.Err() == nil; round++ {
		found := n.probeOthers()
		n.leaveIfRefounded(found) // first, or voters that must give way could elect a leader
		probed()
		if n.hasLeader() {
			n.everHadLeader.Store(true)
		}
		if !eraBegun && n.acceptedByMajority(found) {
			eraBegun = true
			n.disk.peerTracker.beginEra(time.Now())
			n.savePeerProgress()
		}
		if n.disk.older.Load() {
			n.resolveOlder(found)
		}
		if round%savePeerProgressEvery == 0 {
			n.savePeerProgress()
		}
		syncx.Sleep(n.alive, n.cfg.ElectionTimeout)
	}
}

// acceptedByMajority reports whether this voter has a leader, and a majority that includes the
// leader has just answered without calling it an older copy. A sole voter has nobody to ask.
func (n *node) acceptedByMajority(found []status) bool {
	others := n.otherVoters(found)
	voters := len(others) + 1
	sound := slices.DeleteFunc(others, func(s status) bool { return s.RaftID == "" || s.Older })
	_, leader := n.raft.LeaderWithID()
	leaderAnswered := string(leader) == n.disk.RaftID || slices.ContainsFunc(sound, func(s status) bool { return s.RaftID == string(leader) })
	return n.hasLeader() && leaderAnswered && len(sound) > 0 && 2*(len(sound)+1) > voters
}

func (n *node) savePeerProgress() {
	if err := n.disk.pages.Reserve.DoAbove(keptFromPeersFile, n.disk.peerTracker.save); err != nil {
		n.warnings.warn("raft: cannot save the other voters' progress", "error", err)
	}
}

// otherVoters returns the status of each other member that votes, which is empty if it did not answer.
func (n *node) otherVoters(found []status) (voters []status) {
	for _, s := range n.members() {
		if s.learner || s.raftID == n.disk.RaftID {
			continue
		}
		var holder status
		if i := slices.IndexFunc(found, func(f status) bool { return f.RaftID == s.raftID && f.Group == n.disk.groupID() }); i >= 0 {
			holder = found[i]
		}
		voters = append(voters, holder)
	}
	return voters
}

// hasMajorityWithout reports whether enough sound voters answered to do without this one.
func (n *node) hasMajorityWithout(found []status) bool {
	others := n.otherVoters(found)
	voters := len(others) + 1
	sound := slices.DeleteFunc(others, func(s status) bool { return s.RaftID == "" || s.Older })
	return 2*len(sound) > voters
}

func (n *node) resolveOlder(found []status) {
	group := n.disk.groupID()
	switch {
	case slices.ContainsFunc(found, func(s status) bool { return s.HasLeader && (s.Group == group || group == "") }):
		if n.othersCommit(n.alive, group, n.otherAddrs()) == nil {
			n.disk.fail(&discardError{label: labelOlder, cause: errOlderCopy})
		}
	case !n.abandoned.Load() && n.seesEveryVoter(found) && !n.hasMajorityWithout(found):
		latest := slices.MaxFunc(slicex.Map(append(n.otherVoters(found), n.status()), status.logEnd), logEnd.compare)
		n.resumedAt.Store(&latest)
		n.disk.setOlder(false)
		n.cfg.Logger.Error("raft: too many voters have older copies of their files to do without this one; " +
			"the voter with the latest log will lead, and changes that it lacks are lost")
	default:
		n.warnings.warn("raft: the voter waits for the others to elect a leader; if they are lost, use brokerkit store recover", "reason", errOlderCopy)
	}
}

// seesEveryVoter reports whether all the voting members answered, and nothing shows that the
// voters have changed since the copy was made.
func (n *node) seesEveryVoter(found []status) bool {
	others := n.otherVoters(found)
	members := n.members()
	nonMember := slices.ContainsFunc(found, func(s status) bool {
		_, isMember := members.find(s.RaftID)
		return s.Group == n.disk.groupID() && !isMember
	})
	return len(others) > 0 && !nonMember && !slices.ContainsFunc(others, func(s status) bool { return s.RaftID == "" })
}

// checkMayTakePart returns nil if this node may send or take the message. It first waits until the node has
// asked the others once, since any of them may know that its files are old or superseded.
func (n *node) checkMayTakePart(done <-chan struct{}, req *raftRequest) error {
	select {
	case <-n.firstProbeDone:
	case <-done:
		return errors.New("it is still asking the other voters about itself")
	}
	if err := n.disk.err(); err != nil {
		return err
	}
	if n.disk.older.Load() {
		return errOlderCopy
	}
	if latest := n.resumedAt.Load(); latest != nil && req.candidate().compare(*latest) < 0 {
		return errors.New("another voter has a later log than the candidate")
	}
	return nil
}

// candidate returns the log of the voter that asks for a vote, and for other messages the greatest.
func (r *raftRequest) candidate() logEnd {
	switch {
	case r.Vote != nil:
		return logEnd{r.Vote.LastLogTerm, r.Vote.LastLogIndex}
	case r.PreVote != nil:
		return logEnd{r.PreVote.LastLogTerm, r.PreVote.LastLogIndex}
	}
	return logEnd{math.MaxUint64, math.MaxUint64}
}

// hasLeader reports whether the node leads, or follows a leader.
func (n *node) hasLeader() bool {
	_, leader := n.raft.LeaderWithID()
	return leader != "" && !n.disk.older.Load()
}

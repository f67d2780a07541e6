package raft

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// Copying a backup into emptied voters founds a new group for the same cluster. Files from before
// and after may then meet, and either may have been recovered since. A voter gives way to a group
// of another founder that has a leader, if that group
//
//   - was recovered after its own began, or
//   - was founded after its own began, and has most of the voters listed or of its own group's members, or
//   - has most of its fellow voters, so that its own group can have no leader.
//
// Voters that all start on empty mount points found a group too. That one has another cluster
// id, and nobody gives way to it, or the real disks would be set aside one by one as they return.

var (
	errRefounded = errors.New("the other voters have founded the cluster again from a copy of its metadata")
	// errVotersReplaced stops a client whose group has no voter left, which would otherwise wait for ever.
	errVotersReplaced = errors.New("every voter says that it belongs to another cluster, as after a restore: start again to join it")
)

// prevailingGroups returns the groups that this voter must give way to, if they are of its cluster.
func (n *node) prevailingGroups(found []status) (groups []string) {
	own := n.disk.groupID()
	for _, s := range found {
		related := s.Group == own || supersedes(own, s.Group) || supersedes(s.Group, own)
		if own != "" && s.HasLeader && !related && !slices.Contains(groups, s.Group) && n.prevails(s.Group, found) {
			groups = append(groups, s.Group)
		}
	}
	return groups
}

func (n *node) prevails(group string, found []status) bool {
	hasMost := func(voters []Voter) bool {
		taken := 0
		for _, v := range voters {
			if slices.ContainsFunc(found, func(s status) bool { return s.ID == v.ID && s.Group == group }) {
				taken++
			}
		}
		return 2*taken > len(voters)
	}
	voterOf := func(m raftMember) Voter { return m.Voter }
	if beganAfter(group, n.disk.groupID()) {
		if isRecovered(group) || hasMost(n.cfg.Voters) || hasMost(slicex.Map(n.members(), voterOf)) {
			return true
		}
	}
	voting := slices.DeleteFunc(n.members(), func(m raftMember) bool { return m.learner })
	return hasMost(slicex.Map(voting, voterOf))
}

// leaveIfRefounded takes what the other voters have just said of themselves.
func (n *node) leaveIfRefounded(found []status) {
	groups := n.prevailingGroups(found)
	if len(groups) == 0 {
		return
	}
	own, err := replayDisk(n.disk) // with no leader, the log has not been applied
	if err != nil {
		return
	}
	id := own.state.get(controllercore.ClusterIDKey).Value
	// A group may take in an empty voter just before it gives way itself, and never send it the cluster id.
	self, isMember := own.members.find(own.RaftID)
	halfJoined := len(id) == 0 && (!isMember || self.learner) && !n.hasLeader()
	for _, group := range groups {
		switch other := n.clusterIDOf(group); {
		case len(other) == 0:
		case !halfJoined && !bytes.Equal(id, other):
			n.warnings.warn("raft: other voters belong to another cluster; check that they have their own disks")
		case isRecovered(group):
			n.leaveGroup(&discardError{label: "superseded", cause: errSuperseded}, group)
			return
		default:
			n.leaveGroup(&discardError{label: "superseded", cause: errRefounded}, group)
			return
		}
	}
}

// clusterIDOf asks another group's leader. It returns nil if there is no answer, or no id.
func (n *node) clusterIDOf(group string) []byte {
	c := &client{cfg: n.cfg, peers: n.peers, group: group, addrs: n.otherAddrs()}
	c.alive, c.stop = context.WithCancelCause(n.alive)
	defer c.stop(nil)
	r, err := c.call(n.alive, request{Op: opGet, Keys: []string{controllercore.ClusterIDKey}}, 0)
	if err != nil || len(r.Entries) != 1 {
		return nil
	}
	return r.Entries[0].Value
}

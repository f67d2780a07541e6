package raft

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// Copying a backup into emptied voters founds a new group for the same cluster. A voter that
// returns with files of the old group gives way if most of its fellow voters have gone to the new one.
//
// Voters that all start on empty mount points found a group too. That one has another cluster
// id, and nobody gives way to it, or the real disks would be set aside one by one as they return.

var (
	errRefounded = errors.New("the other voters have founded the cluster again from a copy of its metadata")
	// errVotersReplaced stops a client whose group has no voter left, which would otherwise wait for ever.
	errVotersReplaced = errors.New("every voter says that it belongs to another cluster, as after a restore: start again to join it")
)

// refoundedGroup returns the group with a leader, if there is one, that has most of this group's voters.
func (n *node) refoundedGroup(found []status) string {
	founder, _, _ := parseGroup(n.disk.groupID())
	voters := slices.DeleteFunc(n.members(), func(s raftMember) bool { return s.learner })
	for _, led := range found {
		if other, _, _ := parseGroup(led.Group); !led.HasLeader || other == founder {
			continue
		}
		taken := 0
		for _, s := range voters {
			if slices.ContainsFunc(found, func(f status) bool { return f.ID == s.ID && f.Group == led.Group }) {
				taken++
			}
		}
		if 2*taken > len(voters) {
			return led.Group
		}
	}
	return ""
}

// leaveIfRefounded takes what the other voters have just said of themselves.
func (n *node) leaveIfRefounded(found []status) {
	group := n.refoundedGroup(found)
	if group == "" {
		return
	}
	own, err := replayDisk(n.disk) // with no leader, the log has not been applied
	if err != nil {
		return
	}
	id := own.state.get(controllercore.ClusterIDKey).Value
	c := &client{cfg: n.cfg, peers: n.peers, group: group, addrs: n.otherAddrs()}
	c.alive, c.stop = context.WithCancelCause(n.alive)
	defer c.stop(nil)
	r, err := c.call(n.alive, request{Op: opGet, Keys: []string{controllercore.ClusterIDKey}}, 0)
	switch {
	case err != nil || len(r.Entries) != 1:
	case len(id) > 0 && bytes.Equal(id, r.Entries[0].Value):
		n.leaveGroup(&discardError{label: "superseded", cause: errRefounded}, group)
	default:
		n.warnings.warn("raft: most of the other voters belong to another cluster; check that they have their own disks")
	}
}

package raft

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	hraft "github.com/hashicorp/raft"
)

// A group is one Raft log and the voters that share it. Voters of different groups take no
// message from each other, so where two groups claim one cluster, one must give way.
//
// A founded group is named FOUNDER/STAMP: its founder's Raft id, and the time in milliseconds. One
// that an earlier release founded has no stamp. A recovered one is FOUNDER/STAMP/SURVIVOR, where the
// stamp is the time of the recovery, or one more than the stamp before. Of two groups with one
// founder, the later recovery supersedes the other. Since that is told by the names alone, every
// voter and client that meets both can decide it.
//
// Two groups with different founders conflict only if one has the other's sole voter as a member.
// That voter once lost its disk and founded a group by mistake, so it gives way. Or else the
// cluster was founded again, which refounded.go deals with.

// foundedGroup names the group that a founder begins.
func foundedGroup(founder string, now time.Time) string {
	return fmt.Sprintf("%s/%d", founder, now.UnixMilli())
}

// recoveredGroup names the group that a survivor of old begins.
func recoveredGroup(old, survivor string, now time.Time) string {
	founder, stamp, _ := parseGroup(old)
	return fmt.Sprintf("%s/%d/%s", founder, max(now.UnixMilli(), stamp+1), survivor)
}

// parseGroup gives no survivor for a group that was never recovered, and zero if there is no stamp.
func parseGroup(group string) (founder string, stamp int64, survivor string) {
	founder, rest, _ := strings.Cut(group, "/")
	number, survivor, _ := strings.Cut(rest, "/")
	stamp, _ = strconv.ParseInt(number, 10, 64)
	return founder, stamp, survivor
}

func isRecovered(group string) bool {
	_, _, survivor := parseGroup(group)
	return survivor != ""
}

// foundedBy reports whether that Raft id founded the group, and it has not been recovered since.
func foundedBy(group, raftID string) bool {
	founder, _, _ := parseGroup(group)
	return founder == raftID && !isRecovered(group)
}

// beganAfter orders groups by their stamps, whoever founded them. Two that have none are in no order.
func beganAfter(group, other string) bool {
	_, stamp, _ := parseGroup(group)
	_, otherStamp, _ := parseGroup(other)
	return stamp > otherStamp || stamp == otherStamp && stamp != 0 && group > other
}

// supersedes reports whether group has taken the place of other.
func supersedes(group, other string) bool {
	founder, _, _ := parseGroup(group)
	otherFounder, _, _ := parseGroup(other)
	return founder == otherFounder && isRecovered(group) && beganAfter(group, other)
}

var (
	errSuperseded    = errors.New("the cluster has been recovered from another voter, without what was written here meanwhile: start again to join it")
	errSecondCluster = errors.New("this voter founded a second cluster, while the first still has a seat for it: " +
		"list all the voters, and since the data directory now belongs to the second cluster, move it away")
)

// observeGroup is told the group of each peer. It ends this node if that supersedes its own.
func (n *node) observeGroup(other string) {
	if supersedes(other, n.disk.groupID()) {
		n.leaveGroup(&discardError{label: "superseded", cause: errSuperseded}, other)
	}
}

// observeRecipient is given the Raft id that each Raft message is addressed to. A message for an
// earlier Raft id of this voter shows that a group still has it as a member.
func (n *node) observeRecipient(group, to string) {
	if group == "" || to == n.disk.RaftID || memberOf(hraft.Server{ID: hraft.ServerID(to)}).ID != n.self.ID {
		return
	}
	switch own := n.disk.groupID(); {
	case own == "":
		n.disk.noteExpectedByGroup()
	case foundedBy(own, n.disk.RaftID) && len(n.members()) == 1:
		if founder, _, _ := parseGroup(group); founder != n.disk.RaftID {
			n.leaveGroup(&discardError{label: "second-cluster", cause: errSecondCluster}, group)
		}
	}
}

func (n *node) leaveGroup(why *discardError, next string) {
	n.disk.fail(why)
	n.client.changeGroup(next, why.cause)
}

// mayBootstrapAlone keeps a voter whose list has only itself from founding a second cluster.
// It cannot ask anybody, so it goes by whether a cluster has reached it.
func (n *node) mayBootstrapAlone() error {
	if n.disk.expectedByGroup.Load() {
		return errors.New("a cluster has a seat for it, and will take it in once that has a leader: list all its voters")
	}
	if hasFilesAside(n.cfg) {
		return fmt.Errorf("it has been a voter of a larger cluster: list all its voters, or to found a new one, move %s away", asideName)
	}
	return nil
}

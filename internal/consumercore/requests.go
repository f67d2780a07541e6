package consumercore

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// These epochs of a [Heartbeat] have a meaning of their own.
const (
	// JoinEpoch joins the group, or joins it again with no partitions.
	JoinEpoch int32 = 0
	// LeaveEpoch leaves the group.
	LeaveEpoch int32 = -1
	// StaticLeaveEpoch keeps a static member's partitions for its successor, until its session ends.
	StaticLeaveEpoch int32 = -2
)

// These bound a [Heartbeat].
const (
	// MaxNameBytes is the longest id, name or pattern that a record can hold.
	MaxNameBytes = math.MaxInt16
	// MaxTopics is the most topics that a member may list.
	MaxTopics = 200_000
	// MaxOwned is the most partitions that a member may say it owns.
	MaxOwned = 1_000_000
)

// A Heartbeat is the one request by which a member joins, stays, confirms its partitions and
// leaves. The group keeps none of its memory.
type Heartbeat struct {
	// MemberID is the client's own choice.
	MemberID string
	// Epoch is the one in the member's last reply, or one of the constants.
	Epoch                int32
	InstanceID           string
	ClientID, ClientHost string

	// In the fields below, the zero value means unchanged. A join needs RebalanceTimeout, Topics
	// or Pattern, and an Owned that is empty and not nil.

	Rack     string
	Assignor string
	// RebalanceTimeout is how long the member may take to give partitions up.
	RebalanceTimeout time.Duration
	Topics           []string
	// Pattern is RE2, and must match a topic's whole name. The empty string removes it.
	Pattern *string
	// Owned lists the partitions that the member is consuming, in any order.
	Owned []Partition
}

// A Reply answers a [Heartbeat].
type Reply struct {
	MemberID string
	Epoch    int32
	// Assigned is all that the member may consume, sorted. It is nil if the member knows it already.
	Assigned []Partition
	// AwaitsTarget says that the member has no partitions, and that a job may soon give it some.
	AwaitsTarget bool
	// AwaitingRelease is zero unless others still own part of the member's target. Then it is about
	// how many members of the group wait like that.
	AwaitingRelease int
}

// isFull reports whether the request leaves nothing out. A client sends such a request after
// any error, when it may have missed a reply.
func (h *Heartbeat) isFull() bool {
	return h.RebalanceTimeout > 0 && (h.Topics != nil || h.Pattern != nil) && h.Owned != nil
}

// Check refuses a request that is wrong whatever the state of its group.
func (h *Heartbeat) Check(strategies []Strategy) error {
	if problem := h.findProblem(); problem != "" {
		return fmt.Errorf("%w: %s", ErrInvalidRequest, problem)
	}
	named := func(s Strategy) bool { return s.Name == h.Assignor }
	if h.Assignor != "" && !slices.ContainsFunc(strategies, named) {
		var names []string
		for _, s := range strategies {
			names = append(names, s.Name)
		}
		return fmt.Errorf("%w: %.255q is not one of %s", ErrUnknownAssignor, h.Assignor, strings.Join(names, ", "))
	}
	return nil
}

func (h *Heartbeat) findProblem() string {
	switch {
	case strings.TrimSpace(h.MemberID) == "":
		return "the member id is empty"
	case h.Epoch < StaticLeaveEpoch:
		return fmt.Sprintf("the member epoch is %d", h.Epoch)
	case h.Epoch == StaticLeaveEpoch && h.InstanceID == "":
		return "only a member with an instance id can leave and keep its partitions"
	case h.RebalanceTimeout < 0:
		return fmt.Sprintf("the rebalance timeout is %v", h.RebalanceTimeout)
	case h.Epoch == JoinEpoch && !h.isFull():
		return "a join needs a rebalance timeout, topics or a pattern, and a list of owned partitions"
	case h.Epoch == JoinEpoch && len(h.Owned) > 0:
		return "a member that joins must own no partitions"
	case len(h.Topics) > MaxTopics:
		return fmt.Sprintf("it lists %d topics, and the limit is %d", len(h.Topics), MaxTopics)
	case len(h.Owned) > MaxOwned:
		return fmt.Sprintf("it lists %d partitions, and the limit is %d", len(h.Owned), MaxOwned)
	}
	longest := max(len(h.MemberID), len(h.InstanceID), len(h.ClientID), len(h.ClientHost), len(h.Rack))
	for _, name := range h.Topics {
		longest = max(longest, len(name))
	}
	if longest > MaxNameBytes {
		return fmt.Sprintf("a name has %d bytes, and the limit is %d", longest, MaxNameBytes)
	}
	return ""
}

package coordinator

import (
	"time"

	"github.com/brokerkit/brokerkit"
	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// NoGeneration is the generation of a caller that has not joined the group.
const NoGeneration int32 = -1

// NoLeaderEpoch is the [Offset.LeaderEpoch] of a consumer that does not track epochs.
const NoLeaderEpoch int32 = -1

// Membership says who is calling. [Coordinator.Join] returns the one to use.
type Membership struct {
	Group    string
	MemberID string
	// InstanceID is empty except for a static member.
	InstanceID string
	Generation int32
}

// Standalone returns the membership with which to commit offsets without
// joining: for a consumer that picks its own partitions, or an administrator.
// It is accepted while the group has no members.
func Standalone(group string) Membership {
	return Membership{Group: group, Generation: NoGeneration}
}

// A Protocol is one way in which a member can take part. For a consumer, it is
// an assignment strategy and an encoded subscription.
type Protocol struct {
	Name     string
	Metadata []byte
}

// JoinRequest asks to be in a group's next generation.
type JoinRequest struct {
	Group string
	// MemberID is empty on a process's first join.
	MemberID string
	// InstanceID makes the member static: a process that restarts within the
	// session timeout gets its share back without a rebalance (KIP-345).
	InstanceID string
	// ClientID and ClientHost are for people to read.
	ClientID, ClientHost string

	// SessionTimeout is how long the member may be silent.
	SessionTimeout time.Duration
	// RebalanceTimeout is how long it may take to rejoin, and then to sync.
	// Zero or less selects the session timeout. It is cut to [Options.MaxRebalanceTimeout].
	RebalanceTimeout time.Duration

	// ProtocolType is the same for all members: "consumer" for consumers.
	ProtocolType string
	// Protocols is in order of preference.
	Protocols []Protocol

	// RequireMemberID answers a dynamic member's first join at once, with an id
	// and [ErrMemberIDRequired], so that a retry cannot add it twice (KIP-394).
	RequireMemberID bool
	// CanSkipAssignment says that the caller obeys [JoinResult.SkipAssignment].
	CanSkipAssignment bool
	// Reason is logged if the join starts a rebalance.
	Reason string
}

// JoinResult describes the generation that a member has joined.
type JoinResult struct {
	Membership
	ProtocolType, Protocol string
	// Leader is the id of the member that must compute the plan.
	Leader string
	// Members is given to the leader only, in the order in which they first
	// joined. Their assignments are nil.
	Members []Member
	// SkipAssignment is set for a static leader that has restarted. The plan in force stays, and the
	// leader should sync without one (KIP-814).
	SkipAssignment bool
}

// Member describes one member of a group.
type Member struct {
	ID, InstanceID       string
	ClientID, ClientHost string
	// Metadata is what it sent for the group's protocol.
	Metadata   []byte
	Assignment []byte
}

// SyncRequest asks for a member's share of the plan.
type SyncRequest struct {
	Membership
	// ProtocolType and Protocol, unless empty, must be the group's (KIP-559).
	ProtocolType, Protocol string
	// Plan comes from the leader. It maps member ids to their assignments.
	Plan map[string][]byte
}

// SyncResult is a member's share of the plan.
type SyncResult struct {
	ProtocolType, Protocol string
	// Assignment is empty if the plan leaves the member out.
	Assignment []byte
}

// Leaver names a member to remove. For a static member the instance id is enough.
type Leaver struct {
	MemberID, InstanceID string
}

// Offset is a group's committed offset in one partition.
type Offset struct {
	brokerkit.TopicPartition
	// TopicID, unless zero, tells the topic from others that have had its name.
	TopicID brokerkit.TopicID
	// Offset is that of the next record to consume.
	Offset int64
	// LeaderEpoch is that of the last record consumed, or [NoLeaderEpoch].
	LeaderEpoch int32
	Metadata    string
	// Committed is set by the coordinator.
	Committed time.Time
	// Expires, unless zero, replaces [Options.Retention]. Kafka's format for such
	// an offset has no room for TopicID and LeaderEpoch, so they are dropped.
	Expires time.Time
}

// State is where a group stands in the cycle of rebalancing.
type State int8

// The states of a group.
const (
	Empty               State = iota // no members, though it may have offsets
	PreparingRebalance               // waiting for the members to join
	CompletingRebalance              // waiting for the leader's plan
	Stable                           // the plan is in force
	Assigning                        // of a consumer group: waiting for its assignor
	Reconciling                      // of a consumer group: its members are moving to their targets
)

// String returns Kafka's name for the state.
func (s State) String() string { return core.State(s).String() }

// GroupType is the protocol that a group follows.
type GroupType int8

// The types of group.
const (
	ClassicGroup  GroupType = iota // its leader assigns; also a group that has only offsets
	ConsumerGroup                  // the coordinator assigns (KIP-848)
	ShareGroup                     // its members share partitions, and acknowledge each record (KIP-932)
)

// String returns Kafka's name for the type.
func (t GroupType) String() string {
	switch t {
	case ClassicGroup:
		return "classic"
	case ConsumerGroup:
		return "consumer"
	case ShareGroup:
		return "share"
	}
	return "unknown"
}

// Summary is what [Coordinator.List] tells of a group.
type Summary struct {
	Group string
	State State
	// ProtocolType is empty if nobody has ever joined.
	ProtocolType string
	// Generation is the epoch of a consumer group or a share group.
	Generation int32
	Type       GroupType
}

// Description is what [Coordinator.Describe] tells of a group. The protocol, the
// leader and the members' metadata are set only while it is stable. During a
// rebalance, a member's assignment is the one that it had when that began.
type Description struct {
	Summary
	Protocol string
	Leader   string
	Members  []Member
}

package coordinatorcore

import (
	"strconv"
	"time"

	"github.com/brokerkit/brokerkit"
)

// Package coordinator has a type like each of these, whose fields it explains.

// NoGeneration is the generation of a caller that has not joined the group.
const NoGeneration int32 = -1

// Membership says who is calling.
type Membership struct {
	Group      string
	MemberID   string
	InstanceID string
	Generation int32
}

// isAnonymous reports whether the caller names no member, as a producer did not before KIP-447.
func (who Membership) isAnonymous() bool {
	return who.Generation < 0 && who.MemberID == "" && who.InstanceID == ""
}

// A Protocol is one way in which a member can take part.
type Protocol struct {
	Name     string
	Metadata []byte
}

// JoinRequest asks to be in a group's next generation.
type JoinRequest struct {
	Group                string
	MemberID             string
	InstanceID           string
	ClientID, ClientHost string
	SessionTimeout       time.Duration
	RebalanceTimeout     time.Duration
	ProtocolType         string
	Protocols            []Protocol
	RequireMemberID      bool
	CanSkipAssignment    bool
	Reason               string
}

// JoinResult describes the generation that a member has joined.
type JoinResult struct {
	Membership
	ProtocolType, Protocol string
	Leader                 string
	Members                []Member
	SkipAssignment         bool
}

// Member describes one member of a group.
type Member struct {
	ID, InstanceID       string
	ClientID, ClientHost string
	Metadata             []byte
	Assignment           []byte
}

// SyncRequest asks for a member's share of the plan.
type SyncRequest struct {
	Membership
	ProtocolType, Protocol string
	Plan                   map[string][]byte
}

// SyncResult is a member's share of the plan.
type SyncResult struct {
	ProtocolType, Protocol string
	Assignment             []byte
}

// Leaver names a member to remove. For a static member the instance id is enough.
type Leaver struct {
	MemberID, InstanceID string
}

// Offset is a group's committed offset in one partition.
type Offset struct {
	brokerkit.TopicPartition
	TopicID     brokerkit.TopicID
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	Committed   time.Time
	Expires     time.Time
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
func (s State) String() string {
	switch s {
	case Empty:
		return "Empty"
	case PreparingRebalance:
		return "PreparingRebalance"
	case CompletingRebalance:
		return "CompletingRebalance"
	case Stable:
		return "Stable"
	case Assigning:
		return "Assigning"
	case Reconciling:
		return "Reconciling"
	}
	return "State(" + strconv.Itoa(int(s)) + ")"
}

// Summary is what [Shard.List] tells of a group.
type Summary struct {
	Group        string
	State        State
	ProtocolType string
	Generation   int32
	// IsConsumer marks a consumer group (KIP-848), whose generation is its group epoch.
	IsConsumer bool
	// IsShare likewise marks a share group (KIP-932).
	IsShare bool
}

// Description is what [Shard.Describe] tells of a group.
type Description struct {
	Summary
	Protocol string
	Leader   string
	Members  []Member
}

package consumercore

import (
	"maps"
	"slices"
	"time"
)

// initialEpoch is the group and target epoch before anyone has joined. Its targets are all empty.
// It is not zero, because a member is given the target epoch, and zero would mean joining.
const initialEpoch = 1

// An Env is what an event may know of the world outside its group.
type Env struct {
	Now    time.Time
	Topics *Topics
	// Strategies has at least one, and the first is the default.
	Strategies []Strategy
}

// A Group is the state of one group. It is not safe for concurrent use.
type Group struct {
	epoch int32
	// topicsHash is the hash that the subscribed topics had when epoch began.
	topicsHash  int64
	targetEpoch int32
	targetTime  time.Time // zero if unknown
	// hasEpoch and hasTargetEpoch say whether the journal has those records.
	hasEpoch, hasTargetEpoch bool

	members  map[string]*member
	patterns map[string]*pattern

	// releasedEpoch is at least the epoch in which any partition without an owner was given to its
	// last one. It has no record: see [Group.FinishReplay].
	releasedEpoch int32

	// The rest is derived from the above.

	staticMembers map[string]*member // by instance id
	// subscribed counts, for each topic's name, the members and the patterns that list it.
	subscribed map[string]int
	votes      map[string]int // how many members name each strategy
	// classicProtocols says how many of the classicMembers support each protocol.
	classicProtocols map[string]int
	classicMembers   int
	// owners counts the members that have each partition, assigned or still to be revoked.
	// A count is above one only in the middle of a replay.
	owners map[Partition]int
	// awaitingRelease counts the members in the state unreleased.
	awaitingRelease  int
	resolvedPatterns int
	bytes            int64
	// cachedHash is the hash of the subscribed topics in cachedHashOf, unless that is nil.
	cachedHash   int64
	cachedHashOf *Topics
	// deletions counts the entries deleted from the maps since they were last repacked.
	deletions int
}

// A member has three records, and exists while the journal has any of them.
// What its fields refer to is replaced and never modified, so jobs can share it.
type member struct {
	id           string
	subscription *subscription // &noSubscription without a record
	assignment   *assignment   // &noAssignment without a record
	target       []Partition   // sorted; nil without a record
}

// A subscription is all that a member has said of itself.
type subscription struct {
	instanceID, rack     string
	clientID, clientHost string
	topics               []string // sorted
	topicsBytes          int64    // the estimated memory of topics
	pattern              string
	assignor             string
	rebalanceTimeout     time.Duration
	classic              *classicMetadata // nil unless the member uses the classic protocol
}

var (
	noSubscription subscription
	noAssignment   assignment
)

func (s *subscription) setTopics(names []string) {
	s.topics = SortedSet(names)
	s.topicsBytes = EstimateNamesBytes(s.topics)
}

func newMember(id string) *member {
	return &member{id: id, subscription: &noSubscription, assignment: &noAssignment}
}

func (m *member) hasRecords() bool {
	return m.subscription != &noSubscription || m.assignment != &noAssignment || m.target != nil
}

// NewGroup returns a group that has no records.
func NewGroup() *Group {
	return &Group{
		epoch:         initialEpoch,
		targetEpoch:   initialEpoch,
		members:       make(map[string]*member),
		patterns:      make(map[string]*pattern),
		staticMembers: make(map[string]*member),
		subscribed:    make(map[string]int),
		votes:         make(map[string]int),
		owners:        make(map[Partition]int),

		classicProtocols: make(map[string]int),
	}
}

// HasRecords reports whether the journal has any record of the group.
func (g *Group) HasRecords() bool {
	return g.hasEpoch || g.hasTargetEpoch || len(g.members) > 0 || len(g.patterns) > 0
}

// Epoch returns the group epoch.
func (g *Group) Epoch() int32 { return g.epoch }

// Len returns the number of members.
func (g *Group) Len() int { return len(g.members) }

// Has reports whether the group has the given member.
func (g *Group) Has(memberID string) bool { return g.members[memberID] != nil }

// MemberIDs returns the members' ids, sorted.
func (g *Group) MemberIDs() []string { return slices.Sorted(maps.Keys(g.members)) }

// EmptySince returns when an empty group lost its last member. It is zero if that is unknown.
func (g *Group) EmptySince() time.Time { return g.targetTime }

// IsRevoking reports whether a member has partitions to give up, and how long it asked to have
// for that.
func (g *Group) IsRevoking(memberID string) (timeout time.Duration, revoking bool) {
	m := g.members[memberID]
	if m == nil {
		return 0, false
	}
	return m.subscription.rebalanceTimeout, len(m.assignment.revoking) > 0
}

// MayConsume reports whether a member subscribes to a topic, or has a pattern that may yet match it.
func (g *Group) MayConsume(topic string) bool {
	return g.subscribed[topic] > 0 || g.resolvedPatterns < len(g.patterns)
}

// subscribedHash returns the hash of the subscribed topics.
func (g *Group) subscribedHash(topics *Topics) int64 {
	if g.cachedHashOf != topics {
		g.cachedHashOf = topics
		g.cachedHash = 0
		for name := range g.subscribed {
			g.cachedHash += topics.hashOf(name)
		}
	}
	return g.cachedHash
}

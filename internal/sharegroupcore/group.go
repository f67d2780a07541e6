package sharegroupcore

import (
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// initialEpoch is the group and target epoch before anyone has joined. It is not zero, because a
// member is given the target epoch, and zero would mean joining.
const initialEpoch = 1

// A Partition names its topic by id.
type Partition = consumercore.Partition

// An Env is what an event may know of the world outside its group.
type Env struct {
	Now    time.Time
	Topics *consumercore.Topics
}

// A Group is the state of one group. It is not safe for concurrent use.
type Group struct {
	epoch int32
	// stateEpochBase is added to epoch to give the state epoch, which so stays above that of any deleted
	// group of the same name.
	stateEpochBase int32
	// topicsHash is the hash that the topics in state had when epoch began.
	topicsHash  int64
	targetEpoch int32
	targetTime  time.Time
	// hasEpoch and hasTargetEpoch say whether the journal has those records.
	hasEpoch, hasTargetEpoch bool
	state                    stateTopics // nil without a record
	members                  map[string]*member

	// The rest is derived from the above.

	subscribed map[string]int // how many members list each topic
	bytes      int64
	// deletions counts the entries deleted from the maps since they were last repacked.
	deletions int
}

// A member has three records, and exists while the journal has any of them. What its fields refer
// to is replaced and never modified.
type member struct {
	subscription *subscription // &noSubscription without a record
	assignment   *assignment   // &noAssignment without a record
	target       []Partition   // sorted; nil without a record
}

// A subscription is all that a member has said of itself.
type subscription struct {
	rack, clientID, clientHost string
	topics                     []string // sorted
}

// An assignment is what a member was last told.
type assignment struct {
	epoch, previousEpoch int32
	partitions           []Partition // sorted
}

var (
	noSubscription subscription
	noAssignment   assignment
)

func newMember() *member { return &member{subscription: &noSubscription, assignment: &noAssignment} }

func (m *member) hasRecords() bool {
	return m.subscription != &noSubscription || m.assignment != &noAssignment || m.target != nil
}

func (s *subscription) includes(topic string) bool {
	_, found := slices.BinarySearch(s.topics, topic)
	return found
}

// NewGroup returns a group that has no records.
func NewGroup() *Group {
	return &Group{
		epoch:       initialEpoch,
		targetEpoch: initialEpoch,
		members:     make(map[string]*member),
		subscribed:  make(map[string]int),
	}
}

// NewGroupAfter is [NewGroup] for deciding on a group's first changes, whose state epoch will be above
// the given one.
func NewGroupAfter(stateEpoch int32) *Group {
	g := NewGroup()
	g.stateEpochBase = max(stateEpoch-initialEpoch, 0)
	return g
}

// HasRecords reports whether the journal has any record of the group.
func (g *Group) HasRecords() bool {
	return g.hasEpoch || g.hasTargetEpoch || g.state != nil || len(g.members) > 0
}

// Epoch returns the group epoch.
func (g *Group) Epoch() int32 { return g.epoch }

// StateEpoch returns that of a [StateJob] made now.
func (g *Group) StateEpoch() int32 { return g.stateEpochBase + g.epoch }

// Len returns the number of members.
func (g *Group) Len() int { return len(g.members) }

// Has reports whether the group has the given member.
func (g *Group) Has(memberID string) bool { return g.members[memberID] != nil }

// MemberIDs returns the members' ids, sorted.
func (g *Group) MemberIDs() []string { return slices.Sorted(maps.Keys(g.members)) }

// A Description is a copy of a group's state.
type Description struct {
	Epoch, TargetEpoch int32
	Members            []Member // sorted by id
}

// A Member is one member in a [Description].
type Member struct {
	ID, Rack             string
	ClientID, ClientHost string
	Epoch                int32
	Topics               []string
	// Assigned is what it was last told, and Target what its next heartbeat will tell it.
	Assigned, Target []Partition
}

// Describe returns the group's epochs and members.
func (g *Group) Describe() Description {
	d := Description{Epoch: g.epoch, TargetEpoch: g.targetEpoch}
	for _, id := range g.MemberIDs() {
		m := g.members[id]
		d.Members = append(d.Members, Member{
			ID: id, Rack: m.subscription.rack, ClientID: m.subscription.clientID, ClientHost: m.subscription.clientHost,
			Epoch:    m.assignment.epoch,
			Topics:   append([]string{}, m.subscription.topics...),
			Assigned: append([]Partition{}, m.assignment.partitions...),
			Target:   append([]Partition{}, m.target...),
		})
	}
	return d
}

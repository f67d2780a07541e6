package conformance

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A groupState is a condition in which a script can find a group.
type groupState string

const (
	missing     groupState = "missing"
	offsetsOnly groupState = "offsets-only" // nobody has ever joined
	empty       groupState = "Empty"
	preparing   groupState = "PreparingRebalance"
	completing  groupState = "CompletingRebalance"
	stable      groupState = "Stable"
)

var groupStates = []groupState{missing, offsetsOnly, empty, preparing, completing, stable}

// longMillis is the timeout of a member that must outlast its script.
const longMillis = 300_000

// A group is a group in a scene. Its members subscribe to orders and not to
// events, and it has an offset in each.
type group struct {
	name           string
	orders, events topic
	// leader is dynamic and follower static. In a state without members, their ids
	// are ones that the group does not know.
	leader, follower *member
	// newcomer is the join that a preparing group is holding.
	newcomer pending[*kmsg.JoinGroupResponse]
}

// A member is one consumer. It has a connection of its own, since its requests wait.
type member struct {
	*session
	role, group, id string
	instance        *string
	generation      int32
	protocols       []kmsg.JoinGroupRequestProtocol
}

// groupName returns the name of a group, once its coordinator answers.
func (s *session) groupName(short string) string {
	s.t.Helper()
	name := s.name(short)
	s.await(name+" has a coordinator", func() bool {
		return call(s.stage(), findCoordinator(name)).Coordinators[0].ErrorCode == 0 &&
			call(s.stage(), fetchOffsets(name)).Groups[0].ErrorCode == 0
	})
	return name
}

// newMember returns a consumer that has not joined. Its requests are compared.
func (s *session) newMember(group, role string, topics ...topic) *member {
	return &member{session: s.fork(), role: role, group: group, generation: -1, protocols: offering(subscription(topics...), "range")}
}

func (m *member) static() *member {
	m.instance = new(m.role + "-instance")
	return m
}

// on returns m as it would be if its requests went through s.
func (m *member) on(s *session) *member {
	return edited(new(*m), func(m *member) { m.session = s })
}

func subscription(topics ...topic) []byte {
	var meta kmsg.ConsumerMemberMetadata
	for _, t := range topics {
		meta.Topics = append(meta.Topics, t.name)
	}
	return meta.AppendTo(nil)
}

func offering(metadata []byte, names ...string) (protocols []kmsg.JoinGroupRequestProtocol) {
	for _, name := range names {
		protocols = append(protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: metadata})
	}
	return protocols
}

// eachState returns a script that runs try once for each state. Through fresh, try
// gets as many groups in that state as it needs.
func eachState(try func(s *session, fresh func(label string) *group)) script {
	return func(s *session) {
		orders, events := s.topic("orders", 2), s.topic("events", 1)
		for _, state := range groupStates {
			try(s, func(label string) *group {
				s.scene = string(state) + ", " + label + ": "
				return s.groupIn(state, s.scene, orders, events)
			})
		}
	}
}

// newGroup is groupIn for a script that needs only one.
func (s *session) newGroup(state groupState) *group {
	s.t.Helper()
	return s.groupIn(state, "group", s.topic("orders", 2), s.topic("events", 1))
}

// groupIn drives a new group to a state. With members, it is in generation 2.
func (s *session) groupIn(state groupState, short string, orders, events topic) *group {
	s.t.Helper()
	g := &group{name: s.groupName(short), orders: orders, events: events}
	stage := s.stage()
	g.leader, g.follower = stage.newMember(g.name, "leader", orders), stage.newMember(g.name, "follower", orders).static()
	g.leader.id, g.follower.id = "never-joined", "never-joined-either"
	g.leader.generation, g.follower.generation = 2, 2
	if state != missing {
		for _, t := range []topic{orders, events} {
			s.requireOK(call(stage, commit(stage.newMember(g.name, ""), t, committed(0, 5))).Topics[0].Partitions[0].ErrorCode)
		}
	}
	if state != missing && state != offsetsOnly {
		g.form(stage, state)
	}
	s.alias(g.leader.id, "leader")
	s.alias(g.follower.id, "follower")
	return g
}

func (g *group) form(stage *session, state groupState) {
	stage.t.Helper()
	g.leader.id, g.follower.id = "", ""
	g.leader.mustJoin(g.leader.startJoin())
	second := g.follower.startJoin()
	stage.awaitGroup(g.name, preparing, 2)
	g.leader.mustJoin(g.leader.startJoin())
	g.follower.mustJoin(second)
	if state == completing {
		return
	}
	stage.requireOK(call(g.leader.session, g.leader.sync(g.leader, g.follower)).ErrorCode)
	stage.requireOK(call(g.follower.session, g.follower.sync()).ErrorCode)
	switch state {
	case empty:
		stage.requireOK(call(stage, leave(g.leader, g.follower)).ErrorCode)
	case preparing:
		g.newcomer = stage.newMember(g.name, "newcomer", g.orders).startJoin()
		stage.awaitGroup(g.name, preparing, 3)
	}
}

// startJoin sends a join, first getting a member id if the version needs one.
func (m *member) startJoin() pending[*kmsg.JoinGroupResponse] {
	m.t.Helper()
	if version := m.versionOf(kmsg.JoinGroup); m.id == "" && version >= 4 && (m.instance == nil || version < 5) {
		m.joined(m.role+" is given an id", send(m.session, m.join()))
	}
	return send(m.session, m.join())
}

// joined waits for the answer to a join, records it, and takes over its id and generation.
func (m *member) joined(label string, join pending[*kmsg.JoinGroupResponse]) *kmsg.JoinGroupResponse {
	m.t.Helper()
	resp := join.answer(label)
	if resp.ErrorCode == 0 || resp.ErrorCode == kerr.MemberIDRequired.Code {
		m.id, m.generation = resp.MemberID, resp.Generation
	}
	return resp
}

func (m *member) mustJoin(join pending[*kmsg.JoinGroupResponse]) {
	m.t.Helper()
	m.requireOK(m.joined(m.role+" joins", join).ErrorCode)
}

func (s *session) describe(group string) kmsg.DescribeGroupsResponseGroup {
	s.t.Helper()
	return call(s.stage(), &kmsg.DescribeGroupsRequest{Groups: []string{group}}).Groups[0]
}

func (s *session) awaitGroup(group string, state groupState, members int) {
	s.t.Helper()
	s.await(group+" is "+string(state), func() bool {
		d := s.describe(group)
		return d.State == string(state) && len(d.Members) == members
	})
}

// noteGroup records a group's state, members and offsets.
func (s *session) noteGroup(label, group string) {
	s.t.Helper()
	// Kafka answers this once the group's writes are committed, and only then describes a new group.
	settled := edited(fetchOffsets(group), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true })
	s.note(label+": its offsets", call(s.stage(), settled).Groups[0])
	s.note(label+": the group", s.describe(group))
}

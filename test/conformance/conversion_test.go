package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// owning makes the member's next join say that it still has some partitions of its one topic.
func (m *member) owning(t topic, partitions ...int32) {
	meta := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{t.name}}
	meta.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: t.name, Partitions: partitions}}
	m.protocols = offering(meta.AppendTo(nil), "range")
}

func assignmentOf(t topic, userData []byte, partitions ...int32) []byte {
	topics := []kmsg.ConsumerMemberAssignmentTopic{{Topic: t.name, Partitions: partitions}}
	return (&kmsg.ConsumerMemberAssignment{Topics: topics, UserData: userData}).AppendTo(nil)
}

// leadAlone makes m the only member of a stable classic group.
func (m *member) leadAlone(assignment []byte) {
	m.t.Helper()
	m.mustJoin(m.startJoin())
	m.requireOK(call(m.session, edited(m.sync(), func(r *kmsg.SyncGroupRequest) {
		r.GroupAssignment = []kmsg.SyncGroupRequestGroupAssignment{{MemberID: m.id, MemberAssignment: assignment}}
	})).ErrorCode)
}

// awaitClassic waits until a group has been downgraded.
func (s *session) awaitClassic(group string) {
	s.t.Helper()
	s.await(group+" is a classic group", func() bool { return s.describe(group).ErrorCode == 0 })
}

func TestAClassicGroupIsUpgradedAndDowngraded(t *testing.T) {
	compare(t, kmsg.JoinGroup, func(s *session) {
		orders, group := s.topic("orders", 4), s.groupName("group")
		old, modern := s.newMember(group, "old", orders), s.newConsumer(group, "modern", orders)
		modern.static() // so that range gives it partitions 0 and 1
		old.leadAlone(assignmentOf(orders, nil, 0, 1, 2, 3))
		firstGeneration := old.generation

		modern.change("modern joins", modern.fullHeartbeat())
		modern.awaitTarget(0)
		s.noteConsumers("upgraded", group)
		s.noteGroup("upgraded", group)
		ask(s, "old is told to join", old.heartbeat())
		ask(s, "old syncs instead", old.sync())
		ask(s, "old commits first", commit(old, orders, committed(0, 7)))

		old.owning(orders, 0, 1, 2, 3)
		old.joined("old joins with all", old.startJoin())
		ask(s, "old is told what to keep", old.sync())
		ask(s, "old must still join", old.heartbeat())
		modern.beatWhileOthersRelease("modern waits")
		old.owning(orders, 2, 3)
		old.joined("old joins with two", old.startJoin())
		ask(s, "old has them", old.sync())
		ask(s, "old is content", old.heartbeat())
		modern.beat("modern gets the others", modern.shortHeartbeat())
		s.noteConsumers("mixed", group)

		late := edited(new(*old), func(m *member) { m.generation = firstGeneration })
		ask(s, "a late commit of what old kept", commit(late, orders, committed(2, 8)))
		ask(s, "a late commit of what it gave up", commit(late, orders, committed(0, 8)))

		ask(s, "modern leaves", modern.leaving(-1))
		s.awaitClassic(group)
		s.noteGroup("downgraded", group)
		ask(s, "old is told to join again", old.heartbeat())
		ask(s, "old commits meanwhile", commit(old, orders, committed(2, 9)))
		old.joined("old leads again", old.startJoin())
		s.codesDiffer("A heartbeat of the consumer protocol to a classic group", call(s, modern.shortHeartbeat()).ErrorCode,
			kerr.GroupIDNotFound, kerr.UnknownMemberID)
	})
}

func TestClassicMembersOfAConsumerGroup(t *testing.T) {
	compareFrom(t, kmsg.SyncGroup, 5, func(s *session) {
		orders, name := s.topic("orders", 3), s.groupName("group")
		modern := s.newConsumer(name, "modern", orders)
		modern.static()
		modern.mustBeat(modern.fullHeartbeat())
		modern.awaitTarget(3)
		g := &group{name: name, leader: s.newMember(name, "dynamic", orders), follower: s.newMember(name, "static", orders).static()}
		// Their first generations depend on how soon the targets are computed.
		g.leader.id = call(s, g.leader.join()).MemberID
		for _, m := range []*member{g.leader, g.follower} {
			m.id = call(s, m.join()).MemberID
			s.alias(m.id, m.role)
		}
		modern.awaitTarget(1)
		for _, m := range []*member{g.leader, g.follower} {
			m.mustJoin(m.startJoin())
			ask(s, m.role+" syncs", m.sync())
		}
		s.noteConsumers("mixed", name)

		for _, m := range append(impostors(g), modern.member) {
			ask(s, m.role+": heartbeat", m.heartbeat())
			ask(s, m.role+": sync", m.sync())
			ask(s, m.role+": commit", commit(m, orders, committed(0, 7)))
		}
		ask(s, "a sync of another protocol", edited(g.leader.sync(), func(r *kmsg.SyncGroupRequest) { r.Protocol = new("sticky") }))
		ask(s, "a sync of another type", edited(g.leader.sync(), func(r *kmsg.SyncGroupRequest) { r.ProtocolType = new("connect") }))
		join := func(label string, edit func(*kmsg.JoinGroupRequest)) {
			s.note(label, errorName(call(s, edited(g.follower.join(), edit)).ErrorCode))
		}
		join("a join of another type", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })
		join("a join of another protocol", func(r *kmsg.JoinGroupRequest) { r.Protocols = offering(subscription(orders), "sticky") })
		join("a join of an unknown instance", func(r *kmsg.JoinGroupRequest) { r.InstanceID = new("unknown") })
		join("a join under an old id", func(r *kmsg.JoinGroupRequest) { r.MemberID = "unknown" })
		join("a join with a malformed subscription", func(r *kmsg.JoinGroupRequest) { r.Protocols = offering([]byte{0}, "range") })

		successor := s.newMember(name, "static", orders).static()
		successor.mustJoin(successor.startJoin())
		ask(s, "the successor syncs", successor.sync())
		ask(s, "its predecessor is fenced", g.follower.heartbeat())
		ask(s, "both classic members leave", leave(g.leader, successor))
		modern.awaitTarget(3)
		s.noteConsumers("without them", name)
	})
}

func TestAStaticMemberChangesItsProtocol(t *testing.T) {
	compare(t, kmsg.ConsumerGroupHeartbeat, func(s *session) {
		orders, group := s.topic("orders", 2), s.groupName("group")
		old, modern := s.newMember(group, "old", orders).static(), s.newConsumer(group, "modern", orders)
		old.leadAlone(assignmentOf(orders, nil, 0, 1))
		modern.instance = old.instance
		modern.change("modern takes its place", modern.fullHeartbeat())
		s.note("and its partitions", modern.owned)
		ask(s, "old is fenced", old.heartbeat())
		modern.awaitTarget(2)

		back := s.newMember(group, "old", orders).static()
		s.requireOK(call(s, back.join()).ErrorCode)
		s.awaitClassic(group)
		s.differs("A downgrade by a static member's replacement", s.describe(group).State, string(stable), string(preparing))
	})
}

func TestGroupsThatCannotBeUpgraded(t *testing.T) {
	compare(t, kmsg.ConsumerGroupHeartbeat, func(s *session) {
		orders := s.topic("orders", 2)
		for _, try := range []struct {
			label                string
			metadata, assignment []byte
		}{
			{"user data", subscription(orders), assignmentOf(orders, []byte("data"), 0, 1)},
			{"a malformed assignment", subscription(orders), []byte{0, 0, 1}},
			{"a malformed subscription", []byte{0, 0, 1}, assignmentOf(orders, nil, 0, 1)},
		} {
			s.scene = try.label + ": "
			group := s.groupName(try.label)
			old, modern := s.newMember(group, "old"), s.newConsumer(group, "modern", orders)
			old.protocols = offering(try.metadata, "range")
			old.leadAlone(try.assignment)
			modern.beat("modern joins", modern.fullHeartbeat())
			ask(s, "old goes on", old.heartbeat())
			s.noteGroup("afterwards", group)
		}
	})
}

package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const firstStaticJoin = 5

func TestFindCoordinator(t *testing.T) {
	compare(t, kmsg.FindCoordinator, func(s *session) {
		billing, shipping := s.groupName("billing"), s.groupName("shipping")
		ask(s, "one group", findCoordinator(billing))
		ask(s, "several, one of them twice", findCoordinator(billing, shipping, billing))
		ask(s, "the empty id", findCoordinator(""))
		ask(s, "no keys", &kmsg.FindCoordinatorRequest{})
		for _, kind := range []int8{2, 9} { // a share group's, with a key that is none, and no kind
			ask(s, fmt.Sprint("type ", kind), edited(findCoordinator(billing), func(r *kmsg.FindCoordinatorRequest) { r.CoordinatorType = kind }))
		}
	})
}

// rejoinAll has the members of a rebalancing group join, in order, and records their answers.
func rejoinAll(members ...*member) {
	joins := make([]pending[*kmsg.JoinGroupResponse], len(members))
	for i, m := range members {
		joins[i] = m.startJoin()
	}
	for i, m := range members {
		m.joined(m.role+" joins", joins[i])
	}
}

func TestJoinGroupAdmitsANewcomerInEachState(t *testing.T) {
	compare(t, kmsg.JoinGroup, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("a newcomer")
		before := len(s.describe(g.name).Members)
		m := s.newMember(g.name, "another", g.orders, g.events)
		join := m.startJoin()
		if before > 0 {
			s.awaitGroup(g.name, preparing, before+1)
			rejoinAll(g.leader.on(s.fork()), g.follower)
		}
		m.joined("it joins", join)
		s.noteGroup("afterwards", g.name)
	}))
}

func TestJoinGroupRefusesInEachState(t *testing.T) {
	compare(t, kmsg.JoinGroup, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("refused")
		try := func(label string, m *member, edit func(*kmsg.JoinGroupRequest)) {
			ask(s, label, edited(m.join(), edit))
		}
		stranger := s.newMember(g.name, "stranger", g.orders)
		try("an unknown member", stranger, func(r *kmsg.JoinGroupRequest) { r.MemberID = "unknown" })
		try("an instance under an old id", g.follower, func(r *kmsg.JoinGroupRequest) { r.MemberID = "unknown" })
		try("too short a session", stranger, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 99 })
		try("too long a session", g.leader, func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1_800_001 })
		try("no group id", g.leader, func(r *kmsg.JoinGroupRequest) { r.Group = "" })
		if s.version >= firstStaticJoin {
			try("an unknown instance", g.leader, func(r *kmsg.JoinGroupRequest) { r.InstanceID = new("unknown") })
			try("another's instance", g.leader, func(r *kmsg.JoinGroupRequest) { r.InstanceID = g.follower.instance })
		}
		s.noteGroup("after those", g.name)
		for _, m := range []*member{g.leader, stranger} {
			try(m.role+" with no protocols", m, func(r *kmsg.JoinGroupRequest) { r.Protocols = nil })
			try(m.role+" with no protocol type", m, func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "" })
			if len(s.describe(g.name).Members) > 0 {
				try(m.role+" with another protocol type", m, func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })
				try(m.role+" with no protocol in common", m, func(r *kmsg.JoinGroupRequest) { r.Protocols = offering(nil, "sticky") })
			}
		}
		s.noteGroup("afterwards", g.name)
	}))
}

func TestJoinGroupAgainRebalancesOnlyIfItMust(t *testing.T) {
	compare(t, kmsg.JoinGroup, func(s *session) {
		g := s.newGroup(completing)
		leader, follower := g.leader.on(s.fork()), g.follower.on(s.fork())
		syncBoth := func() {
			s.requireOK(call(s, leader.sync(leader, follower)).ErrorCode)
			s.requireOK(call(s, follower.sync()).ErrorCode)
		}
		rebalances := func(label string, first, second *member) {
			s.scene = label + ": "
			join := first.startJoin()
			s.awaitGroup(g.name, preparing, 2)
			rejoinAll(second)
			first.joined(first.role+" joins", join)
		}
		ask(s, "the leader, while completing", leader.join())
		ask(s, "the follower, while completing", follower.join())
		follower.protocols = offering(subscription(g.events), "range")
		rebalances("a new subscription, while completing", follower, leader)
		syncBoth()
		ask(s, "the follower, while stable", follower.join())
		s.noteGroup("still stable", g.name)
		rebalances("the leader, while stable", leader, follower)
		syncBoth()
		follower.protocols = offering(subscription(g.orders), "range")
		rebalances("a new subscription, while stable", follower, leader)
	})
}

func TestJoinGroupVotesOnTheProtocol(t *testing.T) {
	compare(t, kmsg.JoinGroup, func(s *session) {
		name := s.groupName("voters")
		var members []*member
		for i, preferences := range [][]string{{"alone", "x", "y"}, {"x", "y"}, {"y", "x"}, {"z", "y"}} {
			m := s.newMember(name, fmt.Sprint("member ", i))
			m.protocols = nil
			for _, p := range preferences {
				m.protocols = append(m.protocols, offering([]byte(m.role+" on "+p), p)...)
			}
			join := m.startJoin()
			if i > 0 {
				s.awaitGroup(name, preparing, i+1)
				rejoinAll(members...)
			}
			m.joined(m.role+" joins", join)
			members = append(members, m)
		}
	})
}

func TestJoinGroupWaitsForAnInvitedMember(t *testing.T) {
	compareFrom(t, kmsg.JoinGroup, 4, func(s *session) {
		g := s.newGroup(stable)
		invited := s.newMember(g.name, "invited", g.orders)
		invited.joined("it is given an id", send(s, invited.join()))
		s.noteGroup("that starts no rebalance", g.name)

		leader := g.leader.on(s.fork())
		first := leader.startJoin()
		s.awaitGroup(g.name, preparing, 2)
		second := g.follower.startJoin()
		ask(s, "it leaves instead of joining", leave(invited))
		leader.joined("which ends the wait", first)
		g.follower.mustJoin(second)
		ask(s, "its id is void", invited.join())
	})
}

func TestJoinGroupReplacesAStaticMemberInEachState(t *testing.T) {
	compareFrom(t, kmsg.JoinGroup, firstStaticJoin, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("a restart")
		before := s.describe(g.name)
		second := s.newMember(g.name, "follower", g.orders).static()
		join := second.startJoin()
		if before.State == string(preparing) || before.State == string(completing) {
			s.await("the first is fenced", func() bool { return call(s, g.follower.heartbeat()).ErrorCode == kerr.FencedInstanceID.Code })
			s.awaitGroup(g.name, preparing, len(before.Members))
			rejoinAll(g.leader.on(s.fork()))
		}
		second.joined("the second process joins", join)
		s.noteGroup("afterwards", g.name)
		ask(s, "the first joins", g.follower.join())
		ask(s, "the first syncs", g.follower.sync())
		ask(s, "the first heartbeats", g.follower.heartbeat())
		ask(s, "the first commits", commit(g.follower, g.orders, committed(0, 6)))
		ask(s, "the first leaves", leave(g.follower))
	}))
}

func TestJoinGroupKeepsThePlanOfAStaticLeader(t *testing.T) {
	compareFrom(t, kmsg.JoinGroup, firstStaticJoin, func(s *session) {
		name, orders := s.groupName("group"), s.topic("orders", 1)
		first := s.newMember(name, "leader", orders).static()
		rejoinAll(first)
		ask(s, "the plan", first.sync(first))

		second := s.newMember(name, "leader", orders).static()
		second.joined("it returns", second.startJoin())
		ask(s, "it has its share", second.sync())
		s.noteGroup("no rebalance", name)

		third := s.newMember(name, "leader").static()
		third.protocols = offering(subscription(orders), "sticky")
		third.joined("it returns with only another protocol", third.startJoin())
		third.protocols = offering(subscription(orders), "sticky", "range")
		third.joined("it returns preferring another protocol", third.startJoin())
	})
}

func TestAStaticMemberReturnsWithOtherTopics(t *testing.T) {
	compareFrom(t, kmsg.JoinGroup, firstStaticJoin, func(s *session) {
		name := s.groupName("group")
		first := s.newMember(name, "leader", topic{name: "orders"}).static()
		rejoinAll(first)
		ask(s, "the plan", first.sync(first))
		returned := call(s, s.newMember(name, "leader", topic{name: "events"}).static().join())
		s.differs("A static member returns with other topics", returned.Generation, 1, 2)
	})
}

func TestJoinGroupFencesAJoinThatIsWaiting(t *testing.T) {
	compareFrom(t, kmsg.JoinGroup, firstStaticJoin, func(s *session) {
		g := s.newGroup(stable)
		first, second := s.newMember(g.name, "twin", g.orders).static(), s.newMember(g.name, "twin", g.orders).static()
		fenced := first.startJoin()
		s.awaitGroup(g.name, preparing, 3)
		join := second.startJoin()
		first.joined("the first", fenced)
		rejoinAll(g.leader, g.follower)
		second.joined("the second", join)
	})
}

func TestJoinGroupLimitsTheSizeOfAGroup(t *testing.T) {
	compare(t, kmsg.JoinGroup, func(s *session) {
		g := s.newGroup(stable)
		var joins []pending[*kmsg.JoinGroupResponse]
		for size := 3; size <= maxGroupSize; size++ {
			joins = append(joins, s.stage().newMember(g.name, "filler", g.orders).startJoin())
			s.awaitGroup(g.name, preparing, size)
		}
		rejoinAll(g.leader, g.follower)
		for _, join := range joins {
			s.requireOK(join.answer("a filler joins").ErrorCode)
		}
		ask(s, "one too many", s.newMember(g.name, "extra", g.orders).join())
		ask(s, "a member is still let in", g.leader.join())
	})
}

func TestGroupsDropMembersThatTimeOut(t *testing.T) {
	const briefMillis = 200
	compareFrom(t, kmsg.JoinGroup, 9, func(s *session) {
		alone := func(label string, edit func(*kmsg.JoinGroupRequest)) *member {
			s.scene = label + ": "
			m := s.newMember(s.groupName(label), "first").static()
			m.joined("it joins", send(s, edited(m.join(), edit)))
			return m
		}
		silent := alone("silent", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = briefMillis })
		s.awaitGroup(silent.group, empty, 0)
		ask(s, "its heartbeat", silent.heartbeat())

		idle := alone("never syncs", func(r *kmsg.JoinGroupRequest) { r.RebalanceTimeoutMillis = briefMillis })
		s.awaitGroup(idle.group, empty, 0)
		ask(s, "its sync", idle.sync())
	})
}

func TestARebalanceGoesOnWithoutThoseWhoMissIt(t *testing.T) {
	const rebalanceMillis = 3000 // long enough for the steps before the one that is to time out
	compareFrom(t, kmsg.JoinGroup, 9, func(s *session) {
		name := s.groupName("group")
		dynamic, static, prompt := s.newMember(name, "dynamic"), s.newMember(name, "static").static(), s.newMember(name, "prompt").static()
		join := func(m *member) pending[*kmsg.JoinGroupResponse] {
			return send(m.session, edited(m.join(), func(r *kmsg.JoinGroupRequest) { r.RebalanceTimeoutMillis = rebalanceMillis }))
		}
		static.mustJoin(join(static))
		dynamic.joined("an id", join(dynamic))
		second := join(dynamic)
		s.awaitGroup(name, preparing, 2)
		static.mustJoin(join(static))
		dynamic.mustJoin(second)

		prompt.joined("it leads, and only the static absentee is kept", join(prompt))
		ask(s, "the dynamic absentee", dynamic.heartbeat())
		ask(s, "the static absentee", static.heartbeat())
	})
}

package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestHeartbeatInEachState(t *testing.T) {
	compare(t, kmsg.Heartbeat, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("heartbeats")
		for _, m := range append(impostors(g), g.leader, g.follower) {
			ask(s, m.role, m.heartbeat())
		}
		ask(s, "a static member without its instance id", edited(g.follower.heartbeat(), func(r *kmsg.HeartbeatRequest) { r.InstanceID = nil }))
		ask(s, "no group id", edited(g.leader.heartbeat(), func(r *kmsg.HeartbeatRequest) { r.Group = "" }))
	}))
}

func TestSyncGroupInEachState(t *testing.T) {
	compare(t, kmsg.SyncGroup, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("syncs")
		for _, m := range impostors(g) {
			ask(s, m.role, m.sync())
		}
		try := func(label string, edit func(*kmsg.SyncGroupRequest)) { ask(s, label, edited(g.leader.sync(), edit)) }
		try("no group id", func(r *kmsg.SyncGroupRequest) { r.Group = "" })
		if s.version >= 5 {
			try("another protocol", func(r *kmsg.SyncGroupRequest) { r.Protocol = new("sticky") })
			try("another protocol type", func(r *kmsg.SyncGroupRequest) { r.ProtocolType = new("connect") })
			try("a null protocol", func(r *kmsg.SyncGroupRequest) { r.Protocol = nil })
			try("a null protocol type", func(r *kmsg.SyncGroupRequest) { r.ProtocolType = nil })
		}

		// A follower's plan counts for nothing, and nor does a share for a stranger.
		early := send(s.fork(), g.follower.sync(g.follower))
		ask(s, "the leader, whose plan leaves the follower out", g.leader.sync(g.leader, &member{id: "unknown"}))
		early.answer("the follower")
		ask(s, "the leader, with a second plan", g.leader.sync(g.follower))
		s.noteGroup("afterwards", g.name)
	}))
}

func TestSyncGroupIsCutShortByARebalance(t *testing.T) {
	compare(t, kmsg.SyncGroup, func(s *session) {
		g := s.newGroup(completing)
		waiting := send(s.fork(), g.follower.sync())
		ask(s, "the leader leaves", leave(g.leader))
		waiting.answer("the follower's sync")
		rejoinAll(g.follower.on(s))
	})
}

func TestLeaveGroupInEachState(t *testing.T) {
	compare(t, kmsg.LeaveGroup, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("one by one")
		as := func(id string, instance *string) *member { return &member{group: g.name, id: id, instance: instance} }
		ask(s, "an unknown member", leave(as("unknown", nil)))
		ask(s, "no member id", leave(as("", nil)))
		ask(s, "an unknown instance", leave(as("", new("unknown"))))
		ask(s, "an instance under an old id", leave(as("unknown", g.follower.instance)))
		ask(s, "no group id", leave(&member{id: g.leader.id}))
		ask(s, "nobody", &kmsg.LeaveGroupRequest{Group: g.name})
		s.noteGroup("after those", g.name)
		ask(s, "the leader", leave(g.leader))
		ask(s, "the leader again", leave(g.leader))
		s.noteGroup("without the leader", g.name)
		ask(s, "the follower", leave(g.follower))
		s.noteGroup("without either", g.name)

		g = fresh("together")
		ask(s, "one twice, a stranger and an instance", leave(g.leader, g.leader, as("unknown", nil), as("", g.follower.instance)))
		s.noteGroup("afterwards", g.name)
	}))
}

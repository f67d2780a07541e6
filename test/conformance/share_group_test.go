package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestShareGroupHeartbeatOfAMember(t *testing.T) {
	compare(t, kmsg.ShareGroupHeartbeat, func(s *session) {
		jobs, more := s.topic("jobs", 2), s.topic("more", 1)
		w := s.newWorker(s.groupName("g"), "a", jobs)
		w.beat("join", w.fullHeartbeat())
		first := w.epoch
		w.awaitPartitions(2)
		w.beat("nothing has changed", w.shortHeartbeat())
		s.note("the interval", call(s, w.shortHeartbeat()).HeartbeatIntervalMillis)
		w.beat("the same topics", w.fullHeartbeat())
		w.beat("a rack", edited(w.shortHeartbeat(), func(r *shareHeartbeat) { r.RackID = new("north") }))
		w.beat("a later epoch", edited(w.shortHeartbeat(), func(r *shareHeartbeat) { r.MemberEpoch++ }))
		w.beat("join again", edited(w.fullHeartbeat(), func(r *shareHeartbeat) { r.MemberEpoch = 0 }))

		previous := w.epoch
		other := s.newWorker(w.group, "b", s.missingTopic())
		other.beat("join for a topic that does not exist", other.fullHeartbeat())
		other.awaitPartitions(0)
		w.awaitPartitions(2)
		w.beat("the previous epoch", edited(w.fullHeartbeat(), func(r *shareHeartbeat) { r.MemberEpoch = previous }))
		w.beat("the epoch before that", edited(w.fullHeartbeat(), func(r *shareHeartbeat) { r.MemberEpoch = first }))

		w.topics = []string{more.name}
		w.beat("other topics", w.fullHeartbeat())
		w.awaitPartitions(1)
		w.beat("no topics", edited(w.shortHeartbeat(), func(r *shareHeartbeat) { r.SubscribedTopicNames = []string{} }))
		gone := w.shortHeartbeat()
		w.beat("leave", w.leaving())
		w.beat("leave again", w.leaving())
		w.beat("after leaving", gone)
	})
}

func TestAShareGroupsFirstEpoch(t *testing.T) {
	compare(t, kmsg.ShareGroupHeartbeat, func(s *session) {
		for _, label := range []string{"a new group", "in the place of a deleted one"} {
			// With no partitions to initialize, the epochs do not depend on timing.
			w := s.newWorker(s.groupName("g"), "a", s.missingTopic())
			w.awaitPartitions(0)
			s.note(label, w.epoch)
			w.mustBeat(w.leaving())
			s.note(label+", once it is empty", s.describeWorkers(w.group).GroupEpoch)
			s.requireOK(call(s.stage(), &kmsg.DeleteGroupsRequest{Groups: []string{w.group}}).Groups[0].ErrorCode)
		}
	})
}

func TestShareGroupHeartbeatRefusals(t *testing.T) {
	compare(t, kmsg.ShareGroupHeartbeat, func(s *session) {
		jobs := s.topic("jobs", 1)
		w := s.newWorker(s.groupName("g"), "a", jobs)
		for _, c := range []struct {
			label string
			edit  func(*shareHeartbeat)
		}{
			{"no group id", func(r *shareHeartbeat) { r.GroupID = "" }},
			{"a blank group id", func(r *shareHeartbeat) { r.GroupID = " " }},
			{"no member id", func(r *shareHeartbeat) { r.MemberID = "" }},
			{"a blank member id", func(r *shareHeartbeat) { r.MemberID = " " }},
			{"a long member id", func(r *shareHeartbeat) { r.MemberID = strings.Repeat("m", 37) }},
			{"an empty rack", func(r *shareHeartbeat) { r.RackID = new("") }},
			{"null topics", func(r *shareHeartbeat) { r.SubscribedTopicNames = nil }},
			{"no topics", func(r *shareHeartbeat) { r.SubscribedTopicNames = []string{} }},
			{"epoch -2", func(r *shareHeartbeat) { r.MemberEpoch = -2 }},
			{"leaving no group", func(r *shareHeartbeat) { r.MemberEpoch = -1 }},
			{"an epoch in no group", func(r *shareHeartbeat) { r.MemberEpoch = 1 }},
			{"a classic group", func(r *shareHeartbeat) { r.GroupID = s.groupIn(stable, "classic", jobs, jobs).name }},
			{"an empty classic group", func(r *shareHeartbeat) { r.GroupID = s.groupIn(empty, "emptied", jobs, jobs).name }},
			{"a consumer group", func(r *shareHeartbeat) {
				c := s.newConsumer(s.groupName("consumers"), "c", jobs)
				c.mustBeat(c.fullHeartbeat())
				r.GroupID = c.group
			}},
		} {
			w.beat(c.label, edited(w.fullHeartbeat(), c.edit))
		}

		for i := range maxGroupSize {
			m := s.newWorker(w.group, strings.Repeat(fmt.Sprint(i), 36), jobs)
			m.mustBeat(m.fullHeartbeat())
		}
		w.beat("a full group", w.fullHeartbeat())
	})
}

func TestShareGroupHeartbeatSharesPartitionsEvenly(t *testing.T) {
	compare(t, kmsg.ShareGroupHeartbeat, func(s *session) {
		jobs := s.topic("jobs", 3)
		workers := []*worker{s.newWorker(s.groupName("g"), "0", jobs).awaitPartitions(3)}
		for len(workers) < maxGroupSize {
			workers = append(workers, s.newWorker(workers[0].group, fmt.Sprint(len(workers)), jobs))
			var shares []int
			s.await("all have the group's epoch", func() bool {
				shares = nil
				for _, w := range slices.Backward(workers) {
					w.mustBeat(w.fullHeartbeat())
					shares = append(shares, w.partitions)
				}
				epoch := s.describeWorkers(workers[0].group).GroupEpoch
				return !slices.ContainsFunc(workers, func(w *worker) bool { return w.epoch != epoch })
			})
			slices.Sort(shares)
			s.note("the sizes of the shares", fmt.Sprint(shares))
		}
	})
}

func TestShareGroupDescribeInEachState(t *testing.T) {
	compare(t, kmsg.ShareGroupDescribe, func(s *session) {
		describe := func(label string, operations bool, groups ...string) {
			resp := call(s, &kmsg.ShareGroupDescribeRequest{GroupIDs: groups, IncludeAuthorizedOperations: operations})
			for i := range resp.Groups {
				relativeEpochs(&resp.Groups[i])
			}
			s.record(label, resp)
		}
		eachShareGroupState(func(s *session, g *workerGroup) {
			describe("alone", false, g.name)
			describe("twice, with another and with authorized operations", true, g.name, s.groupName("other"), g.name)
		})(s)
		orders := s.topic("orders", 1)
		describe("no groups", false)
		describe("the empty id", false, "")
		describe("a classic group", false, s.groupIn(stable, "classic", orders, orders).name)

		w := s.newWorker(s.groupName("racks"), "a", orders)
		w.mustBeat(edited(w.fullHeartbeat(), func(r *shareHeartbeat) { r.RackID = new("north") }))
		w.awaitPartitions(1)
		describe("a rack", false, w.group)
	})
}

func TestOtherKindsOfRequestOnAShareGroup(t *testing.T) {
	compare(t, kmsg.ShareGroupDescribe, eachShareGroupState(func(s *session, g *workerGroup) {
		stranger, first := s.newMember(g.name, "stranger", g.jobs), s.newMember(g.name, "first", g.jobs)
		first.id, first.generation = g.first.id, g.first.epoch
		for _, m := range []*member{stranger, first} {
			ask(s, m.role+" joins", m.join())
			ask(s, m.role+" syncs", m.sync())
			ask(s, m.role+" sends a heartbeat", m.heartbeat())
			ask(s, m.role+" commits", commit(m, g.jobs, committed(0, 1)))
			ask(s, m.role+" leaves", leave(m))
		}
		ask(s, "fetch offsets", fetchOffsets(g.name, partitionsOf(g.jobs, 0)))
		ask(s, "fetch all offsets", fetchOffsets(g.name))
		ask(s, "delete offsets", deleteOffsets(g.name, partitionsOf(g.jobs, 0)))
		ask(s, "describe as classic", &kmsg.DescribeGroupsRequest{Groups: []string{g.name}})
		ask(s, "describe as consumers", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.name}})
		ask(s, "join as a consumer", s.newConsumer(g.name, "c", g.jobs).fullHeartbeat())
		s.noteWorkers("afterwards", g.name)
	}))
}

func TestListGroupsOfShareGroups(t *testing.T) {
	compareFrom(t, kmsg.ListGroups, 4, func(s *session) {
		s.awaitAllGroups()
		eachShareGroupState(func(*session, *workerGroup) {})(s)
		for _, filter := range []struct{ states, types []string }{
			{}, {states: []string{"Empty"}}, {types: []string{"classic", "consumer"}}, {types: []string{"Share"}, states: []string{"stable"}},
		} {
			resp := call(s, &kmsg.ListGroupsRequest{StatesFilter: filter.states, TypesFilter: filter.types})
			resp.Groups = onlyOwn(s, resp.Groups, func(g kmsg.ListGroupsResponseGroup) string { return g.Group })
			s.record(fmt.Sprintf("%q", filter), resp)
		}
	})
}

func TestDeleteGroupsOfAShareGroup(t *testing.T) {
	compareFrom(t, kmsg.DeleteGroups, 2, eachShareGroupState(func(s *session, g *workerGroup) {
		ask(s, "delete", &kmsg.DeleteGroupsRequest{Groups: []string{g.name}})
		s.noteWorkers("afterwards", g.name)
		s.noteStarts("afterwards", g.name, g.jobs)
	}))
}

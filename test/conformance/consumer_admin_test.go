package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestConsumerGroupDescribeInEachState(t *testing.T) {
	compare(t, kmsg.ConsumerGroupDescribe, func(s *session) {
		eachConsumerGroupState(func(s *session, g *consumerGroup) {
			ask(s, "alone", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.name}})
			ask(s, "twice, with another and with authorized operations", &kmsg.ConsumerGroupDescribeRequest{
				Groups: []string{g.name, s.groupName("other"), g.name}, IncludeAuthorizedOperations: true,
			})
		})(s)
		s.scene = ""
		orders := s.topic("more-orders", 2)
		ask(s, "no groups", &kmsg.ConsumerGroupDescribeRequest{})
		ask(s, "the empty id", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{""}})
		ask(s, "a classic group", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{s.groupIn(stable, "classic", orders, orders).name}})

		c := s.newConsumer(s.groupName("racks"), "a", orders)
		c.mustBeat(edited(c.fullHeartbeat(), func(r *consumerHeartbeat) { r.RackID, r.ServerAssignor = new("north"), nil }))
		c.awaitTarget(2)
		ask(s, "a rack, and the default assignor", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{c.group}})
	})
}

func TestDescribeGroupsOfAConsumerGroup(t *testing.T) {
	compareFrom(t, kmsg.DescribeGroups, 5, eachConsumerGroupState(func(s *session, g *consumerGroup) {
		ask(s, "describe", &kmsg.DescribeGroupsRequest{Groups: []string{g.name}})
	}))
}

func TestListGroupsOfConsumerGroups(t *testing.T) {
	compareFrom(t, kmsg.ListGroups, 3, func(s *session) {
		s.awaitAllGroups()
		eachConsumerGroupState(func(*session, *consumerGroup) {})(s)
		s.scene = ""
		for _, filter := range []struct{ states, types []string }{
			{},
			{states: []string{"reconciling", "Assigning"}},
			{types: []string{"classic"}},
			{types: []string{"Consumer"}, states: []string{"Stable", "Empty"}},
		} {
			resp := call(s, &kmsg.ListGroupsRequest{StatesFilter: filter.states, TypesFilter: filter.types})
			resp.Groups = onlyOwn(s, resp.Groups, func(g kmsg.ListGroupsResponseGroup) string { return g.Group })
			s.record(fmt.Sprintf("%q", filter), resp)
		}
	})
}

func TestDeleteGroupsOfAConsumerGroup(t *testing.T) {
	compareFrom(t, kmsg.DeleteGroups, 2, eachConsumerGroupState(func(s *session, g *consumerGroup) {
		ask(s, "delete", &kmsg.DeleteGroupsRequest{Groups: []string{g.name}})
		s.noteGroup("afterwards", g.name)
		s.noteConsumers("afterwards", g.name)
	}))
}

func TestLeaveGroupRemovesConsumers(t *testing.T) {
	compareFrom(t, kmsg.LeaveGroup, 2, eachConsumerGroupState(func(s *session, g *consumerGroup) {
		named := func(id string, instance *string) *member { return &member{group: g.name, id: id, instance: instance} }
		ask(s, "strangers", leave(named("unknown", nil), named("", new("unknown")), named("unknown", g.second.instance)))
		ask(s, "by instance id", leave(named("", g.second.instance)))
		s.note("members after that", len(s.describeConsumers(g.name).Members))
		ask(s, "by member id", leave(named(g.first.id, nil)))
		s.note("members afterwards", len(s.describeConsumers(g.name).Members))
		ask(s, "its heartbeat", g.first.shortHeartbeat())
	}))
}

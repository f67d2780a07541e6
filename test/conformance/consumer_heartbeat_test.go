package conformance

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type consumerHeartbeat = kmsg.ConsumerGroupHeartbeatRequest

func TestConsumersHandPartitionsOver(t *testing.T) {
	compare(t, kmsg.ConsumerGroupHeartbeat, func(s *session) {
		orders, group := s.topic("orders", 4), s.groupName("group")
		a, b := s.newConsumer(group, "a", orders), s.newConsumer(group, "b", orders)
		joined := a.follow(call(s, a.fullHeartbeat()))
		s.differs("A member's first partitions", len(a.owned) > 0, true, false)
		s.differs("A member's first partitions", joined.HeartbeatIntervalMillis, 5000, 100)
		a.awaitTarget(4)
		a.beat("nothing is new", a.shortHeartbeat())
		a.beat("a says everything again", a.fullHeartbeat())
		s.noteConsumers("with one member", group)

		b.change("b joins", b.fullHeartbeat())
		b.awaitTarget(0)
		s.noteConsumers("with a new target", group)
		all := a.confirmation()
		a.beat("a is told to give two up", a.shortHeartbeat())
		s.noteConsumers("while it does", group)
		a.beat("a says nothing of them", a.shortHeartbeat())
		a.beat("a still has them", all)
		b.beatWhileOthersRelease("b waits")
		confirmation := a.confirmation()
		a.beat("a has given them up", confirmation)
		repeated := call(s, confirmation)
		s.differs("A member missed the reply that raised its epoch", repeated.Assignment != nil, false, true)
		repeated.Assignment = nil
		s.record("a missed that answer", repeated)
		b.beat("b gets them", b.shortHeartbeat())
		s.noteConsumers("with two members", group)

		ask(s, "the previous epoch, with too much", all)
		ask(s, "the previous epoch, with no list", edited(all, func(r *consumerHeartbeat) { r.Topics = nil }))
		ask(s, "a later epoch", edited(a.confirmation(), func(r *consumerHeartbeat) { r.MemberEpoch++ }))
		ask(s, "an unknown member", edited(a.confirmation(), func(r *consumerHeartbeat) { r.MemberID = "unknown" }))
		a.generation, a.owned = 0, a.owned[:0]
		a.beat("a joins again", a.fullHeartbeat())

		ask(s, "b leaves", b.leaving(-1))
		ask(s, "b leaves again", b.leaving(-1))
		a.awaitTarget(4)
		s.noteConsumers("without b", group)
		ask(s, "a leaves", a.leaving(-1))
		s.noteConsumers("with nobody", group)
	})
}

func TestInvalidConsumerHeartbeats(t *testing.T) {
	compare(t, kmsg.ConsumerGroupHeartbeat, func(s *session) {
		orders := s.topic("orders", 1)
		for _, try := range []struct {
			label string
			edit  func(*consumerHeartbeat)
		}{
			{"no group id", func(r *consumerHeartbeat) { r.Group = "" }},
			{"a blank group id", func(r *consumerHeartbeat) { r.Group = " " }},
			{"no member id", func(r *consumerHeartbeat) { r.MemberID = "" }},
			{"no member id after the join", func(r *consumerHeartbeat) { r.MemberID, r.MemberEpoch = "", 1 }},
			{"an empty instance id", func(r *consumerHeartbeat) { r.InstanceID = new("") }},
			{"an empty rack", func(r *consumerHeartbeat) { r.RackID = new("") }},
			{"no rebalance timeout", func(r *consumerHeartbeat) { r.RebalanceTimeoutMillis = -1 }},
			{"a rebalance timeout of zero", func(r *consumerHeartbeat) { r.RebalanceTimeoutMillis = 0 }},
			{"no subscription", func(r *consumerHeartbeat) { r.SubscribedTopicNames = nil }},
			{"an empty subscription", func(r *consumerHeartbeat) { r.SubscribedTopicNames = []string{} }},
			{"an invalid topic", func(r *consumerHeartbeat) { r.SubscribedTopicNames = []string{"", "a b"} }},
			{"an invalid pattern", func(r *consumerHeartbeat) { r.SubscribedTopicRegex = new("[") }},
			{"no list of partitions", func(r *consumerHeartbeat) { r.Topics = nil }},
			{"partitions", func(r *consumerHeartbeat) {
				r.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{{TopicID: orders.id, Partitions: []int32{0}}}
			}},
			{"an unknown assignor", func(r *consumerHeartbeat) { r.ServerAssignor = new("unknown") }},
			{"an empty assignor", func(r *consumerHeartbeat) { r.ServerAssignor = new("") }},
			{"an epoch in a missing group", func(r *consumerHeartbeat) { r.MemberEpoch = 1 }},
			{"leaving a missing group", func(r *consumerHeartbeat) { r.MemberEpoch = -1 }},
			{"a static leave without an instance id", func(r *consumerHeartbeat) { r.MemberEpoch = -2 }},
			{"an epoch below that", func(r *consumerHeartbeat) { r.MemberEpoch = -3 }},
		} {
			c := s.newConsumer(s.groupName(try.label), "a", orders)
			c.change(try.label, edited(c.fullHeartbeat(), try.edit))
		}

		group := s.groupName("full")
		for i := range maxGroupSize + 1 {
			c := s.newConsumer(group, fmt.Sprint("member ", i), orders)
			c.change(c.role+" joins", c.fullHeartbeat())
		}
	})
}

func TestWhatRaisesAConsumerGroupsEpoch(t *testing.T) {
	compare(t, kmsg.ConsumerGroupHeartbeat, func(s *session) {
		orders, events := s.topic("orders", 1), s.topic("events", 1)
		c := s.newConsumer(s.groupName("group"), "a", orders, events)
		c.mustBeat(c.fullHeartbeat())
		c.awaitTarget(2)
		rise := func(label string, partitions int, edit func(*consumerHeartbeat)) int32 {
			before := c.generation
			c.change(label, edited(c.shortHeartbeat(), edit))
			c.awaitTarget(partitions)
			return c.generation - before
		}
		try := func(label string, partitions int, edit func(*consumerHeartbeat)) {
			s.note(label+": the rise", rise(label, partitions, edit))
		}
		try("the rebalance timeout", 2, func(r *consumerHeartbeat) { r.RebalanceTimeoutMillis = longMillis + 1 })
		try("topics in another order", 2, func(r *consumerHeartbeat) { r.SubscribedTopicNames = []string{events.name, orders.name, events.name} })
		try("fewer topics", 1, func(r *consumerHeartbeat) { r.SubscribedTopicNames = []string{orders.name} })
		try("a missing topic", 1, func(r *consumerHeartbeat) { r.SubscribedTopicNames = []string{orders.name, s.name("later")} })
		before := c.generation
		later := s.topic("later", 2)
		c.awaitTarget(3)
		s.requireOK(call(s.stage(), deleteTopics(later.name)).Topics[0].ErrorCode)
		c.awaitTarget(1)
		s.note("its creation and deletion: the rise", c.generation-before)
		try("the assignor", 1, func(r *consumerHeartbeat) { r.ServerAssignor = new("uniform") })
		s.differs("A member changes its rack", rise("the rack", 1, func(r *consumerHeartbeat) { r.RackID = new("north") }), 0, 1)
	})
}

func TestConsumersSubscribeByPattern(t *testing.T) {
	compareFrom(t, kmsg.ConsumerGroupHeartbeat, 1, func(s *session) {
		s.topic("orders-eu", 1)
		s.topic("orders-eu-old", 1)
		events := s.topic("events", 1)
		s.settle()
		c := s.newConsumer(s.groupName("group"), "a")
		c.topics, c.pattern = nil, new(regexp.QuoteMeta(s.prefix)+"orders-..")
		c.change("a pattern alone", c.fullHeartbeat())
		c.awaitTarget(1)
		s.noteConsumers("it matches whole names", c.group)
		c.change("a name as well", edited(c.shortHeartbeat(), func(r *consumerHeartbeat) { r.SubscribedTopicNames = []string{events.name} }))
		c.awaitTarget(2)
		s.noteConsumers("with both", c.group)
		ask(s, "a pattern that is not RE2", edited(c.shortHeartbeat(), func(r *consumerHeartbeat) { r.SubscribedTopicRegex = new("(?!a)") }))
		c.change("no pattern", edited(c.shortHeartbeat(), func(r *consumerHeartbeat) { r.SubscribedTopicRegex = new("") }))
		c.awaitTarget(1)
		s.noteConsumers("with the name", c.group)
	})
}

func TestStaticConsumers(t *testing.T) {
	compare(t, kmsg.ConsumerGroupHeartbeat, func(s *session) {
		g := s.consumerGroupIn(stable, s.topic("orders", 4), s.topic("events", 1))
		old, next := g.second, s.newConsumer(g.name, "successor", g.orders)
		next.instance = old.instance
		ask(s, "the instance id is in use", next.fullHeartbeat())
		ask(s, "an unknown instance id", edited(old.shortHeartbeat(), func(r *consumerHeartbeat) { r.InstanceID = new("unknown") }))
		ask(s, "another's instance id", edited(old.shortHeartbeat(), func(r *consumerHeartbeat) { r.InstanceID = g.first.instance }))
		ask(s, "it leaves for a while", old.leaving(-2))
		s.noteConsumers("while it is away", g.name)
		ask(s, "its heartbeat meanwhile", old.confirmation())
		next.beat("its successor joins", next.fullHeartbeat())
		s.noteConsumers("with its successor", g.name)
		ask(s, "its heartbeat afterwards", old.fullHeartbeat())
		ask(s, "it leaves again", old.leaving(-2))

		next.generation, next.owned = 0, next.owned[:0]
		s.codesDiffer("A static member repeats its join", call(s, next.fullHeartbeat()).ErrorCode, kerr.UnreleasedInstanceID, nil)
		ask(s, "its successor leaves for good", next.leaving(-1))
		g.first.awaitTarget(4)
		s.noteConsumers("without it", g.name)

		g.first.generation, g.first.owned, g.first.instance = 0, next.owned, new("another")
		s.codesDiffer("A member changes its instance id", call(s, g.first.fullHeartbeat()).ErrorCode, nil, kerr.InvalidRequest)
	})
}

package conformance

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A consumer is a member of a consumer group (KIP-848). Its generation is its member epoch.
type consumer struct {
	*member
	topics  []string
	pattern *string
	// owned is what it was last told to consume. It is never nil.
	owned []kmsg.ConsumerGroupHeartbeatRequestTopic
}

// newConsumer returns a consumer that has not joined. Its member id is its role.
func (s *session) newConsumer(group, role string, topics ...topic) *consumer {
	c := &consumer{member: s.newMember(group, role), topics: []string{}, owned: []kmsg.ConsumerGroupHeartbeatRequestTopic{}}
	c.id, c.generation = role, 0
	s.alias(c.id, role)
	for _, t := range topics {
		c.topics = append(c.topics, t.name)
	}
	return c
}

// shortHeartbeat says that nothing has changed.
func (c *consumer) shortHeartbeat() *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{Group: c.group, MemberID: c.id, MemberEpoch: c.generation, RebalanceTimeoutMillis: -1}
}

// confirmation says what the consumer owns.
func (c *consumer) confirmation() *kmsg.ConsumerGroupHeartbeatRequest {
	return edited(c.shortHeartbeat(), func(r *kmsg.ConsumerGroupHeartbeatRequest) { r.Topics = c.owned })
}

// fullHeartbeat leaves nothing out, and at epoch 0 is a join. It names range, whose plans are the
// same on both brokers.
func (c *consumer) fullHeartbeat() *kmsg.ConsumerGroupHeartbeatRequest {
	return edited(c.confirmation(), func(r *kmsg.ConsumerGroupHeartbeatRequest) {
		r.InstanceID, r.ServerAssignor, r.RebalanceTimeoutMillis = c.instance, new("range"), longMillis
		r.SubscribedTopicNames, r.SubscribedTopicRegex = c.topics, c.pattern
	})
}

func (c *consumer) leaving(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	return edited(c.shortHeartbeat(), func(r *kmsg.ConsumerGroupHeartbeatRequest) { r.MemberEpoch, r.InstanceID = epoch, c.instance })
}

// follow takes the epoch and the partitions that a response gives.
func (c *consumer) follow(resp *kmsg.ConsumerGroupHeartbeatResponse) *kmsg.ConsumerGroupHeartbeatResponse {
	if resp.ErrorCode != 0 {
		return resp
	}
	c.id, c.generation = *resp.MemberID, resp.MemberEpoch
	if resp.Assignment != nil {
		c.owned = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range resp.Assignment.Topics {
			c.owned = append(c.owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
	}
	return resp
}

// beat sends a heartbeat, and records and follows its answer.
func (c *consumer) beat(label string, req *kmsg.ConsumerGroupHeartbeatRequest) {
	c.t.Helper()
	c.follow(ask(c.session, label, req))
}

// beatWhileOthersRelease is beat for a consumer whose partitions others still own.
func (c *consumer) beatWhileOthersRelease(label string) {
	c.t.Helper()
	resp := c.follow(call(c.session, c.shortHeartbeat()))
	c.differs("A member waits for others to give up its partitions", resp.HeartbeatIntervalMillis, 5000, 50)
	resp.HeartbeatIntervalMillis = 0
	c.record(label, resp)
}

// change is beat for a request that may begin an assignment. It leaves out what depends on how
// soon that ends.
func (c *consumer) change(label string, req *kmsg.ConsumerGroupHeartbeatRequest) {
	c.t.Helper()
	resp := c.follow(call(c.session, req))
	resp.MemberEpoch, resp.HeartbeatIntervalMillis, resp.Assignment = 0, 0, nil
	c.record(label, resp)
}

// mustBeat sends a heartbeat that sets the scene.
func (c *consumer) mustBeat(req *kmsg.ConsumerGroupHeartbeatRequest) {
	c.t.Helper()
	c.requireOK(c.follow(call(c.stage(), req)).ErrorCode)
}

// awaitTarget sends heartbeats until the consumer has the group's epoch, and so many partitions.
func (c *consumer) awaitTarget(partitions int) {
	c.t.Helper()
	c.await(c.role+" has its target", func() bool {
		c.mustBeat(c.confirmation())
		owned := 0
		for _, t := range c.owned {
			owned += len(t.Partitions)
		}
		return owned == partitions && c.generation == c.describeConsumers(c.group).Epoch
	})
}

func (s *session) describeConsumers(group string) kmsg.ConsumerGroupDescribeResponseGroup {
	s.t.Helper()
	return call(s.stage(), &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}).Groups[0]
}

// noteConsumers records a consumer group's description.
func (s *session) noteConsumers(label, group string) {
	s.t.Helper()
	s.note(label, s.describeConsumers(group))
}

// revoking is the state of a consumer group whose first member has been told to give partitions up.
const revoking groupState = "revoking"

var consumerGroupStates = []groupState{stable, revoking, empty}

// A consumerGroup is one in a scene. Its members subscribe to the four partitions of orders and not
// to events, and it has an offset in each topic.
type consumerGroup struct {
	name           string
	orders, events topic
	// Both members are static. In the end first has partitions 0 and 1.
	first, second *consumer
	// firstEpoch is the one at which first had all four.
	firstEpoch int32
}

// eachConsumerGroupState returns a script that runs try on a new group in each state.
func eachConsumerGroupState(try func(*session, *consumerGroup)) script {
	return func(s *session) {
		orders, events := s.topic("orders", 4), s.topic("events", 1)
		for _, state := range consumerGroupStates {
			s.scene = string(state) + ": "
			try(s, s.consumerGroupIn(state, orders, events))
		}
	}
}

func (s *session) consumerGroupIn(state groupState, orders, events topic) *consumerGroup {
	s.t.Helper()
	g := &consumerGroup{name: s.groupName(string(state)), orders: orders, events: events}
	for _, t := range []topic{orders, events} {
		s.requireOK(call(s.stage(), commit(s.newMember(g.name, ""), t, committed(0, 5))).Topics[0].Partitions[0].ErrorCode)
	}
	g.first, g.second = s.newConsumer(g.name, "first", orders), s.newConsumer(g.name, "second", orders)
	g.first.static()
	g.second.static()
	g.first.mustBeat(g.first.fullHeartbeat())
	g.first.awaitTarget(4)
	g.firstEpoch = g.first.generation
	g.second.mustBeat(g.second.fullHeartbeat())
	g.second.awaitTarget(0)
	g.first.mustBeat(g.first.shortHeartbeat())
	if state == revoking {
		return g
	}
	g.first.awaitTarget(2)
	g.second.awaitTarget(2)
	if state == empty {
		for _, c := range []*consumer{g.first, g.second} {
			s.requireOK(call(s.stage(), c.leaving(-1)).ErrorCode)
		}
	}
	return g
}

// committers returns the group's members, and callers with one part of their identity wrong.
func (g *consumerGroup) committers() []*member {
	as := func(role string, edit func(*member)) *member {
		return edited(edited(new(*g.first.member), edit), func(m *member) { m.role = role })
	}
	return slices.Concat([]*member{g.first.member, g.second.member}, []*member{
		as("an unknown member", func(m *member) { m.id = "unknown" }),
		as("no member id", func(m *member) { m.id = "" }),
		as("the epoch at which it had all", func(m *member) { m.generation = g.firstEpoch }),
		as("an epoch before that", func(m *member) { m.generation = g.firstEpoch - 1 }),
		as("a later epoch", func(m *member) { m.generation += 5 }),
		as("no epoch", func(m *member) { m.generation = -1 }),
		as("no instance id", func(m *member) { m.instance = nil }),
		as("another's instance id", func(m *member) { m.instance = g.second.instance }),
		as("a consumer that has not joined", func(m *member) { m.id, m.instance, m.generation = "", nil, -1 }),
	})
}

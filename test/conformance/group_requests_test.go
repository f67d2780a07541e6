package conformance

import "github.com/twmb/franz-go/pkg/kmsg"

// Each function here builds a valid request that suits every version.

func findCoordinator(keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorKey: keys[0], CoordinatorKeys: keys}
}

func (m *member) join() *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, ProtocolType: "consumer", Protocols: m.protocols,
		SessionTimeoutMillis: longMillis, RebalanceTimeoutMillis: longMillis,
	}
}

// sync carries a plan that gives each of the members its role's name.
func (m *member) sync(plan ...*member) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		ProtocolType: new("consumer"), Protocol: new("range"),
	}
	for _, to := range plan {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
			MemberID: to.id, MemberAssignment: []byte("the share of the " + to.role),
		})
	}
	return req
}

func (m *member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
}

// leave names only the first member before version 3.
func leave(members ...*member) *kmsg.LeaveGroupRequest {
	req := &kmsg.LeaveGroupRequest{Group: members[0].group, MemberID: members[0].id}
	for _, m := range members {
		req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: m.id, InstanceID: m.instance})
	}
	return req
}

func commit(m *member, t topic, offsets ...kmsg.OffsetCommitRequestTopicPartition) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: offsets}},
	}
}

func committed(partition int32, offset int64) kmsg.OffsetCommitRequestTopicPartition {
	return kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: offset, Metadata: new("a note")}
}

func partitionsOf(t topic, partitions ...int32) kmsg.OffsetFetchRequestGroupTopic {
	return kmsg.OffsetFetchRequestGroupTopic{Topic: t.name, TopicID: t.id, Partitions: partitions}
}

// fetchOffsets asks for all of a group's offsets if topics is nil.
func fetchOffsets(group string, topics ...kmsg.OffsetFetchRequestGroupTopic) *kmsg.OffsetFetchRequest {
	req := &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1, Topics: topics}}}
	if topics != nil {
		req.Topics = []kmsg.OffsetFetchRequestTopic{}
	}
	for _, t := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	return req
}

func deleteOffsets(group string, topics ...kmsg.OffsetFetchRequestGroupTopic) *kmsg.OffsetDeleteRequest {
	req := &kmsg.OffsetDeleteRequest{Group: group}
	for _, t := range topics {
		item := kmsg.OffsetDeleteRequestTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			item.Partitions = append(item.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: p})
		}
		req.Topics = append(req.Topics, item)
	}
	return req
}

// impostors returns a group's members with one part of their identity wrong.
func impostors(g *group) []*member {
	as := func(role string, m *member, edit func(*member)) *member {
		return edited(edited(new(*m), edit), func(m *member) { m.role = role })
	}
	return []*member{
		as("an unknown member", g.leader, func(m *member) { m.id = "unknown" }),
		as("no member id", g.leader, func(m *member) { m.id = "" }),
		as("an earlier generation", g.leader, func(m *member) { m.generation-- }),
		as("a later generation", g.leader, func(m *member) { m.generation += 5 }),
		as("no generation", g.leader, func(m *member) { m.generation = -1 }),
		as("an unknown instance", g.leader, func(m *member) { m.instance, m.generation = new("unknown"), 0 }),
		as("another's instance", g.leader, func(m *member) { m.instance, m.generation = g.follower.instance, 0 }),
		as("an instance under an old id", g.follower, func(m *member) { m.id = "unknown" }),
	}
}

package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func reassign(t topic, partition int32, replicas []int32) *kmsg.AlterPartitionAssignmentsRequest {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}},
	}}
	return req
}

func fixedCount(r *kmsg.AlterPartitionAssignmentsRequest) { r.AllowReplicationFactorChange = false }

// The types of election.
const preferredElection, uncleanElection = 0, 1

func TestAlterPartitionReassignments(t *testing.T) {
	compare(t, kmsg.AlterPartitionAssignments, func(s *session) {
		orders := s.topic("orders", 1)
		ask(s, "to where it is", reassign(orders, 0, []int32{1}))
		ask(s, "to where it is, with the count fixed", edited(reassign(orders, 0, []int32{1}), fixedCount))
		ask(s, "to an unknown broker", reassign(orders, 0, []int32{2}))
		ask(s, "to more brokers, with the count fixed", edited(reassign(orders, 0, []int32{1, 2}), fixedCount))
		ask(s, "to a negative broker", reassign(orders, 0, []int32{-1}))
		ask(s, "to a broker twice", reassign(orders, 0, []int32{1, 1}))
		ask(s, "to no broker", reassign(orders, 0, []int32{}))
		ask(s, "cancel nothing", reassign(orders, 0, nil))
		ask(s, "a missing partition", reassign(orders, 1, []int32{1}))
		ask(s, "a missing topic", reassign(s.missingTopic(), 0, []int32{1}))
		ask(s, "cancel for a missing topic", reassign(s.missingTopic(), 0, nil))
		ask(s, "no topics", kmsg.NewPtrAlterPartitionAssignmentsRequest())
		s.noteTopics("the topic", orders.name)
	})
}

func TestListPartitionReassignments(t *testing.T) {
	compare(t, kmsg.ListPartitionReassignments, func(s *session) {
		list := func(topics []kmsg.ListPartitionReassignmentsRequestTopic) *kmsg.ListPartitionReassignmentsRequest {
			return &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: patienceMillis, Topics: topics}
		}
		ask(s, "all", list(nil))
		ask(s, "none", list([]kmsg.ListPartitionReassignmentsRequestTopic{}))
		ask(s, "settled and missing partitions", list([]kmsg.ListPartitionReassignmentsRequestTopic{
			{Topic: s.topic("orders", 1).name, Partitions: []int32{0, 1}},
			{Topic: s.missingTopic().name, Partitions: []int32{0}},
		}))
	})
}

func TestElectLeaders(t *testing.T) {
	compare(t, kmsg.ElectLeaders, func(s *session) {
		orders := s.topic("orders", 2)
		for _, kind := range []int8{preferredElection, uncleanElection, 9} {
			elect := func(topics []kmsg.ElectLeadersRequestTopic) *kmsg.ElectLeadersRequest {
				return &kmsg.ElectLeadersRequest{ElectionType: kind, Topics: topics, TimeoutMillis: patienceMillis}
			}
			label := fmt.Sprintf("type %d: ", kind)
			ask(s, label+"led and missing partitions", elect([]kmsg.ElectLeadersRequestTopic{
				{Topic: orders.name, Partitions: []int32{0, 2}},
				{Topic: s.missingTopic().name, Partitions: []int32{0}},
			}))
			ask(s, label+"no partitions", elect([]kmsg.ElectLeadersRequestTopic{{Topic: orders.name}}))
			ask(s, label+"no topics", elect([]kmsg.ElectLeadersRequestTopic{}))
			all := call(s, elect(nil))
			all.Topics = onlyOwn(s, all.Topics, func(t kmsg.ElectLeadersResponseTopic) string { return t.Topic })
			s.record(label+"every partition", all)
		}
	})
}

func TestDescribeLogDirs(t *testing.T) {
	compare(t, kmsg.DescribeLogDirs, func(s *session) {
		orders := s.topic("orders", 2)
		s.write(orders, 0, batchOf("a", "b"), batchOf("c"))
		describe := func(topics ...kmsg.DescribeLogDirsRequestTopic) *kmsg.DescribeLogDirsRequest {
			return &kmsg.DescribeLogDirsRequest{Topics: append([]kmsg.DescribeLogDirsRequestTopic{}, topics...)}
		}
		ask(s, "present and missing partitions", describe(
			kmsg.DescribeLogDirsRequestTopic{Topic: orders.name, Partitions: []int32{0, 2}},
			kmsg.DescribeLogDirsRequestTopic{Topic: s.missingTopic().name, Partitions: []int32{0}}))
		ask(s, "no partitions", describe(kmsg.DescribeLogDirsRequestTopic{Topic: orders.name}))
		ask(s, "no topics", describe())

		all := call(s, &kmsg.DescribeLogDirsRequest{})
		for i, dir := range all.Dirs {
			all.Dirs[i].Topics = onlyOwn(s, dir.Topics, func(t kmsg.DescribeLogDirsResponseDirTopic) string { return t.Topic })
		}
		s.record("every partition", all)
	})
}

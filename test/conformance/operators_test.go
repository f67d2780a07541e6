package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func moveToDir(dir, topic string, partitions ...int32) *kmsg.AlterReplicaLogDirsRequest {
	return &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
		{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: partitions}}},
	}}
}

func TestAlterReplicaLogDirs(t *testing.T) {
	compare(t, kmsg.AlterReplicaLogDirs, func(s *session) {
		orders := s.topic("orders", 2)
		own := call(s, &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: orders.name, Partitions: []int32{0}}}}).Dirs[0].Dir
		ask(s, "to where they are", moveToDir(own, orders.name, 0, 1))
		ask(s, "to another directory", moveToDir("/elsewhere", orders.name, 0))
		ask(s, "a missing partition", moveToDir(own, orders.name, 2))
		ask(s, "a missing topic", moveToDir(own, s.missingTopic().name, 0))
		ask(s, "nothing", &kmsg.AlterReplicaLogDirsRequest{})
	})
}

func TestDescribeQuorum(t *testing.T) {
	compare(t, kmsg.DescribeQuorum, func(s *session) {
		describe := func(topic string, partition int32) *kmsg.DescribeQuorumRequest {
			return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
				{Topic: topic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: partition}}},
			}}
		}
		resp := call(s, describe("__cluster_metadata", 0))
		p := resp.Topics[0].Partitions[0]
		s.note("the leader", p.LeaderID)
		s.note("voters, observers and nodes", []int{len(p.CurrentVoters), len(p.Observers), len(resp.Nodes)})
		s.differs("The metadata quorum", p.HighWatermark > 0, true, false)
		ask(s, "another partition", describe("__cluster_metadata", 1))
		ask(s, "another topic", describe("orders", 0))
	})
}

func TestUpdateFeatures(t *testing.T) {
	compare(t, kmsg.UpdateFeatures, func(s *session) {
		upgrade := func(feature string, level int16) *kmsg.UpdateFeaturesRequest {
			update := kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: feature, MaxVersionLevel: level, UpgradeType: 1}
			return &kmsg.UpdateFeaturesRequest{TimeoutMillis: 30_000, ValidateOnly: true, FeatureUpdates: []kmsg.UpdateFeaturesRequestFeatureUpdate{update}}
		}
		ask(s, "to the present level", upgrade("transaction.version", 2))
		ask(s, "to the present release", upgrade("metadata.version", 33))
		ask(s, "to a lower level", upgrade("transaction.version", 1))
		ask(s, "past the highest", upgrade("group.version", 2))
		ask(s, "an unknown feature", upgrade("no.such", 1))
		s.codesDiffer("Feature flags", call(s, upgrade("streams.version", 1)).ErrorCode, nil, kerr.InvalidUpdateVersion)
	})
}

func TestDescribeTopicPartitions(t *testing.T) {
	compare(t, kmsg.DescribeTopicPartitions, func(s *session) {
		a, b := s.topic("a", 3).name, s.topic("b", 2).name
		describe := func(limit int32, cursor *kmsg.DescribeTopicPartitionsRequestCursor, names ...string) *kmsg.DescribeTopicPartitionsRequest {
			req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit, Cursor: cursor}
			for _, name := range names {
				req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
			}
			return req
		}
		at := func(topic string, partition int32) *kmsg.DescribeTopicPartitionsRequestCursor {
			return &kmsg.DescribeTopicPartitionsRequestCursor{Topic: topic, Partition: partition}
		}
		ask(s, "two topics, one of them twice", describe(100, nil, b, a, b))
		ask(s, "a page that ends within a topic", describe(2, nil, a, b))
		ask(s, "a page that ends with a topic", describe(3, nil, a, b))
		ask(s, "a page that ends with the last", describe(5, nil, a, b))
		ask(s, "from a cursor", describe(2, at(a, 2), a, b))
		ask(s, "from past a topic's end", describe(2, at(a, 7), a, b))
		ask(s, "a cursor in another topic", describe(2, at(a, 0), b))
		ask(s, "a negative cursor", describe(2, at(a, -1), a))
		ask(s, "no room", describe(0, nil, a))
		ask(s, "a missing topic", describe(100, nil, s.missingTopic().name))
		ask(s, "an invalid name", describe(100, nil, "../outside"))
		ask(s, "all topics, from a cursor", describe(1, at(a, 1)))
	})
}

func TestUnregisterBroker(t *testing.T) {
	compare(t, kmsg.UnregisterBroker, func(s *session) {
		ask(s, "an unknown broker", &kmsg.UnregisterBrokerRequest{BrokerID: 9})
		ask(s, "a negative id", &kmsg.UnregisterBrokerRequest{BrokerID: -1})
	})
}

func TestRemoveRaftVoter(t *testing.T) {
	compare(t, kmsg.RemoveRaftVoter, func(s *session) {
		directory := [16]byte([]byte("no voter's disk."))
		ask(s, "an unknown voter", &kmsg.RemoveRaftVoterRequest{VoterID: 9, VoterDirectoryID: directory})
		ask(s, "another directory", &kmsg.RemoveRaftVoterRequest{VoterID: 1, VoterDirectoryID: directory})
		ask(s, "no directory", &kmsg.RemoveRaftVoterRequest{VoterID: 9})
		ask(s, "a negative id", &kmsg.RemoveRaftVoterRequest{VoterID: -1, VoterDirectoryID: directory})
		ask(s, "another cluster", &kmsg.RemoveRaftVoterRequest{ClusterID: new("other"), VoterID: 9, VoterDirectoryID: directory})
	})
}

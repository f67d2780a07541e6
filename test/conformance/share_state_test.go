package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

const shareCoordinator = 2

// A stateKey names a share partition in the requests on its state.
type stateKey struct {
	group     string
	topic     topic
	partition int32
}

type stateBatch = kmsg.WriteShareGroupStateRequestTopicPartitionStateBatch

func available(first, last int64, deliveries int16) stateBatch {
	return stateBatch{FirstOffset: first, LastOffset: last, DeliveryState: 0, DeliveryCount: deliveries}
}

func acknowledged(first, last int64, deliveries int16) stateBatch {
	return stateBatch{FirstOffset: first, LastOffset: last, DeliveryState: 2, DeliveryCount: deliveries}
}

// stateKey returns a share partition that has no state, once its coordinator is ready.
func (s *session) stateKey() stateKey {
	k := stateKey{group: s.name("jobs"), topic: s.topic("orders", 2)}
	stage := s.stage()
	s.await("the share coordinator is ready", func() bool {
		return call(stage, k.find()).Coordinators[0].ErrorCode == 0 && call(stage, k.summarize()).Topics[0].Partitions[0].ErrorCode == 0
	})
	return k
}

// initializedKey returns a share partition in state epoch 5 and leader epoch 3, which starts at offset 10.
func (s *session) initializedKey() stateKey {
	k := s.stateKey()
	s.requireOK(call(s.stage(), k.initialize(5, 10)).Topics[0].Partitions[0].ErrorCode)
	s.requireOK(call(s.stage(), k.read(3)).Topics[0].Partitions[0].ErrorCode)
	return k
}

// strangers returns keys that cannot have state.
func (s *session) strangers(k stateKey) []stateKey {
	return []stateKey{{k.group, k.topic, 2}, {k.group, k.topic, -1}, {k.group, s.missingTopic(), 0}, {"", k.topic, 0}}
}

func (k stateKey) find() *kmsg.FindCoordinatorRequest {
	req := findCoordinator(fmt.Sprintf("%s:%s:%d", k.group, brokerkit.TopicID(k.topic.id), k.partition))
	req.CoordinatorType = shareCoordinator
	return req
}

func (k stateKey) initialize(stateEpoch int32, start int64) *kmsg.InitializeShareGroupStateRequest {
	return &kmsg.InitializeShareGroupStateRequest{GroupID: k.group, Topics: []kmsg.InitializeShareGroupStateRequestTopic{{
		TopicID:    k.topic.id,
		Partitions: []kmsg.InitializeShareGroupStateRequestTopicPartition{{Partition: k.partition, StateEpoch: stateEpoch, StartOffset: start}},
	}}}
}

func (k stateKey) read(leaderEpoch int32) *kmsg.ReadShareGroupStateRequest {
	return &kmsg.ReadShareGroupStateRequest{GroupID: k.group, Topics: []kmsg.ReadShareGroupStateRequestTopic{{
		TopicID: k.topic.id, Partitions: []kmsg.ReadShareGroupStateRequestTopicPartition{{Partition: k.partition, LeaderEpoch: leaderEpoch}},
	}}}
}

func (k stateKey) write(stateEpoch, leaderEpoch int32, start int64, completed int32, batches ...stateBatch) *kmsg.WriteShareGroupStateRequest {
	return &kmsg.WriteShareGroupStateRequest{GroupID: k.group, Topics: []kmsg.WriteShareGroupStateRequestTopic{{
		TopicID: k.topic.id,
		Partitions: []kmsg.WriteShareGroupStateRequestTopicPartition{{
			Partition: k.partition, StateEpoch: stateEpoch, LeaderEpoch: leaderEpoch, StartOffset: start,
			DeliveryCompleteCount: completed, StateBatches: batches,
		}},
	}}}
}

func (k stateKey) summarize() *kmsg.ReadShareGroupStateSummaryRequest {
	return &kmsg.ReadShareGroupStateSummaryRequest{GroupID: k.group, Topics: []kmsg.ReadShareGroupStateSummaryRequestTopic{{
		TopicID: k.topic.id, Partitions: []kmsg.ReadShareGroupStateSummaryRequestTopicPartition{{Partition: k.partition}},
	}}}
}

func (k stateKey) delete() *kmsg.DeleteShareGroupStateRequest {
	return &kmsg.DeleteShareGroupStateRequest{GroupID: k.group, Topics: []kmsg.DeleteShareGroupStateRequestTopic{{
		TopicID: k.topic.id, Partitions: []kmsg.DeleteShareGroupStateRequestTopicPartition{{Partition: k.partition}},
	}}}
}

func TestFindShareCoordinator(t *testing.T) {
	compareFrom(t, kmsg.FindCoordinator, 1, func(s *session) {
		resp := call(s, s.stateKey().find())
		for i := range resp.Coordinators {
			resp.Coordinators[i].Key = "" // it has the topic's id
		}
		s.record("a share partition", resp)
	})
}

func TestInitializeShareGroupState(t *testing.T) {
	compare(t, kmsg.InitializeShareGroupState, func(s *session) {
		k := s.stateKey()
		ask(s, "a negative epoch", k.initialize(-1, 0))
		ask(s, "with no start offset", k.initialize(5, -1))
		ask(s, "the state", k.read(0))
		ask(s, "a write", k.write(5, 0, 10, 2, acknowledged(12, 13, 1)))
		ask(s, "a lower epoch", k.initialize(4, 0))
		ask(s, "the same epoch", k.initialize(5, -1))
		s.differs("InitializeShareGroupState in the stored state epoch", call(s, k.read(0)).Topics[0].Partitions[0].StartOffset, -1, 10)
		ask(s, "a reset", k.initialize(6, 4))
		ask(s, "the state after it", k.read(0))
		for i, stranger := range s.strangers(k) {
			ask(s, fmt.Sprint("stranger ", i), stranger.initialize(1, 0))
		}
		ask(s, "no topics", &kmsg.InitializeShareGroupStateRequest{GroupID: k.group})
	})
}

func TestReadShareGroupState(t *testing.T) {
	compare(t, kmsg.ReadShareGroupState, func(s *session) {
		k := s.initializedKey()
		ask(s, "the same leader", k.read(3))
		ask(s, "an earlier leader", k.read(2))
		ask(s, "a negative epoch", k.read(-1))
		ask(s, "a later leader", k.read(4))
		ask(s, "a write of the one before", k.write(5, 3, 20, 0))
		for i, stranger := range append(s.strangers(k), stateKey{k.group, k.topic, 1}) {
			ask(s, fmt.Sprint("stranger ", i), stranger.read(0))
		}
	})
}

func TestWriteShareGroupState(t *testing.T) {
	compare(t, kmsg.WriteShareGroupState, func(s *session) {
		k := s.initializedKey()
		try := func(label string, start int64, batches ...stateBatch) {
			ask(s, label, k.write(5, 3, start, 0, batches...))
			ask(s, "after "+label, k.read(3))
		}
		try("two ranges out of order", -1, available(20, 29, 1), available(5, 14, 1))
		try("one that joins them", -1, available(15, 19, 1))
		try("one inside another", -1, acknowledged(12, 13, 1))
		try("more deliveries", -1, available(25, 35, 2))
		try("fewer deliveries", -1, available(30, 40, 1))
		try("a release after the acceptance", -1, available(12, 12, 1))
		try("a higher start", 13)
		try("a lower start", 11)

		ask(s, "an earlier state epoch", k.write(4, 3, 20, 0))
		ask(s, "a negative state epoch", k.write(-1, 3, 20, 0))
		ask(s, "a negative leader epoch", k.write(5, -1, 20, 0))
		ask(s, "an earlier leader", k.write(5, 2, 20, 0))
		for i, stranger := range s.strangers(k) {
			ask(s, fmt.Sprint("stranger ", i), stranger.write(0, 0, 0, 0))
		}

		const row = "WriteShareGroupState that no leader would send"
		code := func(req *kmsg.WriteShareGroupStateRequest) int16 {
			return call(s, req).Topics[0].Partitions[0].ErrorCode
		}
		s.requireOK(code(k.write(5, 3, 13, 0, available(13, 13, 3))))
		s.differs(row, call(s, k.read(3)).Topics[0].Partitions[0].StateBatches[0].DeliveryState, 0, 2)
		s.codesDiffer(row, code(k.write(5, 4, 13, 0)), nil, kerr.FencedStateEpoch)
		s.codesDiffer(row, code(k.write(6, 3, 13, 0)), nil, kerr.FencedStateEpoch)
		s.codesDiffer(row, code(k.write(5, 3, 13, 0, stateBatch{FirstOffset: 50, LastOffset: 50, DeliveryState: 1})), nil, kerr.InvalidRequest)
	})
}

func TestReadShareGroupStateSummary(t *testing.T) {
	compare(t, kmsg.ReadShareGroupStateSummary, func(s *session) {
		k := s.stateKey()
		ask(s, "no state", k.summarize())
		ask(s, "initialized", k.initialize(4, -1))
		ask(s, "no start offset", k.summarize())
		ask(s, "reset", k.initialize(5, 10))
		ask(s, "a start offset", k.summarize())
		ask(s, "read", k.read(3))
		ask(s, "written", k.write(5, 3, 11, 3, available(11, 19, 1), acknowledged(12, 14, 1)))
		ask(s, "three complete", k.summarize())
		for i, stranger := range s.strangers(k) {
			ask(s, fmt.Sprint("stranger ", i), stranger.summarize())
		}
		if s.version >= 1 {
			ask(s, "a wrong count", k.write(5, 3, 11, 7))
			s.differs("WriteShareGroupState that no leader would send", call(s, k.summarize()).Topics[0].Partitions[0].DeliveryCompleteCount, 7, 3)
		}
	})
}

func TestDeleteShareGroupState(t *testing.T) {
	compare(t, kmsg.DeleteShareGroupState, func(s *session) {
		k := s.initializedKey()
		ask(s, "the state", k.delete())
		ask(s, "again", k.delete())
		ask(s, "a read", k.read(3))
		ask(s, "a write", k.write(5, 3, 20, 0))
		ask(s, "a lower state epoch than before", k.initialize(1, 0))
		ask(s, "a lower leader epoch than before", k.read(0))
		for i, stranger := range s.strangers(k) {
			ask(s, fmt.Sprint("stranger ", i), stranger.delete())
		}
	})
}

func TestTheShareStateTopicIsInternal(t *testing.T) {
	const name = "__share_group_state"
	compareFrom(t, kmsg.Metadata, 12, func(s *session) {
		s.stateKey() // which creates the topic
		described := call(s, metadata(name)).Topics[0]
		s.note("its metadata", described)
		s.note("its settings", call(s, describeConfigs(topicResource(name), "cleanup.policy", "retention.ms", "segment.bytes", "compression.type")).Resources[0])
		grown := call(s, &kmsg.CreatePartitionsRequest{
			ValidateOnly: true, TimeoutMillis: patienceMillis, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: 4}},
		})
		s.codesDiffer("Adding partitions to `__share_group_state`", grown.Topics[0].ErrorCode, nil, kerr.InvalidRequest)
		ask(s, "a write", produce(topic{name, described.TopicID}, 0, batchOf("a").encode()))
	})
}

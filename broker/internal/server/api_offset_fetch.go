package server

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// OffsetFetch, versions 1 to 10.
//
// It returns a group's committed offsets. Version 10 names topics by id.
//
//   - KIP-88: all the offsets of a group, from version 2.
//   - KIP-320: leader epochs, from version 5.
//   - KIP-447: from version 7, a client can ask to be refused the offsets that an open transaction may change.
//   - KIP-709: several groups at once, from version 8.
//   - KIP-848: a member of a consumer group gives its epoch, from version 9.
var offsetFetchAPI = api{
	key:        kmsg.OffsetFetch.Int16(),
	minVersion: 1,
	maxVersion: 10,
	layout:     schema.ParseLayout("s@-7 [@-7 s ( 4 ) ] [@8- s s@9- 4@9- [ s@-9 16@10- ( 4 ) ] ] 1@7-"),
	items:      schema.Partitions().Since(2, schema.Single()).Since(8, schema.Structs("Groups")),
	access:     checkedByHandler,
	serve:      handle((*Server).offsetFetch),
}

// noOffset is what a partition without a committed offset is said to have.
var noOffset = coordinator.Offset{Offset: -1, LeaderEpoch: -1}

func (s *Server) offsetFetch(ctx context.Context, from caller, req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	if req.Version >= 8 {
		if len(req.Groups) > 1 {
			ctx = s.Groups.ShareConfirmation(ctx)
		}
		for i := 0; i < len(req.Groups) && from.memory.Err() == nil; i++ {
			resp.Groups = append(resp.Groups, s.visibleOffsets(ctx, from, req, req.Groups[i]))
		}
		return
	}

	// Before version 8 a request is about one group, in types of its own.
	asked := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil || req.Version < 2 {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range req.Topics {
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	found := s.visibleOffsets(ctx, from, req, asked)
	resp.ErrorCode = found.ErrorCode
	if found.ErrorCode != 0 && req.Version < 2 {
		for _, t := range asked.Topics { // there is no code for the whole response
			found.Topics = append(found.Topics, withoutOffsets(t, found.ErrorCode))
		}
	}
	for _, t := range found.Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

// visibleOffsets returns what groupOffsets does, without what the client may not see.
func (s *Server) visibleOffsets(ctx context.Context, from caller, whole *kmsg.OffsetFetchRequest, req kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	if err := s.require(ctx, from, brokerkit.OpDescribe, groupResource(req.Group)); err != nil {
		return kmsg.OffsetFetchResponseGroup{Group: req.Group, ErrorCode: s.errorCode(err)}
	}
	resp := s.groupOffsets(ctx, from.memory, whole, req)
	found := resp.Topics
	resp.Topics = nil
	for _, t := range found {
		// A topic with no name is one whose id is unknown, and has no offsets.
		if t.Topic == "" || s.allows(ctx, from, brokerkit.OpDescribe, topicResource(t.Topic)) {
			resp.Topics = append(resp.Topics, t)
		} else if req.Topics != nil {
			for i, p := range t.Partitions {
				t.Partitions[i] = fetchedOffset(p.Partition, noOffset, kerr.TopicAuthorizationFailed.Code)
			}
			resp.Topics = append(resp.Topics, t)
		}
	}
	return resp
}

// groupOffsets answers for one group. Nil topics ask for all that it has.
func (s *Server) groupOffsets(ctx context.Context, memory *membudget.Allowance, whole *kmsg.OffsetFetchRequest, req kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	version := whole.Version
	resp := kmsg.OffsetFetchResponseGroup{Group: req.Group}
	cluster := s.Node.Metadata()
	asked := askedPartitions(cluster, version, req.Topics)
	var unstable []brokerkit.TopicPartition
	offsets, err := membudget.SpendOnResult(memory, func() (offsets []coordinator.Offset, err error) {
		if version >= 9 && (req.MemberID != nil || req.MemberEpoch >= 0) {
			if err := s.Groups.CheckOffsetReader(ctx, membership(req.Group, textOf(req.MemberID), nil, req.MemberEpoch)); err != nil {
				return nil, err
			}
		}
		if !whole.RequireStable {
			return s.Groups.Offsets(ctx, req.Group, asked)
		}
		offsets, unstable, err = s.Groups.StableOffsets(ctx, req.Group, asked)
		return offsets, err
	}, offsetsCost)
	if memory.Err() != nil {
		return resp
	}
	if errors.Is(err, coordinator.ErrUnavailable) {
		err = coordinator.ErrNotCoordinator // Java clients before 3.9 retry only this
	}
	if err != nil {
		resp.ErrorCode = s.groupErrorCode(err)
		return resp
	}
	if req.Topics == nil {
		resp.Topics = allOffsets(cluster, version, offsets)
	} else {
		resp.Topics = askedOffsets(cluster, version, req.Topics, offsets)
	}
	refuseUnstable(resp.Topics, unstable)
	return resp
}

// refuseUnstable replaces the answers for the given partitions. As in Kafka it adds none, so a
// request for all offsets does not hear of a partition whose first offset is pending.
func refuseUnstable(topics []kmsg.OffsetFetchResponseGroupTopic, unstable []brokerkit.TopicPartition) {
	if len(unstable) == 0 {
		return
	}
	refused := make(map[brokerkit.TopicPartition]bool, len(unstable))
	for _, tp := range unstable {
		refused[tp] = true
	}
	for _, t := range topics {
		for i, p := range t.Partitions {
			if refused[brokerkit.TopicPartition{Topic: t.Topic, Partition: p.Partition}] {
				t.Partitions[i] = fetchedOffset(p.Partition, noOffset, kerr.UnstableOffsetCommit.Code)
			}
		}
	}
}

func offsetsCost(offsets []coordinator.Offset) (cost int64) {
	for i, o := range offsets {
		cost += entryCost + textCost(len(o.Metadata))
		if i == 0 || o.Topic != offsets[i-1].Topic {
			cost += textCost(len(o.Topic))
		}
	}
	return cost
}

func askedPartitions(cluster *controller.Metadata, version int16, topics []kmsg.OffsetFetchRequestGroupTopic) []brokerkit.TopicPartition {
	if topics == nil {
		return nil
	}
	partitions := []brokerkit.TopicPartition{}
	for _, t := range topics {
		if topic, _ := offsetTopic(cluster, version, t.Topic, t.TopicID); topic != nil {
			t.Topic = topic.Name
		}
		for _, p := range t.Partitions {
			partitions = append(partitions, brokerkit.TopicPartition{Topic: t.Topic, Partition: p})
		}
	}
	return partitions
}

func askedOffsets(cluster *controller.Metadata, version int16, asked []kmsg.OffsetFetchRequestGroupTopic, offsets []coordinator.Offset) []kmsg.OffsetFetchResponseGroupTopic {
	byPartition := make(map[brokerkit.TopicPartition]coordinator.Offset, len(offsets))
	for _, o := range offsets {
		byPartition[o.TopicPartition] = o
	}
	var topics []kmsg.OffsetFetchResponseGroupTopic
	for _, t := range asked {
		if topic, _ := offsetTopic(cluster, version, t.Topic, t.TopicID); topic != nil {
			t.Topic = topic.Name
		} else if version >= offsetsByTopicID {
			topics = append(topics, withoutOffsets(t, kerr.UnknownTopicID.Code))
			continue
		}
		answer := withoutOffsets(t, 0)
		for i, p := range t.Partitions {
			if o, ok := byPartition[brokerkit.TopicPartition{Topic: t.Topic, Partition: p}]; ok {
				answer.Partitions[i] = fetchedOffset(p, o, 0)
			}
		}
		topics = append(topics, answer)
	}
	return topics
}

// allOffsets groups sorted offsets by topic.
func allOffsets(cluster *controller.Metadata, version int16, offsets []coordinator.Offset) []kmsg.OffsetFetchResponseGroupTopic {
	var topics []kmsg.OffsetFetchResponseGroupTopic
	for _, o := range offsets {
		if topic, ok := cluster.Topic(o.Topic); ok {
			o.TopicID = topic.ID
		} else if version >= offsetsByTopicID {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != o.Topic {
			topics = append(topics, kmsg.OffsetFetchResponseGroupTopic{Topic: o.Topic, TopicID: o.TopicID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, fetchedOffset(o.Partition, o, 0))
	}
	return topics
}

func withoutOffsets(t kmsg.OffsetFetchRequestGroupTopic, code int16) kmsg.OffsetFetchResponseGroupTopic {
	topic := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
	for _, p := range t.Partitions {
		topic.Partitions = append(topic.Partitions, fetchedOffset(p, noOffset, code))
	}
	return topic
}

// fetchedOffset returns a partition's answer. Its metadata is never null, which sarama cannot read.
func fetchedOffset(partition int32, o coordinator.Offset, code int16) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition: partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: new(o.Metadata), ErrorCode: code,
	}
}

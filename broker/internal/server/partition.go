package server

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/replica"
)

// partitionRef names a partition as a request does. Newer versions give the
// topic's id in place of its name.
type partitionRef struct {
	topic     string
	topicID   brokerkit.TopicID
	byID      bool
	partition int32
}

func (ref partitionRef) resolve(md *controller.Metadata) (brokerkit.TopicPartition, error) {
	tp := brokerkit.TopicPartition{Topic: ref.topic, Partition: ref.partition}
	if ref.byID {
		t, ok := md.TopicByID(ref.topicID)
		if !ok {
			return tp, refuse(kerr.UnknownTopicID, "no topic has id %s", ref.topicID)
		}
		tp.Topic = t.Name
	}
	return tp, nil
}

// partition returns this broker's replica, which need not be the leader.
func (s *Server) partition(ref partitionRef) (*replica.Partition, brokerkit.TopicPartition, error) {
	md := s.Node.Metadata()
	tp, err := ref.resolve(md)
	if err != nil {
		return nil, tp, err
	}
	p, err := s.Replicas.Partition(tp)
	switch {
	case errors.Is(err, replica.ErrUnknownPartition):
		if _, exists := md.Partition(tp); exists {
			err = refuse(kerr.NotLeaderForPartition, "broker %d has no replica of %s", s.ID, tp)
		}
	case err == nil && ref.byID && p.TopicID() != ref.topicID:
		// The replicas learn that a topic was made again before the metadata shows it.
		p, err = nil, refuse(kerr.UnknownTopicID, "no topic has id %s", ref.topicID)
	}
	return p, tp, err
}

// partitionFor is like partition, for a client that must be allowed op on the topic. A client that
// is not allowed cannot tell whether a topic of that name exists.
func (s *Server) partitionFor(ctx context.Context, from caller, op brokerkit.Operation, ref partitionRef) (*replica.Partition, brokerkit.TopicPartition, error) {
	p, tp, err := s.partition(ref)
	if tp.Topic != "" || !ref.byID {
		if denied := s.require(ctx, from, op, topicResource(tp.Topic)); denied != nil {
			return nil, tp, denied
		}
	}
	return p, tp, err
}

func (s *Server) partitionNamed(topic string, partition int32) (*replica.Partition, error) {
	p, _, err := s.partition(partitionRef{topic: topic, partition: partition})
	return p, err
}

// leaderHints collects the leaders that a response redirects its client to (KIP-951).
type leaderHints struct {
	from    caller
	brokers []kmsg.MetadataResponseBroker
}

// leaderOf returns a partition's leader and its epoch, with -1 for either that it lacks. It adds the
// leader to brokers.
func (r *leaderHints) leaderOf(md *controller.Metadata, ref partitionRef) (id, epoch int32) {
	tp, err := ref.resolve(md)
	state, exists := md.Partition(tp)
	leader, live := r.from.endpointOf(md, state.Leader)
	switch {
	case err != nil || !exists:
		return -1, -1
	case state.Leader == brokerkit.NoBroker:
		return -1, state.LeaderEpoch
	case !live:
		return -1, -1
	}
	id = leader.NodeID
	if !slices.ContainsFunc(r.brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == id }) {
		r.brokers = append(r.brokers, leader)
	}
	return id, state.LeaderEpoch
}

// partitionInEpoch is partitionNamed for ListOffsets and OffsetForLeaderEpoch. In those, unlike in
// a Fetch, Kafka treats a leader epoch below -1 as fenced.
func (s *Server) partitionInEpoch(topic string, partition, leaderEpoch int32) (*replica.Partition, error) {
	p, err := s.partitionNamed(topic, partition)
	if err == nil && leaderEpoch < replica.AnyEpoch {
		return nil, replica.ErrFencedEpoch
	}
	return p, err
}

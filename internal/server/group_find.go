package server

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// The kinds of coordinator that a client can ask for.
const (
	groupCoordinator       = 0
	transactionCoordinator = 1
)

// offsetsTopicPatience is how long FindCoordinator waits for the offsets topic to
// be created. Kafka does not wait, which costs the first consumer a backoff.
const offsetsTopicPatience = 5 * time.Second

func (s *Server) findCoordinator(ctx context.Context, _ caller, req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) {
	var find func(key string) kmsg.FindCoordinatorResponseCoordinator
	switch req.CoordinatorType {
	case groupCoordinator:
		find = s.groupFinder(ctx)
	case transactionCoordinator:
		find = noCoordinator(transactionRefusal(req.Version), "This broker does not support transactions.")
	default:
		find = noCoordinator(kerr.InvalidRequest, "This broker coordinates only classic groups.")
	}
	if req.Version < 4 {
		c := find(req.CoordinatorKey)
		resp.ErrorCode, resp.ErrorMessage, resp.NodeID, resp.Host, resp.Port = c.ErrorCode, c.ErrorMessage, c.NodeID, c.Host, c.Port
		return
	}
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, find(key))
	}
}

// transactionRefusal picks a code that the client gives up on. librdkafka retries
// all but the one about authorization. Java's client, which uses later versions,
// gives up on any, and with any other it shows our message.
func transactionRefusal(version int16) *kerr.Error {
	if version >= 5 {
		return kerr.UnsupportedVersion
	}
	return kerr.TransactionalIDAuthorizationFailed
}

func noCoordinator(code *kerr.Error, why string) func(string) kmsg.FindCoordinatorResponseCoordinator {
	return func(key string) kmsg.FindCoordinatorResponseCoordinator {
		return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: code.Code, ErrorMessage: &why}
	}
}

// groupFinder returns a function that names the leader of a group's partition.
func (s *Server) groupFinder(ctx context.Context) func(string) kmsg.FindCoordinatorResponseCoordinator {
	cluster, err := s.withOffsetsTopic(ctx)
	if err != nil {
		s.Logger.Warn("no group can form until "+topicname.Offsets+" is created", "error", err)
		return noCoordinator(kerr.CoordinatorNotAvailable, "Cannot create "+topicname.Offsets+": "+err.Error())
	}
	topic, _ := cluster.Topic(topicname.Offsets)
	return func(group string) kmsg.FindCoordinatorResponseCoordinator {
		partition := topic.Partitions[coordinator.PartitionFor(group, int32(len(topic.Partitions)))]
		leader, live := cluster.Broker(partition.Leader)
		if !live {
			return noCoordinator(kerr.CoordinatorNotAvailable, partition.String()+" has no leader.")(group)
		}
		host, port, _ := net.SplitHostPort(leader.Addr) // checked when the broker started
		number, _ := strconv.ParseUint(port, 10, 16)
		return kmsg.FindCoordinatorResponseCoordinator{Key: group, NodeID: int32(leader.ID), Host: host, Port: int32(number)}
	}
}

// withOffsetsTopic returns metadata that has the offsets topic, which it creates if need be.
func (s *Server) withOffsetsTopic(ctx context.Context) (*controller.Metadata, error) {
	ctx, cancel := context.WithTimeout(ctx, offsetsTopicPatience)
	defer cancel()
	for asked := false; ; asked = true {
		changed, cluster := s.Node.Changed(), s.Node.Metadata()
		if _, ok := cluster.Topic(topicname.Offsets); ok {
			return cluster, nil
		}
		if !asked {
			if err := s.createOffsetsTopic(ctx); err != nil && !errors.Is(err, controller.ErrTopicExists) {
				return nil, err
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *Server) createOffsetsTopic(ctx context.Context) error {
	results, err := s.Node.CreateTopics(ctx, []controller.TopicSpec{s.offsetsTopicSpec()}, controller.AdminOptions{})
	if err != nil {
		return err
	}
	if err = results[0].Err; errors.Is(err, controller.ErrInvalidReplicationFactor) {
		return errors.Join(err, errors.New("start more brokers, or lower offsets.topic.replication.factor"))
	}
	return err
}

// offsetsTopicSpec describes the offsets topic, as Kafka would create it.
func (s *Server) offsetsTopicSpec() controller.TopicSpec {
	return controller.TopicSpec{
		Name:              topicname.Offsets,
		Partitions:        s.limits.OffsetsPartitions,
		ReplicationFactor: s.limits.OffsetsReplicationFactor,
		Settings: map[string]string{
			"cleanup.policy":   "compact",
			"compression.type": "producer",
			"segment.bytes":    strconv.FormatInt(s.limits.OffsetsSegmentBytes, 10),
		},
	}
}

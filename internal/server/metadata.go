package server

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// Every client may do all that can be done to a topic or to the cluster.
var (
	topicOperations = operations(kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete,
		kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs)
	clusterOperations = operations(kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationClusterAction,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite)
)

// autoCreateTimeout is how long a request waits for topics that it creates in
// passing. The client asks again for any that take longer.
const autoCreateTimeout = 2 * time.Second

func isInternal(topic string) bool { return topic == topicname.Offsets }

func (s *Server) metadata(ctx context.Context, _ caller, req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	names, ids, valid := requestedTopics(req)
	if !valid {
		for _, t := range req.Topics {
			resp.Topics = append(resp.Topics, missingTopic(new(textOf(t.Topic)), t.TopicID, kerr.InvalidRequest.Code))
		}
		return
	}
	var refused map[string]error
	if s.limits.AutoCreateTopics && (req.Version < 4 || req.AllowAutoTopicCreation) {
		refused = s.autoCreate(ctx, names...)
	}

	md := s.Node.Metadata()
	resp.ClusterID, resp.ControllerID = &md.ClusterID, int32(md.Controller)
	for _, b := range md.Brokers {
		resp.Brokers = append(resp.Brokers, endpoint(b))
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, t := range md.Topics() {
			resp.Topics = append(resp.Topics, describeTopic(md, t, req.Version))
		}
	}
	for _, id := range ids {
		if t, ok := md.TopicByID(id); ok {
			resp.Topics = append(resp.Topics, describeTopic(md, t, req.Version))
		} else {
			resp.Topics = append(resp.Topics, missingTopic(nil, id, kerr.UnknownTopicID.Code))
		}
	}
	for _, name := range names {
		if t, ok := md.Topic(name); ok {
			resp.Topics = append(resp.Topics, describeTopic(md, t, req.Version))
		} else {
			resp.Topics = append(resp.Topics, missingTopic(&name, brokerkit.TopicID{}, s.whyMissing(name, refused[name])))
		}
	}
	for i := range resp.Topics {
		if t := &resp.Topics[i]; req.IncludeTopicAuthorizedOperations && t.Topic != nil {
			t.AuthorizedOperations = topicOperations
		}
	}
}

// requestedTopics lists each topic once. As in Kafka, names count only if there are no ids.
func requestedTopics(req *kmsg.MetadataRequest) (names []string, ids []brokerkit.TopicID, valid bool) {
	seenNames, seenIDs := map[string]bool{}, map[brokerkit.TopicID]bool{}
	for _, t := range req.Topics {
		hasID := t.TopicID != brokerkit.TopicID{}
		switch {
		case req.Version < 12 && (hasID || t.Topic == nil):
			return nil, nil, false
		case hasID && !seenIDs[t.TopicID]:
			ids, seenIDs[t.TopicID] = append(ids, t.TopicID), true
		case t.Topic != nil && !seenNames[*t.Topic]:
			names, seenNames[*t.Topic] = append(names, *t.Topic), true
		}
	}
	if len(ids) > 0 {
		names = nil
	}
	return names, ids, true
}

// autoCreate creates those of the topics that are missing, with default settings,
// and returns the controller's reason for each that it refused.
func (s *Server) autoCreate(ctx context.Context, names ...string) map[string]error {
	md := s.Node.Metadata()
	var specs []controller.TopicSpec
	for _, name := range names {
		if _, exists := md.Topic(name); !exists && topicname.Check(name) == nil {
			specs = append(specs, s.defaultSpec(name))
		}
	}
	if len(specs) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, autoCreateTimeout)
	defer cancel()
	results, _ := s.Node.CreateTopics(ctx, specs, controller.AdminOptions{}) // after a timeout the topics are just missing
	refused := map[string]error{}
	for _, r := range results {
		if r.Err != nil && !errors.Is(r.Err, controller.ErrTopicExists) {
			refused[r.Name] = r.Err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(refused)) {
		// The responses that lead here have no room for a message.
		s.Logger.Warn("cannot create a topic on demand", "topic", name, "error", refused[name])
	}
	return refused
}

func (s *Server) defaultSpec(name string) controller.TopicSpec {
	if name == topicname.Offsets {
		return s.Groups.TopicSpec()
	}
	return controller.TopicSpec{Name: name}
}

func (s *Server) whyMissing(name string, refusal error) int16 {
	switch {
	case topicname.Check(name) != nil:
		return kerr.InvalidTopicException.Code
	case refusal != nil && !errors.Is(refusal, controller.ErrInvalidReplicationFactor):
		return s.code(refusal)
	default: // which includes waiting for more brokers to join
		return kerr.UnknownTopicOrPartition.Code
	}
}

func missingTopic(name *string, id brokerkit.TopicID, code int16) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.Topic, t.TopicID, t.ErrorCode = name, id, code
	t.IsInternal = name != nil && isInternal(*name)
	return t
}

func describeTopic(md *controller.Metadata, t *controller.Topic, version int16) kmsg.MetadataResponseTopic {
	topic := missingTopic(&t.Name, t.ID, 0)
	topic.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	isDown := func(id int32) bool {
		_, live := md.Broker(brokerkit.BrokerID(id))
		return !live
	}
	for i, state := range t.Partitions {
		p := kmsg.MetadataResponseTopicPartition{
			Partition: state.Partition, Leader: int32(state.Leader), LeaderEpoch: state.LeaderEpoch,
			Replicas: convertIDs[int32](state.Replicas), ISR: convertIDs[int32](state.ISR),
		}
		for _, id := range p.Replicas {
			if isDown(id) {
				p.OfflineReplicas = append(p.OfflineReplicas, id)
			}
		}
		if version == 0 && len(p.OfflineReplicas) > 0 {
			// Clients of this version expect to find every replica among the brokers.
			p.Replicas, p.ISR = slices.DeleteFunc(p.Replicas, isDown), slices.DeleteFunc(p.ISR, isDown)
			p.ErrorCode = kerr.ReplicaNotAvailable.Code
		}
		if isDown(p.Leader) {
			p.Leader, p.ErrorCode = -1, kerr.LeaderNotAvailable.Code
		}
		topic.Partitions[i] = p
	}
	return topic
}

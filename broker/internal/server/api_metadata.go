package server

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// Metadata, versions 0 to 13.
//
// It lists the brokers and the topics' partitions, and may create the topics that it names.
//
//   - KIP-430: authorized operations, from version 8.
//   - KIP-516: topic ids, in the response from version 10 and in the request from 12.
var metadataAPI = api{
	key:        kmsg.Metadata.Int16(),
	minVersion: 0,
	maxVersion: 13,
	layout:     schema.ParseLayout("[ 16@10- s ] 1@4- 1@8-10 1@8-"),
	items:      schema.Structs("Topics"),
	access:     checkedByHandler,
	neverWaits: true,
	serve:      handle((*Server).metadata),
}

// autoCreateTimeout is how long a request waits for topics that it creates
// automatically. The client asks again for any that take longer.
const autoCreateTimeout = 2 * time.Second

func (s *Server) metadata(ctx context.Context, from caller, req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	names, ids, valid := requestedTopics(req)
	if !valid {
		for _, t := range req.Topics {
			resp.Topics = append(resp.Topics, missingTopic(new(textOf(t.Topic)), t.TopicID, kerr.InvalidRequest.Code))
		}
		return
	}
	refused := s.authorizeAndCreateTopics(ctx, from, names, s.limits.AutoCreateTopics && (req.Version < 4 || req.AllowAutoTopicCreation))

	md := s.Node.Metadata()
	all := req.Topics == nil || req.Version == 0 && len(req.Topics) == 0
	if !from.memory.Spend(metadataCost(md, all, names, ids)) {
		return
	}
	resp.ClusterID = &md.ClusterID
	resp.ControllerID = int32(md.Controller)
	for _, b := range md.Brokers {
		if e, ok := from.endpoint(b); ok {
			resp.Brokers = append(resp.Brokers, e)
		}
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = s.allowedOperations(ctx, from, clusterResource)
	}
	if all {
		for _, t := range md.Topics() {
			if s.allows(ctx, from, brokerkit.OpDescribe, topicResource(t.Name)) {
				resp.Topics = append(resp.Topics, describeTopic(md, from, t, req.Version))
			}
		}
	}
	for _, id := range ids {
		if t, ok := md.TopicByID(id); !ok {
			resp.Topics = append(resp.Topics, missingTopic(nil, id, kerr.UnknownTopicID.Code))
		} else if err := s.require(ctx, from, brokerkit.OpDescribe, topicResource(t.Name)); err != nil {
			resp.Topics = append(resp.Topics, missingTopic(nil, id, s.errorCode(err)))
		} else {
			resp.Topics = append(resp.Topics, describeTopic(md, from, t, req.Version))
		}
	}
	for _, name := range names {
		if t, ok := md.Topic(name); ok && refused[name] == nil {
			resp.Topics = append(resp.Topics, describeTopic(md, from, t, req.Version))
		} else {
			resp.Topics = append(resp.Topics, missingTopic(&name, brokerkit.TopicID{}, s.missingTopicCode(name, refused[name])))
		}
	}
	for i := range resp.Topics {
		if t := &resp.Topics[i]; req.IncludeTopicAuthorizedOperations && t.Topic != nil && t.ErrorCode != kerr.TopicAuthorizationFailed.Code {
			t.AuthorizedOperations = s.allowedOperations(ctx, from, topicResource(*t.Topic))
		}
	}
}

// metadataCost returns the memory that it takes to describe the given topics, or all of them.
func metadataCost(md *controller.Metadata, all bool, names []string, ids []brokerkit.TopicID) (cost int64) {
	add := func(t *controller.Topic, exists bool) {
		if exists {
			cost += topicCost + textCost(len(t.Name)) + partitionCost*int64(len(t.Partitions))
		}
	}
	if all {
		for _, t := range md.Topics() {
			add(t, true)
		}
	}
	for _, name := range names {
		add(md.Topic(name))
	}
	for _, id := range ids {
		add(md.TopicByID(id))
	}
	return cost
}

// authorizeAndCreateTopics checks that the client may describe each topic and, if create is set,
// creates those that are missing. It returns the error for each that is denied or cannot be created.
//
// Kafka reports every topic that it creates so as missing, which costs the client a backoff. Here
// that is done only for one that was deleted, since programs ask for it to check that it is gone.
func (s *Server) authorizeAndCreateTopics(ctx context.Context, from caller, names []string, create bool) map[string]error {
	md := s.Node.Metadata()
	refused := map[string]error{}
	var specs adminBatch[controller.TopicSpec]
	charges := mutationsOf(from, true, false)
	for _, name := range names {
		refused[name] = s.require(ctx, from, brokerkit.OpDescribe, topicResource(name))
		if _, exists := md.Topic(name); exists || !create || refused[name] != nil || topicname.Check(name) != nil {
			continue
		}
		refused[name] = s.mayCreate(ctx, from, schema.Item{Topic: name})
		if refused[name] == nil {
			spec := s.defaultSpec(name)
			specs.add(spec, charges.admit(ctx, s.partitionsCreated(spec)))
		}
	}
	if len(specs.items) == 0 {
		return refused
	}
	from.usage.stopWork()
	ctx, cancel := context.WithTimeout(ctx, autoCreateTimeout)
	defer cancel()
	// After a timeout, or over a quota, the topics are just missing, and the client asks again.
	results, err := s.Node.CreateTopics(ctx, specs.items, controller.AdminOptions{})
	charges.settle(specs.topicOutcomes(results, err))
	for _, r := range results {
		if r.Err != nil && !errors.Is(r.Err, controller.ErrTopicExists) {
			// The responses that lead here have no room for a message.
			s.burstLogger.Log(slog.LevelWarn, "cannot create a topic on demand", "", "topic", r.Name, "error", r.Err)
			refused[r.Name] = r.Err
		} else if s.Node.SawDeleted(r.Name) {
			refused[r.Name] = controller.ErrUnknownTopic
		}
	}
	return refused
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
			ids = append(ids, t.TopicID)
			seenIDs[t.TopicID] = true
		case t.Topic != nil && !seenNames[*t.Topic]:
			names = append(names, *t.Topic)
			seenNames[*t.Topic] = true
		}
	}
	if len(ids) > 0 {
		names = nil
	}
	return names, ids, true
}

// defaultSpec returns how to create a topic on demand. An internal topic gets the settings that its
// coordinator asks for.
func (s *Server) defaultSpec(name string) controller.TopicSpec {
	switch name {
	case topicname.Offsets:
		return s.Groups.TopicSpec()
	case topicname.Transactions:
		return s.Transactions.TopicSpec()
	case topicname.ShareState:
		return s.Shares.TopicSpec()
	}
	return controller.TopicSpec{Name: name}
}

func (s *Server) missingTopicCode(name string, refusal error) int16 {
	switch {
	case topicname.Check(name) != nil:
		return kerr.InvalidTopicException.Code
	case errors.Is(refusal, controller.ErrUnassignedLogs): // clients retry until its logs are adopted
		return kerr.LeaderNotAvailable.Code
	case refusal != nil && !errors.Is(refusal, controller.ErrInvalidReplicationFactor):
		return s.errorCode(refusal)
	default: // which includes waiting for more brokers to join
		return kerr.UnknownTopicOrPartition.Code
	}
}

func missingTopic(name *string, id brokerkit.TopicID, code int16) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.Topic = name
	t.TopicID = id
	t.ErrorCode = code
	t.IsInternal = name != nil && topicname.IsInternal(*name)
	return t
}

func describeTopic(md *controller.Metadata, from caller, t *controller.Topic, version int16) kmsg.MetadataResponseTopic {
	topic := missingTopic(&t.Name, t.ID, 0)
	topic.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	isDown := func(id int32) bool {
		_, live := from.endpointOf(md, brokerkit.BrokerID(id))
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
			p.Leader = -1
			p.ErrorCode = kerr.LeaderNotAvailable.Code
		}
		topic.Partitions[i] = p
	}
	return topic
}

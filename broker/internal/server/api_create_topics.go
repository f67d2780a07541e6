package server

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
)

// CreateTopics, versions 2 to 7.
//
// It has the controller create topics.
//
//   - KIP-4: the request.
//   - KIP-464: default counts of partitions and replicas, from version 4.
//   - KIP-525: the topic's settings in the response, from version 5.
//   - KIP-599: a quota on topic changes, with its own error from version 6.
//   - KIP-516: topic ids, from version 7.
var createTopicsAPI = api{
	key:        kmsg.CreateTopics.Int16(),
	minVersion: 2,
	maxVersion: 7,
	layout:     schema.ParseLayout("[ s 6 [ 4 ( 4 ) ] [ s s ] ] 5"),
	items:      schema.Structs("Topics"),
	itemNeeds:  (*Server).mayCreate,
	serve:      handle((*Server).createTopics),
}

// maxCreatedPartitions is how many partitions, and so topics, the controller lets one request create.
const maxCreatedPartitions = 10_000

func (s *Server) createTopics(ctx context.Context, from caller, req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	// The response lists the settings of each new topic. Pay for that first, so that a refusal for
	// lack of memory leaves nothing created.
	layers := s.brokerLayers(s.Node.Metadata())
	if !from.memory.Spend(int64(min(len(req.Topics), maxCreatedPartitions)*len(topicConfigs(nil, layers))) * settingCost) {
		return
	}
	var specs adminBatch[controller.TopicSpec]
	charges := mutationsOf(from, req.Version >= 6, req.ValidateOnly)
	for _, t := range req.Topics {
		spec, err := topicSpec(t)
		specs.add(spec, cmp.Or(err, charges.admit(ctx, s.partitionsCreated(spec))))
	}
	results := specs.topicOutcomes(s.Node.CreateTopics(ctx, specs.items, controller.AdminOptions{ValidateOnly: req.ValidateOnly}))
	charges.settle(results)

	answered := map[string]bool{}
	for i, r := range results {
		t := kmsg.NewCreateTopicsResponseTopic()
		t.Topic = req.Topics[i].Topic
		if answered[t.Topic] {
			continue
		}
		answered[t.Topic] = true
		t.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
		t.ErrorCode, t.ErrorMessage = s.errorCodeAndMessage(r.Err)
		if r.Err == nil {
			for _, c := range req.Topics[i].Configs {
				s.warnIfNoEffect(t.Topic, c.Name)
			}
			t.TopicID = r.ID
			t.NumPartitions = r.Partitions
			t.ReplicationFactor = int16(r.ReplicationFactor)
			if req.ValidateOnly {
				t.TopicID = brokerkit.NewTopicID() // as Kafka does, though no topic will have it
			}
			if !s.allows(ctx, from, brokerkit.OpDescribeConfigs, topicResource(t.Topic)) {
				t.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
				t.NumPartitions = -1
				t.ReplicationFactor = -1
				resp.Topics = append(resp.Topics, t)
				continue
			}
			spec, _ := topicSpec(req.Topics[i])
			for _, c := range topicConfigs(spec.Settings, layers) {
				t.Configs = append(t.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: c.Name, Value: c.Value, Source: int8(c.Source)})
			}
		}
		resp.Topics = append(resp.Topics, t)
	}
}

func topicSpec(t kmsg.CreateTopicsRequestTopic) (controller.TopicSpec, error) {
	spec := controller.TopicSpec{Name: t.Topic, Settings: map[string]string{}}
	for _, c := range t.Configs {
		if c.Value == nil {
			return spec, refuse(kerr.InvalidConfig, "%s has a null value", c.Name)
		}
		spec.Settings[c.Name] = *c.Value
	}
	// On the wire -1 asks for the default and 0 is invalid. The controller has it the other way round.
	swap := func(n int32) int32 {
		if n == 0 || n == -1 {
			return -1 - n
		}
		return n
	}
	spec.Partitions = swap(t.NumPartitions)
	spec.ReplicationFactor = int(swap(int32(t.ReplicationFactor)))
	if len(t.ReplicaAssignment) == 0 {
		return spec, nil
	}
	spec.Assignment = make([][]brokerkit.BrokerID, len(t.ReplicaAssignment))
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(spec.Assignment) || spec.Assignment[a.Partition] != nil {
			return spec, refuse(kerr.InvalidReplicaAssignment, "partitions must be numbered from 0, with no gap or repeat")
		}
		spec.Assignment[a.Partition] = append([]brokerkit.BrokerID{}, convertIDs[brokerkit.BrokerID](a.Replicas)...)
	}
	return spec, nil
}

package server

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// A adminBatch holds the items of a request for the controller, less those that
// were refused on the way there.
type adminBatch[Item any] struct {
	items   []Item
	indexes []int   // of each item in errs
	errs    []error // one for everything added
}

func (b *adminBatch[Item]) add(item Item, refusal error) {
	if refusal == nil {
		b.items, b.indexes = append(b.items, item), append(b.indexes, len(b.errs))
	}
	b.errs = append(b.errs, refusal)
}

// outcomes returns an error or nil for everything added, given the controller's answer.
func (b *adminBatch[Item]) outcomes(results []error, err error) []error {
	for i, place := range b.indexes {
		if b.errs[place] = err; err == nil {
			b.errs[place] = results[i]
		}
	}
	return b.errs
}

// topicOutcomes is outcomes for the calls that describe topics.
func (b *adminBatch[Item]) topicOutcomes(results []controller.TopicResult, err error) []controller.TopicResult {
	all := make([]controller.TopicResult, len(b.errs))
	for place, refusal := range b.errs {
		all[place].Err = cmp.Or(refusal, err)
	}
	for i, r := range results {
		all[b.indexes[i]] = r
	}
	return all
}

// maxCreatedPartitions is how many partitions, and so topics, the controller lets one request create.
const maxCreatedPartitions = 10_000

func (s *Server) createTopics(ctx context.Context, from caller, req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	// The response lists the settings of each topic created, and is paid for while none is.
	layers := s.brokerLayers(s.Node.Metadata())
	if !from.memory.Spend(int64(min(len(req.Topics), maxCreatedPartitions)*len(topicConfigs(nil, layers))) * settingCost) {
		return
	}
	var specs adminBatch[controller.TopicSpec]
	for _, t := range req.Topics {
		specs.add(topicSpec(t))
	}
	results := specs.topicOutcomes(s.Node.CreateTopics(ctx, specs.items, controller.AdminOptions{ValidateOnly: req.ValidateOnly}))

	answered := map[string]bool{}
	for i, r := range results {
		t := kmsg.NewCreateTopicsResponseTopic()
		if t.Topic = req.Topics[i].Topic; answered[t.Topic] {
			continue
		}
		answered[t.Topic] = true
		t.Configs = []kmsg.CreateTopicsResponseTopicConfig{}
		if t.ErrorCode, t.ErrorMessage = s.errorCodeAndMessage(r.Err); r.Err == nil {
			t.TopicID, t.NumPartitions, t.ReplicationFactor = r.ID, r.Partitions, int16(r.ReplicationFactor)
			if req.ValidateOnly {
				t.TopicID = brokerkit.NewTopicID() // as Kafka does, though no topic will have it
			}
			if !s.allows(ctx, from, brokerkit.OpDescribeConfigs, topicResource(t.Topic)) {
				t.ConfigErrorCode, t.NumPartitions, t.ReplicationFactor = kerr.TopicAuthorizationFailed.Code, -1, -1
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
	spec.Partitions, spec.ReplicationFactor = swap(t.NumPartitions), int(swap(int32(t.ReplicationFactor)))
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

func (s *Server) deleteTopics(ctx context.Context, _ caller, req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	topics := req.Topics
	for _, name := range req.TopicNames {
		topics = append(topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	var refs adminBatch[controller.TopicRef]
	for _, t := range topics {
		refs.add(topicRef(t))
	}
	answered, twice := map[controller.TopicRef]bool{}, namedBothWays(s.Node.Metadata(), refs.items)
	for _, id := range twice {
		answered[controller.TopicRef{ID: id}] = true // the answer to its name carries both
	}
	for i, r := range refs.topicOutcomes(s.Node.DeleteTopics(ctx, refs.items)) {
		ref, _ := topicRef(topics[i])
		if answered[ref] {
			continue
		}
		answered[ref] = true
		t := kmsg.DeleteTopicsResponseTopic{Topic: topics[i].Topic, TopicID: topics[i].TopicID}
		if t.ErrorCode, t.ErrorMessage = s.errorCodeAndMessage(r.Err); r.Err == nil {
			t.Topic, t.TopicID = &r.Name, r.ID
		} else if id, ok := twice[ref.Name]; ok {
			t.TopicID = id
		}
		if t.ErrorCode == kerr.TopicDeletionDisabled.Code && req.Version < 3 {
			t.ErrorCode = kerr.InvalidRequest.Code
		}
		resp.Topics = append(resp.Topics, t)
	}
}

// namedBothWays returns the ids, by name, of the topics that refs has in each form.
func namedBothWays(md *controller.Metadata, refs []controller.TopicRef) map[string]brokerkit.TopicID {
	ids, both := map[brokerkit.TopicID]bool{}, map[string]brokerkit.TopicID{}
	for _, ref := range refs {
		ids[ref.ID] = true
	}
	for _, ref := range refs {
		if t, ok := md.Topic(ref.Name); ok && ids[t.ID] {
			both[t.Name] = t.ID
		}
	}
	return both
}

func topicRef(t kmsg.DeleteTopicsRequestTopic) (controller.TopicRef, error) {
	ref := controller.TopicRef{Name: textOf(t.Topic), ID: t.TopicID}
	if (t.Topic == nil) == (ref.ID == brokerkit.TopicID{}) {
		return ref, refuse(kerr.InvalidRequest, "give either a topic's name or its id")
	}
	return ref, nil
}

func (s *Server) createPartitions(ctx context.Context, _ caller, req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	var specs adminBatch[controller.PartitionsSpec]
	for _, t := range req.Topics {
		spec := controller.PartitionsSpec{Topic: t.Topic, Count: t.Count}
		if t.Assignment != nil {
			spec.Assignment = make([][]brokerkit.BrokerID, len(t.Assignment))
		}
		for i, a := range t.Assignment {
			spec.Assignment[i] = convertIDs[brokerkit.BrokerID](a.Replicas)
		}
		specs.add(spec, nil)
	}
	answered := map[string]bool{}
	for i, r := range specs.topicOutcomes(s.Node.CreatePartitions(ctx, specs.items, controller.AdminOptions{ValidateOnly: req.ValidateOnly})) {
		if t := (kmsg.CreatePartitionsResponseTopic{Topic: req.Topics[i].Topic}); !answered[t.Topic] {
			answered[t.Topic] = true
			t.ErrorCode, t.ErrorMessage = s.errorCodeAndMessage(r.Err)
			resp.Topics = append(resp.Topics, t)
		}
	}
}

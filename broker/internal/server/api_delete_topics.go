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

// DeleteTopics, versions 1 to 6.
//
// It has the controller delete topics.
//
//   - KIP-4: the request.
//   - KIP-599: a quota on topic changes, with its own error from version 5.
//   - KIP-516: topic ids, from version 6.
var deleteTopicsAPI = api{
	key:        kmsg.DeleteTopics.Int16(),
	minVersion: 1,
	maxVersion: 6,
	layout:     schema.ParseLayout("(@-5 s ) [@6- s 16 ] 4"),
	items:      schema.Strings("TopicNames", "Topics", "Topic").Since(6, schema.Structs("Topics")),
	itemNeeds:  onTopic(brokerkit.OpDelete),
	serve:      handle((*Server).deleteTopics),
}

func (s *Server) deleteTopics(ctx context.Context, from caller, req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	topics := req.Topics
	for _, name := range req.TopicNames {
		topics = append(topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	var refs adminBatch[controller.TopicRef]
	charges := mutationsOf(from, req.Version >= 5, false)
	for _, t := range topics {
		ref, err := topicRef(t)
		refs.add(ref, cmp.Or(err, charges.admit(ctx, s.partitionsDeleted(ref))))
	}
	answered := map[controller.TopicRef]bool{}
	twice := namedBothWays(s.Node.Metadata(), refs.items)
	for _, id := range twice {
		answered[controller.TopicRef{ID: id}] = true // the answer to its name carries both
	}
	results := refs.topicOutcomes(s.Node.DeleteTopics(ctx, refs.items))
	charges.settle(results)
	for i, r := range results {
		ref, _ := topicRef(topics[i])
		if answered[ref] {
			continue
		}
		answered[ref] = true
		t := kmsg.DeleteTopicsResponseTopic{Topic: topics[i].Topic, TopicID: topics[i].TopicID}
		t.ErrorCode, t.ErrorMessage = s.errorCodeAndMessage(r.Err)
		if r.Err == nil {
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

// namedBothWays returns the ids, by name, of the topics that refs gives both by name and by id.
func namedBothWays(md *controller.Metadata, refs []controller.TopicRef) map[string]brokerkit.TopicID {
	ids := map[brokerkit.TopicID]bool{}
	both := map[string]brokerkit.TopicID{}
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

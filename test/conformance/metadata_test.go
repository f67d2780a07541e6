package conformance

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func creating(req *kmsg.MetadataRequest) *kmsg.MetadataRequest {
	req.AllowAutoTopicCreation = true
	return req
}

func TestMetadataDescribesTopics(t *testing.T) {
	compare(t, kmsg.Metadata, func(s *session) {
		orders, events := s.topic("orders", 2), s.topic("events", 1)
		ask(s, "one topic", metadata(orders.name))
		ask(s, "two topics", metadata(orders.name, events.name))
		ask(s, "one topic twice", metadata(events.name, events.name))
		ask(s, "with authorized operations", edited(metadata(events.name), func(r *kmsg.MetadataRequest) {
			r.IncludeClusterAuthorizedOperations, r.IncludeTopicAuthorizedOperations = true, true
		}))

		// Version 0 has no null list, so there the empty one means every topic.
		for _, list := range []struct {
			label string
			req   *kmsg.MetadataRequest
		}{{"a null list", &kmsg.MetadataRequest{}}, {"an empty list", metadata()}} {
			resp := call(s, list.req)
			resp.Topics = onlyOwn(s, resp.Topics, func(t kmsg.MetadataResponseTopic) string { return *t.Topic })
			s.record(list.label, resp)
		}
	})
}

func TestMetadataRefusesInvalidNames(t *testing.T) {
	compare(t, kmsg.Metadata, func(s *session) {
		invalid := []string{"", ".", "..", "../outside", "a b", "é", strings.Repeat("x", 250)}
		ask(s, "with creation", creating(metadata(invalid...)))
		ask(s, "without creation", metadata(invalid...))
	})
}

func TestMetadataCreatesTopicsOnlyWhenAllowed(t *testing.T) {
	compare(t, kmsg.Metadata, func(s *session) {
		name := s.name("auto")
		if s.version >= 4 {
			ask(s, "not allowed", edited(metadata(name), func(r *kmsg.MetadataRequest) { r.IncludeTopicAuthorizedOperations = true }))
			s.settle()
			ask(s, "still missing", metadata(name))
		}
		first := call(s, creating(metadata(name))).Topics[0]
		s.codesDiffer("Automatic topic creation", first.ErrorCode, kerr.UnknownTopicOrPartition, nil)
		s.awaitWritable(topic{name: name}, 1)
		ask(s, "created", metadata(name))
	})
}

// Programs check that a topic is gone by asking for it, and many cannot ask without creating it.
func TestMetadataReportsADeletedTopicMissingAsItCreatesItAgain(t *testing.T) {
	compare(t, kmsg.Metadata, func(s *session) {
		orders := s.topic("orders", 2)
		for range 2 {
			s.requireOK(call(s, deleteTopics(orders.name)).Topics[0].ErrorCode)
			s.settle()
			ask(s, "deleted", creating(metadata(orders.name)))
			s.awaitWritable(orders, 1)
			ask(s, "created again", creating(metadata(orders.name)))
		}
	})
}

func TestMetadataFindsTopicsByID(t *testing.T) {
	compareFrom(t, kmsg.Metadata, 10, func(s *session) {
		orders, events, missing := s.topic("orders", 1), s.topic("events", 1), s.missingTopic()
		byID := func(topics ...kmsg.MetadataRequestTopic) *kmsg.MetadataRequest {
			return creating(&kmsg.MetadataRequest{Topics: topics})
		}
		type item = kmsg.MetadataRequestTopic
		ask(s, "a known id", byID(item{TopicID: orders.id}))
		ask(s, "an unknown id", byID(item{TopicID: missing.id}))
		ask(s, "an id twice", byID(item{TopicID: orders.id}, item{TopicID: orders.id}))
		ask(s, "an id with an empty name", byID(item{TopicID: orders.id, Topic: new("")}))
		ask(s, "an id with another's name", byID(item{TopicID: orders.id, Topic: &events.name}))
		ask(s, "one by id and one by name", byID(item{TopicID: orders.id}, item{Topic: &events.name}))
	})
}

func TestDescribeCluster(t *testing.T) {
	compare(t, kmsg.DescribeCluster, func(s *session) {
		const brokers, controllers = 1, 2
		ask(s, "brokers", &kmsg.DescribeClusterRequest{EndpointType: brokers})
		ask(s, "with authorized operations", &kmsg.DescribeClusterRequest{EndpointType: brokers, IncludeClusterAuthorizedOperations: true})
		ask(s, "with fenced brokers", &kmsg.DescribeClusterRequest{EndpointType: brokers, IncludeFencedBrokers: true})
		ask(s, "controllers", &kmsg.DescribeClusterRequest{EndpointType: controllers})
		ask(s, "an unknown kind of endpoint", &kmsg.DescribeClusterRequest{EndpointType: 9})
		id := call(s, &kmsg.DescribeClusterRequest{EndpointType: brokers}).ClusterID
		s.note("Metadata has the same cluster id", id == *call(s, metadata()).ClusterID)
	})
}

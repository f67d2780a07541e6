package coordinatorcore

import (
	"maps"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
)

// consumerType is the protocol type whose metadata begins with a list of topics.
const consumerType = "consumer"

// maxTopics bounds a set of topics, which takes many times the memory of its encoding.
const maxTopics = 200_000

// addTopics adds the topics of an encoded subscription to a set, and reports
// whether it could read them. It reads only the prefix that every version
// shares, since some clients label their subscriptions with the wrong one.
func addTopics(topics map[string]bool, subscription []byte) bool {
	r := kbin.Reader{Src: subscription}
	version := r.Int16()
	n := r.ArrayLen()
	if version < 0 || n < 0 {
		return false
	}
	for ; n > 0 && r.Ok() && len(topics) <= maxTopics; n-- {
		topics[r.String()] = true
	}
	return r.Ok() && len(topics) <= maxTopics
}

// updateSubscribedTopics records the topics that a new generation subscribes to. If the limits
// leave no room for them, they are unknown. That is safe: no offset is then deleted while the group
// has members.
func (s *Shard) updateSubscribedTopics(g *group) {
	topics := g.subscribedTopics()
	if s.checkLimits(forMember, Usage{Bytes: estimateTopicsBytes(topics) - g.topicsBytes}) != nil {
		topics = nil
	}
	g.topics = topics
	g.topicsBytes = estimateTopicsBytes(topics)
	g.recountBytes()
}

// subscribedTopics returns the topics that the members consume, or nil if that
// cannot be told.
func (g *group) subscribedTopics() map[string]bool {
	if g.protocolType != consumerType {
		return nil
	}
	topics := make(map[string]bool)
	for _, m := range g.members {
		if !addTopics(topics, m.metadata(g.protocol)) {
			return nil
		}
	}
	return topics
}

// mayConsume reports whether the members may be using the topic's offsets.
func (g *group) mayConsume(topic string) bool {
	if g.consumer != nil {
		return g.consumer.MayConsume(topic)
	}
	return g.state != Empty && (g.topics == nil || g.topics[topic])
}

// withholdsAny reports whether the plan is known to give nobody a partition that a subscription says
// its member owns. A cooperative leader does that to move the partition, and counts on the member to
// start the next rebalance.
func (g *group) withholdsAny(subscription []byte) bool {
	said, err := assignor.DecodeSubscription(subscription)
	if g.protocolType != consumerType || err != nil || len(said.Owned) == 0 {
		return false
	}
	unassigned := make(map[brokerkit.TopicPartition]bool)
	for topic, numbers := range said.Owned {
		for _, n := range numbers {
			unassigned[brokerkit.TopicPartition{Topic: topic, Partition: n}] = true
		}
	}
	for _, m := range g.members {
		share, err := assignor.DecodeAssignment(m.assignment)
		if err != nil {
			return false
		}
		for topic, numbers := range share.Partitions {
			for _, n := range numbers {
				delete(unassigned, brokerkit.TopicPartition{Topic: topic, Partition: n})
			}
		}
	}
	return len(unassigned) > 0
}

// topicsChanged reports whether two subscriptions are known to name different topics.
func (g *group) topicsChanged(before, after []byte) bool {
	a, b := make(map[string]bool), make(map[string]bool)
	return g.protocolType == consumerType && addTopics(a, before) && addTopics(b, after) && !maps.Equal(a, b)
}

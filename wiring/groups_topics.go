package wiring

import (
	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// A topicFollower tells a coordinator how the cluster's topics have changed. It works only when
// asked, so a broker whose groups are all classic pays nothing. It is not safe for concurrent use.
type topicFollower struct {
	metadata func() *controller.Metadata
	seen     *controller.Metadata
	// racks keeps the racks of brokers that have gone, or each restart would rebalance every group.
	racks map[brokerkit.BrokerID]string
}

// changes implements [coordinator.ConsumerOptions.TopicChanges].
func (f *topicFollower) changes() (changed []coordinator.Topic, deleted []string) {
	cluster := f.metadata()
	if cluster == f.seen {
		return nil, nil
	}
	topics, deleted := cluster.TopicChanges(f.seen)
	f.seen = cluster
	if f.learnRacks(cluster.Brokers) {
		topics, _ = cluster.TopicChanges(nil)
	}
	for _, t := range topics {
		changed = append(changed, coordinator.Topic{Topic: assignorTopic(t, f.racks), ID: t.ID})
	}
	return changed, deleted
}

// learnRacks reports whether any broker's rack is new.
func (f *topicFollower) learnRacks(brokers []controller.Broker) (changed bool) {
	for _, b := range brokers {
		if f.racks[b.ID] != b.Rack {
			f.racks[b.ID] = b.Rack
			changed = true
		}
	}
	return changed
}

// assignorTopic describes a topic to a strategy, given the racks of the brokers that have one.
func assignorTopic(t *controller.Topic, racks map[brokerkit.BrokerID]string) assignor.Topic {
	topic := assignor.Topic{Name: t.Name, Partitions: int32(len(t.Partitions)), Racks: make([][]string, len(t.Partitions))}
	for i, p := range t.Partitions {
		for _, id := range p.Replicas {
			if rack := racks[id]; rack != "" {
				topic.Racks[i] = append(topic.Racks[i], rack)
			}
		}
	}
	return topic
}

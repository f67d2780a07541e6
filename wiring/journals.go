package wiring

import (
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/replica"
)

// journals keeps a coordinator loaded with those partitions of its topic that this broker leads.
type journals struct {
	topic    string
	node     *controller.Node
	replicas *replica.Manager
	load     func(index, epoch int32, journal *replica.Journal)
	drop     func(index int32)
	// loaded has the state in which each partition was loaded. Only apply uses it, and its calls do
	// not overlap.
	loaded map[int32]brokerkit.PartitionState
}

// partitions returns how many the topic has, or zero if it does not exist.
func (j *journals) partitions() int32 {
	if t, ok := j.node.Metadata().Topic(j.topic); ok {
		return int32(len(t.Partitions))
	}
	return 0
}

// locate says where to make a call for a key whose partition is not loaded here.
func (j *journals) locate(key string) string {
	cluster := j.node.Metadata()
	topic, ok := cluster.Topic(j.topic)
	if !ok {
		return fmt.Sprintf("no broker is until Find has created %s: make this call on the broker that Find returns", j.topic)
	}
	leader, err := cluster.Leader(partitionOf(topic, key).TopicPartition)
	if err != nil {
		return "a new one is being elected: make this call on the broker that Find returns then"
	}
	return fmt.Sprintf("this call works only on the broker that Find returns, which was last known to be broker %d", leader.ID)
}

// apply follows an update that the replica manager has already applied.
func (j *journals) apply(update brokerkit.Update) {
	// This broker stops leading a partition when it gets a new leader, is removed, or is left out
	// of a full update. The replica manager knows of all three, so we ask it.
	for index, state := range j.loaded {
		if _, leading := j.leading(state); !leading {
			j.drop(index)
			delete(j.loaded, index)
		}
	}
	for _, state := range update.Partitions {
		if state.Topic != j.topic {
			continue
		}
		if p, leading := j.leading(state); leading {
			j.load(state.Partition, state.LeaderEpoch, p.Journal(state.LeaderEpoch))
			j.loaded[state.Partition] = state
		}
	}
}

// leading reports whether this broker leads the partition in the epoch that state has. That
// includes a partition whose log cannot open until the disk has room. No update will announce that
// the log has opened, so we load the partition now, and the coordinator retries its replay.
func (j *journals) leading(state brokerkit.PartitionState) (*replica.Partition, bool) {
	p, err := j.replicas.Partition(state.TopicPartition)
	if err != nil {
		return nil, false
	}
	status := p.Status()
	_, err = p.Earliest(state.LeaderEpoch)
	leads := err == nil || errors.Is(err, replica.ErrStorage)
	return p, leads && status.TopicID == state.TopicID && status.LeaderEpoch == state.LeaderEpoch
}

// internalTopicSpec describes one of the topics in which coordinators keep their state.
func internalTopicSpec(name string, broker map[string]string) controller.TopicSpec {
	t, _ := settings.ForInternalTopic(name, broker)
	return controller.TopicSpec{Name: name, Partitions: t.Partitions, ReplicationFactor: t.ReplicationFactor, Settings: t.Settings}
}

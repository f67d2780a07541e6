package settings

import (
	"cmp"
	"strconv"

	"github.com/brokerkit/brokerkit/internal/topicname"
)

// InternalTopic is how to create a topic in which coordinators keep their state.
type InternalTopic struct {
	Partitions        int32
	ReplicationFactor int
	// ReplicationSetting names the setting that ReplicationFactor comes from.
	ReplicationSetting string
	Settings           map[string]string
}

// ForInternalTopic describes the named topic under a broker's settings, or returns false if it is not an internal one.
func ForInternalTopic(name string, broker map[string]string) (InternalTopic, bool) {
	switch name {
	case topicname.Offsets:
		return offsetsTopic(ForBroker(broker)), true
	case topicname.Transactions:
		return transactionsTopic(ForBroker(broker), ForTransactions(broker)), true
	case topicname.ShareState:
		return shareStateTopic(ForBroker(broker), ForShareState(broker)), true
	}
	return InternalTopic{}, false
}

func offsetsTopic(b Broker) InternalTopic {
	return InternalTopic{
		Partitions:         b.OffsetsPartitions,
		ReplicationFactor:  b.OffsetsReplicationFactor,
		ReplicationSetting: "offsets.topic.replication.factor",
		Settings: map[string]string{
			"cleanup.policy":   "compact",
			"compression.type": "producer",
			"segment.bytes":    strconv.FormatInt(b.OffsetsSegmentBytes, 10),
		},
	}
}

func transactionsTopic(b Broker, txns Transactions) InternalTopic {
	t := InternalTopic{
		Partitions:         txns.LogPartitions,
		ReplicationFactor:  cmp.Or(txns.LogReplicationFactor, b.OffsetsReplicationFactor),
		ReplicationSetting: "transaction.state.log.replication.factor",
		Settings: map[string]string{
			"cleanup.policy":                 "compact",
			"compression.type":               "uncompressed",
			"segment.bytes":                  strconv.FormatInt(txns.LogSegmentBytes, 10),
			"unclean.leader.election.enable": "false",
			// A lower message.max.bytes could refuse the record that ends a transaction.
			"max.message.bytes": maxMessageBytes.Default,
		},
	}
	if txns.LogMinISR > 0 {
		t.Settings["min.insync.replicas"] = strconv.Itoa(txns.LogMinISR)
	}
	return t
}

func shareStateTopic(b Broker, state ShareState) InternalTopic {
	t := InternalTopic{
		Partitions:         state.TopicPartitions,
		ReplicationFactor:  cmp.Or(state.TopicReplicationFactor, b.OffsetsReplicationFactor),
		ReplicationSetting: "share.coordinator.state.topic.replication.factor",
		Settings: map[string]string{
			// Only the coordinator knows which records are out of date.
			"cleanup.policy":                 "delete",
			"retention.ms":                   "-1",
			"retention.bytes":                "-1",
			"compression.type":               "producer",
			"segment.bytes":                  strconv.FormatInt(state.TopicSegmentBytes, 10),
			"unclean.leader.election.enable": "false",
			// A lower message.max.bytes could refuse a snapshot, and so prevent all pruning.
			"max.message.bytes": maxMessageBytes.Default,
		},
	}
	if state.TopicMinISR > 0 {
		t.Settings["min.insync.replicas"] = strconv.Itoa(state.TopicMinISR)
	}
	return t
}

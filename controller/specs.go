package controller

import "github.com/brokerkit/brokerkit"

// AdminOptions modifies an administrative call.
type AdminOptions struct {
	// ValidateOnly asks for the results that the call would have, and changes nothing.
	ValidateOnly bool
}

// TopicSpec describes a topic to create.
type TopicSpec struct {
	Name string
	// Partitions is num.partitions if zero.
	Partitions int32
	// ReplicationFactor is default.replication.factor if zero.
	ReplicationFactor int
	// Assignment lists each partition's replicas, the preferred leader first.
	// With it, Partitions and ReplicationFactor must be zero.
	Assignment [][]brokerkit.BrokerID
	// Settings holds overrides under Kafka's names, such as retention.ms.
	Settings map[string]string
}

// TopicRef names a topic by name or by id. If it has both, both must match.
type TopicRef struct {
	Name string
	ID   brokerkit.TopicID
}

// PartitionsSpec describes the growth of a topic.
type PartitionsSpec struct {
	Topic string
	// Count is the number of partitions that the topic is to have in all.
	Count int32
	// Assignment, unless nil, lists the replicas of each new partition.
	Assignment [][]brokerkit.BrokerID
}

// TopicResult is the outcome for one topic that was to be created, grown or deleted.
type TopicResult struct {
	Name string
	// ID is zero for a topic whose creation was only validated.
	ID                brokerkit.TopicID
	Partitions        int32
	ReplicationFactor int
	Err               error
}

// SettingsChange changes the settings of one topic, group or broker, all or none.
type SettingsChange struct {
	// Topic names the topic, unless ForBroker or Group is set.
	Topic string
	// Group names a consumer or share group, which need not exist. It needs format 2.
	Group string
	// ForBroker selects the settings of Broker, which may be [AllBrokers].
	ForBroker bool
	Broker    brokerkit.BrokerID
	// Replace drops every override before the edits are made.
	Replace bool
	Edits   []Edit
	// KeepOverrides refuses a group's change, with [ErrInvalidSetting], if it would alter or drop an
	// override. So of two callers that race to add one, only the first succeeds.
	KeepOverrides bool
}

// Edit changes one setting.
type Edit struct {
	Op          EditOp
	Name, Value string
}

// EditOp is a way to change a setting, numbered as in Kafka's IncrementalAlterConfigs.
type EditOp int8

// The ways to change a setting.
const (
	// EditSet overrides it with the value.
	EditSet EditOp = iota
	// EditDelete drops the override.
	EditDelete
	// EditAppend adds to a list those of the comma-separated values that it lacks.
	EditAppend
	// EditSubtract takes the comma-separated values out of a list.
	EditSubtract
)

// Reassignment moves one partition.
type Reassignment struct {
	brokerkit.TopicPartition
	// Replicas is where it is to be, the preferred leader first. Nil cancels the
	// move in progress; a list that is empty but not nil is invalid.
	Replicas []brokerkit.BrokerID
}

// Election is a kind of leader election, numbered as in Kafka's ElectLeaders.
type Election int8

// The kinds of election.
const (
	// PreferredElection returns leadership to the first replica, if it is in sync.
	PreferredElection Election = iota
	// UncleanElection gives a partition that has no leader the best replica
	// alive, in sync or not. Records that this replica lacks are lost.
	UncleanElection
)

// ElectionResult is the outcome of the election for one partition.
type ElectionResult struct {
	brokerkit.TopicPartition
	Err error
}

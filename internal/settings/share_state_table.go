package settings

import "time"

// ShareState holds the settings of a broker's share coordinator.
type ShareState struct {
	TopicPartitions   int32
	TopicSegmentBytes int64
	// These two are zero unless they are set.
	TopicReplicationFactor, TopicMinISR int

	WriteTimeout time.Duration
	// UpdatesPerSnapshot is zero if every write is a snapshot.
	UpdatesPerSnapshot   int
	ColdSnapshotInterval time.Duration
	PruneInterval        time.Duration
}

// ForShareState is [ForBroker] for the share coordinator.
func ForShareState(layers ...map[string]string) ShareState {
	var state ShareState
	for _, s := range shareStateTable {
		s.store(&state, s.resolve(nil, layers))
	}
	return state
}

var shareStateTable = []row[ShareState]{
	{&Setting{
		BrokerName: "share.coordinator.state.topic.num.partitions", kind: intFrom(1), Default: "50",
		Doc: "Partitions that __share_group_state is created with.",
	}, func(s *ShareState, v value) { s.TopicPartitions = int32(v.number) }},
	{&Setting{
		BrokerName: "share.coordinator.state.topic.replication.factor", kind: shortFrom(0), Default: "0",
		Doc: "Replicas that __share_group_state is created with. With 0 it follows offsets.topic.replication.factor.",
	}, func(s *ShareState, v value) { s.TopicReplicationFactor = int(v.number) }},
	{&Setting{
		BrokerName: "share.coordinator.state.topic.min.isr", kind: shortFrom(0), Default: "0",
		Doc: "The min.insync.replicas that __share_group_state is created with. With 0 it follows the broker's.",
	}, func(s *ShareState, v value) { s.TopicMinISR = int(v.number) }},
	{&Setting{
		BrokerName: "share.coordinator.state.topic.segment.bytes", kind: intFrom(MinSegmentBytes), Default: "104857600",
		Doc: "The segment size that __share_group_state is created with.",
	}, func(s *ShareState, v value) { s.TopicSegmentBytes = v.number }},
	{&Setting{
		BrokerName: "share.coordinator.write.timeout.ms", kind: intFrom(1), Default: "5000",
		Doc: "How long a write of share state waits for the ISR.",
	}, func(s *ShareState, v value) { s.WriteTimeout = v.millis() }},
	{&Setting{
		BrokerName: "share.coordinator.snapshot.update.records.per.snapshot", kind: between(Int, 0, 500), Default: "500",
		Doc: "Updates of one partition's share state between two snapshots of it.",
	}, func(s *ShareState, v value) { s.UpdatesPerSnapshot = int(v.number) }},
	{&Setting{
		BrokerName: "share.coordinator.cold.partition.snapshot.interval.ms", kind: intFrom(1), Default: "300000",
		Doc: "How often share state that does not change is written again, so that older records can be removed.",
	}, func(s *ShareState, v value) { s.ColdSnapshotInterval = v.millis() }},
	{&Setting{
		BrokerName: "share.coordinator.state.topic.prune.interval.ms", kind: intFrom(1), Default: "300000",
		Doc: "How often records that snapshots have replaced are removed from __share_group_state.",
	}, func(s *ShareState, v value) { s.PruneInterval = v.millis() }},
}

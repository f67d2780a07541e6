package settings

import "time"

// ShareState holds the settings of a broker's share coordinator.
type ShareState struct {
	TopicPartitions   int32
	TopicSegmentBytes int64
	// These two are zero unless they are set.
	TopicReplicationFactor, TopicMinISR int

	WriteTimeout, PruneInterval time.Duration

	MaxPartitions int
	MaxTotalBytes int64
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
		BrokerName: "share.coordinator.state.topic.prune.interval.ms", kind: intFrom(1), Default: "300000",
		Doc: "How often the records of __share_group_state are replaced by snapshots. A partition that grows fast is pruned sooner.",
	}, func(s *ShareState, v value) { s.PruneInterval = v.millis() }},
	{&Setting{
		BrokerName: "share.coordinator.max.partitions", kind: intFrom(1), Default: "250000",
		Doc: "Share partitions whose state one broker keeps. Each share group has one for each partition that it consumes. Kafka has no such setting.",
	}, func(s *ShareState, v value) { s.MaxPartitions = int(v.number) }},
	{&Setting{
		BrokerName: "share.coordinator.max.total.bytes", kind: longFrom(1), Default: "134217728",
		Doc: "Memory for that state. New share partitions are refused from three quarters of it. Kafka has no such setting.",
	}, func(s *ShareState, v value) { s.MaxTotalBytes = v.number }},
}

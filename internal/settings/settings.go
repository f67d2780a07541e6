// Package settings defines every topic, group and broker setting once, under Kafka's
// name, and turns layers of text into typed values.
//
// A value is looked for in the topic's or group's overrides, then in each layer of broker
// settings in turn, then in the table of defaults. Text is checked where it
// enters, by the Check functions; resolving skips a value that is invalid.
package settings

import (
	"math"
	"slices"
	"time"
)

// Forever is the duration of a setting that is too long to count in nanoseconds.
const Forever = time.Duration(math.MaxInt64)

// MinSegmentBytes is the least that segment.bytes can be.
const MinSegmentBytes = 1 << 20

// Topic holds the settings in force for one topic.
type Topic struct {
	SegmentBytes       int64
	SegmentAge         time.Duration
	IndexIntervalBytes int

	// Delete and Compact are the two cleanup policies. Retention applies only with Delete.
	Delete, Compact bool
	// RetentionBytes and RetentionAge are negative for no limit. Zero keeps nothing.
	RetentionBytes int64
	RetentionAge   time.Duration

	TombstoneRetention time.Duration
	MinDirtyRatio      float64
	MinCompactionLag   time.Duration
	MaxCompactionLag   time.Duration // Forever for no limit

	// FlushMessages is 1 when every append is synced before it is acknowledged,
	// and math.MaxInt64 when the count never forces a sync.
	FlushMessages int64
	FlushInterval time.Duration // Forever for none

	MaxMessageBytes int
	// MaxRecordBytes limits each record of a compressed batch.
	MaxRecordBytes int
	// Compression is "producer", "uncompressed", "gzip", "snappy", "lz4" or "zstd".
	Compression   string
	LogAppendTime bool
	// MaxPast and MaxFuture bound a record's timestamp. Forever is no bound.
	MaxPast, MaxFuture time.Duration

	MinInsyncReplicas int
	UncleanElection   bool
	// DeadLetters is set if share groups may use it as their dead-letter topic.
	DeadLetters bool
	// Table is set if the topic is a table, whose keys are indexed and never change partition.
	Table bool

	LeaderThrottled, FollowerThrottled Replicas
}

// Broker holds the settings that belong to no topic.
type Broker struct {
	AutoCreateTopics  bool
	DeleteTopics      bool
	Partitions        int32
	ReplicationFactor int

	SessionTimeout      time.Duration
	AutoLeaderRebalance bool
	LeaderCheckInterval time.Duration
	LeaderReturnDelay   time.Duration

	AutoReplicaRebalance     bool
	RebalanceDeadBrokerDelay time.Duration
	RebalanceThrottleRate    int64 // in bytes a second

	ReplicaLagTime               time.Duration
	ReplicaFetchWait             time.Duration
	ReplicaFetchMaxBytes         int // for one partition
	ReplicaFetchResponseMaxBytes int
	WatermarkCheckpointInterval  time.Duration
	// The throttle rates are in bytes a second, math.MaxInt64 for no limit.
	LeaderThrottleRate, FollowerThrottleRate int64

	RetentionCheckInterval time.Duration
	CleanerThreads         int
	CleanerBackoff         time.Duration
	CleanerBufferBytes     int64
	ScrubRate              int64 // in bytes a second, zero for no scrub
	ScrubInterval          time.Duration
	ProducerIDExpiration   time.Duration
	MaxProducers           int
	MaxOpenFiles           int
	MaxWALBytes            int64
	MaxLogBytes            int64 // zero for no limit
	MaxDecompressedBytes   int

	MaxRequestBytes    int
	MaxRequestElements int
	MaxRequestMemory   int64
	QueuedRequestBytes int64 // no limit unless positive
	FetchMaxBytes      int
	RackAwareFetch     bool
	FetchSessions      int
	MaxConnections     int
	ConnectionMaxIdle  time.Duration
	MaxSession         time.Duration

	OffsetsPartitions        int32
	OffsetsReplicationFactor int
	OffsetsSegmentBytes      int64
	OffsetsRetention         time.Duration
	OffsetsCheckInterval     time.Duration
	OffsetsCommitTimeout     time.Duration
	OffsetMetadataMaxBytes   int
	GroupInitialDelay        time.Duration
	GroupMinSessionTimeout   time.Duration
	GroupMaxSessionTimeout   time.Duration
	GroupMaxSize             int
	GroupMaxRebalanceTimeout time.Duration
	GroupMaxCount            int
	GroupMaxTotalMembers     int
	GroupMaxTotalBytes       int64
	OffsetsMaxCount          int
}

// ForTopic resolves a topic's settings from its overrides and the layers of
// broker settings, most specific first.
func ForTopic(overrides map[string]string, broker ...map[string]string) Topic {
	var t Topic
	for _, s := range topicTable {
		s.store(&t, s.resolve(overrides, broker))
	}
	// Whoever sets an interval and no count means Kafka's behaviour, in which the
	// count is unlimited, and not our default of syncing every append.
	if t.FlushInterval != Forever && flushMessages.Origins(overrides, broker...)[0].Layer == DefaultLayer {
		t.FlushMessages = math.MaxInt64
	}
	return t
}

// SegmentBytes is [ForTopic] for that one setting, cheap enough for every request.
func SegmentBytes(overrides map[string]string, broker ...map[string]string) int64 {
	return segmentBytes.resolve(overrides, broker).number
}

// MaxMessageBytes is [ForTopic] for that one setting, cheap enough for every request.
func MaxMessageBytes(overrides map[string]string, broker ...map[string]string) int {
	return int(maxMessageBytes.resolve(overrides, broker).number)
}

// ForBroker resolves a broker's settings from layers, most specific first.
func ForBroker(layers ...map[string]string) Broker {
	var b Broker
	for _, s := range slices.Concat(brokerTable, admissionTable) {
		s.store(&b, s.resolve(nil, layers))
	}
	return b
}

// Replicas is a set of one topic's replicas.
type Replicas struct {
	all    bool
	listed [][2]int32 // partition, broker
}

// Has reports whether the set includes the broker's replica of the partition.
func (r Replicas) Has(partition, broker int32) bool {
	return r.all || slices.Contains(r.listed, [2]int32{partition, broker})
}

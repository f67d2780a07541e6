package settings

import (
	"math"
	"slices"
)

const (
	unlimited   = "9223372036854775807"
	msPerMinute = 60_000
	msPerHour   = 60 * msPerMinute
)

var flushMessages = &Setting{
	TopicName: "flush.messages", BrokerName: "log.flush.interval.messages", kind: longFrom(1), Default: "1", Dynamic: true,
	Doc: "Records between syncs. At 1, nothing is acknowledged before it is on disk.",
}

var segmentBytes = &Setting{
	TopicName: "segment.bytes", BrokerName: "log.segment.bytes", kind: intFrom(MinSegmentBytes), Default: "1073741824", Dynamic: true,
	Doc: "The size at which a new segment begins.",
}

var maxMessageBytes = &Setting{
	TopicName: "max.message.bytes", BrokerName: "message.max.bytes", kind: intFrom(0), Default: "1048588", Dynamic: true,
	Doc: "The largest batch accepted, after compression.",
}

// topicTable lists the settings of a topic. A broker's value for one is the
// default for all topics.
var topicTable = []row[Topic]{
	{&Setting{
		TopicName: "cleanup.policy", BrokerName: "log.cleanup.policy", kind: listOf("compact", "delete"), Default: "delete", Dynamic: true,
		Doc: "Whether old records are deleted by retention, compacted by key, both or neither.",
	}, func(t *Topic, v value) {
		t.Delete = slices.Contains(v.list, "delete")
		t.Compact = slices.Contains(v.list, "compact")
	}},
	{&Setting{
		TopicName: "compression.type", BrokerName: "compression.type", kind: oneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), Default: "producer", Dynamic: true,
		Doc: "The codec of stored batches. With producer, they are stored as they arrive.",
	}, func(t *Topic, v value) { t.Compression = v.text }},
	{&Setting{
		TopicName: "delete.retention.ms", BrokerName: "log.cleaner.delete.retention.ms", kind: longFrom(0), Default: "86400000", Dynamic: true,
		Doc: "How long a tombstone outlives the first compaction that sees it.",
	}, func(t *Topic, v value) { t.TombstoneRetention = v.millis() }},
	{&Setting{
		TopicName: "errors.deadletterqueue.group.enable", kind: boolean, Default: "false",
		Doc: "Whether share groups may use it as their dead-letter topic.",
	}, func(t *Topic, v value) { t.DeadLetters = v.isTrue() }},
	{flushMessages, func(t *Topic, v value) { t.FlushMessages = v.number }},
	{&Setting{
		TopicName: "flush.ms", BrokerName: "log.flush.interval.ms", kind: longFrom(0), Default: unlimited, Dynamic: true, unnamedDefault: true,
		Doc: "The longest that a record stays unsynced. Set alone, it lifts flush.messages.",
	}, func(t *Topic, v value) { t.FlushInterval = v.millis() }},
	{&Setting{
		TopicName: "follower.replication.throttled.replicas", kind: replicaList, Default: "",
		Doc: "The replicas that follower.replication.throttled.rate applies to.",
	}, func(t *Topic, v value) { t.FollowerThrottled = v.replicas }},
	{&Setting{
		TopicName: "index.interval.bytes", BrokerName: "log.index.interval.bytes", kind: intFrom(0), Default: "4096", Dynamic: true,
		Doc: "Bytes of log between index entries.",
	}, func(t *Topic, v value) { t.IndexIntervalBytes = int(v.number) }},
	{&Setting{
		TopicName: "leader.replication.throttled.replicas", kind: replicaList, Default: "",
		Doc: "The replicas that leader.replication.throttled.rate applies to.",
	}, func(t *Topic, v value) { t.LeaderThrottled = v.replicas }},
	{&Setting{
		TopicName: "max.compaction.lag.ms", BrokerName: "log.cleaner.max.compaction.lag.ms", kind: longFrom(1), Default: unlimited, Dynamic: true,
		Doc: "The age of a record at which compaction runs, however clean the log.",
	}, func(t *Topic, v value) { t.MaxCompactionLag = v.millis() }},
	{&Setting{
		TopicName: "max.decompressed.message.bytes", BrokerName: "max.decompressed.message.bytes", kind: between(Int, 1, math.MaxInt32-8), Default: "2147483639", Dynamic: true,
		Doc: "The largest record accepted in a compressed batch, once decompressed.",
	}, func(t *Topic, v value) { t.MaxRecordBytes = int(v.number) }},
	{maxMessageBytes, func(t *Topic, v value) { t.MaxMessageBytes = int(v.number) }},
	{&Setting{
		TopicName: "message.timestamp.after.max.ms", BrokerName: "log.message.timestamp.after.max.ms", kind: longFrom(0), Default: "3600000", Dynamic: true,
		Doc: "How far a record's time may be ahead of the broker's.",
	}, func(t *Topic, v value) { t.MaxFuture = v.millis() }},
	{&Setting{
		TopicName: "message.timestamp.before.max.ms", BrokerName: "log.message.timestamp.before.max.ms", kind: longFrom(0), Default: unlimited, Dynamic: true,
		Doc: "How far a record's time may be behind the broker's.",
	}, func(t *Topic, v value) { t.MaxPast = v.millis() }},
	{&Setting{
		TopicName: "message.timestamp.type", BrokerName: "log.message.timestamp.type", kind: oneOf("CreateTime", "LogAppendTime"), Default: "CreateTime", Dynamic: true,
		Doc: "Whether records carry the producer's time or the broker's.",
	}, func(t *Topic, v value) { t.LogAppendTime = v.text == "LogAppendTime" }},
	{&Setting{
		TopicName: "min.cleanable.dirty.ratio", BrokerName: "log.cleaner.min.cleanable.ratio", kind: ratio, Default: "0.5", Dynamic: true,
		Doc: "The uncompacted share of a log at which compaction runs.",
	}, func(t *Topic, v value) { t.MinDirtyRatio = v.ratio }},
	{&Setting{
		TopicName: "min.compaction.lag.ms", BrokerName: "log.cleaner.min.compaction.lag.ms", kind: longFrom(0), Default: "0", Dynamic: true,
		Doc: "The age below which a record is never compacted away.",
	}, func(t *Topic, v value) { t.MinCompactionLag = v.millis() }},
	{&Setting{
		TopicName: "min.insync.replicas", BrokerName: "min.insync.replicas", kind: intFrom(1), Default: "1", Dynamic: true,
		Doc: "The fewest in-sync replicas that can commit a record, never more than the topic has. With a shared store the default is 2.",
	}, func(t *Topic, v value) { t.MinInsyncReplicas = int(v.number) }},
	{&Setting{
		TopicName: "retention.bytes", BrokerName: "log.retention.bytes", kind: longFrom(math.MinInt64), Default: "-1", Dynamic: true,
		Doc: "The size of a partition beyond which its oldest segments are deleted; -1 for no limit.",
	}, func(t *Topic, v value) { t.RetentionBytes = v.number }},
	{&Setting{
		TopicName: "retention.ms", BrokerName: "log.retention.ms", kind: longFrom(-1), Default: "604800000", Dynamic: true, unnamedDefault: true,
		aliases: []alias{{"log.retention.minutes", msPerMinute}, {"log.retention.hours", msPerHour}},
		Doc:     "The age at which a segment is deleted; -1 for no limit.",
	}, func(t *Topic, v value) { t.RetentionAge = v.millis() }},
	{segmentBytes, func(t *Topic, v value) { t.SegmentBytes = v.number }},
	{&Setting{
		TopicName: "segment.ms", BrokerName: "log.roll.ms", kind: longFrom(1), Default: "604800000", Dynamic: true, unnamedDefault: true,
		aliases: []alias{{"log.roll.hours", msPerHour}},
		Doc:     "The span of record times at which a new segment begins.",
	}, func(t *Topic, v value) { t.SegmentAge = v.millis() }},
	{tableEnable, func(t *Topic, v value) { t.Table = v.isTrue() }},
	{&Setting{
		TopicName: "unclean.leader.election.enable", BrokerName: "unclean.leader.election.enable", kind: boolean, Default: "false", Dynamic: true,
		Doc: "Whether a replica outside the ISR may be elected, losing the records that it lacks.",
	}, func(t *Topic, v value) { t.UncleanElection = v.isTrue() }},

	noEffect("compression.gzip.level", "compression.gzip.level", between(Int, -1, 9), "-1"),
	noEffect("compression.lz4.level", "compression.lz4.level", between(Int, 1, 17), "9"),
	noEffect("compression.zstd.level", "compression.zstd.level", between(Int, -131072, 22), "3"),
	noEffect("file.delete.delay.ms", "log.segment.delete.delay.ms", longFrom(0), "60000"),
	noEffect("local.retention.bytes", "log.local.retention.bytes", longFrom(-2), "-2"),
	noEffect("local.retention.ms", "log.local.retention.ms", longFrom(-2), "-2"),
	noEffect("preallocate", "log.preallocate", boolean, "false"),
	noEffect("remote.copy.lag.bytes", "log.remote.copy.lag.bytes", longFrom(-1), "-1"),
	noEffect("remote.copy.lag.ms", "log.remote.copy.lag.ms", longFrom(-1), "0"),
	noEffect("remote.log.copy.disable", "", boolean, "false"),
	noEffect("remote.log.delete.on.disable", "", boolean, "false"),
	noEffect("remote.storage.enable", "", onlyFalse, "false"),
	noEffect("segment.index.bytes", "log.index.size.max.bytes", intFrom(4), "10485760"),
	{&Setting{
		TopicName: "segment.jitter.ms", BrokerName: "log.roll.jitter.ms", kind: longFrom(0), Default: "0", Dynamic: true, unnamedDefault: true,
		Doc: noEffectDoc,
	}, func(*Topic, value) {}},
}

const noEffectDoc = "Accepted for compatibility; it has no effect."

// noEffect describes a setting that tunes something we do not have. Applications and
// tools set these when they create topics, so they are checked and kept.
func noEffect(topicName, brokerName string, k kind, def string) row[Topic] {
	return row[Topic]{&Setting{
		TopicName: topicName, BrokerName: brokerName, kind: k, Default: def, Dynamic: brokerName != "",
		Doc: noEffectDoc,
	}, func(*Topic, value) {}}
}

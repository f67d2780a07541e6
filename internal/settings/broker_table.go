package settings

import (
	"math"
	"time"
)

// brokerTable lists the settings that no topic can override.
var brokerTable = []row[Broker]{
	{&Setting{
		BrokerName: "auto.create.topics.enable", kind: boolean, Default: "true",
		Doc: "Whether asking for a missing topic's metadata creates it.",
	}, func(b *Broker, v value) { b.AutoCreateTopics = v.isTrue() }},
	{&Setting{
		BrokerName: "delete.topic.enable", kind: boolean, Default: "true",
		Doc: "Whether topics can be deleted.",
	}, func(b *Broker, v value) { b.DeleteTopics = v.isTrue() }},
	{&Setting{
		BrokerName: "num.partitions", kind: intFrom(1), Default: "1",
		Doc: "Partitions of a topic whose creator does not say.",
	}, func(b *Broker, v value) { b.Partitions = int32(v.number) }},
	{&Setting{
		BrokerName: "default.replication.factor", kind: between(Int, 1, math.MaxInt16), Default: "1",
		Doc: "Replicas of a topic whose creator does not say. With a shared store the default is 3.",
	}, func(b *Broker, v value) { b.ReplicationFactor = int(v.number) }},

	{&Setting{
		BrokerName: "broker.session.timeout.ms", kind: intFrom(1), Default: "9000",
		aliases: []alias{{"zookeeper.session.timeout.ms", 1}},
		Doc:     "How long a silent broker stays registered.",
	}, func(b *Broker, v value) { b.SessionTimeout = v.millis() }},
	{&Setting{
		BrokerName: "auto.leader.rebalance.enable", kind: boolean, Default: "true",
		Doc: "Whether leadership returns to each partition's first replica by itself.",
	}, func(b *Broker, v value) { b.AutoLeaderRebalance = v.isTrue() }},
	{&Setting{
		BrokerName: "leader.imbalance.check.interval.seconds", kind: longFrom(1), Default: "300",
		Doc: "How often the controller looks for leaderships to return, besides when a replica catches up. It is also the longest that a broker which keeps crashing waits to lead.",
	}, func(b *Broker, v value) { b.LeaderCheckInterval = v.duration(time.Second) }},
	{&Setting{
		BrokerName: "leader.return.delay.ms", kind: intFrom(0), Default: "2000",
		Doc: "How long after a first replica catches up its leadership returns, under auto.leader.rebalance.enable. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.LeaderReturnDelay = v.millis() }},
	{&Setting{
		BrokerName: "auto.replica.rebalance.enable", kind: boolean, Default: "false", Dynamic: true, DynamicFormat: 2,
		Doc: "Whether the controller moves replicas by itself, onto a broker that joins and off one that stays dead. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.AutoReplicaRebalance = v.isTrue() }},
	{&Setting{
		BrokerName: "auto.replica.rebalance.dead.broker.ms", kind: longFrom(1), Default: "900000", Dynamic: true, DynamicFormat: 2,
		Doc: "How long a broker is dead before auto.replica.rebalance.enable moves its replicas. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.RebalanceDeadBrokerDelay = v.millis() }},
	{&Setting{
		BrokerName: "replica.rebalance.throttled.rate", kind: longFrom(1), Default: "52428800", Dynamic: true, DynamicFormat: 2,
		Doc: "Bytes a second that each broker sends, and receives, for a rebalance or a retirement that is given no other rate. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.RebalanceThrottleRate = v.number }},

	{&Setting{
		BrokerName: "replica.lag.time.max.ms", kind: longFrom(1), Default: "30000",
		Doc: "How long a follower may be behind before it leaves the ISR.",
	}, func(b *Broker, v value) { b.ReplicaLagTime = v.millis() }},
	{&Setting{
		BrokerName: "replica.fetch.wait.max.ms", kind: intFrom(1), Default: "500",
		Doc: "How long a follower's fetch waits for records.",
	}, func(b *Broker, v value) { b.ReplicaFetchWait = v.millis() }},
	{&Setting{
		BrokerName: "replica.fetch.max.bytes", kind: intFrom(0), Default: "1048576",
		Doc: "The most that a follower fetches of one partition at a time, beyond one batch.",
	}, func(b *Broker, v value) { b.ReplicaFetchMaxBytes = int(v.number) }},
	{&Setting{
		BrokerName: "replica.fetch.response.max.bytes", kind: intFrom(0), Default: "10485760",
		Doc: "The most that a follower fetches at a time, beyond one batch.",
	}, func(b *Broker, v value) { b.ReplicaFetchResponseMaxBytes = int(v.number) }},
	{&Setting{
		BrokerName: "replica.high.watermark.checkpoint.interval.ms", kind: longFrom(1), Default: "5000",
		Doc: "How often high watermarks are saved.",
	}, func(b *Broker, v value) { b.WatermarkCheckpointInterval = v.millis() }},
	{&Setting{
		BrokerName: "leader.replication.throttled.rate", kind: longFrom(0), Default: unlimited, Dynamic: true,
		Doc: "Bytes a second sent to throttled replicas outside the ISR.",
	}, func(b *Broker, v value) { b.LeaderThrottleRate = v.number }},
	{&Setting{
		BrokerName: "follower.replication.throttled.rate", kind: longFrom(0), Default: unlimited, Dynamic: true,
		Doc: "Bytes a second fetched by throttled replicas outside the ISR.",
	}, func(b *Broker, v value) { b.FollowerThrottleRate = v.number }},
	{&Setting{
		BrokerName: "replica.alter.log.dirs.io.max.bytes.per.second", kind: longFrom(0), Default: unlimited, Dynamic: true,
		Doc: noEffectDoc,
	}, func(*Broker, value) {}},

	{&Setting{
		BrokerName: "log.retention.check.interval.ms", kind: longFrom(1), Default: "300000",
		Doc: "How often retention runs.",
	}, func(b *Broker, v value) { b.RetentionCheckInterval = v.millis() }},
	{&Setting{
		BrokerName: "log.cleaner.backoff.ms", kind: longFrom(1), Default: "15000",
		Doc: "How often compaction looks for work.",
	}, func(b *Broker, v value) { b.CleanerBackoff = v.millis() }},
	{&Setting{
		BrokerName: "log.cleaner.threads", kind: intFrom(0), Default: "1", Dynamic: true, DynamicFormat: 2,
		Doc: "How many logs are compacted at a time, from 1 to 64. They divide log.cleaner.dedupe.buffer.size.",
	}, func(b *Broker, v value) { b.CleanerThreads = int(v.number) }},
	{&Setting{
		BrokerName: "log.cleaner.dedupe.buffer.size", kind: longFrom(1024), Default: "134217728",
		Doc: "The most memory that a compaction spends on keys.",
	}, func(b *Broker, v value) { b.CleanerBufferBytes = v.number }},
	{&Setting{
		BrokerName: "log.scrub.bytes.per.second", kind: longFrom(0), Default: "8388608",
		Doc: "How fast logs are read in the background to find damage; 0 for never. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.ScrubRate = v.number }},
	{&Setting{
		BrokerName: "log.scrub.interval.ms", kind: longFrom(1), Default: "3600000",
		Doc: "The least time from the start of one scrub of all logs to the next. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.ScrubInterval = v.millis() }},
	{&Setting{
		BrokerName: "producer.id.expiration.ms", kind: intFrom(1), Default: "86400000",
		Doc: "How long a silent idempotent producer is remembered.",
	}, func(b *Broker, v value) { b.ProducerIDExpiration = v.millis() }},
	{&Setting{
		BrokerName: "producer.max.count", kind: intFrom(1), Default: "2000000",
		Doc: "The most idempotent producers remembered, each counted once for each partition. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.MaxProducers = int(v.number) }},
	{&Setting{
		BrokerName: "log.max.open.files", kind: zeroOr(intFrom(8)), Default: "0",
		Doc: "The most descriptors held open for logs. 0 selects a quarter of the limit on descriptors, or what max.connections leaves of the limit if that is less, from 512 to 16384. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.MaxOpenFiles = int(v.number) }},
	{&Setting{
		BrokerName: "log.wal.max.bytes", kind: zeroOr(longFrom(32 << 10)), Default: "1073741824",
		Doc: "The most disk space for the write-ahead log, by which one sync serves all partitions. It also bounds the time to recover from a crash. 0 has each partition sync by itself. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.MaxWALBytes = v.number }},
	{&Setting{
		BrokerName: "message.max.decompressed.bytes", kind: intFrom(1), Default: "134217728",
		Doc: "The largest whole batch accepted, once decompressed. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.MaxDecompressedBytes = int(v.number) }},

	{&Setting{
		BrokerName: "socket.request.max.bytes", kind: intFrom(1), Default: "104857600",
		Doc: "The largest request. A larger one closes its connection.",
	}, func(b *Broker, v value) { b.MaxRequestBytes = int(v.number) }},
	{&Setting{
		BrokerName: "request.max.elements", kind: intFrom(1), Default: "200000",
		Doc: "The most topics, partitions and other list entries in one request. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.MaxRequestElements = int(v.number) }},
	{&Setting{
		BrokerName: "request.max.memory.bytes", kind: longFrom(1 << 20), Default: "134217728",
		Doc: "The most memory for decoding and answering one request, besides its own bytes. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.MaxRequestMemory = v.number }},
	{&Setting{
		BrokerName: "queued.max.request.bytes", kind: longFrom(-1), Default: "67108864",
		Doc: "Memory for all clients' requests and responses, besides one that may go past it; -1 for no limit.",
	}, func(b *Broker, v value) { b.QueuedRequestBytes = v.number }},
	{&Setting{
		BrokerName: "fetch.max.bytes", kind: intFrom(1024), Default: "57671680",
		Doc: "The most that one fetch returns, beyond one batch.",
	}, func(b *Broker, v value) { b.FetchMaxBytes = int(v.number) }},
	{&Setting{
		BrokerName: "replica.selector.class", kind: oneOf(rackAwareSelector, "leader"), Default: rackAwareSelector,
		Doc: "Whether a consumer that names its rack is sent to a replica there, or stays with the leader.",
	}, func(b *Broker, v value) { b.RackAwareFetch = v.text == rackAwareSelector }},
	{&Setting{
		BrokerName: "max.incremental.fetch.session.cache.slots", kind: intFrom(0), Default: "1000",
		Doc: "The most fetch sessions kept.",
	}, func(b *Broker, v value) { b.FetchSessions = int(v.number) }},
	{&Setting{
		BrokerName: "connections.max.idle.ms", kind: longFrom(-1), Default: "600000",
		Doc: "How long a connection may be silent, or refuse to read; -1 for no limit.",
	}, func(b *Broker, v value) { b.ConnectionMaxIdle = v.millis() }},
	{&Setting{
		BrokerName: "connections.max.reauth.ms", kind: longFrom(0), Default: "0",
		Doc: "How long a SASL session lasts unless its client logs in again; 0 for no limit. A token's expiry applies in any case.",
	}, func(b *Broker, v value) { b.MaxSession = v.millis() }},

	{&Setting{
		BrokerName: "offsets.topic.num.partitions", kind: intFrom(1), Default: "50",
		Doc: "Partitions that __consumer_offsets is created with.",
	}, func(b *Broker, v value) { b.OffsetsPartitions = int32(v.number) }},
	{&Setting{
		BrokerName: "offsets.topic.replication.factor", kind: shortFrom(1), Default: "1",
		Doc: "Replicas that __consumer_offsets is created with. With a shared store the default is 3.",
	}, func(b *Broker, v value) { b.OffsetsReplicationFactor = int(v.number) }},
	{&Setting{
		BrokerName: "offsets.topic.segment.bytes", kind: intFrom(1 << 20), Default: "104857600",
		Doc: "The segment size that __consumer_offsets is created with.",
	}, func(b *Broker, v value) { b.OffsetsSegmentBytes = v.number }},
	{&Setting{
		BrokerName: "offsets.retention.minutes", kind: intFrom(1), Default: "10080",
		Doc: "How long offsets outlive their group's last member.",
	}, func(b *Broker, v value) { b.OffsetsRetention = v.duration(time.Minute) }},
	{&Setting{
		BrokerName: "offsets.retention.check.interval.ms", kind: longFrom(1), Default: "600000",
		Doc: "How often expired offsets are removed.",
	}, func(b *Broker, v value) { b.OffsetsCheckInterval = v.millis() }},
	{&Setting{
		BrokerName: "offsets.commit.timeout.ms", kind: intFrom(1), Default: "5000",
		Doc: "How long a commit waits for the ISR.",
	}, func(b *Broker, v value) { b.OffsetsCommitTimeout = v.millis() }},
	{&Setting{
		BrokerName: "offset.metadata.max.bytes", kind: intFrom(0), Default: "4096",
		Doc: "The longest metadata of a committed offset.",
	}, func(b *Broker, v value) { b.OffsetMetadataMaxBytes = int(v.number) }},
	{&Setting{
		BrokerName: "group.initial.rebalance.delay.ms", kind: intFrom(0), Default: "0",
		Doc: "How long an empty group waits for more members before its first rebalance.",
	}, func(b *Broker, v value) { b.GroupInitialDelay = v.millis() }},
	{&Setting{
		BrokerName: "group.min.session.timeout.ms", kind: intFrom(0), Default: "6000",
		Doc: "The shortest session timeout that a member may ask for.",
	}, func(b *Broker, v value) { b.GroupMinSessionTimeout = v.millis() }},
	{&Setting{
		BrokerName: "group.max.session.timeout.ms", kind: intFrom(1), Default: "1800000",
		Doc: "The longest session timeout that a member may ask for.",
	}, func(b *Broker, v value) { b.GroupMaxSessionTimeout = v.millis() }},
	{&Setting{
		BrokerName: "group.max.size", kind: intFrom(1), Default: "10000",
		Doc: "The most members of one group.",
	}, func(b *Broker, v value) { b.GroupMaxSize = int(v.number) }},
	{&Setting{
		BrokerName: "group.max.rebalance.timeout.ms", kind: intFrom(1), Default: "86400000",
		Doc: "The rebalance timeout of a member that asks for a longer one. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.GroupMaxRebalanceTimeout = v.millis() }},
	{&Setting{
		BrokerName: "group.max.count", kind: intFrom(1), Default: "50000",
		Doc: "The most groups that one broker coordinates. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.GroupMaxCount = int(v.number) }},
	{&Setting{
		BrokerName: "group.max.total.members", kind: intFrom(1), Default: "50000",
		Doc: "Members in all of a broker's groups, past which it takes no new group. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.GroupMaxTotalMembers = int(v.number) }},
	{&Setting{
		BrokerName: "offsets.max.count", kind: intFrom(1), Default: "500000",
		Doc: "Committed offsets in all of a broker's groups, past which it takes no new group. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.OffsetsMaxCount = int(v.number) }},
	{&Setting{
		BrokerName: "group.max.total.bytes", kind: longFrom(1), Default: "134217728",
		Doc: "Memory for a broker's groups, members and offsets, past which it takes no new group. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.GroupMaxTotalBytes = v.number }},
}

const rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"

package brokerkit

// This file holds what the controller and the replicas tell each other. The
// types live here so that the two packages fit together without either
// importing the other. Their slices and maps are shared: treat them as read-only.

// DirectoryIdentity says whose data a directory holds.
type DirectoryIdentity struct {
	// ClusterID is empty until the directory has joined a cluster.
	ClusterID string
	// DirectoryID is chosen at random when the directory is first used, so a broker that comes back
	// with a different one has lost its disk.
	DirectoryID string
}

// Update is one step of the controller's metadata stream, as it concerns the
// replicas of one broker.
type Update struct {
	ClusterID string
	// Format is the cluster's format version. Brokers write and send only what a release with that
	// format understands, until it is raised. Zero means the oldest.
	Format int
	// StoreVersion, unless empty, identifies the state of the store that the update reflects, in at
	// most 246 bytes of text. A broker saves it, so that it can later show that the store has been
	// rolled back, as by a restore from a backup.
	StoreVersion string
	// Restored is set while the store is known to have been rolled back, and no operator has
	// confirmed its settings. Meanwhile no data may be deleted or discarded because of a setting.
	Restored bool
	// BrokerEpoch is the receiving broker's epoch. It rises with each registration.
	BrokerEpoch int64
	// Full is set when the update repeats everything, as it does for a broker
	// that is new, has missed an update or has a new controller. Even then, a
	// partition that it leaves out is stopped and not deleted.
	Full bool
	// Peers holds every live broker, the receiver included.
	Peers map[BrokerID]Peer
	// BrokerSettings holds the settings changed at run time for this broker or
	// for all brokers. It is always complete.
	BrokerSettings map[string]string
	// MoveRate is the bytes a second at which the broker sends the new replicas of partitions that are
	// [PartitionState.Throttled], and the rate at which it receives them. Zero means no limit.
	MoveRate int64
	// TopicSettings holds the complete overrides of each topic that appears in
	// Partitions or whose settings changed.
	TopicSettings map[string]map[string]string
	// Imports holds the state of each topic in TopicSettings that is or was imported.
	Imports map[string]*ImportState
	// Removals are applied first. They repeat in every full update until the
	// broker reports [ReplicaRemoved].
	Removals []Removal
	// Partitions holds the changed partitions of which this broker is a replica.
	Partitions []PartitionState
}

// Peer is a live broker.
type Peer struct {
	// Addr is where other brokers reach it.
	Addr  string
	Epoch int64
	// ShuttingDown is set once it has asked to hand its leaderships over.
	ShuttingDown bool
	// DiskFull is set while it has no room for records.
	DiskFull bool
}

// PartitionState is the controller's decision about one partition.
type PartitionState struct {
	TopicPartition
	TopicID TopicID
	// Replicas is in order of preference. During a reassignment it includes
	// both Adding and Removing.
	Replicas, Adding, Removing []BrokerID
	// ISR lists the in-sync replicas: the leader first, then in replica order.
	ISR []BrokerID
	// Leader is [NoBroker] while the partition is offline.
	Leader BrokerID
	// LeaderEpoch rises with every election, PartitionEpoch with every change.
	LeaderEpoch, PartitionEpoch int32
	// Unclean is set when this leader epoch began with an unclean election, or followed one that no
	// broker was told of. The leader then serves whatever it has, and followers truncate the
	// records that it lacks.
	Unclean bool
	// ELR lists the eligible leader replicas (KIP-966): those that left the ISR and still hold
	// every committed record. The leader commits nothing while there are any.
	ELR []BrokerID
	// Uncompared lists the replicas that were absent when a leader was elected from logs that may
	// be incomplete, so that theirs were not compared with the leader's. Such a replica reports
	// [ReplicaAhead] instead of truncating any record.
	Uncompared []BrokerID
	// UncleanEpoch is the last leader epoch that began with an unclean election, or zero. A replica
	// whose log has not matched a leader's since then may truncate committed records.
	UncleanEpoch int32
	// UnverifiedEpoch is the last leader epoch whose leader may have lacked acknowledged records,
	// or zero. A replica that truncates records of earlier epochs keeps a copy of them aside.
	UnverifiedEpoch int32
	// Throttled is set during a move that the controller began by itself. The Adding replicas then
	// catch up at no more than [Update.MoveRate].
	Throttled bool `json:",omitempty"`
}

// Removal orders a broker to delete its replica of a partition. Nothing else
// makes a broker delete one.
type Removal struct {
	TopicPartition
	TopicID TopicID
}

// LogID names the log of one partition of one topic.
type LogID struct {
	TopicPartition
	TopicID TopicID
}

// ISRProposal is a leader's request to change a partition's in-sync replicas.
type ISRProposal struct {
	TopicPartition
	TopicID TopicID
	// LeaderEpoch and PartitionEpoch are those of the state that the leader wants changed.
	LeaderEpoch, PartitionEpoch int32
	ISR                         []ISRMember
}

// ISRMember is a replica in a proposal.
type ISRMember struct {
	ID BrokerID
	// Epoch is the broker epoch that the leader saw in the replica's fetch. The
	// controller checks it for each replica that the proposal adds.
	Epoch int64
}

// ISRDecision answers one [ISRProposal].
type ISRDecision struct {
	Verdict ISRVerdict
	// State is the partition as the controller now has it, unless the verdict
	// is [ISRUnknownPartition].
	State PartitionState
}

// ISRVerdict says what became of an [ISRProposal].
type ISRVerdict int8

// The verdicts.
const (
	// ISRAccepted means that the proposed ISR is stored, by this attempt or an earlier one.
	ISRAccepted ISRVerdict = iota + 1
	// ISRStale means that the partition has changed since the state on which the proposal was based.
	ISRStale
	// ISRIneligible means that an added replica has restarted, is dead or is
	// shutting down. No copy of the proposal was or will be applied.
	ISRIneligible
	// ISRUnknownPartition means that no partition has that topic id and number.
	ISRUnknownPartition
)

// ReplicaReport tells the controller about one replica's log.
type ReplicaReport struct {
	TopicPartition
	TopicID TopicID
	// LeaderEpoch is that of the newest state that the broker had applied.
	LeaderEpoch int32
	Status      ReplicaStatus
	// LastEpoch and EndOffset say where an intact log ends. LastEpoch is the leader epoch of its
	// last batch, or -1 if it has none. For a lost log, EndOffset is the end of the committed
	// records that can probably be salvaged.
	LastEpoch int32
	EndOffset int64
	// Summary, unless nil, describes an intact log in more detail.
	Summary *LogSummary `json:",omitempty"`
}

// SummaryEpochs is the most leader epochs that a [LogSummary] lists.
const SummaryEpochs = 8

// LogSummary lets the controller tell whether one log holds the records of another.
type LogSummary struct {
	StartOffset int64
	// Committed is the end of the records that the replica knows to be committed. Its epoch is -1
	// if the log no longer has any of them. It is zero if there has been an unclean election since.
	Committed EpochEnd
	// Epochs holds the last leader epochs that have batches, newest first.
	Epochs []EpochEnd
}

// EpochEnd is the offset after a record, and the leader epoch in which that was written.
type EpochEnd struct {
	Epoch     int32
	EndOffset int64
}

// ReplicaStatus is the condition of a replica's log.
type ReplicaStatus int8

// The conditions.
const (
	// ReplicaIntact is reported for each partition that has no leader, so that
	// the controller can elect the replica whose log goes furthest.
	ReplicaIntact ReplicaStatus = iota + 1
	// ReplicaLost means that the log is missing or damaged. The broker leaves it
	// untouched until it sees itself out of the ISR and ELR, or elected uncleanly.
	ReplicaLost
	// ReplicaFailed means that the disk has failed under the open log. The replica
	// can neither lead nor follow until its broker restarts.
	ReplicaFailed
	// ReplicaRemoved confirms a [Removal].
	ReplicaRemoved
	// ReplicaAhead means that the replica refuses its role: either it would have to truncate
	// committed records in order to follow, or its log has a leader epoch that the controller has
	// not yet begun.
	ReplicaAhead
)

// Package coordinator runs Kafka's consumer groups: who is in a group, when it
// rebalances, and which offsets it has committed.
//
// A group moves through four states. Members join; once all are in, a new
// generation begins and its leader, the member that joined first, is told of
// the others. The leader computes a plan and syncs it, and the coordinator hands
// each member its share. It never looks inside a plan.
//
//	Empty ──▶ PreparingRebalance ──▶ CompletingRebalance ──▶ Stable
//	  ▲         │   ▲  all joined            │  plan committed  │
//	  └─────────┘   └────────────────────────┴──────────────────┘
//	 nobody left       a member joins, leaves, expires or changes
//
// Groups are spread over partitions by [PartitionFor]. A partition's offsets and
// plans are records in a [Journal], in the format of Kafka's __consumer_offsets.
// [Coordinator.Load] replays a journal and serves its groups until
// [Coordinator.Unload]. No offset or plan is acknowledged, or shown to anyone,
// before the journal has committed it.
//
// That is the classic protocol. With [Options.Consumer] it also serves the consumer groups of
// KIP-848, in which the coordinator runs an assignor itself, and members need only
// [Coordinator.ConsumerHeartbeat]. The two kinds share ids, offsets, limits and journals.
//
// [Options.Share] adds the share groups of KIP-932, through [Coordinator.ShareHeartbeat]. They have
// no committed offsets: a [ShareStore] keeps their progress.
//
// Offsets can also be committed as part of a producer's transaction, with
// [Coordinator.CommitInTransaction]. That needs a [TransactionalJournal].
//
// In a cluster, package wiring keeps the journals on replicated partitions and does
// the loading.
//
// Everything is held in memory, within the limits of [Options]. A panic in a journal
// or in a function of Options is recovered, and counts as that call's failure.
package coordinator

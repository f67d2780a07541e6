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
// In a cluster, package wiring keeps the journals on replicated partitions and does
// the loading.
//
// The rules are in shard, which has no goroutine, clock, lock or I/O: it takes a
// request and the time, and leaves writes and a deadline for its driver, which
// is partition. To read the code, begin with shard.go, then join.go and sync.go.
package coordinator

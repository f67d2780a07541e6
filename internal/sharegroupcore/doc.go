// Package sharegroupcore holds the rules of one share group (KIP-932) in the group coordinator. It
// has no goroutine, clock, lock or I/O. Package coordinatorcore keeps such groups in a shard, where
// it adds their timers and limits.
//
// A share group has the three epochs of a consumer group, and its methods decide and apply changes
// in the same way: see package consumercore. It differs in two things.
//
// Members do not own their partitions, since a partition's leader locks each record. So several
// members may have one partition, and a member takes its whole target at once (assign.go).
//
// The group keeps no offsets. Its progress in each partition is share state, which the share
// coordinator stores. One record of the group lists the partitions that have any (state.go):
//
//	                 a [StateJob]                                           a [StateJob]
//	subscribed ──▶ initializing ──▶ initialized ──▶ deleting, by topic ──▶ gone
//
// A partition is listed before its state is created, and until that is deleted. So a new
// coordinator can finish whatever was interrupted, and no state is left behind. Only initialized
// partitions are assigned.
package sharegroupcore

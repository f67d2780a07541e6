// Package consumercore holds the rules of one consumer group of KIP-848, in which the coordinator
// assigns the partitions. It has no goroutine, clock, lock or I/O. Package coordinatorcore keeps
// such groups in a shard, where it adds their timers, limits and offsets. Package sharegroupcore
// uses its topics, and the encodings that both kinds of record have.
//
// # Three epochs
//
//	group epoch ──assignor──▶ target epoch ──heartbeats──▶ member epoch
//
// The group epoch rises whenever the assignor's input changes: the members, their subscriptions or
// the subscribed topics. An [AssignmentJob] then computes each member's target, and the target
// epoch becomes the group epoch that the job saw. Each member moves to its target at its own pace,
// in its heartbeats (reconcile.go). There is no moment at which the whole group must stop.
//
// # Decide, then apply
//
// A method that handles an event changes no durable state. It returns a list of [Change], each of
// which is one of Kafka's records in __consumer_offsets (format.go). [Group.Apply] makes a change,
// both when the journal has accepted it and in a replay. The changes of one event must be applied
// before the next event.
//
// The state depends only on the last record of each key, and not on the order of the keys. So it
// does not matter which earlier records compaction has removed.
//
// # Jobs
//
// Running an assignor and matching a pattern can take long, and both call a user's code. Each is
// therefore a job, which shares only immutable memory with its group and may run on any goroutine.
// The group goes on meanwhile with its last targets, and keeps them if the job fails.
//
// # Classic members
//
// A group can also have members of the classic protocol (classic.go). That lets a classic group
// become one of these while its members go on consuming, and turn back (convert.go).
package consumercore

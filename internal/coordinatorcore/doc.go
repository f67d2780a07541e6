// Package coordinatorcore holds the rules of classic consumer groups, with no goroutine, clock,
// lock or I/O. Package coordinator drives it, and so does the simulator.
//
// A [Shard] is the groups of one partition of __consumer_offsets. It is a state machine on the
// runtime of package shard, which explains events, writes and replies. A group has two kinds of
// state. Its members and their waiting requests live only in memory. Its committed offsets, and
// its last generation that got a plan or became empty, are also records in the journal.
//
// "Plan" is the leader's assignment for the whole group, and "assignment" one member's part of it.
//
// To read the code, begin with shard.go and the comment at the top of rebalance.go. Then:
//
//   - join.go, sync.go, session.go and static.go handle the members' requests.
//   - offsets.go, offsetstore.go and deletion.go handle committed offsets.
//   - transactions.go and pending.go handle the offsets of open transactions.
//   - change.go, format.go and aliases.go are the durable state and its records.
//   - consumer*.go hold the consumer groups of KIP-848, whose rules are in package consumercore.
//     consumer_convert.go turns a group of one kind into the other.
//   - share*.go hold the share groups of KIP-932, whose rules are in package sharegroupcore.
//   - usage.go and limits.go bound the memory.
package coordinatorcore

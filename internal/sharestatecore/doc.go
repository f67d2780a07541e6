// Package sharestatecore holds the rules of the share coordinator (KIP-932), for the share partitions
// in one partition of __share_group_state. It has no goroutine, clock, lock or I/O. Package share
// drives it, and package shard explains events, writes and replies.
//
// A share partition's state is a start offset, and ranges of offsets above it that have been
// delivered. The group's coordinator initializes it. The partition's leader reads it once, and then
// writes what changes. Three rules make that safe when messages are late, repeated or reordered:
//
//   - Only the last leader to read may write, and its read is answered once its epoch is committed.
//     So a leader has read every write of an earlier one that will ever succeed.
//   - Each initialization has a higher state epoch, and a write must have the stored one.
//   - A write only moves the state forwards (merge.go), so the order of writes does not matter.
//
// The journal is not compacted, since an update holds only what has changed. prune.go keeps it short.
package sharestatecore

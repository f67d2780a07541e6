// Package share is Kafka's share coordinator (KIP-932): it stores how far a share group has come in
// each partition, so that a new leader does not deliver again what was acknowledged.
//
// A [Key] names one group's view of one partition. Three parties use its [State]:
//
//  1. The group's coordinator calls [Coordinator.Initialize] before it assigns the partition, and again
//     to reset it.
//  2. The partition's leader calls [Coordinator.Read] once, which fences every earlier leader. It then
//     calls [Coordinator.Write] as records are delivered and acknowledged.
//  3. Tools call [Coordinator.Summarize] for a group's lag, and [Coordinator.Delete].
//
// Every call may be repeated after an unknown outcome, and does no harm if it arrives late.
//
// Keys are spread over partitions by [coordinator.PartitionFor] of [Key.String]. A partition's state is
// records in a [Journal], in the format of Kafka's __share_group_state. In a cluster, package wiring
// keeps the journals on replicated partitions, does the loading, and routes calls to their coordinator.
//
// Everything is held in memory, within the limits of [Options]. A panic in a journal or in a
// function of Options is recovered, and counts as that call's failure.
package share

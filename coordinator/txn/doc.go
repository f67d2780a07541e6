// Package txn is Kafka's transaction coordinator: it decides whether a producer's writes to several
// partitions count, and tells each partition.
//
// A transactional id names a producer across its restarts. [Coordinator.Init] gives the id to a new
// [Producer] and fences the last. Each transaction then takes three steps:
//
//  1. [Coordinator.Add] records a partition, before the producer's first write to it.
//  2. [Coordinator.End] records the decision, and returns once that is committed.
//  3. The coordinator has [Options.WriteMarkers] append a marker to each partition, and tries
//     until all have one, across restarts too. Readers then see the records, or skip them.
//
// A transaction that outlives its timeout is aborted.
//
// Ids are spread over partitions as groups are, by [coordinator.PartitionFor]. A partition's state
// is records in a [coordinator.Journal], in the format of Kafka's __transaction_state. In a cluster,
// package wiring keeps the journals on replicated partitions, does the loading, and carries the
// markers.
//
// Everything is held in memory, within the limits of [Options]. A panic in a journal or in a
// function of Options is recovered, and counts as that call's failure.
package txn

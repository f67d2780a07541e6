// Package replicacore holds the rules of replication for one replica of one
// partition, with no goroutine, clock, lock or I/O.
//
// A [Replica] is told what happened and when, and returns [Effects] that say what
// its driver must do about it. It reads its log through [Log] and never writes to
// it. Package replica drives it over real disks and connections, and the
// simulator drives the same code over unreliable ones.
//
// Replication is one exchange, repeated. A follower sends its fetch state, a [FetchState]. The leader
// compares that with its own log and gives an [Answer]: append, truncate or start again. The
// follower turns the answer into a [Step] for its log. Any of these messages may be lost, repeated
// or late.
//
// The rules keep one promise: every replica that the controller could elect cleanly has every
// record below the high watermark. Those are the in-sync replicas (the ISR), and the eligible
// leader replicas (the ELR, KIP-966), which left the ISR when it was too small to commit anything
// more.
//
// A log's safe end is how far it satisfies its flush policy. By default that is how far it is synced;
// under a lazy policy it includes unsynced records. Only the safe end counts towards a commit.
package replicacore

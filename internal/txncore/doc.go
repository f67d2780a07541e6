// Package txncore holds the rules of Kafka's transaction coordinator, for the transactional ids of
// one partition of __transaction_state. It has no goroutine, clock, lock or I/O. Package txn drives
// it in a broker, and the simulator drives it too.
//
// # A transaction's life
//
//	Empty ──Add──▶ Ongoing ──End──▶ PrepareCommit ──markers──▶ CompleteCommit ──Add──▶ Ongoing
//	                  │                                                ...
//	                  └─End, Init or timeout─▶ PrepareAbort ──markers──▶ CompleteAbort
//
// Each step stores the id's whole state as one record. These invariants make a transaction atomic:
//
//   - A partition takes a transaction's records only after a committed record names it.
//   - Markers are sent only after the decision, a Prepare record, is committed.
//   - Nothing replaces a Prepare record until every marker is committed. So a new coordinator
//     that finds one sends the markers again, and one that does not has none to send.
//
// # The two protocols
//
// Under [V2] (KIP-890) every end raises the producer's epoch, and the markers carry the new one. A
// request that arrives late therefore has an old epoch, and cannot touch the next transaction.
// Under [Classic] the epoch stays, and a late request cannot be told from a timely one.
//
// # What a producer waits for
//
// Four commits follow each other: the partitions' names, the records, the decision and the markers.
// End is answered before the last. A request that would begin the next transaction waits for the
// markers here (waiting.go), where Kafka would have the client back off. The Complete record is
// never waited for, and is left out if the next transaction's record comes first (markers.go).
package txncore

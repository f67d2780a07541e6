// Package shard is the pure half of the runtime that coordinators share: timers, writes on
// their way to the journal, and the replies that wait for those writes. It has no goroutine,
// clock, lock or I/O. Package host is the other half, and drives it in a broker.
//
// A coordinator keeps its state in a compacted internal topic. A shard is the state that one
// partition of that topic holds, and the partition is the shard's journal. The state is made
// of entities, such as groups. A coordinator's core embeds a [Runtime], and adds the rules
// for its own entities.
//
// # Events
//
// The driver gives the shard one event at a time: a request, a timer or a commit. It calls
// [Runtime.Begin], then the event's own method, and then appends what [Runtime.NextWrite]
// returns until nothing is left. A request is answered through a function, which is called
// exactly once, during that event or a later one, and must not call the shard.
//
// # Writes
//
// An event does not change durable state itself. It queues a [Write], which takes four steps:
//
//	Submit ──▶ NextWrite ──▶ Appended ──▶ Committed
//	decided     encoded       applied      answered
//
// These invariants follow:
//
//   - A change is applied only once the journal has accepted it, so a refused append leaves
//     nothing to undo.
//   - Between events, the state is what a replay to the journal's end would build. That
//     includes uncommitted appends, so the next event can go ahead without waiting.
//   - No reply may reveal uncommitted state. A read therefore submits a Write without
//     changes, which waits until its entity's earlier appends are committed.
//   - Appends commit in order, and waiting replies are released in that order. A reply that
//     times out does not cancel its append, which may still commit.
//   - Nothing is rolled back. If an append's outcome is unknown, the driver abandons the
//     shard and builds a new one by replaying the journal.
//
// A write may be part of a producer's transaction, or the marker that ends one. The runtime only
// passes that on to the journal. What it means for the state is the state machine's business.
package shard

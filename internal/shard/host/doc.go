// Package host drives a coordinator's shards in a running broker. It owns what package shard
// leaves out: goroutines, locks, the clock and the journals. It is generic over a [Machine],
// so every kind of coordinator can use it.
//
// A broker coordinates the shards whose partitions it leads. [Host.Load] starts a partition for
// one leader epoch, and [Host.Unload] stops it. In between, the partition runs this loop:
//
//	replay the journal into a new machine ──▶ serve ──▶ abandon the machine ──▶ back off
//	   ▲     (requests wait up to a second)      (when a replay or a commit fails)   │
//	   └─────────────────────────────────────────────────────────────────────────────┘
//
// # Goroutines and locks
//
// Every event runs under its partition's mutex, and so do the appends that it causes. The order
// of events is therefore the order of the journal. Events come from three places:
//
//   - A request runs on its caller's goroutine, in [Call], which then waits for the reply
//     without the mutex.
//   - The partition's own goroutine replays the journal. It then waits for each append to
//     commit, in order, and tells the machine.
//   - One timer for each partition fires the machine's timers that are due.
//
// The host's mutex is taken before a partition's, and before a confirmer's.
//
// # Deposed coordinators
//
// A broker can lose a partition's leadership without hearing of it, and would then answer from
// stale state. So Call holds a reply back until the journal has confirmed its leadership, unless
// the request's own write has been committed, which proves the same. See confirm.go.
package host

// Package fetchsession keeps consumers' fetch sessions (KIP-227).
//
// A consumer of many partitions would otherwise list them all in every Fetch, and get an entry
// for each in every response, though few have changed. A session remembers a [Cursor] for each
// partition: where the consumer reads, and the [Bounds] that it was last told. A request then
// names only the partitions that it moves, adds or forgets, and a response has only those with
// something new.
//
// # The protocol
//
// From Fetch version 7, a request has a session id and an epoch:
//
//	epoch -1   a full fetch with no session; closes the session named, if any
//	epoch  0   a full fetch that opens a session; closes the session named, if any
//	epoch  n   an incremental fetch; n counts from 1, and must be the session's next epoch
//
// A session is only a cache, and the broker may decline or drop one at any time. A response with
// session id 0 says that there is none. After an error about its session, a consumer starts again
// with a full fetch.
//
// # One fetch
//
// [Cache.Begin] applies the request to its session, advances the epoch, and returns a copy of the
// cursors. The fetch reads and waits on that copy, with no lock held, and notes each answer with
// [Cursor.SetAnswer]. [Cache.End] stores the copy back, unless a later fetch has advanced the epoch
// meanwhile. It moves the partitions that returned records to the back, so that a limit on the
// size of a response starves none of them.
//
// # Limits
//
// The cache bounds both the sessions and the partitions in all of them together. When it is full,
// only sessions that have been idle for two minutes are evicted. If that makes no room, the new
// consumer is served without a session.
//
// Followers do not use this package: package replica has its own protocol and sessions.
package fetchsession

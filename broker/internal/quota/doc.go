// Package quota keeps account of what clients have used of their quotas. It has no clock and never
// waits: it says how long a client should.
//
// Each group of clients that shares a quota has a token bucket. The bucket fills at the quota's rate,
// up to a burst. A charge may overdraw it, so work of any size can be done under any quota, and the
// group then waits until the debt is paid. Over a time T a group thus uses at most T times its rate,
// plus the burst and the last charge. Kafka's sliding window forgets a debt after eleven seconds,
// which lets a large batch exceed a small quota many times over.
//
// A full bucket is the same as none, so a [Ledger] keeps only those of recent clients. If even they
// are too many, as when a client invents a new id for each request, newcomers share one.
package quota

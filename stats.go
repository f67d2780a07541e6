package brokerkit

import "time"

// Latencies counts how long some kind of work has taken.
type Latencies struct {
	Count int64
	Total time.Duration
	// Buckets has rising bounds, and each counts all that took no longer.
	Buckets []LatencyBucket
}

// LatencyBucket is one step of [Latencies].
type LatencyBucket struct {
	UpTo  time.Duration
	Count int64
}

package brokerkit

import "time"

// Latencies is a histogram of how long some kind of work has taken.
type Latencies struct {
	Count int64
	Total time.Duration
	// Buckets is in ascending order of UpTo, and is cumulative.
	Buckets []LatencyBucket
}

// LatencyBucket counts all the durations that were at most UpTo.
type LatencyBucket struct {
	UpTo  time.Duration
	Count int64
}

// Package latency is a histogram of durations, with fixed buckets and no lock.
package latency

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
)

const us, ms = time.Microsecond, time.Millisecond

var bounds = [...]time.Duration{
	25 * us, 50 * us, 100 * us, 250 * us, 500 * us, ms, 2500 * us, 5 * ms, 10 * ms, 25 * ms, 50 * ms,
	100 * ms, 250 * ms, 500 * ms, 1000 * ms, 2500 * ms, 10_000 * ms,
}

// Histogram is ready to use when zero, and safe for concurrent use.
type Histogram struct {
	counts [len(bounds) + 1]atomic.Int64
	total  atomic.Int64
}

// Observe counts one duration.
func (h *Histogram) Observe(d time.Duration) {
	i, _ := slices.BinarySearch(bounds[:], d)
	h.counts[i].Add(1)
	h.total.Add(int64(d))
}

// Snapshot returns the counts so far.
func (h *Histogram) Snapshot() brokerkit.Latencies {
	l := brokerkit.Latencies{Total: time.Duration(h.total.Load())}
	for i := range h.counts {
		l.Count += h.counts[i].Load()
		if i < len(bounds) {
			l.Buckets = append(l.Buckets, brokerkit.LatencyBucket{UpTo: bounds[i], Count: l.Count})
		}
	}
	return l
}

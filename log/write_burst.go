package log

import "time"

// burstRule says what counts as a burst: at least minCount members, with no pause of over maxPause.
type burstRule struct {
	minCount int64
	maxPause time.Duration
}

var (
	// Padding, and preallocation under a lazy policy, pay only while a log is written without a break.
	denseBurst = burstRule{minCount: 16, maxPause: 100 * time.Millisecond}
	// Preallocating costs as much as ten small writes. So blocks for write buffers outlast a pause.
	sparseBurst = burstRule{minCount: 16, maxPause: 15 * time.Second}
)

// writeBurst is the latest run of syncs, or of writes, that followed each other closely.
type writeBurst struct {
	rule        burstRule
	count, size int64
	last        time.Time
}

func (b *writeBurst) add(rule burstRule, now time.Time, size int64) {
	if now.Sub(b.last) > rule.maxPause {
		*b = writeBurst{}
	}
	b.rule = rule
	b.count++
	b.size += size
	b.last = now
}

// bytes returns how much the burst has written, or zero unless it is long enough and still going.
func (b *writeBurst) bytes(now time.Time) int64 {
	if b.count < b.rule.minCount || now.Sub(b.last) > b.rule.maxPause {
		return 0
	}
	return b.size
}

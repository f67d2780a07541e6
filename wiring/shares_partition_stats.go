package wiring

import (
	"sync/atomic"

	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
)

// DeliveryStats describes the share partitions that one broker leads. Records are counted by their
// offsets, and from the broker's start.
type DeliveryStats struct {
	// Sessions are open now, and Partitions loaded. InFlight counts their records that have been
	// delivered and are not finished with.
	Sessions, Partitions, InFlight int
	// Delivered counts each delivery, and the next three what members have answered.
	Delivered, Accepted, Released, Rejected int64
	// Expired counts the deliveries whose lock ran out, or whose session closed.
	Expired int64
	// Exhausted counts the records that were given up at the delivery limit.
	Exhausted int64
	// Lost counts those that were deleted from the log before their group had finished with them.
	Lost int64
	// DeadLetters counts those written to a dead-letter topic, and DeadLettersDropped those that were
	// still waiting for one when their group's setting for it was removed.
	DeadLetters, DeadLettersDropped int64
}

type shareCounters struct {
	sessions                                atomic.Int64
	delivered, accepted, released, rejected atomic.Int64
	expired, exhausted, lost                atomic.Int64
	deadLetters, deadLettersDropped         atomic.Int64
}

func (c *shareCounters) add(n sharepartitioncore.Counts) {
	if n == (sharepartitioncore.Counts{}) {
		return
	}
	c.delivered.Add(n.Delivered)
	c.accepted.Add(n.Accepted)
	c.released.Add(n.Released)
	c.rejected.Add(n.Rejected)
	c.expired.Add(n.Expired)
	c.exhausted.Add(n.Exhausted)
}

// DeliveryStats returns the counts so far. It does no I/O.
func (s *Shares) DeliveryStats() DeliveryStats {
	c := &s.partitions.counters
	stats := DeliveryStats{
		Sessions:  int(c.sessions.Load()),
		Delivered: c.delivered.Load(), Accepted: c.accepted.Load(), Released: c.released.Load(), Rejected: c.rejected.Load(),
		Expired: c.expired.Load(), Exhausted: c.exhausted.Load(), Lost: c.lost.Load(),
		DeadLetters: c.deadLetters.Load(), DeadLettersDropped: c.deadLettersDropped.Load(),
	}
	for _, p := range s.partitions.list() {
		p.prepare(func(core *sharepartitioncore.Partition) {
			stats.Partitions++
			stats.InFlight += int(core.InFlight())
		})
	}
	return stats
}

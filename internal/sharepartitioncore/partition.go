package sharepartitioncore

import (
	"math"
	"time"
)

// NoDeliveryLimit is the limit under which no record is given up. Its count stops rising there.
const NoDeliveryLimit = math.MaxInt16

// Options are the group's settings.
type Options struct {
	LockDuration time.Duration
	// DeliveryLimit is the most times that a record is delivered.
	DeliveryLimit int16
	// MaxInFlight limits the records that have been delivered and are not finished with. Finished ones
	// do not count, so a slow record holds up no other. Nor do those that back off.
	MaxInFlight int64
	// Backoff is how long a record waits after its first delivery is released. It doubles for each further
	// delivery, up to MaxBackoff. Zero means no wait.
	Backoff, MaxBackoff time.Duration
	// Renew lets a member extend a lock.
	Renew bool
	// DeadLetters is set if the group has a dead-letter topic.
	DeadLetters bool
	// LateAcks makes the lock of a last attempt outlast its session and its leader: see late_ack.go.
	LateAcks bool
}

// Counts are numbers of offsets.
type Counts struct {
	Delivered, Accepted, Released, Rejected int64
	// Expired counts those whose lock ran out, or whose member left.
	Expired int64
	// Exhausted counts those that were given up at the delivery limit.
	Exhausted int64
}

// A Partition is one share partition, in one leader epoch and one state epoch.
type Partition struct {
	opts Options
	// spans cover every offset from the start offset on, so the last is available, undelivered and
	// endless. Between events no two neighbours are alike, and the first is not finished.
	spans spanList
	load  load
	// retriesFirst says whose turn it is: that of retries, or of records that have not been delivered.
	retriesFirst bool
	// pausedUntil, unless zero, is when records may have their first delivery again.
	pausedUntil time.Time
	writes      writes
	// sendingDeadLetters is set from TakeDeadLetters to DeadLettersDone.
	sendingDeadLetters bool
	counts             Counts
}

// SetOptions takes the group's current settings. Locks keep the duration that they began with.
func (p *Partition) SetOptions(opts Options) {
	if opts == p.opts {
		return
	}
	p.opts = opts
	p.giveUpExhausted()
	p.normalize()
}

// giveUpExhausted is for records that became available under another limit, or another leader.
func (p *Partition) giveUpExhausted() {
	p.spans.edit(anyChunk, func(s *span) {
		if (s.status == available || s.status == waiting) && s.deliveries >= p.opts.DeliveryLimit {
			p.release(s)
		}
	})
}

// StartOffset returns the offset below which every record is finished with. It never falls.
func (p *Partition) StartOffset() int64 { return p.spans.first().from }

// end returns the offset from which nothing has been delivered or skipped.
func (p *Partition) end() int64 { return p.spans.last().from }

// InFlight returns how many offsets have been delivered and are not finished with.
func (p *Partition) InFlight() int64 { return p.load.inFlight }

// TakeCounts returns what has happened since it was last called.
func (p *Partition) TakeCounts() Counts {
	counts := p.counts
	p.counts = Counts{}
	return counts
}

// AdvanceLogStart finishes with the offsets below the log's start that nobody holds, and returns how many
// there were. A member that holds such a record may still acknowledge it.
func (p *Partition) AdvanceLogStart(logStart int64) (lost int64) {
	if logStart <= p.StartOffset() {
		return 0
	}
	lost = p.skip(p.StartOffset(), logStart)
	p.normalize()
	return lost
}

// Idle reports whether the stored state is all that there is, so that the partition can be forgotten.
func (p *Partition) Idle() bool {
	for s := range p.spans.read(0, anyChunk) {
		if s.status != available && s.status != finished {
			return false
		}
	}
	return p.IsStored(p.writes.latest())
}

package controllercore

import (
	"time"

	"github.com/brokerkit/brokerkit"
)

// A producer id that is given out twice loses records, because a log takes the second producer's
// batches for retries of the first's. The store's counter alone cannot prevent that: a restore sets
// it back, and the logs do not know the ids that were given out but not yet used.
//
// So a block of ids begins no lower than the time in nanoseconds, which a restore does not set back
// and allocation cannot outrun. The counter still protects against a clock that is set back.

const (
	// ProducerIDBlock is how many producer ids a broker is given at a time.
	ProducerIDBlock = 1000
	// maxProducerClock keeps a clock that is centuries fast from using up the ids.
	maxProducerClock = 4e18
	// maxSeenProducerID keeps a corrupt store version from using them up.
	maxSeenProducerID = 4.5e18
	// producerIDsPerEpoch is how many ids a restore skips for each controller epoch: one
	// millisecond of the clock.
	producerIDsPerEpoch = 1_000_000
)

type producerIDDoc struct {
	Version int                `json:"version"`
	Broker  brokerkit.BrokerID `json:"broker"`
	Start   int64              `json:"block_start,string"`
	End     int64              `json:"block_end,string"` // inclusive
}

// AllocateProducerIDs returns the first of [ProducerIDBlock] ids that nobody else will be given.
func (c *Core) AllocateProducerIDs(now time.Time, to brokerkit.BrokerID) int64 {
	first := max(c.nextProducerID, producerClock(now))
	c.nextProducerID = first + ProducerIDBlock
	c.dirty.producerIDs = &producerIDDoc{Version: 1, Broker: to, Start: first, End: c.nextProducerID - 1}
	return first
}

// skipLostProducerIDs moves the counter past the ids that the lost history may have given out. It
// works even if the clock is no later than before the restore, by adding a multiple of the
// controller epoch, which each restore raises by a thousand or more.
func (c *Core) skipLostProducerIDs(now time.Time) {
	seen := c.restore.Seen
	lost := max(c.nextProducerID, producerClock(now), producerClock(time.UnixMilli(seen.Time)), min(seen.NextProducerID, maxSeenProducerID))
	c.nextProducerID = lost + int64(c.cfg.Epoch)*producerIDsPerEpoch
	c.AllocateProducerIDs(now, c.cfg.ID) // which stores the counter
}

func producerClock(now time.Time) int64 {
	switch {
	case now.Unix() < 0:
		return 0
	case now.After(time.Unix(0, maxProducerClock)):
		return maxProducerClock
	}
	return now.UnixNano()
}

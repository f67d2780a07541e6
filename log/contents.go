package log

import (
	"sort"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/record"
)

// contents is what a log holds: all that a load reads from the directory, but the bookmarks.
type contents struct {
	// segments is in order and never empty. The last is the active one, and the
	// first reaches past start unless it is the last.
	segments  []*logSegment
	start     int64
	size      int64
	epochs    epochcache.Table
	producers producerstate.Table
	// transactions has the same open transactions as producers. guard is for a leader's appends.
	transactions producerstate.Transactions
	guard        producerstate.Guard
	// damaged is set if a segment may have holes.
	damaged bool
	// lacksProducers is set if the producers that wrote before the first segment are not known.
	lacksProducers bool
	// producersAfterEviction is how many producers evictOldProducers last left.
	producersAfterEviction int
}

func (c *contents) active() *logSegment { return c.segments[len(c.segments)-1] }

// find returns the index of the last segment that begins at or before offset.
func (c *contents) find(offset int64) int {
	return max(sort.Search(len(c.segments), func(i int) bool { return c.segments[i].Base > offset })-1, 0)
}

// limit returns the offset at which the segment after the i-th begins, or else the end of the log.
func (c *contents) limit(i int) int64 {
	if i+1 < len(c.segments) {
		return c.segments[i+1].Base
	}
	return c.active().Next
}

func (c *contents) checkRange(offset int64) error {
	if end := c.active().Next; offset < c.start || offset > end {
		return &RangeError{Offset: offset, Start: c.start, End: end}
	}
	return nil
}

// addBatchLocked updates the segment, the epochs and the producers for a batch that is now at the
// end of the active segment's file. Other batches may follow it in b.
func (l *Log) addBatchLocked(b record.Batch) {
	if b.ProducerID() >= 0 {
		l.addProducersBatchLocked(b[:b.Size()])
	} else {
		l.mu.active().Add(b, l.options().IndexIntervalBytes)
	}
	l.mu.size += int64(b.Size())
	l.mu.epochs.Assign(b.LeaderEpoch(), max(b.BaseOffset(), l.mu.start))
}

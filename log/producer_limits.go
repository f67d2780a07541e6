package log

import (
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/record"
)

// A log remembers a producer for at least [producerstate.RetryWindow] after its last batch, and for
// Options.ProducerExpiry if there is room. The tables stay bounded because a leader refuses a new
// producer when they are full. Followers and recovery refuse nobody, since they only repeat what
// some leader has admitted. A producer with an open transaction is never forgotten.
const (
	// maxLogProducers bounds a snapshot, and keeps one log from filling its pool's budget.
	maxLogProducers = 1 << 17
	// minLogProducers are admitted to each log however full its pool is.
	minLogProducers = 16

	defaultMaxProducers = 2_000_000
	// sweepInterval is how often a refusal may search a whole pool for idle producers.
	sweepInterval = time.Second
	// minExpiredToSave is the fewest forgotten producers that are worth a new snapshot.
	minExpiredToSave = 64
)

// producerBudget counts the producers of a pool's logs.
type producerBudget struct {
	remembered atomic.Int64
	// sweptAt is the time of the last sweep, in Unix nanoseconds.
	sweptAt atomic.Int64
}

// admitProducer returns an error if a leader's batch is from a new producer for which no room can
// be made. A marker is always admitted, since its transaction cannot end otherwise.
func (a *appender) admitProducer(h record.Batch) error {
	l := a.log
	if h.ProducerID() < 0 || h.Control() || l.checkProducerRoom(h.ProducerID()) == nil {
		return nil
	}
	l.pool.sweepProducers(time.Now())
	return l.checkProducerRoom(h.ProducerID())
}

func (l *Log) checkProducerRoom(id int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	limit := int64(l.pool.opts.MaxProducers)
	switch n := len(l.mu.producers); {
	case n < minLogProducers || l.mu.producers[id] != nil || l.writableLocked() != nil:
		return nil
	case n >= maxLogProducers:
		return fmt.Errorf("%w: this log remembers %d that may yet retry", ErrTooManyProducers, n)
	case l.pool.producers.remembered.Load() >= limit:
		return fmt.Errorf("%w: all logs together remember %d that may yet retry", ErrTooManyProducers, limit)
	}
	return nil
}

// sweepProducers has every log expire its producers, unless that was done a moment ago.
func (p *Pool) sweepProducers(now time.Time) {
	last := p.producers.sweptAt.Load()
	if now.Sub(time.Unix(0, last)).Abs() < sweepInterval || !p.producers.sweptAt.CompareAndSwap(last, now.UnixNano()) {
		return
	}
	for _, l := range p.openLogs() {
		l.mu.Lock()
		l.expireProducersLocked(now)
		l.mu.Unlock()
	}
}

// expireProducersLocked forgets the producers that have been idle for too long. Near a limit, that
// means any that is past its retry window, so that idle producers do not crowd out active ones. The
// shorter time applies only once the log has been loaded for that long, because it is not known how
// long a producer that was read from disk has been idle.
func (l *Log) expireProducersLocked(now time.Time) {
	expiry := l.options().ProducerExpiry
	before := len(l.mu.producers)
	crowded := before >= maxLogProducers*3/4 || l.pool.producers.remembered.Load() >= int64(l.pool.opts.MaxProducers)*3/4
	if crowded && now.Sub(l.mu.loadedAt) >= producerstate.RetryWindow {
		expiry = min(expiry, producerstate.RetryWindow)
	}
	l.mu.producers.Expire(now.Add(-expiry).UnixMilli())
	l.mu.guard.Expire(now.Add(-producerstate.RetryWindow).UnixMilli())
	l.countProducersLocked()

	// Take a snapshot once many have expired. Otherwise recovery would bring them back from their
	// batches, and they could fill the pool.
	l.mu.expiredProducers += before - len(l.mu.producers)
	if l.mu.expiredProducers >= max(len(l.mu.producers)/4, minExpiredToSave) && l.mu.unsavedState == nil && l.mu.reloading == nil && l.writableLocked() == nil {
		l.mu.expiredProducers = 0
		l.mu.unsavedState = l.stateLocked()
		l.scheduleSaveLocked()
	}
}

// countProducersLocked updates the pool's count, and must follow each change to the table. A closed
// log counts for nothing.
func (l *Log) countProducersLocked() {
	n := len(l.mu.producers)
	if l.mu.closed {
		n = 0
	} else if n < l.mu.countedProducers*3/4 {
		l.mu.producers = maps.Collect(maps.All(l.mu.producers)) // a map never frees its memory
	}
	if n != l.mu.countedProducers {
		l.pool.producers.remembered.Add(int64(n - l.mu.countedProducers))
		l.mu.countedProducers = n
	}
}

// evictOldProducers bounds the table of a log that reads days of batches in a moment, as recovery
// and a new follower do. No leader admits more than maxLogProducers in one retry window, so a
// producer that has that many others after it will not retry.
func (c *contents) evictOldProducers(now int64) {
	if len(c.producers) < max(2*c.producersAfterEviction, 2*maxLogProducers) {
		return
	}
	c.producers.EvictAllBut(maxLogProducers, now)
	c.producersAfterEviction = len(c.producers)
}

// updateProducerLocked updates the producer of a batch that is now at the end of the log.
func (l *Log) updateProducerLocked(h record.Batch, now int64) {
	l.mu.producers.Update(h, now)
	l.mu.evictOldProducers(now)
	l.countProducersLocked()
}

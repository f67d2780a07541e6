package log

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

const (
	// rememberedBatches is how many requests Kafka lets a producer have in flight.
	rememberedBatches = 5
	// maxProducers bounds a log's table. Past it, the idler half is forgotten.
	maxProducers = 1 << 17
	// maxPoolProducers is how many a pool's logs remember before each that would add one
	// keeps to an equal share, which is at least minProducers. So they reach about twice that.
	maxPoolProducers, minProducers = 1 << 19, 16
	// retryWindow outlasts a producer's retries, which by default end after two minutes.
	retryWindow = 10 * time.Minute
)

// producers holds the latest batches of idempotent producers (KIP-98), by id.
type producers map[int64]*producer

type producer struct {
	epoch int16
	// recent is oldest first. It is empty if only a marker has this epoch.
	recent []producedBatch
	// seen is the timestamp from which the producer counts as idle.
	seen int64
	// These two are Kafka's, for transactions, and are -1 if there is none.
	coordinatorEpoch int32
	transactionStart int64
}

type producedBatch struct {
	lastSequence, offsetDelta int32
	lastOffset, timestamp     int64
}

func produced(h record.Batch) producedBatch {
	return producedBatch{h.LastSequence(), int32(h.LastOffset() - h.BaseOffset()), h.LastOffset(), h.MaxTimestamp()}
}

func (p *producer) last() producedBatch {
	if len(p.recent) == 0 {
		return producedBatch{lastSequence: -1, lastOffset: -1, timestamp: p.seen}
	}
	return p.recent[len(p.recent)-1]
}

// check returns the batch that h repeats, if it does, or why it may not be appended.
// A producer that is unknown, perhaps forgotten, may begin at any sequence.
func (ps producers) check(h record.Batch) (original producedBatch, repeats bool, err error) {
	p := ps[h.ProducerID()]
	if p == nil {
		return original, false, nil
	}
	var expected int32
	switch epoch := h.ProducerEpoch(); {
	case epoch < p.epoch:
		return original, false, fmt.Errorf("%w: producer %d sent epoch %d after %d", ErrProducerEpoch, h.ProducerID(), epoch, p.epoch)
	case h.Control():
		return original, false, nil
	case epoch == p.epoch:
		this := produced(h)
		for _, b := range p.recent {
			if b.lastSequence == this.lastSequence && b.offsetDelta == this.offsetDelta {
				return b, true, nil
			}
		}
		expected = (p.last().lastSequence + 1) & math.MaxInt32
	}
	if h.BaseSequence() != expected {
		err = fmt.Errorf("%w: producer %d sent %d in epoch %d, where %d is expected",
			ErrOutOfOrderSequence, h.ProducerID(), h.BaseSequence(), h.ProducerEpoch(), expected)
	}
	return original, false, err
}

// note takes a batch that is in the log.
func (ps producers) note(h record.Batch, seen int64) {
	if h.ProducerID() < 0 {
		return
	}
	p := ps.enter(h.ProducerID(), h.ProducerEpoch(), seen)
	if h.Control() {
		p.transactionStart = -1
		return
	}
	if h.Transactional() && p.transactionStart < 0 {
		p.transactionStart = h.BaseOffset()
	}
	p.remember(produced(h))
}

func (ps producers) enter(id int64, epoch int16, seen int64) *producer {
	p := ps[id]
	if p == nil {
		if len(ps) >= maxProducers {
			ps.forgetIdlerHalf()
		}
		p = &producer{epoch: epoch, coordinatorEpoch: -1, transactionStart: -1}
		ps[id] = p
	}
	if p.epoch != epoch {
		p.epoch, p.recent = epoch, p.recent[:0]
	}
	p.seen = seen
	return p
}

func (p *producer) remember(b producedBatch) {
	if len(p.recent) == rememberedBatches {
		p.recent = slices.Delete(p.recent, 0, 1)
	}
	p.recent = append(p.recent, b)
}

func (ps producers) forgetIdlerHalf() {
	offsets := ps.lastOffsets()
	median := offsets[len(offsets)/2]
	maps.DeleteFunc(ps, func(_ int64, p *producer) bool { return p.last().lastOffset <= median })
}

// producerBudget counts the producers of a pool's logs.
type producerBudget struct {
	limit            int64
	remembered, logs atomic.Int64
}

// noteProducerLocked takes a producer's batch that is now at the end of the log.
func (l *Log) noteProducerLocked(h record.Batch) {
	budget := &l.pool.producers
	if budget.remembered.Load() >= budget.limit && l.producers[h.ProducerID()] == nil &&
		int64(len(l.producers)) >= max(budget.limit/max(budget.logs.Load(), 1), minProducers) {
		l.producers.forgetIdlerHalf()
	}
	l.producers.note(h, time.Now().UnixMilli())
	l.countProducersLocked()
}

// expireProducersLocked forgets those that have been silent for too long. As the pool nears
// its limit that is any that is past retrying, so that those of yesterday do not crowd out
// those at work. But how long one that was read from disk has been silent is not known.
func (l *Log) expireProducersLocked(now time.Time) {
	expiry, budget := l.options().ProducerExpiry, &l.pool.producers
	if budget.remembered.Load() >= budget.limit*3/4 && now.Sub(l.loadedAt) >= retryWindow {
		expiry = min(expiry, retryWindow)
	}
	l.producers.expire(now.Add(-expiry).UnixMilli())
	l.countProducersLocked()
}

// countProducersLocked follows each change to the table. A closed log counts for nothing.
func (l *Log) countProducersLocked() {
	n := len(l.producers)
	if l.closed {
		n = 0
	} else if n < l.countedProducers*3/4 {
		l.producers = maps.Collect(maps.All(l.producers)) // a map never gives back its room
	}
	if n != l.countedProducers {
		l.pool.producers.remembered.Add(int64(n - l.countedProducers))
		l.countedProducers = n
	}
}

// lastOffsets returns where each producer's latest batch ends, in order.
func (ps producers) lastOffsets() []int64 {
	offsets := make([]int64, 0, len(ps))
	for _, p := range ps {
		offsets = append(offsets, p.last().lastOffset)
	}
	slices.Sort(offsets)
	return offsets
}

// recentOffsets returns where each remembered batch ends, in order.
func (ps producers) recentOffsets() (offsets []int64) {
	for _, p := range ps {
		for _, b := range p.recent {
			offsets = append(offsets, b.lastOffset)
		}
	}
	slices.Sort(offsets)
	return offsets
}

// reprieve keeps producers that were read from disk for as long as they may retry. Only
// their records' times say when they last wrote, and those can be of any age.
func (ps producers) reprieve(now int64, expiry time.Duration) {
	earliest := now - max(expiry-retryWindow, 0).Milliseconds()
	for _, p := range ps {
		p.seen = max(p.seen, earliest)
	}
}

func (ps producers) expire(before int64) {
	maps.DeleteFunc(ps, func(_ int64, p *producer) bool { return p.seen < before && p.transactionStart < 0 })
}

package log

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// rememberedBatches is how many requests Kafka lets a producer have in flight.
const rememberedBatches = 5

// producers holds the latest batches of idempotent producers (KIP-98), by id.
type producers map[int64]*producer

type producer struct {
	// recent is oldest first. It is empty if only a marker has this epoch.
	recent []producedBatch
	// seen is the timestamp from which the producer counts as idle.
	seen int64
	// These two are Kafka's, for transactions, and are -1 if there is none.
	transactionStart int64
	coordinatorEpoch int32

	epoch int16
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
	switch n := len(p.recent); {
	case n == rememberedBatches:
		p.recent = slices.Delete(p.recent, 0, 1)
	case n > 1 && n == cap(p.recent): // append would double it past what is needed
		p.recent = append(make([]producedBatch, 0, rememberedBatches), p.recent...)
	}
	p.recent = append(p.recent, b)
}

// noteProducerLocked takes a producer's batch that is now at the end of the log.
func (l *Log) noteProducerLocked(h record.Batch) {
	now := time.Now().UnixMilli()
	l.producers.note(h, now)
	l.thinProducers(now)
	l.countProducersLocked()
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

// Package producerstate is what one log remembers of its idempotent producers (KIP-98).
//
// A producer numbers its records in sequence, and sends a batch again if it gets no reply. A leader
// calls [Guard.Check] before each append, to recognise such a retry and to refuse a gap in the
// sequence or an old epoch. Every replica calls [Table.Update] for each batch that enters its log.
// The table can therefore be rebuilt from a snapshot and the batches after it.
//
// The table also knows the offset at which each producer's open transaction began. No method forgets
// a producer whose transaction is open. [Transactions] is given the same batches, and keeps the open
// transactions in order.
//
// Times are Unix milliseconds. The package does no I/O and no locking, and reads no clock.
package producerstate

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/brokerkit/brokerkit/log/record"
)

// rememberedBatches is how many requests Kafka lets a producer have in flight.
const rememberedBatches = 5

// These are the reasons for which [Guard.Check] refuses a batch. Package log exports them.
var (
	ErrOutOfOrderSequence = errors.New("out of order sequence number")
	ErrProducerEpoch      = errors.New("producer epoch is out of date")
	ErrCoordinatorEpoch   = errors.New("coordinator epoch is out of date")
	ErrTransactionState   = errors.New("batch does not belong to an open transaction")
)

// Table holds the producers by id.
type Table map[int64]*Producer

// Producer is the latest batches of one producer, and its open transaction.
type Producer struct {
	// recent is oldest first. It is empty if the only batch in this epoch is a transaction marker.
	recent []Batch
	// lastActive is the timestamp from which the producer counts as idle.
	lastActive int64
	// lastTimestamp is that of its last batch or marker.
	lastTimestamp int64
	// TransactionStart is the first offset of the open transaction, and coordinatorEpoch is that of
	// the last marker. Each is -1 if there is none.
	TransactionStart int64
	coordinatorEpoch int32

	epoch int16
}

// Batch is what is remembered of a batch: enough to recognise a retry, and to answer it as the
// original was answered.
type Batch struct {
	LastSequence, OffsetDelta int32
	LastOffset, Timestamp     int64
}

// BatchOf returns what is remembered of the batch with that header.
func BatchOf(h record.Batch) Batch {
	return Batch{h.LastSequence(), int32(h.LastOffset() - h.BaseOffset()), h.LastOffset(), h.MaxTimestamp()}
}

func (p *Producer) last() Batch {
	if len(p.recent) == 0 {
		return Batch{LastSequence: -1, LastOffset: -1, Timestamp: p.lastActive}
	}
	return p.recent[len(p.recent)-1]
}

func (p *Producer) inTransaction() bool { return p.TransactionStart >= 0 }

func (p *Producer) inTransactionAt(epoch int16) bool { return p.inTransaction() && p.epoch == epoch }

// Epoch returns the epoch of the producer's last batch or marker.
func (p *Producer) Epoch() int16 { return p.epoch }

// LastTimestamp returns the timestamp of the same.
func (p *Producer) LastTimestamp() int64 { return p.lastTimestamp }

// LastSequence returns the last sequence in that epoch, or -1.
func (p *Producer) LastSequence() int32 { return p.last().LastSequence }

// CoordinatorEpoch returns that of the producer's last marker, or -1.
func (p *Producer) CoordinatorEpoch() int32 { return p.coordinatorEpoch }

// check returns the batch that h is a retry of, if it is one, or why it may not be appended. A
// producer that is unknown, perhaps because it was forgotten, may begin at any sequence.
func (t Table) check(h record.Batch) (original Batch, duplicate bool, err error) {
	p := t[h.ProducerID()]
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
		if b, found := t.Original(h); found {
			return b, true, nil
		}
		expected = (p.last().LastSequence + 1) & math.MaxInt32
	}
	if h.BaseSequence() != expected {
		err = fmt.Errorf("%w: producer %d sent %d in epoch %d, where %d is expected",
			ErrOutOfOrderSequence, h.ProducerID(), h.BaseSequence(), h.ProducerEpoch(), expected)
	}
	return original, false, err
}

// Original returns the remembered batch that has the producer, the epoch and the sequences of h.
func (t Table) Original(h record.Batch) (Batch, bool) {
	p := t[h.ProducerID()]
	if p == nil || p.epoch != h.ProducerEpoch() {
		return Batch{}, false
	}
	this := BatchOf(h)
	for _, b := range p.recent {
		if b.LastSequence == this.LastSequence && b.OffsetDelta == this.OffsetDelta {
			return b, true
		}
	}
	return Batch{}, false
}

// Update records a batch that is now in the log. Its producer counts as idle from activeAt on. A
// transactional batch opens a transaction, and a control batch ends it. It needs all of a control
// batch, and only the header of any other.
func (t Table) Update(h record.Batch, activeAt int64) {
	if h.ProducerID() < 0 {
		return
	}
	p := t.getOrCreate(h.ProducerID(), h.ProducerEpoch(), activeAt)
	p.lastTimestamp = h.MaxTimestamp()
	if h.Control() {
		if m, ok := h.Marker(); ok {
			p.coordinatorEpoch = m.CoordinatorEpoch
		}
		p.TransactionStart = -1
		return
	}
	if h.Transactional() && !p.inTransaction() {
		p.TransactionStart = h.BaseOffset()
	}
	p.remember(BatchOf(h))
}

// getOrCreate returns a producer, marked active. A new epoch drops its remembered batches.
func (t Table) getOrCreate(id int64, epoch int16, activeAt int64) *Producer {
	p := t[id]
	if p == nil {
		p = &Producer{epoch: epoch, coordinatorEpoch: -1, TransactionStart: -1}
		t[id] = p
	}
	if p.epoch != epoch {
		p.epoch = epoch
		p.recent = p.recent[:0]
	}
	p.lastActive = activeAt
	return p
}

func (p *Producer) remember(b Batch) {
	switch n := len(p.recent); {
	case n == rememberedBatches:
		p.recent = slices.Delete(p.recent, 0, 1)
	case n > 1 && n == cap(p.recent): // append would double it past what is needed
		p.recent = append(make([]Batch, 0, rememberedBatches), p.recent...)
	}
	p.recent = append(p.recent, b)
}

// RecentOffsets returns the last offset of each remembered batch, in order.
func (t Table) RecentOffsets() (offsets []int64) {
	for _, p := range t {
		for _, b := range p.recent {
			offsets = append(offsets, b.LastOffset)
		}
	}
	slices.Sort(offsets)
	return offsets
}

// Before returns a copy that has only the batches, and the open transactions, from below an offset.
func (t Table) Before(offset int64) Table {
	earlier := Table{}
	for id, p := range t {
		n := 0
		for n < len(p.recent) && p.recent[n].LastOffset < offset {
			n++
		}
		open := p.inTransaction() && p.TransactionStart < offset
		if n == 0 && !open {
			continue
		}
		part := *p
		part.recent = slices.Clone(p.recent[:n])
		if 0 < n && n < len(p.recent) {
			part.lastTimestamp = part.last().Timestamp
		}
		if !open {
			part.TransactionStart = -1
		}
		earlier[id] = &part
	}
	return earlier
}

// AddEarlier puts batches from before the log's start in front of those that the table has. It
// takes over the producers in earlier.
func (t Table) AddEarlier(earlier Table) {
	for id, old := range earlier {
		p := t[id]
		if p == nil {
			t[id] = old
			continue
		}
		if old.inTransaction() {
			p.TransactionStart = old.TransactionStart
		}
		for _, b := range slices.Backward(old.recent) {
			if p.epoch == old.epoch && len(p.recent) < rememberedBatches && (len(p.recent) == 0 || b.LastOffset < p.recent[0].LastOffset) {
				p.recent = slices.Insert(p.recent, 0, b)
			}
		}
	}
}

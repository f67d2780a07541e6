package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/testing/txncheck"
	logrecord "github.com/brokerkit/brokerkit/log/record"
)

// producers drives package producerstate as a leader's log does. The real log keeps that state on
// followers too. Here each leader rebuilds it from its records.
type producers struct {
	leaderEpoch  int32
	table        producerstate.Table
	guard        producerstate.Guard
	transactions producerstate.Transactions
	aborted      []producerstate.Aborted
}

// write is one batch of a transaction, or a marker. It takes one offset.
type write struct {
	from logrecord.Producer
	// in is nil for a marker, and value is empty for offsets too.
	in    *transaction
	value string
	// batch is the real one, once it has been offered to a log.
	batch logrecord.Batch
}

// leaderProducers may be called only on a leader.
func (r *replica) leaderProducers() *producers {
	if epoch := r.core.State().LeaderEpoch; r.producers == nil || r.producers.leaderEpoch != epoch {
		r.producers = &producers{leaderEpoch: epoch, table: producerstate.Table{}}
		for _, rec := range r.log.records {
			if b := r.w.transactions.writes[rec.id].batch; b != nil {
				r.producers.update(b, r.w.now())
			}
		}
	}
	return r.producers
}

func (s *producers) update(b logrecord.Batch, now time.Time) {
	s.table.Update(b, now.UnixMilli())
	if aborted, aborts := s.transactions.Update(b, now.UnixMilli()); aborts {
		s.aborted = append(s.aborted, aborted)
	}
}

// appendProduced returns the offset of a transaction's batch, which is the original's for a retry.
func (r *replica) appendProduced(w write, rules producerstate.Rules) (offset int64, err error) {
	w.batch, err = logrecord.AppendBatch(nil, logrecord.BatchOptions{DefaultTime: r.w.now(), Producer: &w.from}, logrecord.Record{})
	if err != nil {
		return 0, err
	}
	offset, err = r.appendChecked(w, rules)
	if err == nil && w.value == "" {
		r.w.transactions.offsetsTaken(w.in)
	}
	return offset, err
}

func (r *replica) appendMarker(m shard.Marker) (offset int64, err error) {
	w := write{from: logrecord.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch}, batch: logrecord.AppendMarker(nil, m.Marker, r.w.now())}
	return r.appendChecked(w, producerstate.Rules{EpochPerTransaction: m.EpochBumped})
}

func (r *replica) appendChecked(w write, rules producerstate.Rules) (offset int64, err error) {
	s := r.leaderProducers()
	original, duplicate, err := s.guard.Check(s.table, w.batch, rules)
	if err != nil {
		r.w.note(refusalName(w, err), "broker %d, %s: %v", r.p.id, r.oracle, err)
		return 0, err
	}
	if duplicate {
		r.w.stats["retry recognised"]++
		return original.LastOffset, nil
	}
	offset = r.write()
	w.batch.SetBaseOffset(offset)
	r.w.tracef("that is %q from %+v", w.value, w.from)
	r.w.transactions.writes[r.log.at(offset).id] = w
	s.update(w.batch, r.w.now())
	s.guard.Appended(w.batch, rules)
	return offset, nil
}

func refusalName(w write, err error) string {
	switch {
	case errors.Is(err, producerstate.ErrCoordinatorEpoch):
		return "old coordinator's marker refused"
	case w.in == nil:
		return "late marker refused"
	case errors.Is(err, producerstate.ErrTransactionState):
		return "verification voided"
	}
	return "late batch refused"
}

// writable returns the process's replica of a partition if that takes an append now, and otherwise nil.
func (p *process) writable(o *partitionOracle) *replica {
	r := p.replicas[o.partition]
	if r == nil || r.core.CheckAppend(replicacore.NoEpoch, true) != nil || r.lacksRoom(true) {
		return nil
	}
	return r
}

// replyWhenCommitted takes the outcome of an append.
func (r *replica) replyWhenCommitted(offset int64, err error, reply func(error)) {
	if err != nil {
		reply(err)
		return
	}
	done := func(err error) {
		if err != nil {
			err = errRetry
		}
		reply(err)
	}
	r.produces = append(r.produces, delayedProduce{r.core.Ticket(offset+1, true), r.core.State().LeaderEpoch, offset, r.log.at(offset), true, done})
	r.applyEffects(r.core.Tick(r.w.now()))
}

// produceInTransaction serves a Produce.
func (p *process) produceInTransaction(o *partitionOracle, w write, reply func(error)) {
	r := p.writable(o)
	if r == nil {
		reply(errRetry)
		return
	}
	s := r.leaderProducers()
	token, needed := s.guard.Begin(s.table, w.from, p.w.now().UnixMilli())
	p.verify(needed, w.in, o, func(err error) {
		if err == nil && (p.writable(o) != r || r.leaderProducers() != s) {
			err = errRetry
		}
		if err != nil {
			reply(err)
			return
		}
		offset, err := r.appendProduced(w, producerstate.Rules{Verification: token, EpochPerTransaction: p.w.protocol == kip890})
		if errors.Is(err, producerstate.ErrOutOfOrderSequence) {
			r.replyWhenConfirmed(err, reply)
			return
		}
		r.replyWhenCommitted(offset, err, reply)
	})
}

// replyWhenConfirmed sends a refusal that would be wrong if the leader had been replaced.
func (r *replica) replyWhenConfirmed(refusal error, reply func(error)) {
	r.newConfirmer().confirm(func(unconfirmed error) {
		if unconfirmed != nil {
			reply(errRetry)
			return
		}
		reply(refusal)
	})
}

// writeMarker serves a marker that its coordinator sent at some earlier time.
func (p *process) writeMarker(o *partitionOracle, m shard.Marker, sent time.Duration, reply func(error)) {
	r := p.replicas[o.partition]
	if r == nil || !r.core.Leading() {
		reply(errRetry)
		return
	}
	open, previous := r.openWrites(m.ProducerID)
	end := r.log.EndOffset()
	switch {
	case o == p.w.journal:
		write := func(c *coordinator, reply func(written, error)) {
			c.groups.WriteMarker(m, func(_ struct{}, err error) { reply(written{wrote: true}, err) })
		}
		serve(p, o, write, func(_ written, err error) { reply(err) })
	case p.writable(o) == nil:
		reply(errRetry)
	default:
		offset, err := r.appendMarker(m)
		r.replyWhenCommitted(offset, err, reply)
	}
	if r.log.EndOffset() > end && m.CoordinatorEpoch >= previous.CoordinatorEpoch { // nothing excuses an older coordinator's
		p.w.transactions.markerTaken(m, sent, open)
	}
}

// openWrites returns what a producer has written since its last marker, and that marker.
func (r *replica) openWrites(producerID int64) (open []write, last logrecord.Marker) {
	for _, rec := range slices.Backward(r.log.records) {
		if w, found := r.w.transactions.writes[rec.id]; found && w.from.ID == producerID {
			if m, isMarker := w.batch.Marker(); isMarker {
				return open, m
			}
			open = append(open, w)
		}
	}
	return open, logrecord.Marker{}
}

// readCommitted returns the records of transactions that a consumer finds between an offset and the
// last stable offset.
func (r *replica) readCommitted(from int64) txncheck.Read {
	s := r.leaderProducers()
	read := txncheck.Read{Client: "a consumer", Log: r.oracle.String(), From: from, To: s.transactions.LastStable(r.core.HighWatermark())}
	for offset := from; offset < read.To; offset++ {
		w := r.w.transactions.writes[r.log.at(offset).id]
		aborts := func(a producerstate.Aborted) bool {
			return a.ProducerID == w.from.ID && a.First <= offset && offset <= a.Last
		}
		if w.value != "" && !slices.ContainsFunc(s.aborted, aborts) {
			read.Records = append(read.Records, txncheck.Record{Offset: offset, Value: w.value})
		}
	}
	return read
}

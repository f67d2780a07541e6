package producerstate

import (
	"errors"
	"fmt"
	"maps"
	"math"

	"github.com/brokerkit/brokerkit/log/record"
)

// Verification of a transaction's first batch (KIP-890).
//
// A batch that is delayed can arrive after the marker of its transaction. It would then open a
// transaction that no coordinator will ever end. So a leader asks the coordinator before a producer's
// first batch. The marker could still come between the answer and the append, so there are three
// steps:
//
//  1. [Guard.Begin] gives out a token, before the coordinator is asked.
//  2. A marker that could end the transaction voids the token.
//  3. [Guard.Check] demands a valid token, under the lock that orders appends.
//
// Asking can also fail for a moment. The producer's second batch, already on its way, would then
// be the first that the log sees, and a log takes any sequence from a producer that it does not
// know. So the guard remembers the lowest sequence that it was asked about, and refuses later ones.

// Verification is a token from [Guard.Begin]. The zero value is never valid.
type Verification uint64

// Unguarded is always valid.
const Unguarded Verification = math.MaxUint64

// maxVerifying bounds a guard. Past it, the older half of its tokens become void.
const maxVerifying = 1 << 13

// Guard decides which of producers' batches a leader appends. The zero value is ready to use.
type Guard struct {
	verifying map[int64]verifying
	last      Verification
}

// verifying is a producer whose first batch of a transaction has yet to be appended.
type verifying struct {
	token          Verification
	epoch          int16
	lowestSequence int32
	since          int64
}

// Rules says how a leader judges one batch.
type Rules struct {
	// Verification is needed for a batch that opens a transaction.
	Verification Verification
	// EpochPerTransaction is set under KIP-890's protocol, where each marker moves its producer to
	// a new epoch.
	EpochPerTransaction bool
	// Unsequenced is set for a batch that a coordinator writes in a producer's name.
	Unsequenced bool
}

// Begin returns the token for a transactional batch. It reports false if the batch needs none,
// because its transaction is open or its epoch is out of date.
func (g *Guard) Begin(t Table, from record.Producer, now int64) (token Verification, needed bool) {
	if p := t[from.ID]; p != nil && (from.Epoch < p.epoch || p.inTransactionAt(from.Epoch)) {
		return 0, false
	}
	v, found := g.verifying[from.ID]
	if !found || from.Epoch > v.epoch {
		v = verifying{token: g.newToken(now), epoch: from.Epoch, lowestSequence: from.Sequence}
	}
	if from.Epoch == v.epoch {
		v.lowestSequence = min(v.lowestSequence, from.Sequence)
	}
	v.since = now
	g.verifying[from.ID] = v
	return v.token, true
}

// newToken counts up from the time, so that a token of an earlier guard of the same log is not
// taken for one of this.
func (g *Guard) newToken(now int64) Verification {
	const tokensPerMillisecond = 1 << 16
	if g.verifying == nil {
		g.verifying = map[int64]verifying{}
	}
	if g.last == 0 {
		g.last = Verification(max(now, 0)) * tokensPerMillisecond
	}
	if len(g.verifying) >= maxVerifying {
		maps.DeleteFunc(g.verifying, func(_ int64, v verifying) bool { return v.token+maxVerifying/2 <= g.last })
	}
	g.last++
	return g.last
}

// Check returns the batch that b is a retry of, if it is one, or why a leader may not append it.
// It needs all of a control batch, and only the header of any other.
func (g *Guard) Check(t Table, b record.Batch, rules Rules) (original Batch, duplicate bool, err error) {
	if b.ProducerID() < 0 {
		return Batch{}, false, nil
	}
	original, duplicate, err = t.check(b)
	p := t[b.ProducerID()]
	switch {
	case errors.Is(err, ErrProducerEpoch):
		return Batch{}, false, err
	case b.Control():
		return Batch{}, false, p.checkMarker(b, rules)
	case rules.Unsequenced:
		err = nil
	case duplicate:
		return original, true, nil
	}
	switch {
	case p == nil || b.Transactional() && !p.inTransactionAt(b.ProducerEpoch()):
		return Batch{}, false, g.checkFirst(p, b, rules, err)
	case err == nil && !b.Transactional() && p.inTransaction():
		err = fmt.Errorf("%w: producer %d has a transaction open, and sent a batch outside it", ErrTransactionState, b.ProducerID())
	}
	return Batch{}, false, err
}

// checkFirst is for the first batch of a producer, for which p is nil, or of a transaction. It is
// given the verdict on the batch's sequence.
func (g *Guard) checkFirst(p *Producer, b record.Batch, rules Rules, outOfOrder error) error {
	if !b.Transactional() || rules.Verification == Unguarded {
		return outOfOrder
	}
	id, sequence := b.ProducerID(), b.BaseSequence()
	v, found := g.verifying[id]
	switch {
	case !found || v.token != rules.Verification:
		return fmt.Errorf("%w: producer %d has no transaction open here, or it has just ended", ErrTransactionState, id)
	case rules.Unsequenced || p != nil:
		return outOfOrder
	case rules.EpochPerTransaction && sequence != 0:
		return fmt.Errorf("%w: producer %d began a transaction with %d, where 0 is expected", ErrOutOfOrderSequence, id, sequence)
	case b.ProducerEpoch() == v.epoch && sequence > v.lowestSequence:
		return fmt.Errorf("%w: producer %d sent %d, and has yet to send %d again", ErrOutOfOrderSequence, id, sequence, v.lowestSequence)
	}
	return nil
}

// checkMarker is for a marker whose epoch is not below its producer's. p may be nil.
func (p *Producer) checkMarker(b record.Batch, rules Rules) error {
	m, ok := b.Marker()
	switch {
	case p == nil || !ok:
		return nil
	case rules.EpochPerTransaction && p.inTransactionAt(m.ProducerEpoch):
		// The marker moved the producer to this epoch, so it is that of an earlier transaction.
		// With none open, it is a harmless repeat.
		return fmt.Errorf("%w: producer %d has begun another transaction in epoch %d", ErrProducerEpoch, m.ProducerID, m.ProducerEpoch)
	case m.CoordinatorEpoch < p.coordinatorEpoch:
		return fmt.Errorf("%w: producer %d has a marker from epoch %d, and this is from %d", ErrCoordinatorEpoch, m.ProducerID, p.coordinatorEpoch, m.CoordinatorEpoch)
	}
	return nil
}

// Appended follows a leader's append of a batch that has passed [Guard.Check] under the same rules.
func (g *Guard) Appended(b record.Batch, rules Rules) {
	v, found := g.verifying[b.ProducerID()]
	if !found {
		return
	}
	// The marker that moves a producer to an epoch often arrives while the first batch of that epoch
	// is being verified. It belongs to the transaction before.
	endsEarlier := b.Control() && rules.EpochPerTransaction && b.ProducerEpoch() <= v.epoch
	isEarlier := !b.Control() && b.ProducerEpoch() < v.epoch
	if !endsEarlier && !isEarlier {
		delete(g.verifying, b.ProducerID())
	}
}

// VoidAll must be called when the log changes in any way but by a leader's append.
func (g *Guard) VoidAll() { g.verifying = nil }

// Expire voids the tokens that were last asked for before a time.
func (g *Guard) Expire(before int64) {
	maps.DeleteFunc(g.verifying, func(_ int64, v verifying) bool { return v.since < before })
	if len(g.verifying) == 0 {
		g.verifying = nil // a map never frees its memory
	}
}

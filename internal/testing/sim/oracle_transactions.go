package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/testing/txncheck"
	"github.com/brokerkit/brokerkit/internal/txncore"
)

// The oracle of transactions gives what the clients did and saw to package txncheck. It makes two
// exceptions, as Kafka does.
//
// A run in which a partition lost committed records is not judged. The partitions' oracles decide
// when that may happen.
//
// Under the classic protocol a producer keeps its epoch, so a late EndTxn, TxnOffsetCommit or marker
// of one transaction is taken for the next one's. The oracle sees each that is, and excuses only the
// transactions concerned. Under KIP-890 it excuses none.

type transactionOracle struct {
	history txncheck.History
	// begun has every transaction. The offset that each commits is its index plus one.
	begun []*transaction
	// unexpected is the first refusal that a correct client should not get.
	unexpected error
}

// transaction is one that a client has begun.
type transaction struct {
	txncheck.Transaction
	id       string
	producer txncore.Producer
	by       *transactor
	beganAt  time.Duration
	// openedAt is when its client was first told that a partition had been added.
	openedAt time.Duration
	// hitByEnd is set if an earlier transaction's EndTxn ended it, and hitByOther for the other late messages.
	hitByEnd, hitByOther bool
}

func offsetOf(group string, found coordinatorcore.StableOffsets) txncheck.Offset {
	o := txncheck.Offset{Input: txncheck.Input{Group: group, Log: inputPartition.Topic}, Unstable: len(found.Unstable) > 0}
	if len(found.Offsets) > 0 {
		o.Offset = found.Offsets[0].Offset
	}
	return o
}

func (ts *transactions) begin(by *transactor, from txncheck.Offset) *transaction {
	t := &transaction{id: by.slot.id, producer: by.producer, by: by, beganAt: ts.w.clock}
	ts.begun = append(ts.begun, t)
	t.Name = t.id + strconv.Itoa(len(ts.begun))
	t.Consumed = []txncheck.Consumed{{Input: from.Input, From: from.Offset, To: int64(len(ts.begun))}}
	ts.history.Transactions = append(ts.history.Transactions, &t.Transaction)
	ts.w.tracef("%s begins as %+v, from offset %d", t.Name, t.producer, from.Offset)
	return t
}

// askedToCommit leaves a transaction aborted if another run of its producer had already begun one,
// for that run has fenced it.
func (ts *transactions) askedToCommit(t *transaction) {
	fences := func(other *transaction) bool {
		a, b := other.producer, t.producer
		return other.id == t.id && (a.ID > b.ID || a.ID == b.ID && a.Epoch > b.Epoch)
	}
	if t.Outcome == txncheck.Aborted && slices.ContainsFunc(ts.begun, fences) {
		ts.w.note("zombie asked to commit", "%s", t.Name)
		return
	}
	t.Outcome = txncheck.Unknown
}

func (ts *transactions) ended(s *transactorSlot, t *transaction, commit bool) {
	if !commit {
		ts.w.note(string(ts.w.protocol)+" abort", "%s", t.Name)
		return
	}
	ts.w.note(string(ts.w.protocol)+" commit", "%s", t.Name)
	if t.Outcome == txncheck.Aborted {
		ts.checkRefusal(fmt.Errorf("%s is committed, though its producer had been fenced", t.Name))
	}
	t.Outcome = txncheck.Committed
	s.lastCommitted = max(s.lastCommitted, t.beganAt)
}

// checkRefusal takes what a client was told, which must be nil or one of the expected errors.
func (ts *transactions) checkRefusal(err error, expected ...error) {
	if err != nil && ts.unexpected == nil && !slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) }) {
		ts.unexpected = fmt.Errorf("at %v a producer was told: %w", ts.w.clock, err)
	}
}

// endArrived is called just before a coordinator handles a transaction's EndTxn.
func (ts *transactions) endArrived(c *coordinator, t *transaction) {
	next := t.by.current
	isNext := func(d txncore.Description) bool { return d.State == txncore.Ongoing && d.Producer == next.producer }
	if next == t || !slices.ContainsFunc(c.transactions.List(), isNext) {
		return
	}
	ts.w.note(string(ts.w.protocol)+" EndTxn late", "that of %s arrives during %s", t.Name, next.Name)
	next.hitByEnd = next.hitByEnd || ts.sharesEpoch(next, t.producer)
}

// sharesEpoch reports whether a transaction cannot be told from an earlier one of a producer.
func (ts *transactions) sharesEpoch(t *transaction, earlier txncore.Producer) bool {
	return ts.w.protocol == classic && t.producer == earlier
}

// offsetsIn returns the transaction whose offset a batch of the group coordinator holds.
func (ts *transactions) offsetsIn(b shard.Batch) *transaction {
	var value kmsg.OffsetCommitValue
	if err := value.ReadFrom(b.Records[0].Value); err != nil {
		ts.w.failf("an offset's record cannot be read: %w", err)
	}
	return ts.begun[value.Offset-1]
}

// offsetsTaken is called when a transaction's offset is appended.
func (ts *transactions) offsetsTaken(t *transaction) {
	if next := t.by.current; next != t && ts.sharesEpoch(next, t.producer) {
		ts.w.note("classic offsets late", "those of %s join %s", t.Name, next.Name)
		t.hitByOther = true
		next.hitByOther = true
	}
}

// markerTaken is called when a marker is appended after some writes of its producer. It is an
// earlier transaction's if it was sent before theirs was open.
func (ts *transactions) markerTaken(m shard.Marker, sent time.Duration, ended []write) {
	for _, w := range ended {
		if sent < w.in.openedAt && ts.sharesEpoch(w.in, txncore.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch}) {
			ts.w.note("classic marker late", "it ends a write of %s", w.in.Name)
			w.in.hitByOther = true
		}
	}
}

// lostCommitted reports whether any partition may have lost committed records.
func (w *world) lostCommitted() bool {
	return slices.ContainsFunc(w.oracles, func(o *partitionOracle) bool { return len(o.histories) > 1 })
}

// judge checks the history, once the cluster is at rest.
func (ts *transactions) judge() {
	w := ts.w
	if w.lostCommitted() {
		w.stats["transactions not judged"]++
		return
	}
	w.stats[string(w.protocol)+" history judged"]++
	if ts.unexpected != nil {
		w.failf("%w", ts.unexpected)
	}
	ts.readFinals()
	for _, a := range ts.check(func(t *transaction) bool { return t.hitByEnd || t.hitByOther }) {
		w.failf("under the %s protocol %v", w.protocol, a)
	}
	if slices.ContainsFunc(ts.begun, func(t *transaction) bool { return t.hitByEnd }) {
		for _, a := range ts.check(func(t *transaction) bool { return t.hitByOther }) {
			w.note("after a late EndTxn, "+string(a.Class), "%s", a.Detail)
		}
	}
}

func (ts *transactions) check(excused func(*transaction) bool) []txncheck.Anomaly {
	for _, t := range ts.begun {
		t.Excused = excused(t)
	}
	return txncheck.Check(ts.history)
}

func (ts *transactions) readFinals() {
	h := &ts.history
	for _, o := range ts.w.oracles[:ts.journal.partition] {
		r := o.leader()
		h.Finals = append(h.Finals, txncheck.Final{Read: r.readCommitted(r.log.start), HighWatermark: r.core.HighWatermark()})
	}
	c := ts.w.journal.leader().loadedCoordinator()
	for _, s := range ts.slots {
		c.step(func() {
			c.groups.FetchStableOffsets(s.id, nil, func(found coordinatorcore.StableOffsets, _ error) {
				h.FinalOffsets = append(h.FinalOffsets, offsetOf(s.id, found))
			})
		})
	}
	if len(h.FinalOffsets) != len(ts.slots) {
		ts.w.failf("the group coordinator gives no offsets")
	}
}

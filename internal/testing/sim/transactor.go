package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/internal/testing/txncheck"
	"github.com/brokerkit/brokerkit/internal/txncore"
	logrecord "github.com/brokerkit/brokerkit/log/record"
)

const (
	transactionTimeout = 1500 * time.Millisecond
	// transactionRequestTimeout is shorter than a broker may take, so that requests are given up and
	// take effect late.
	transactionRequestTimeout = requestTimeout
	// maxTransactionPause is the longest pause between two transactions.
	maxTransactionPause = 200 * time.Millisecond
)

// transactor is one run of a producer that consumes, transforms and produces. Each transaction
// fetches the group's stable offset, writes a few records, and commits a higher offset with them.
type transactor struct {
	client
	all  *transactions
	slot *transactorSlot

	producer txncore.Producer
	// sequences has the next one for each partition, in the producer's epoch.
	sequences []int32
	current   *transaction
	// added has the partitions that it has added to the current transaction.
	added []*partitionOracle
}

// identify takes a new epoch. With previous, it does so only if no other run has had the id since.
func (t *transactor) identify(previous *txncore.Producer) {
	req := txncore.InitRequest{ID: t.slot.id, Timeout: transactionTimeout, Previous: previous}
	askCoordinator(&t.client, t.all.journal, transactionRequestTimeout, func(c *coordinator, reply func(written, error)) {
		c.transactions.Init(req, func(p txncore.Producer, err error) { reply(written{p, true}, err) })
	}, func(given written, err error) {
		if err != nil {
			t.w.note("producer fenced", "%s as %+v: %v", t.slot.id, previous, err)
			t.all.checkRefusal(err, txncore.ErrFenced)
			t.die()
			return
		}
		t.goOnAs(given.producer)
	}, func() { t.identify(previous) })
}

func (t *transactor) goOnAs(p txncore.Producer) {
	if t.sequences != nil && p.ID != t.producer.ID {
		t.w.note("epochs ran out", "%s was %+v", t.slot.id, t.producer)
	}
	if t.sequences == nil || p != t.producer {
		t.sequences = make([]int32, t.w.partitions)
	}
	t.producer = p
	t.then(t.w.upTo(maxTransactionPause), t.begin)
}

func (t *transactor) begin() {
	askCoordinator(&t.client, t.w.journal, transactionRequestTimeout, func(c *coordinator, reply func(coordinatorcore.StableOffsets, error)) {
		c.groups.FetchStableOffsets(t.slot.id, nil, reply)
	}, func(found coordinatorcore.StableOffsets, err error) {
		t.all.checkRefusal(err)
		offset := offsetOf(t.slot.id, found)
		t.all.history.Offsets = append(t.all.history.Offsets, offset)
		if offset.Unstable {
			t.w.stats["offset unstable"]++
			t.then(t.w.upTo(50*time.Millisecond), t.begin)
			return
		}
		t.current = t.all.begin(t, offset)
		t.added = nil
		t.produce(1 + t.w.rng.IntN(3))
	}, t.begin)
}

// add sends AddPartitionsToTxn or AddOffsetsToTxn, if the protocol calls for it.
func (t *transactor) add(o *partitionOracle, then func()) {
	if t.w.protocol == kip890 || slices.Contains(t.added, o) {
		then()
		return
	}
	askCoordinator(&t.client, t.all.journal, transactionRequestTimeout, addPartition(t.current.addRequest(o)), func(_ written, err error) {
		if err != nil {
			t.fail(err)
			return
		}
		if t.added == nil {
			t.current.openedAt = t.w.clock
		}
		t.added = append(t.added, o)
		then()
	}, func() { t.add(o, then) })
}

// produce writes some more records, and then the offset.
func (t *transactor) produce(left int) {
	if left == 0 {
		t.add(t.w.journal, t.commitOffset)
		return
	}
	o := t.w.oracles[t.w.rng.IntN(int(t.w.journal.partition))]
	t.add(o, func() {
		from := logrecord.Producer{ID: t.producer.ID, Epoch: t.producer.Epoch, Sequence: t.sequences[o.partition], Transactional: true}
		t.sequences[o.partition]++
		w := write{from: from, in: t.current, value: t.current.Name + "." + strconv.Itoa(left)}
		t.current.Writes = append(t.current.Writes, txncheck.Write{Log: o.String(), Value: w.value})
		t.send(o, func(p *process, reply func(struct{}, error)) {
			p.produceInTransaction(o, w, func(err error) { reply(struct{}{}, err) })
		}, func() { t.produce(left - 1) })
	})
}

func (t *transactor) commitOffset() {
	current := t.current
	t.send(t.w.journal, func(p *process, reply func(struct{}, error)) { p.commitInTransaction(current, reply) }, func() {
		w := t.w
		pause := w.upTo(pick(w, time.Millisecond, 100*time.Millisecond))
		if !w.faultsOff && w.chance(0.05) { // it is replaced just before it ends its transaction
			t.all.double(t.slot)
			pause = w.upTo(transactionTimeout / 2)
		}
		t.then(pause, func() { t.end(w.chance(0.8), false) })
	})
}

// send repeats a write until it is acknowledged. Now and then it aborts instead, with the write still on its way.
func (t *transactor) send(o *partitionOracle, handle handler[struct{}], then func()) {
	w := t.w
	timeout := transactionRequestTimeout
	impatient := !w.faultsOff && w.chance(0.07)
	if impatient {
		timeout = w.upTo(30 * time.Millisecond)
	}
	askLeader(&t.client, o, timeout, handle, func(_ struct{}, err error) {
		if err != nil {
			t.fail(err)
			return
		}
		then()
	}, func() {
		if impatient {
			w.note("write given up", "in %s", t.current.Name)
			t.end(false, true)
			return
		}
		t.send(o, handle, then)
	})
}

// fail follows the refusal of a request of the current transaction.
func (t *transactor) fail(err error) {
	t.w.note("transaction failed", "%s: %v", t.current.Name, err)
	t.all.checkRefusal(err, txncore.ErrFenced, txncore.ErrProducerIDMismatch, txncore.ErrNotAdded, producerstate.ErrProducerEpoch, producerstate.ErrTransactionState)
	t.end(false, true)
}

// end commits or aborts. With a write in doubt, a classic producer then needs a new epoch, since it
// does not know its next sequence.
func (t *transactor) end(commit, writeInDoubt bool) {
	w := t.w
	current := t.current
	req := txncore.EndRequest{ID: t.slot.id, Producer: t.producer, Commit: commit, Protocol: w.protocol.core()}
	if commit {
		t.all.askedToCommit(current)
	}
	end := func(c *coordinator, reply func(written, error)) {
		t.all.endArrived(c, current)
		c.transactions.End(req, func(e txncore.Ended, err error) { reply(written{e.Producer, e.Wrote}, err) })
	}
	askCoordinator(&t.client, t.all.journal, transactionRequestTimeout, end, func(given written, err error) {
		if err != nil {
			w.note("end refused", "%s: %v", current.Name, err)
			t.all.checkRefusal(err, txncore.ErrFenced, txncore.ErrProducerIDMismatch, txncore.ErrInvalidState)
			t.identify(&req.Producer)
			return
		}
		t.all.ended(t.slot, current, commit)
		if !w.faultsOff && w.chance(t.all.lateEnds) {
			t.deliverLate(end)
		}
		if w.protocol == classic && writeInDoubt {
			t.identify(&req.Producer)
			return
		}
		t.goOnAs(given.producer)
	}, func() { t.end(commit, writeInDoubt) })
}

// deliverLate lets a copy of a request arrive well after its answer, as when a first try was held up
// on another connection. The network alone seldom aims so well.
func (t *transactor) deliverLate(req request[written]) {
	to := t.leaders[t.all.journal.partition]
	t.w.after(t.w.upTo(2*maxTransactionPause), func() {
		t.w.deliver(t.home, to, func(p *process) { serve(p, t.all.journal, req, func(written, error) {}) })
	})
}

// die ends the run. Another takes its slot after a while, unless one has already.
func (t *transactor) die() {
	t.dead = true
	s := t.slot
	s.running = slices.DeleteFunc(s.running, func(other *transactor) bool { return other == t })
	t.w.after(t.w.faultDuration(), func() {
		if len(s.running) == 0 && !t.all.stopped {
			t.all.startTransactor(s)
		}
	})
}

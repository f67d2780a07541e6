package sim

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/txncore"
	logrecord "github.com/brokerkit/brokerkit/log/record"
)

// transactionCore is the transaction coordinator's core, as its driver sees it.
type transactionCore struct {
	*txncore.Shard
	c *coordinator
}

func (t transactionCore) begin() { t.Begin(t.c.w.now(), txncore.Usage{}) }

func (t transactionCore) end() {
	for _, id := range t.TakeOutcomes().TimedOut {
		t.c.w.note("transaction timed out", "%s", id)
	}
	for _, markers := range t.TakeMarkers() {
		t.c.sendMarkers(markers)
		t.c.w.transactions.interrupt(t.c.r.p)
	}
}

func (c *coordinator) loadTransactions() {
	w := c.w
	opts := txncore.Options{CommitTimeout: commitTimeout, MarkerWait: requestTimeout / 2, RetryBackoff: 5 * time.Millisecond}
	c.transactions = txncore.New(opts, w.transactions.newProducerID)
	c.core = transactionCore{c.transactions, c}
	replay := func(records []logrecord.Record) {
		for _, rec := range records {
			if err := c.transactions.Replay(rec); err != nil {
				w.failf("broker %d cannot load its transactions: %w", c.r.p.id, err)
			}
		}
	}
	replay(w.transactions.earlier)
	for _, batch := range c.r.log.records {
		replay(w.batches[batch.id].Records)
	}
	for _, d := range c.transactions.List() {
		if d.State.Open() {
			w.note("transaction inherited in "+d.State.String(), "%s by broker %d, epoch %d", d.ID, c.r.p.id, c.epoch)
		}
	}
	c.step(c.core.Start)
}

// sendMarkers makes one attempt, and reports on it if the coordinator is still there.
func (c *coordinator) sendMarkers(markers txncore.Markers) {
	m := shard.Marker{
		Marker:      logrecord.Marker{ProducerID: markers.Producer.ID, ProducerEpoch: markers.Producer.Epoch, Commit: markers.Commit, CoordinatorEpoch: c.epoch},
		EpochBumped: markers.Protocol == txncore.V2,
	}
	sent := c.w.clock
	c.w.tracef("broker %d sends %+v to %v", c.r.p.id, m, markers.Partitions)
	errs := make([]error, len(markers.Partitions))
	waiting := len(errs)
	for i, partition := range markers.Partitions {
		o := c.w.oracles[partition.Partition]
		c.r.p.callLeader(o, func(p *process, reply func(error)) { p.writeMarker(o, m, sent, reply) }, func(err error) {
			if errors.Is(err, producerstate.ErrProducerEpoch) {
				err = txncore.ErrFenced
			}
			errs[i] = err
			waiting--
			if waiting == 0 && c.r.coordinator == c {
				c.step(func() { c.transactions.MarkersDone(markers, errs) })
			}
		})
	}
}

// verify asks the coordinator, if that is needed, whether a transaction includes a partition. Under
// KIP-890 the coordinator adds it.
func (p *process) verify(needed bool, t *transaction, o *partitionOracle, then func(error)) {
	if !needed {
		then(nil)
		return
	}
	req := t.addRequest(o)
	ask := addPartition(req)
	if req.Protocol == txncore.Classic {
		ask = func(c *coordinator, reply func(written, error)) {
			c.transactions.Verify(req, func(_ struct{}, err error) { reply(written{}, err) })
		}
	}
	journal := p.w.transactions.journal
	p.callLeader(journal, func(q *process, reply func(error)) {
		serve(q, journal, ask, func(_ written, err error) { reply(err) })
	}, func(err error) {
		var pause time.Duration
		if !p.w.faultsOff && p.w.chance(0.2) { // long enough for a marker to come first
			pause = p.w.upTo(150 * time.Millisecond)
		}
		p.after(pause, func() { then(err) })
	})
}

func (t *transaction) addRequest(o *partitionOracle) txncore.AddRequest {
	return txncore.AddRequest{ID: t.id, Producer: t.producer, Partitions: []brokerkit.TopicPartition{o.topicPartition()}, Protocol: o.w.protocol.core()}
}

func addPartition(req txncore.AddRequest) request[written] {
	return func(c *coordinator, reply func(written, error)) {
		c.transactions.Add(req, func(wrote bool, err error) { reply(written{wrote: wrote}, err) })
	}
}

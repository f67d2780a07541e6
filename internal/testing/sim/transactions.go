package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/txncore"
	logrecord "github.com/brokerkit/brokerkit/log/record"
)

// protocol is one of Kafka's two protocols for transactions.
type protocol string

const (
	classic protocol = "classic"
	kip890  protocol = "KIP-890"
)

// protocolOf gives one seed in six to each protocol.
func protocolOf(seed uint64) protocol { return [6]protocol{0: classic, 3: kip890}[seed%6] }

func (p protocol) core() txncore.Protocol {
	if p == kip890 {
		return txncore.V2
	}
	return txncore.Classic
}

// allowTransactions changes the scenario for a run that has them.
func (w *world) allowTransactions() {
	w.partitions++
	// Their check needs every record, so the settings that lose some are left out.
	w.lazy, w.unclean, w.retentionGap = false, false, 0
	// Each takes many messages and syncs in a row, on several partitions. Few would get far
	// among faults as frequent as those of other runs.
	w.faultGap *= 3
	w.loss /= 5
	w.delay /= 2
	w.slowSyncs /= 10
}

// transactions is a run's transactional producers, and the readers of what they commit.
type transactions struct {
	w *world
	// journal is the oracle of the partition that holds their coordinator's journal.
	journal *partitionOracle
	// earlier stands for records that the journal had before the run.
	earlier []logrecord.Record
	// writes maps the id of each model record that is a transaction's, or a marker, to the real one.
	writes         map[int32]write
	lastProducerID int64
	slots          []*transactorSlot
	// lateEnds is the probability that a copy of an EndTxn is held back until the next transaction.
	lateEnds float64
	// interruptions is the probability that a coordinator is deposed just as it sends markers.
	interruptions float64
	stopped       bool
	transactionOracle
}

// transactorSlot is one deployment of a producer, with its transactional id.
type transactorSlot struct {
	id string
	// running has more than one only until the earlier finds that it is fenced.
	running []*transactor
	// lastCommitted is when the newest transaction that it has committed began.
	lastCommitted time.Duration
}

func newTransactions(w *world) *transactions {
	ts := &transactions{w: w, journal: w.oracles[w.partitions-1], writes: map[int32]write{}}
	ts.lateEnds = pick(w, 0, 0.3)
	ts.interruptions = pick(w, 0, 0.05)
	for _, id := range pick(w, []string{"x"}, []string{"x", "y"}) {
		ts.slots = append(ts.slots, &transactorSlot{id: id})
		if w.chance(0.3) {
			ts.useUpEpochs(id)
		}
	}
	return ts
}

// useUpEpochs gives a transactional id a producer id that will soon run out of epochs.
func (ts *transactions) useUpEpochs(id string) {
	producerID, _ := ts.newProducerID()
	key := kmsg.TxnMetadataKey{TransactionalID: id}
	value := kmsg.TxnMetadataValue{
		ProducerID: producerID, ProducerEpoch: txncore.LastEpoch - int16(ts.w.rng.IntN(8)),
		TimeoutMillis: 1, LastUpdateTimestamp: ts.w.now().UnixMilli(),
	}
	ts.earlier = append(ts.earlier, logrecord.Record{Key: key.AppendTo(nil), Value: value.AppendTo(nil)})
}

func (ts *transactions) newProducerID() (int64, bool) {
	ts.lastProducerID++
	return ts.lastProducerID, true
}

func (ts *transactions) start() {
	for _, s := range ts.slots {
		ts.startTransactor(s)
	}
	ts.w.after(ts.w.upTo(faultPhase), ts.churn)
	ts.read()
}

func (ts *transactions) startTransactor(s *transactorSlot) {
	t := &transactor{client: newClient(ts.w, pick(ts.w, ts.w.machines...).id), all: ts, slot: s}
	s.running = append(s.running, t)
	t.identify(nil)
}

// churn disturbs one producer after another, as long as the faults last.
func (ts *transactions) churn() {
	w := ts.w
	if w.faultsOff {
		return
	}
	w.after(w.upTo(faultPhase), ts.churn)
	s := pick(w, ts.slots...)
	if len(s.running) == 0 {
		return
	}
	switch t := s.running[0]; w.rng.IntN(3) {
	case 0:
		w.note("producer died", "%s", s.id)
		t.die()
	case 1:
		t.stalledUntil = w.clock + w.upTo(2*transactionTimeout)
		w.note("producer stalled", "%s until %v", s.id, t.stalledUntil)
	default:
		ts.double(s)
	}
}

// double starts another run of a producer, and so makes a zombie of the one that is running.
func (ts *transactions) double(s *transactorSlot) {
	ts.w.note("producer doubled", "%s", s.id)
	ts.startTransactor(s)
}

// interrupt sometimes kills or deposes a coordinator that has just sent markers, so that its
// successor sends them again. Independent faults seldom come at that moment.
func (ts *transactions) interrupt(p *process) {
	w := ts.w
	if w.faultsOff || !w.chance(ts.interruptions) {
		return
	}
	w.note("markers interrupted", "broker %d", p.id)
	w.after(w.upTo(30*time.Millisecond), func() {
		if w.chance(0.5) {
			w.crash(p.machine)
			return
		}
		p.pausedUntil = w.clock + w.faultDuration()
		w.store.close(w.store.sessions[p.id])
	})
}

// read keeps reading the newest committed records from any broker that believes it is the leader.
func (ts *transactions) read() {
	w := ts.w
	w.after(w.upTo(longPoll), ts.read)
	partition := w.rng.IntN(int(w.journal.partition))
	for _, m := range w.machines {
		if p := m.process; p != nil && p.replicas[partition] != nil && p.replicas[partition].core.Leading() {
			r := p.replicas[partition]
			if read := r.readCommitted(max(r.core.HighWatermark()-20, r.log.start)); read.To > read.From {
				ts.history.Reads = append(ts.history.Reads, read)
			}
		}
	}
}

// committedSince returns an error until every producer has committed a transaction that began after some time.
func (ts *transactions) committedSince(since time.Duration) error {
	i := slices.IndexFunc(ts.slots, func(s *transactorSlot) bool { return s.lastCommitted <= since })
	if i < 0 || ts.w.lostCommitted() {
		return nil
	}
	return fmt.Errorf("producer %s commits nothing", ts.slots[i].id)
}

// stop kills the producers wherever they are. Only timeouts can end what they leave open.
func (ts *transactions) stop() {
	ts.stopped = true
	for _, s := range ts.slots {
		for len(s.running) > 0 {
			s.running[0].die()
		}
	}
}

// allEnded returns an error while a journal's coordinator has work left.
func (ts *transactions) allEnded(o *partitionOracle) error {
	if !o.isJournal() || ts.w.lostCommitted() {
		return nil
	}
	c := o.leader().loadedCoordinator()
	switch {
	case c == nil || !c.leads() || len(c.commitWaits) > 0:
		return errors.New("its coordinator is not at rest")
	case c.transactions != nil && c.transactions.Usage().Open > 0:
		return fmt.Errorf("a transaction does not end: %+v", c.transactions.List())
	}
	return nil
}

// inputPartition is what every producer pretends to consume, in a group that is named as it is.
var inputPartition = brokerkit.TopicPartition{Topic: "input"}

package sim

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// ledger is the oracle of one partition. It learns from the store what was decided
// and from leaders what was promised, and shares no logic with the cores.
type ledger struct {
	w         *world
	partition int32
	key       string
	// changed is set while there is something to check.
	changed bool

	// storeIsOlder is set from a restore of the store until the controller acts on it.
	storeIsOlder bool

	state  storedState
	reigns map[int32]*reign // by leader epoch
	eras   []*era
	// expired is the offset below which retention may have deleted records.
	expired int64
	// lastAcknowledged is the newest record that an acks=all produce was told of.
	lastAcknowledged int32
	harm             []harm // by broker id
	losses
}

type storedState struct {
	Leader      brokerkit.BrokerID   `json:"leader"`
	LeaderEpoch int32                `json:"leader_epoch"`
	Unclean     bool                 `json:"unclean"`
	Distrusted  bool                 `json:"distrusted"`
	ISR         []brokerkit.BrokerID `json:"isr"`
	ELR         []brokerkit.BrokerID `json:"elr"`
	Refused     []brokerkit.BrokerID `json:"refused"`
	Uncompared  []brokerkit.BrokerID `json:"uncompared"`
	Replicas    []brokerkit.BrokerID `json:"replicas"`
	Original    []brokerkit.BrokerID `json:"original_replicas"`
	Removed     []brokerkit.BrokerID `json:"removed_replicas"`
}

// eligible reports whether the broker may be elected cleanly.
func (s storedState) eligible(id brokerkit.BrokerID) bool {
	if s.Distrusted {
		return slices.Contains(s.Replicas, id)
	}
	return slices.Contains(s.ISR, id) || slices.Contains(s.ELR, id)
}

// reign is one leader epoch as its leader saw it.
type reign struct {
	by        *replica
	watermark int64
}

// era is a run of leader epochs in which nothing promised may be lost. One begins
// with an unclean election, or when no replica within reach had all that was promised.
type era struct {
	firstEpoch int32
	// inherited is the end of the longest log that a leader brought from an earlier era. Watermarks from
	// those reach no further.
	inherited int64
	led       bool
	promises  []promise // by offset
}

// promise is a record that was acknowledged or shown below a leader's watermark,
// and the first leader epoch in which it was. The zero value is none.
type promise struct {
	record
	in int32
}

// harm is the loss of records that a broker had called safe. The broker may stay in
// the ISR without them until the controller has had the chance to know.
type harm struct {
	// life is the broker's epoch at the time, or zero if it is unharmed.
	life int64
}

func newLedger(w *world, partition int32) *ledger {
	return &ledger{
		w: w, partition: partition, key: fmt.Sprintf("%s/%s/partitions/%d/state", controllercore.TopicsDir, topic, partition),
		state:  storedState{Leader: brokerkit.NoBroker, LeaderEpoch: -1},
		reigns: map[int32]*reign{}, eras: []*era{{}}, harm: make([]harm, w.brokers+1),
		losses: losses{heard: map[brokerkit.BrokerID]heardReport{}},
	}
}

func (l *ledger) name() brokerkit.TopicPartition {
	return brokerkit.TopicPartition{Topic: topic, Partition: l.partition}
}

func (l *ledger) String() string { return l.name().String() }

func (l *ledger) era(epoch int32) *era {
	i := len(l.eras) - 1
	for i > 0 && l.eras[i].firstEpoch > epoch {
		i--
	}
	return l.eras[i]
}

// harmed notes a loss, which is unnoticed if the broker itself cannot tell.
func (l *ledger) harmed(m *machine, unnoticed bool) {
	l.disturbed = true
	l.harm[m.id].life, l.forgot, l.changed = m.lastEpoch, l.forgot || unnoticed, true
}

// stored takes each write to the store.
func (l *ledger) stored(write controllercore.Write) {
	l.resumeAfterRestore(write)
	if write.Key == l.key {
		var next storedState
		if err := json.Unmarshal(write.Value, &next); err != nil {
			l.w.failf("%s cannot be read: %w", l.key, err)
		}
		l.w.tracef("stored %s: %s", l, write.Value)
		if !l.storeIsOlder {
			l.advance(next)
		}
	}
	for i, h := range l.harm {
		id := brokerkit.BrokerID(i)
		if h.life != 0 && l.w.store.admitted[id] > h.life && !l.state.eligible(id) {
			l.harm[id] = harm{}
		}
	}
}

func (l *ledger) advance(next storedState) {
	w, last := l.w, l.state
	l.state, l.changed = next, true
	l.disturbed = l.disturbed || next.Unclean || last.Replicas != nil && !slices.Equal(last.Replicas, next.Replicas)
	l.forgot = l.forgot || (last.Distrusted || next.Distrusted) && l.disturbed
	switch {
	case next.LeaderEpoch < last.LeaderEpoch, next.LeaderEpoch == last.LeaderEpoch && next.Leader != last.Leader:
		w.failf("%s went from leader %d in epoch %d to leader %d in epoch %d", l, last.Leader, last.LeaderEpoch, next.Leader, next.LeaderEpoch)
	case last.LeaderEpoch < 0:
	case next.LeaderEpoch == last.LeaderEpoch && len(next.ISR) > len(last.ISR):
		w.stats["ISR grew"]++
	case next.LeaderEpoch == last.LeaderEpoch && len(next.ISR) < len(last.ISR):
		w.stats["ISR shrank"]++
	case next.LeaderEpoch == last.LeaderEpoch:
	case next.Unclean:
		w.note("unclean election", "%s", l)
		l.lastUnclean = next.LeaderEpoch
		l.eras = append(l.eras, &era{firstEpoch: next.LeaderEpoch})
	case next.Leader == brokerkit.NoBroker:
		w.stats["partition offline"]++
		l.offlineSince = w.clock
	default:
		l.judgeElection(last, next)
	}
	if last.Original != nil && next.Original == nil {
		w.stats["reassignment ended"]++
	}
}

// observe follows each event in a replica.
func (l *ledger) observe(r *replica) {
	l.changed = true
	if err := r.core.Check(); err != nil {
		l.w.failf("%w", err)
	}
	if !r.core.Leading() {
		return
	}
	id, epoch, watermark := r.p.id, r.core.State().LeaderEpoch, r.core.HighWatermark()
	e, this := l.era(epoch), l.reigns[epoch]
	if this == nil {
		this = &reign{by: r}
		if !e.led || l.era(r.log.reconciled) != e {
			e.led, e.inherited = true, max(e.inherited, r.log.EndOffset())
		}
		l.reigns[epoch], r.log.reconciled = this, epoch
		if epoch == l.state.LeaderEpoch {
			l.harm[id] = harm{}
		}
	}
	switch {
	case this.by != r:
		l.w.failf("%s has two leaders in epoch %d: processes of brokers %d and %d", l, epoch, this.by.p.id, id)
	case watermark < this.watermark:
		l.w.failf("the watermark of %s went back from %d to %d on its leader, broker %d", l, this.watermark, watermark, id)
	case watermark > this.watermark && epoch < l.state.LeaderEpoch:
		l.w.stats["deposed leader committed"]++
	}
	for offset := max(this.watermark, r.log.start); offset < watermark; offset++ {
		l.promise(epoch, offset, r.log.at(offset))
	}
	this.watermark = watermark
}

func (l *ledger) acknowledged(epoch int32, offset int64, rec record) {
	l.lastAcknowledged = max(l.lastAcknowledged, rec.id)
	l.promise(epoch, offset, rec)
}

func (l *ledger) promise(epoch int32, offset int64, rec record) {
	e := l.era(epoch)
	for int64(len(e.promises)) <= offset {
		e.promises = append(e.promises, promise{})
	}
	switch p := &e.promises[offset]; {
	case p.id == 0:
		*p = promise{rec, epoch}
	case p.record != rec:
		l.w.failf("offset %d of %s was committed as %+v in epoch %d and as %+v in epoch %d", offset, l, p.record, p.in, rec, epoch)
	default:
		p.in = min(p.in, epoch)
	}
}

// check runs after every step.
func (l *ledger) check() {
	if !l.changed {
		return
	}
	l.changed = false
	for _, m := range l.w.machines {
		// One that was away when an era began holds what was promised in the one before.
		absent := len(l.eras) > 1 && slices.Contains(l.state.Uncompared, m.id)
		if !l.state.Distrusted && l.state.eligible(m.id) && !absent && l.harm[m.id].life == 0 {
			held := m.disk.logs[l.partition]
			if held == nil {
				held = &log{}
			}
			if err := l.holds(held, held.SafeOffset(), l.state.LeaderEpoch); err != nil {
				l.w.failf("broker %d is in the ISR or ELR of %s, but %w", m.id, l, err)
			}
		}
		if m.process == nil {
			continue
		}
		if r := m.process.replicas[l.partition]; r != nil && r.core.Status() == brokerkit.ReplicaIntact {
			if err := l.checkReplica(r); err != nil {
				l.w.failf("broker %d, on %s: %w", m.id, l, err)
			}
		}
	}
}

// holds returns an error unless a log has, below end, all that was promised by an epoch.
func (l *ledger) holds(held *log, end int64, epoch int32) error {
	if held.start > l.expired {
		return fmt.Errorf("its log starts at %d, and retention has reached only %d", held.start, l.expired)
	}
	promises := l.era(epoch).promises
	for offset := held.start; offset < int64(len(promises)); offset++ {
		if p := promises[offset]; p.id != 0 && p.in <= epoch && (offset >= end || held.at(offset) != p.record) {
			return fmt.Errorf("its log, %v, lacks offset %d, committed in epoch %d", held, offset, p.in)
		}
	}
	return nil
}

func (l *ledger) checkReplica(r *replica) error {
	e, watermark := l.era(r.log.reconciled), r.core.HighWatermark()
	promised := int64(len(e.promises))
	if watermark > max(promised, e.inherited, r.log.start) {
		return fmt.Errorf("its watermark is %d, and only %d is committed", watermark, promised)
	}
	for offset := r.log.start; offset < min(watermark, promised); offset++ {
		if p := e.promises[offset]; p.id != 0 && p.record != r.log.at(offset) {
			return fmt.Errorf("its log differs from the leader's at offset %d, below its watermark %d", offset, watermark)
		}
	}
	if !r.core.Leading() {
		return nil
	}
	epoch := r.core.State().LeaderEpoch
	if err := l.holds(r.log, r.log.EndOffset(), epoch); err != nil {
		return fmt.Errorf("it leads in epoch %d, but %w", epoch, err)
	}
	if latest, err := r.core.Latest(); err == nil {
		if err := l.holds(r.log, latest, epoch); err != nil {
			return fmt.Errorf("it calls %d the latest offset, so to clients %w", latest, err)
		}
	}
	return nil
}

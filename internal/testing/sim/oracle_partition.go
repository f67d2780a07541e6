package sim

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// partitionOracle checks one partition's replication. It learns from the store what the controller
// decided, and from leaders what they told clients was committed. It shares no logic with the
// cores.
type partitionOracle struct {
	w         *world
	partition int32
	key       string
	// changed is set while there is something to check.
	changed bool

	// storeIsOlder is set from a restore of the store until the controller acts on it.
	storeIsOlder bool

	state       storedState
	leaderships map[int32]*leadership // by leader epoch
	histories   []*history
	// retentionOffset is the offset below which retention may have deleted records.
	retentionOffset int64
	// lastAcknowledged is the newest record that an acks=all produce was told of.
	lastAcknowledged int32
	dataLoss         []dataLoss // by broker id
	lossState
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

// leadership is one leader epoch as its leader saw it.
type leadership struct {
	leader    *replica
	watermark int64
	// restores is the store's count of them when it began.
	restores int
}

// history is a run of leader epochs within which no committed record may be lost. A new one begins
// with an unclean election, or when no reachable replica had every committed record.
type history struct {
	firstEpoch int32
	// inheritedEnd is the end of the longest log that a leader brought from an earlier history. A high
	// watermark from such a history cannot be above it.
	inheritedEnd int64
	hadLeader    bool
	committed    []committedRecord // by offset
}

// committedRecord is a record that was acknowledged or shown below a leader's watermark,
// and the first leader epoch in which it was. The zero value is none.
type committedRecord struct {
	record
	firstEpoch int32
}

// dataLoss marks a broker that has lost records that it had reported as safe. It may stay in the
// ISR without them until the controller has had the chance to find out.
type dataLoss struct {
	// brokerEpoch is the broker's epoch at the time, or zero if it has lost nothing.
	brokerEpoch int64
}

func newPartitionOracle(w *world, partition int32) *partitionOracle {
	return &partitionOracle{
		w: w, partition: partition, key: fmt.Sprintf("%s/%s/partitions/%d/state", controllercore.TopicsDir, topic, partition),
		state:       storedState{Leader: brokerkit.NoBroker, LeaderEpoch: -1},
		leaderships: map[int32]*leadership{}, histories: []*history{{}}, dataLoss: make([]dataLoss, w.brokers+1),
		lossState: lossState{lastReports: map[brokerkit.BrokerID]receivedReport{}},
	}
}

func (o *partitionOracle) topicPartition() brokerkit.TopicPartition {
	return brokerkit.TopicPartition{Topic: topic, Partition: o.partition}
}

// isJournal reports whether a coordinator keeps its state in the partition.
func (o *partitionOracle) isJournal() bool { return o.partition >= o.w.journal.partition }

// leader returns the replica that the store names as leader, or nil if that is not running.
func (o *partitionOracle) leader() *replica {
	if o.state.Leader == brokerkit.NoBroker || o.w.machine(o.state.Leader).process == nil {
		return nil
	}
	return o.w.machine(o.state.Leader).process.replicas[o.partition]
}

func (o *partitionOracle) String() string { return o.topicPartition().String() }

func (o *partitionOracle) historyOf(epoch int32) *history { return o.histories[o.historyIndex(epoch)] }

func (o *partitionOracle) historyIndex(epoch int32) int {
	i := len(o.histories) - 1
	for i > 0 && o.histories[i].firstEpoch > epoch {
		i--
	}
	return i
}

// recordDataLoss records that a broker has lost data. The loss is unnoticed if the broker itself
// cannot tell.
func (o *partitionOracle) recordDataLoss(m *machine, unnoticed bool) {
	o.disturbed = true
	o.dataLoss[m.id].brokerEpoch = m.lastEpoch
	o.unnoticedLoss = o.unnoticedLoss || unnoticed
	o.changed = true
}

// observeWrite is called for each write to the store.
func (o *partitionOracle) observeWrite(write controllercore.Write) {
	o.resumeAfterRestore(write)
	if write.Key == o.key {
		var next storedState
		if err := json.Unmarshal(write.Value, &next); err != nil {
			o.w.failf("%s cannot be read: %w", o.key, err)
		}
		o.w.tracef("stored %s: %s", o, write.Value)
		if !o.storeIsOlder {
			o.observeState(next)
		}
	}
	for i, h := range o.dataLoss {
		id := brokerkit.BrokerID(i)
		if h.brokerEpoch != 0 && o.w.store.recordedEpochs[id] > h.brokerEpoch && !o.state.eligible(id) {
			o.dataLoss[id] = dataLoss{}
		}
	}
}

func (o *partitionOracle) observeState(next storedState) {
	w := o.w
	last := o.state
	o.state = next
	o.changed = true
	o.disturbed = o.disturbed || next.Unclean || last.Replicas != nil && !slices.Equal(last.Replicas, next.Replicas)
	o.unnoticedLoss = o.unnoticedLoss || (last.Distrusted || next.Distrusted) && o.disturbed
	switch {
	case next.LeaderEpoch < last.LeaderEpoch, next.LeaderEpoch == last.LeaderEpoch && next.Leader != last.Leader:
		w.failf("%s went from leader %d in epoch %d to leader %d in epoch %d", o, last.Leader, last.LeaderEpoch, next.Leader, next.LeaderEpoch)
	case last.LeaderEpoch < 0:
	case next.LeaderEpoch == last.LeaderEpoch && len(next.ISR) > len(last.ISR):
		w.stats["ISR grew"]++
	case next.LeaderEpoch == last.LeaderEpoch && len(next.ISR) < len(last.ISR):
		w.stats["ISR shrank"]++
	case next.LeaderEpoch == last.LeaderEpoch:
	case next.Unclean:
		w.note("unclean election", "%s", o)
		o.lastUnclean = next.LeaderEpoch
		o.histories = append(o.histories, &history{firstEpoch: next.LeaderEpoch})
	case next.Leader == brokerkit.NoBroker:
		w.stats["partition offline"]++
		o.offlineSince = w.clock
	default:
		o.checkElection(last, next)
	}
	if last.Original != nil && next.Original == nil {
		w.stats["reassignment ended"]++
	}
}

// observeReplica is called after each event in a replica.
func (o *partitionOracle) observeReplica(r *replica) {
	o.changed = true
	if err := r.core.Check(); err != nil {
		o.w.failf("%w", err)
	}
	if !r.core.Leading() {
		return
	}
	id := r.p.id
	epoch := r.core.State().LeaderEpoch
	watermark := r.core.HighWatermark()
	h := o.historyOf(epoch)
	current := o.leaderships[epoch]
	if current == nil {
		current = &leadership{leader: r, restores: o.w.store.restores}
		if !h.hadLeader || o.histories[r.log.reconciled] != h {
			h.hadLeader = true
			h.inheritedEnd = max(h.inheritedEnd, r.log.EndOffset())
		}
		o.leaderships[epoch] = current
		r.log.reconciled = o.historyIndex(epoch)
		if epoch == o.state.LeaderEpoch {
			o.dataLoss[id] = dataLoss{}
		}
	}
	switch {
	case current.leader != r:
		o.w.failf("%s has two leaders in epoch %d: processes of brokers %d and %d", o, epoch, current.leader.p.id, id)
	case watermark < current.watermark:
		o.w.failf("the watermark of %s went back from %d to %d on its leader, broker %d", o, current.watermark, watermark, id)
	case watermark > current.watermark && epoch < o.state.LeaderEpoch:
		o.w.stats["deposed leader committed"]++
	}
	for offset := max(current.watermark, r.log.start); offset < watermark; offset++ {
		o.recordCommitted(epoch, offset, r.log.at(offset))
	}
	current.watermark = watermark
}

func (o *partitionOracle) acknowledged(epoch int32, offset int64, rec record) {
	o.lastAcknowledged = max(o.lastAcknowledged, rec.id)
	o.recordCommitted(epoch, offset, rec)
}

func (o *partitionOracle) recordCommitted(epoch int32, offset int64, rec record) {
	h := o.historyOf(epoch)
	for int64(len(h.committed)) <= offset {
		h.committed = append(h.committed, committedRecord{})
	}
	switch p := &h.committed[offset]; {
	case p.id == 0:
		*p = committedRecord{rec, epoch}
	case p.record != rec:
		o.w.failf("offset %d of %s was committed as %+v in epoch %d and as %+v in epoch %d", offset, o, p.record, p.firstEpoch, rec, epoch)
	default:
		p.firstEpoch = min(p.firstEpoch, epoch)
	}
}

// check runs after every step.
func (o *partitionOracle) check() {
	if !o.changed {
		return
	}
	o.changed = false
	for _, m := range o.w.machines {
		// A replica that was unreachable when this history began still holds the previous one.
		absent := len(o.histories) > 1 && slices.Contains(o.state.Uncompared, m.id)
		if !o.state.Distrusted && o.state.eligible(m.id) && !absent && o.dataLoss[m.id].brokerEpoch == 0 {
			held := m.disk.logs[o.partition]
			if held == nil {
				held = &log{}
			}
			if err := o.checkHasCommitted(held, held.SafeOffset(), o.state.LeaderEpoch); err != nil {
				o.w.failf("broker %d is in the ISR or ELR of %s, but %w", m.id, o, err)
			}
		}
		if m.process == nil {
			continue
		}
		if r := m.process.replicas[o.partition]; r != nil && r.core.Status() == brokerkit.ReplicaIntact {
			if err := o.checkReplica(r); err != nil {
				o.w.failf("broker %d, on %s: %w", m.id, o, err)
			}
		}
	}
}

// checkHasCommitted returns an error unless a log has, below end, all that was committed by an epoch.
func (o *partitionOracle) checkHasCommitted(held *log, end int64, epoch int32) error {
	if held.start > o.retentionOffset {
		return fmt.Errorf("its log starts at %d, and retention has reached only %d", held.start, o.retentionOffset)
	}
	committed := o.historyOf(epoch).committed
	for offset := held.start; offset < int64(len(committed)); offset++ {
		if p := committed[offset]; p.id != 0 && p.firstEpoch <= epoch && (offset >= end || held.at(offset) != p.record) {
			return fmt.Errorf("its log, %v, lacks offset %d, committed in epoch %d", held, offset, p.firstEpoch)
		}
	}
	return nil
}

func (o *partitionOracle) checkReplica(r *replica) error {
	h := o.histories[r.log.reconciled]
	watermark := r.core.HighWatermark()
	committed := int64(len(h.committed))
	if watermark > max(committed, h.inheritedEnd, r.log.start) {
		return fmt.Errorf("its watermark is %d, and only %d is committed", watermark, committed)
	}
	for offset := r.log.start; offset < min(watermark, committed); offset++ {
		if p := h.committed[offset]; p.id != 0 && p.record != r.log.at(offset) {
			return fmt.Errorf("its log differs from the leader's at offset %d, below its watermark %d", offset, watermark)
		}
	}
	if !r.core.Leading() {
		return nil
	}
	epoch := r.core.State().LeaderEpoch
	end := r.log.EndOffset()
	if latest, err := r.core.Latest(); err == nil {
		end = min(end, latest)
	}
	if err := o.checkHasCommitted(r.log, end, epoch); err != nil {
		return fmt.Errorf("it leads in epoch %d and lets clients read below %d, but %w", epoch, end, err)
	}
	return nil
}

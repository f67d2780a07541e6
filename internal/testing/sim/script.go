package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// checkInterval is how often the script looks at the cluster.
const checkInterval = 250 * time.Millisecond

// begin starts the brokers and creates the topic. The faults begin as soon as it is stored.
func (w *world) begin() {
	for _, m := range w.machines {
		m.start()
	}
	spec := controllercore.TopicSpec{Name: topic}
	for range w.partitions {
		spec.Assignment = append(spec.Assignment, w.someBrokers(w.replicas))
	}
	var create func()
	create = func() {
		if t := w.store.activeTerm; t == nil || t.stream.Image() == nil || t.stream.Image().Topics[topic] == nil {
			w.admin(func(core *controllercore.Core, now time.Time) {
				core.CreateTopics(now, "", []controllercore.TopicSpec{spec}, false)
			})
			w.after(checkInterval/2, create)
			return
		}
		w.faultsOff = false
		w.chooseFaults()
		w.injectFaults()
		w.runRetention()
		w.produce()
		if w.shares != nil {
			w.shares.start()
		} else {
			w.startGroups()
		}
		if w.transactions != nil {
			w.transactions.start()
		}
		w.after(faultPhase, w.endFaults)
	}
	create()
}

// produce writes to any broker that believes it is the leader.
func (w *world) produce() {
	if w.faultsOff && w.quiet {
		return
	}
	w.after(w.upTo(w.produceGap), w.produce)
	partition := w.rng.IntN(int(w.journal.partition))
	for _, m := range w.machines {
		if p := m.process; p != nil && p.replicas[partition] != nil && p.replicas[partition].core.Leading() {
			r := p.replicas[partition]
			p.after(0, func() {
				for range pick(w, 1, 1, 3) {
					r.append(w.chance(0.7), w.chance(0.1))
				}
			})
		}
	}
}

// endFaults ends the faults. Those under way run their course, and nothing else is restarted.
func (w *world) endFaults() {
	w.tracef("the faults end")
	w.faultsOff = true
	if w.shares == nil {
		w.shrinkGroup()
	}
	w.awaitProgressWhileFull(w.awaitRecovery)
}

func (w *world) awaitRecovery() {
	deadline := w.clock + recoveryTimeout
	w.await(deadline, w.inSync, func() {
		w.quiet = true
		record := w.lastRecordID
		offset := int64(len(w.groupOracle.commits))
		since := w.clock
		w.await(deadline, func(o *partitionOracle) error { return w.commitsAfter(o, record, offset, since) }, func() { w.finish(deadline) })
	})
}

// finish stops the clients' writes, and ends the run once the cluster is at rest.
func (w *world) finish(deadline time.Duration) {
	w.commitsPaused = true
	if w.shares != nil {
		w.shares.finish(deadline)
		return
	}
	if w.transactions == nil {
		w.await(deadline, w.replicasMatch, func() { w.finished = true })
		return
	}
	w.transactions.stop()
	atRest := func(o *partitionOracle) error { return errors.Join(w.replicasMatch(o), w.transactions.allEnded(o)) }
	w.await(deadline, atRest, func() {
		w.transactions.judge()
		w.finished = true
	})
}

// await calls then once the condition holds for every partition, or fails the run at the deadline.
func (w *world) await(deadline time.Duration, condition func(*partitionOracle) error, then func()) {
	var err error
	for _, o := range w.oracles {
		if cause := condition(o); cause != nil {
			err = fmt.Errorf("%s has not recovered: %w; the store has %+v", o, cause, o.state)
		}
	}
	switch {
	case err == nil:
		then()
	case w.clock > deadline:
		w.failf("%w", err)
	default:
		w.after(checkInterval, func() { w.await(deadline, condition, then) })
	}
}

// inSync returns an error until the ISR is full and no reassignment is left. It also acts as the
// operator, who orders an unclean election only when nothing else can help.
func (w *world) inSync(o *partitionOracle) error {
	s := o.state
	if o.needsOperator() {
		w.admin(func(core *controllercore.Core, now time.Time) {
			if o.needsOperator() {
				core.ElectLeaders(now, true, []brokerkit.TopicPartition{o.topicPartition()})
			}
		})
	}
	switch {
	case slices.ContainsFunc(w.machines, func(m *machine) bool { return m.process == nil || m.process.diskFailed || m.process.stopping }):
		return errors.New("a broker is down")
	case o.storeIsOlder || w.store.keys[controllercore.RestoredKey] != nil:
		return errors.New("a restore is unfinished")
	case s.Leader == brokerkit.NoBroker:
		return errors.New("it has no leader")
	case len(s.ISR) < len(s.Replicas):
		return errors.New("its ISR is not full")
	case len(s.Original)+len(s.Removed) > 0:
		return errors.New("a move is unfinished")
	}
	return nil
}

func (o *partitionOracle) readable(id brokerkit.BrokerID) bool {
	held := o.w.machine(id).disk.logs[o.partition]
	return held == nil || !held.unreadable
}

// commitsAfter returns an error until a record newer than the given one is acknowledged
// or, in the journals, a newer offset of every group and a newer transaction of every producer.
func (w *world) commitsAfter(o *partitionOracle, record int32, offset int64, since time.Duration) error {
	if o.lastAcknowledged > record {
		return nil
	}
	if err := w.inSync(o); err != nil {
		return err
	}
	if o == w.journal && w.shares != nil {
		return nil // the group must catch up once nothing more is produced
	}
	if o == w.journal {
		return w.groupsStable(offset)
	}
	if o.isJournal() {
		return w.transactions.committedSince(since)
	}
	if r := o.leader(); r != nil {
		r.p.after(0, func() { r.append(true, false) })
	}
	return errors.New("it commits nothing")
}

// replicasMatch returns an error until every replica has the same records, all committed.
func (w *world) replicasMatch(o *partitionOracle) error {
	if err := w.inSync(o); err != nil {
		return err
	}
	end := int64(len(o.historyOf(o.state.LeaderEpoch).committed))
	for _, id := range o.state.Replicas {
		r := w.machine(id).process.replicas[o.partition]
		switch {
		case r == nil || r.core.Status() != brokerkit.ReplicaIntact:
			return fmt.Errorf("broker %d has no log", id)
		case r.log.EndOffset() != end || r.core.HighWatermark() != end || len(r.produces) > 0:
			return fmt.Errorf("broker %d has %v, watermark %d and %d produces waiting, and %d is committed",
				id, r.log, r.core.HighWatermark(), len(r.produces), end)
		}
	}
	return nil
}

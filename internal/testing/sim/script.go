package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// lookEvery is how often the script looks at the cluster.
const lookEvery = 250 * time.Millisecond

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
		if t := w.store.watcher; t == nil || t.stream.Image() == nil || t.stream.Image().Topics[topic] == nil {
			w.admin(func(core *controllercore.Core, now time.Time) {
				core.CreateTopics(now, "", []controllercore.TopicSpec{spec}, false)
			})
			w.after(lookEvery/2, create)
			return
		}
		w.calm = false
		w.chooseFaults()
		w.strike()
		w.retain()
		w.produce()
		w.startGroups()
		w.after(faultsFor, w.heal)
	}
	create()
}

// produce writes to any broker that takes itself for a leader.
func (w *world) produce() {
	if w.calm && w.quiet {
		return
	}
	w.after(w.upTo(w.produceGap), w.produce)
	partition := w.rng.IntN(w.partitions - 1)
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

// heal ends the faults. Those under way run their course, and nothing else is restarted.
func (w *world) heal() {
	w.tracef("the faults end")
	w.calm = true
	w.shrinkGroup()
	w.awaitProgressWhileFull(w.awaitRecovery)
}

func (w *world) awaitRecovery() {
	deadline := w.clock + healLimit
	w.await(deadline, w.inSync, func() {
		w.quiet = true
		record, offset := w.records, int64(len(w.registry.commits))
		w.await(deadline, func(l *ledger) error { return w.commitsAfter(l, record, offset) }, func() {
			w.resting = true
			w.await(deadline, w.level, func() { w.finished = true })
		})
	})
}

// await goes on once a condition holds of every partition.
func (w *world) await(deadline time.Duration, condition func(*ledger) error, then func()) {
	var err error
	for _, l := range w.ledgers {
		if cause := condition(l); cause != nil {
			err = fmt.Errorf("%s has not recovered: %w; the store has %+v", l, cause, l.state)
		}
	}
	switch {
	case err == nil:
		then()
	case w.clock > deadline:
		w.failf("%w", err)
	default:
		w.after(lookEvery, func() { w.await(deadline, condition, then) })
	}
}

// inSync returns an error until the ISR is full and no move is left. It plays the
// operator, who holds an unclean election only where nothing else can help.
func (w *world) inSync(l *ledger) error {
	s := l.state
	if l.needsOperator() {
		w.admin(func(core *controllercore.Core, now time.Time) {
			if l.needsOperator() {
				core.ElectLeaders(now, true, []brokerkit.TopicPartition{l.name()})
			}
		})
	}
	switch {
	case slices.ContainsFunc(w.machines, func(m *machine) bool { return m.process == nil || m.process.ailing || m.process.stopping }):
		return errors.New("a broker is down")
	case l.storeIsOlder || w.store.keys[controllercore.RestoredKey] != nil:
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

func (l *ledger) readable(id brokerkit.BrokerID) bool {
	held := l.w.machine(id).disk.logs[l.partition]
	return held == nil || !held.unreadable
}

// commitsAfter returns an error until a record newer than the given one is acknowledged
// or, in the journal, a newer offset of every group.
func (w *world) commitsAfter(l *ledger, record int32, offset int64) error {
	if l.lastAcknowledged > record {
		return nil
	}
	if err := w.inSync(l); err != nil {
		return err
	}
	if l == w.journal {
		return w.settled(offset)
	}
	if r := w.machine(l.state.Leader).process.replicas[l.partition]; r != nil {
		r.p.after(0, func() { r.append(true, false) })
	}
	return errors.New("it commits nothing")
}

// level returns an error until every replica has the same records, all committed.
func (w *world) level(l *ledger) error {
	if err := w.inSync(l); err != nil {
		return err
	}
	end := int64(len(l.era(l.state.LeaderEpoch).promises))
	for _, id := range l.state.Replicas {
		r := w.machine(id).process.replicas[l.partition]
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

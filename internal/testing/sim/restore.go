package sim

import (
	"bytes"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// restoreStore takes a backup of the store, and puts it back later under the running brokers.
// One restore is under way at a time.
func (w *world) restoreStore() {
	if w.backup != nil || w.restoring() {
		return
	}
	w.tracef("the store is backed up")
	w.backup = maps.Clone(w.store.keys)
	epoch := w.store.epoch
	w.after(w.upTo(4*time.Second), func() {
		if !w.faultsOff {
			w.applyStoreBackup(w.backup, epoch)
		}
		w.backup = nil
	})
}

// applyStoreBackup replaces the store's contents. If every broker has seen a newer version of the
// store, they are left to notice the restore. Otherwise a broker that cannot notice it could become
// a leader before any other has reported, so the store is marked as restored, as a recovery does.
func (w *world) applyStoreBackup(keys map[string][]byte, epoch int32) {
	s := w.store
	for _, sess := range s.sessions {
		s.close(sess)
	}
	maps.DeleteFunc(keys, func(key string, _ []byte) bool { return path.Dir(key) == controllercore.BrokersDir })
	kept := string(keys[controllercore.StoreVersionKey])
	unaware := slices.ContainsFunc(w.machines, func(m *machine) bool {
		return slices.Index(s.versions, m.disk.storeVersion) <= slices.Index(s.versions, kept)
	})
	if unaware {
		w.note("store recovered", "to controller epoch %d", epoch)
		keys[controllercore.RestoredKey] = []byte(`{"version":1,"reason":"recover"}`)
	} else {
		w.note("store restored", "to controller epoch %d", epoch)
	}
	s.keys, s.epoch = keys, epoch
	s.restores++
	if s.activeTerm != nil {
		s.activeTerm.fenced = true
	}
	for _, o := range w.oracles {
		o.storeIsOlder = true
		o.changed = true
	}
	w.after(w.upTo(5*time.Second), w.confirmRestore)
}

// restoring reports whether the controller has yet to act on a restore. Meanwhile no directory is
// wiped or rolled back, since its broker could then not notice the restore.
func (w *world) restoring() bool {
	return slices.ContainsFunc(w.oracles, func(o *partitionOracle) bool { return o.storeIsOlder })
}

// confirmRestore acts as the operator, who confirms once every broker has listed its logs.
func (w *world) confirmRestore() {
	if _, unconfirmed := w.store.keys[controllercore.RestoredKey]; !unconfirmed && !w.restoring() {
		w.stats["restore confirmed"]++
		return
	}
	w.admin(func(core *controllercore.Core, now time.Time) {
		if status := core.RestoreStatus(); status.Unconfirmed && len(status.Unreported) == 0 {
			core.ConfirmRestore(now)
		}
	})
	w.after(checkInterval, w.confirmRestore)
}

// listUnassigned tells the controller of the logs that no update has named, and retries until it is acknowledged.
func (p *process) listUnassigned() {
	latest := p.listing.begin(p, requestTimeout, p.listUnassigned)
	var logs []brokerkit.LogID
	for i, l := range p.disk.logs {
		if l != nil && p.replicas[i] == nil {
			logs = append(logs, brokerkit.LogID{TopicPartition: p.w.oracles[i].topicPartition(), TopicID: topicID})
		}
	}
	if len(logs) == 0 && !p.applied.Restored {
		p.listing.end()
		return
	}
	from := p.caller()
	p.askController(func(core *controllercore.Core, now time.Time) (func(), error) {
		return func() {
			if len(logs) > 0 {
				p.w.note("unassigned log listed", "broker %d", p.id)
			}
			if latest() {
				p.listing.end()
			}
		}, core.ReportUnassigned(now, from, logs)
	})
}

// expectLog marks a log as lost if a restored store says that this broker has it, and the disk does
// not.
func (p *process) expectLog(state brokerkit.PartitionState) {
	if p.applied.Restored && state.Leader == brokerkit.NoBroker && p.disk.logs[state.Partition] == nil {
		p.disk.logs[state.Partition] = &log{lazy: p.w.lazy, unreadable: true}
	}
}

// resumeAfterRestore makes the oracle follow the store again once the controller has acted on a
// restore. What the controller decided on the older store before that reached no broker.
func (o *partitionOracle) resumeAfterRestore(write controllercore.Write) {
	if !o.storeIsOlder || write.Key != controllercore.RestoredKey || !bytes.Contains(write.Value, []byte(`"handled"`)) {
		return
	}
	o.storeIsOlder = false
	o.state.LeaderEpoch = -1 // after a recovery the epochs may be lower, until a broker reveals that
	o.offlineSince = o.w.clock
	o.observeWrite(controllercore.Write{Key: o.key, Value: o.w.store.keys[o.key]})
	if !o.state.Distrusted || o.state.Leader != brokerkit.NoBroker {
		o.w.failf("%s keeps its state through a restore: %+v", o, o.state)
	}
}

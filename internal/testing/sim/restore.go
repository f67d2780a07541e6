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
		if !w.calm {
			w.putStoreBack(w.backup, epoch)
		}
		w.backup = nil
	})
}

// putStoreBack leaves the brokers to notice if each of them can. Otherwise one that knows no
// better could lead before any other is heard, so the store is marked, as a recovery marks it.
func (w *world) putStoreBack(keys map[string][]byte, epoch int32) {
	s := w.store
	for _, life := range s.sessions {
		s.close(life)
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
	if s.watcher != nil {
		s.watcher.fenced = true
	}
	for _, l := range w.ledgers {
		l.storeIsOlder, l.changed = true, true
	}
	w.after(w.upTo(5*time.Second), w.confirmRestore)
}

// restoring reports whether the controller has yet to act on a restore. Meanwhile no directory is
// wiped or put back, which would leave its broker unaware.
func (w *world) restoring() bool {
	return slices.ContainsFunc(w.ledgers, func(l *ledger) bool { return l.storeIsOlder })
}

// confirmRestore plays the operator, who confirms once every broker has listed its logs.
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
	w.after(lookEvery, w.confirmRestore)
}

// listUnassigned tells the controller of the logs that no update has named, until it has heard.
func (p *process) listUnassigned() {
	latest := p.listing.begin(p, patience, p.listUnassigned)
	var logs []brokerkit.LogID
	for i, l := range p.disk.logs {
		if l != nil && p.replicas[i] == nil {
			logs = append(logs, brokerkit.LogID{TopicPartition: p.w.ledgers[i].name(), TopicID: topicID})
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

// expectLog makes a log that a restored store asks after count as lost, if the disk lacks it.
func (p *process) expectLog(state brokerkit.PartitionState) {
	if p.applied.Restored && state.Leader == brokerkit.NoBroker && p.disk.logs[state.Partition] == nil {
		p.disk.logs[state.Partition] = &log{lazy: p.w.lazy, unreadable: true}
	}
}

// resumeAfterRestore has the oracle follow the store again once the controller has acted on a
// restore. What it decided on the older store before that reached no broker.
func (l *ledger) resumeAfterRestore(write controllercore.Write) {
	if !l.storeIsOlder || write.Key != controllercore.RestoredKey || !bytes.Contains(write.Value, []byte(`"handled"`)) {
		return
	}
	l.storeIsOlder = false
	l.state.LeaderEpoch = -1 // after a recovery the epochs may be lower, until a broker reveals that
	l.offlineSince = l.w.clock
	l.stored(controllercore.Write{Key: l.key, Value: l.w.store.keys[l.key]})
	if !l.state.Distrusted || l.state.Leader != brokerkit.NoBroker {
		l.w.failf("%s keeps its state through a restore: %+v", l, l.state)
	}
}

package controllercore

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
)

// Recovering from a store that comes back older.
//
// A store that is restored from a backup has forgotten elections, ISR changes, topics and settings,
// while the brokers' logs have not. Acting on it would lose data: a stale leader would make the
// others truncate, an epoch or a producer id would be used twice, and an old retention setting
// would delete records. The goal is to lose nothing that is still on a disk. So the logs are
// trusted over the store, and nothing is deleted until an operator agrees.
//
// storeversion.go explains how the controller notices. Then:
//
//  1. The term that notices writes [RestoredKey], raises the controller epoch past the lost ones,
//     and ends. A recovery of the store may write that key too.
//  2. The next term takes every partition's leader away, raises its epochs and the producer ids
//     past the lost ones, ends every reassignment with all replicas kept, and holds back the
//     deletions that the store had under way. No retirement accepts loss any longer.
//  3. Brokers list the logs that the metadata does not give them. Logs of known partitions become
//     replicas again, and the rest wait for [Core.AdoptTopics] (see unassigned.go).
//  4. Replicas report their logs, and the longest are elected (see distrust.go).
//
// Step 2 is stored before the record that says it is done, so a term that dies midway is followed
// by one that repeats it.
//
// Settings may have been reverted too. So until [Core.ConfirmRestore], brokers run no retention or
// compaction, and unclean.leader.election.enable counts as false.

// RestoredKey exists from when a restore is noticed until an operator confirms it.
const RestoredKey = "/state/restored"

// The lost history may go further than the broker that reveals it has seen, so new epochs begin
// this far beyond what it has seen.
const (
	controllerEpochMargin = 1_000
	partitionEpochMargin  = 10_000
)

// The values of restoreRecord.Reason.
const (
	reasonRestore = "restore"
	reasonRecover = "recover"
)

// EncodeRecovered returns the value that a recovery of the store gives [RestoredKey].
func EncodeRecovered() []byte {
	return encode(restoreRecord{Version: stateVersion, Reason: reasonRecover})
}

// restoreRecord is the value of [RestoredKey].
type restoreRecord struct {
	Version int `json:"version"`
	// Reason is "restore" if a broker revealed it, and "recover" after a recovery.
	Reason string `json:"reason"`
	// Seen is the lost version that a broker had.
	Seen StoreVersion `json:"seen,omitzero"`
	// From is the time of the last change that the store kept, in Unix milliseconds.
	From int64 `json:"from,omitzero"`
	// Handled is when the partitions lost their leaders, in Unix milliseconds. It is stored
	// after them, so until it is set every term does that again.
	Handled int64 `json:"handled,omitzero"`
}

// CheckStoreVersion checks the store version that a broker last applied. If the store has lost it,
// the next [Step] records the restore and ends the term.
func (c *Core) CheckStoreVersion(from Caller, version string) {
	seen, ok := parseStoreVersion([]byte(version))
	if !ok || c.storeIncludes(seen) {
		return
	}
	c.log.Warn("a broker has seen metadata that this controller lacks", "id", from.ID, "controller_epoch", seen.Epoch, "at", time.UnixMilli(seen.Time))
	if c.dirty.lostVersion == nil || seen.Compare(c.dirty.lostVersion.StreamOffset) > 0 {
		c.dirty.lostVersion = &seen
	}
}

// restoreDetectedStep returns the step that records a restore and ends the term. A controller that
// has merely been replaced also meets versions that it lacks, but it is fenced, so its write fails.
func (c *Core) restoreDetectedStep(seen StoreVersion) Step {
	epoch := EncodeEpoch(int64(max(seen.Epoch, c.cfg.Epoch)) + controllerEpochMargin)
	record := restoreRecord{Version: stateVersion, Reason: reasonRestore, Seen: seen, From: c.lastChangeBefore(seen.Time)}
	writes := []Write{{RestoredKey, encode(record)}, {ControllerEpochKey, epoch}, {TermKey, epoch}}
	if seen.Format > c.cfg.Format && formats.Supported().Has(seen.Format) { // a format is never lowered
		writes = append(writes, Write{FormatKey, EncodeFormat(seen.Format)})
	}
	return Step{Writes: [][]Write{writes}, EndsTerm: true}
}

// loadRestore loads [RestoredKey], and carries out step 2 unless an earlier term finished it. It
// must run before the term elects any leader.
func (c *Core) loadRestore(now time.Time, keys map[string][]byte) {
	value, restored := keys[RestoredKey]
	if !restored {
		return
	}
	c.restore = new(restoreRecord)
	if decode(value, stateVersion, c.restore) != nil {
		*c.restore = restoreRecord{Version: stateVersion, Reason: reasonRestore}
	}
	c.log.Warn("the store is older than it was, so retention, compaction and earlier deletions wait: run `brokerkit restore status`", "reason", c.restore.Reason)
	if c.restore.Handled != 0 {
		return
	}
	if c.restore.Seen.Term == 0 {
		c.restore.From = c.lastChangeBefore(now.UnixMilli())
	} else {
		c.history.Since = c.cfg.Epoch // other versions from the lost history must not count as a new restore
	}
	c.restore.Handled = cmp.Or(now.UnixMilli(), 1)
	c.dirty.restore = true
	c.skipLostProducerIDs(now)

	// The lost history may itself have begun with a restore of this same state. If no broker that
	// saw it is up, only the part taken from the clock keeps this restore from choosing the same
	// epochs again.
	lost := min(max(c.stamp.MaxEpoch, c.restore.Seen.MaxEpoch), maxSaneEpoch-2*partitionEpochMargin)
	floor := lost + partitionEpochMargin + int32(max(now.UnixMilli(), 0)%partitionEpochMargin)
	c.stamp.MaxEpoch = floor
	for p := range c.allPartitions {
		c.markDistrusted(now, p, floor)
		// A move may have been cancelled or reversed since, so it ends with every replica kept.
		c.updatePartition(now, p, storeRestored, func(d *partitionDraft) {
			d.Original = nil
			d.Managed = false
			d.Removing = nil
			d.Removed = nil
		})
	}
	for id, b := range c.brokers {
		if b.AcceptLoss { // that may have been withdrawn since, or its records copied after all
			b.AcceptLoss = false
			c.dirty.brokers[id] = true
		}
	}
	if moves := keys[ReassignKey]; moves != nil { // this request would start the moves again
		c.recordOperatorKey(ReassignKey, moves)
		c.dirty.obsoleteKeys[ReassignKey] = true
	}
}

// holdDeletions runs after a new term has acted on the requests in the store. If this term is the
// one that handles a restore, every pending deletion is older than the restore, and is held. If no
// restore awaits confirmation, it releases any that an interrupted confirmation left held.
func (c *Core) holdDeletions() {
	if c.restore != nil && !c.dirty.restore {
		return
	}
	for key, deletion := range c.pendingDeletions {
		c.setHeld(key, deletion, c.restore != nil)
	}
}

func (c *Core) setHeld(key string, deletion *pendingDeletion, held bool) {
	if deletion.Held == held {
		return
	}
	deletion.Held = held
	c.dirty.pendingDeletions[key] = true
	for _, partition := range deletion.Partitions {
		c.setRemoval(deletion.Broker, deletion.removal(partition), !held)
	}
}

// ConfirmRestore lets the settings and deletions in the store take effect. It does nothing
// if no restore awaits that.
func (c *Core) ConfirmRestore(now time.Time) {
	if c.restore == nil {
		return
	}
	c.restore = nil
	c.dirty.restore = true
	c.dirty.fullDelta = true // for the partitions that brokers have put off
	for key, deletion := range c.pendingDeletions {
		c.setHeld(key, deletion, false)
	}
	for p := range c.allPartitions {
		c.applySettings(now, p)
	}
	c.log.Info("the restored store is confirmed, so retention, compaction and deletions resume")
}

// flushConfirmation deletes [RestoredKey]. It must be stored before the deletions that the
// confirmation releases.
func (c *Core) flushConfirmation(s *Step) {
	if c.dirty.restore && c.restore == nil {
		s.write(Write{Key: RestoredKey})
	}
}

// flushRestore records that a restore has been handled. It must be stored after all that the
// handling changed.
func (c *Core) flushRestore(s *Step) {
	if c.dirty.restore && c.restore != nil {
		s.write(Write{RestoredKey, encode(c.restore)})
	}
}

// RestoreStatus is what a restore may have cost. Package controller documents the fields.
type RestoreStatus struct {
	Unconfirmed   bool                 `json:"unconfirmed"`
	Reason        string               `json:"reason,omitzero"`
	LastKept      time.Time            `json:"last_kept,omitzero"`
	LastLost      time.Time            `json:"last_lost,omitzero"`
	Unassigned    []UnassignedTopic    `json:"unassigned,omitzero"`
	Offline       []string             `json:"offline,omitzero"`
	HeldDeletions []string             `json:"held_deletions,omitzero"`
	Unreported    []brokerkit.BrokerID `json:"unreported,omitzero"`
}

// RestoreStatus reports what a restore may have cost. It changes nothing.
func (c *Core) RestoreStatus() RestoreStatus {
	status := RestoreStatus{Unassigned: c.unassignedTopics()}
	if c.restore == nil {
		return status
	}
	status.Unconfirmed = true
	status.Reason = c.restore.Reason
	status.LastKept = fromMillis(c.restore.From)
	status.LastLost = fromMillis(c.restore.Seen.Time)
	status.Unreported = c.brokersWithoutLogList()
	held := map[string]bool{}
	for _, deletion := range c.pendingDeletions {
		if deletion.Held {
			held[deletion.Topic] = true
		}
	}
	for _, name := range sortedKeys(c.topics) {
		if slices.ContainsFunc(c.topics[name].partitions, func(p *partition) bool { return p.Leader == brokerkit.NoBroker }) {
			status.Offline = append(status.Offline, name)
		}
	}
	status.HeldDeletions = slices.Sorted(maps.Keys(held))
	return status
}

func fromMillis(ms int64) time.Time {
	if ms <= 0 || ms > time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli() { // JSON has four digits for the year
		return time.Time{}
	}
	return time.UnixMilli(ms).UTC()
}

package controllercore

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
)

// When the store turns out to be older than it was, the logs are the truth:
//
//  1. The term that notices writes [RestoredKey], raises the controller epoch past the lost
//     ones, and ends. A recovery of the store may write that key too.
//  2. The next term takes every partition's leader away, moves its epochs past the lost ones,
//     and holds back the deletions that the store had under way.
//  3. Brokers list the logs that the metadata does not give them. Those of known partitions
//     become replicas again, and the rest wait for [Core.AdoptTopics].
//  4. Replicas say how far they reach, and the furthest lead.
//
// Settings may have been reverted too. So until [Core.ConfirmRestore], brokers run no retention
// or compaction, and unclean.leader.election.enable counts as false.

// RestoredKey exists from when a restore is noticed until a person confirms it.
const RestoredKey = "/state/restored"

// The lost history may have gone further than the broker that reveals it has seen. New epochs
// begin this far beyond that.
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

// CheckStoreVersion takes in the version that a broker last applied. If the store has lost it,
// the next [Step] records that and ends the term.
func (c *Core) CheckStoreVersion(from Caller, version string) {
	seen, ok := parseStoreVersion([]byte(version))
	if !ok || c.hasPassed(seen) {
		return
	}
	c.log.Warn("a broker has seen metadata that this controller lacks", "id", from.ID, "controller_epoch", seen.Epoch, "at", time.UnixMilli(seen.Time))
	if c.dirty.lostVersion == nil || seen.Compare(c.dirty.lostVersion.Position) > 0 {
		c.dirty.lostVersion = &seen
	}
}

// noticeRestore returns a term's last step. A controller that has merely been deposed fails to
// write it.
func (c *Core) noticeRestore(seen StoreVersion) Step {
	epoch := EncodeEpoch(int64(max(seen.Epoch, c.cfg.Epoch)) + controllerEpochMargin)
	record := restoreRecord{Version: stateVersion, Reason: reasonRestore, Seen: seen, From: c.lastChangeBefore(seen.Time)}
	writes := []Write{{RestoredKey, encode(record)}, {ControllerEpochKey, epoch}, {TermKey, epoch}}
	if seen.Format > c.cfg.Format && formats.Supported().Has(seen.Format) { // a format is never lowered
		writes = append(writes, Write{FormatKey, EncodeFormat(seen.Format)})
	}
	return Step{Writes: [][]Write{writes}, Last: true}
}

// loadRestore comes before the term elects anyone.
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
		c.history.Since = c.cfg.Epoch // the rest of the lost history is no news
	}
	c.restore.Handled = cmp.Or(now.UnixMilli(), 1)
	c.dirty.restore = true
	c.skipLostProducerIDs(now)

	// The lost history may have begun with a restore of this same state. If no broker that saw
	// it can be heard, only the clock keeps this one from choosing the very same epochs.
	lost := min(max(c.stamp.MaxEpoch, c.restore.Seen.MaxEpoch), maxSaneEpoch-2*partitionEpochMargin)
	floor := lost + partitionEpochMargin + int32(max(now.UnixMilli(), 0)%partitionEpochMargin)
	c.stamp.MaxEpoch = floor
	for p := range c.allPartitions {
		c.distrust(now, p, floor)
		// A move may have been cancelled or reversed since, so it ends with every replica kept.
		c.revise(now, p, storeRestored, func(d *draft) {
			d.Original = nil
			d.Removing = nil
			d.Removed = nil
		})
	}
	if moves := keys[ReassignKey]; moves != nil { // which would start them again
		c.see(ReassignKey, moves)
		c.dirty.litter[ReassignKey] = true
	}
}

// holdDeletions comes after a term has acted on the requests in the store. If that term is the
// one to handle a restore, all the deletions under way are older than that. If no restore awaits
// confirmation, it finishes a confirmation that was cut short.
func (c *Core) holdDeletions() {
	if c.restore != nil && !c.dirty.restore {
		return
	}
	for key, g := range c.graves {
		c.setHeld(key, g, c.restore != nil)
	}
}

func (c *Core) setHeld(key string, g *grave, held bool) {
	if g.Held == held {
		return
	}
	g.Held = held
	c.dirty.graves[key] = true
	for _, partition := range g.Partitions {
		c.setRemoval(g.Broker, g.removal(partition), !held)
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
	c.dirty.repeatAll = true // for the partitions that brokers have put off
	for key, g := range c.graves {
		c.setHeld(key, g, false)
	}
	for p := range c.allPartitions {
		c.applySettings(now, p)
	}
	c.log.Info("the restored store is confirmed, so retention, compaction and deletions resume")
}

// flushConfirmation comes before the deletions that a confirmation releases.
func (c *Core) flushConfirmation(s *Step) {
	if c.dirty.restore && c.restore == nil {
		s.write(Write{Key: RestoredKey})
	}
}

// flushRestore comes after all that handling a restore has changed.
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

// RestoreStatus changes nothing.
func (c *Core) RestoreStatus() RestoreStatus {
	status := RestoreStatus{Unassigned: c.unassignedTopics()}
	if c.restore == nil {
		return status
	}
	status.Unconfirmed = true
	status.Reason = c.restore.Reason
	status.LastKept = fromMillis(c.restore.From)
	status.LastLost = fromMillis(c.restore.Seen.Time)
	status.Unreported = c.unreported()
	held := map[string]bool{}
	for _, g := range c.graves {
		if g.Held {
			held[g.Topic] = true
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

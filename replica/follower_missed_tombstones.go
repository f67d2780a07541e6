package replica

import (
	"errors"
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log/record"
)

// Tombstones that a follower has missed.
//
// Replicas keep their tombstones while another is out of sync, so one that is only away misses none.
// But one that was in sync can come back older, from a backup. It may then have a key whose tombstone
// the others have dropped, and would bring the key back when it leads.
//
// A follower cannot tell which of the two it is. So it copies its log again if, before it has first
// caught up, it finds that the leader has compacted records which it lacks, and they are old enough
// for a tombstone among them to have expired. It decides before it stores anything past the gap, so
// it decides the same after a crash.

var errMissedTombstones = errors.New("the log may have keys whose tombstones the leader has dropped")

// mayMissTombstones reports whether storing a response could leave the log with a deleted key.
// writeMu must be held.
func (p *Partition) mayMissTombstones(a partitionResponse) bool {
	end := p.log.EndOffset()
	caughtUp := len(a.batches) == 0 && end >= a.HighWatermark
	if caughtUp || end == p.log.StartOffset() {
		p.missedNoTombstones = true
	}
	topic := p.topic.Load()
	if p.missedNoTombstones || !topic.Compact || !lacksOffsets(a.batches, end) {
		return false
	}
	// What is lacking was written after the log's latest record. Half of a tombstone's time is left
	// for clocks that differ. A log whose age cannot be read counts as old.
	latest, dated, err := p.log.MaxTime(end)
	return err != nil || !dated || time.Since(latest.Time).Abs() >= topic.TombstoneRetention/2
}

// lacksOffsets reports whether some offset from the given one to the batches' last has no record.
func lacksOffsets(batches []byte, from int64) bool {
	for batch, err := range record.Split(batches) {
		if err != nil {
			return false
		}
		if batch.BaseOffset() > from || batch.BaseOffset()+int64(batch.Count()) <= batch.LastOffset() {
			return true
		}
		from = batch.LastOffset() + 1
	}
	return false
}

// copyLogAgain gives up a log that is a prefix of the leader's. If the controller could elect the
// replica, the log is emptied only once it no longer could. writeMu must be held.
func (p *Partition) copyLogAgain() error {
	p.m.events.Log(slog.LevelWarn, "a compacted log is too old to catch up, so it is fetched again", "",
		"partition", p.tp, "end", p.log.EndOffset(), "reason", errMissedTombstones)
	if p.markLostIfElectable(errMissedTombstones) {
		return nil
	}
	err := p.log.Reset(0)
	p.mu.Lock()
	p.core.Truncated()
	p.noteTruncatedLocked()
	p.applyEffectsLocked(replicacore.WatermarkAdvanced)
	p.mu.Unlock()
	if err = errors.Join(err, p.m.dir.Catalog.Save()); err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failLocked(err)
	}
	return err
}

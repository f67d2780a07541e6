package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Truncation after a leader change.
//
// A new leader may lack records that its predecessor wrote and never committed, and will write
// others at those offsets. A follower that has the old ones must remove them, and nothing else. It
// cannot simply truncate to its own high watermark, which lags: that could drop committed records
// (KIP-101).
//
// Leader epochs show where two logs diverge. One leader wrote all of an epoch, so logs that have a
// record of the same epoch at the same offset are identical up to there. The steps are:
//
//  1. The follower fetches as usual. Its fetch state has its log's end and its last batch's epoch.
//  2. The leader finds its own largest epoch that is not above that one, and where it ended. If it
//     is a smaller epoch, or ends before the follower's log does, the leader answers Truncate with
//     both.
//  3. The follower truncates to that offset, or to where the epoch ends in its own log if that is
//     lower. If it never had that epoch, the next round truncates further (KIP-279).
//  4. Once the follower's log is a prefix of the leader's, the leader answers Append. A follower
//     whose log lies outside the leader's is told to Reset instead: to empty it, and begin at the
//     leader's start.
//
// The invariants are:
//
//   - The leader counts nothing of a follower's log towards the high watermark, and tells it no
//     high watermark, until step 4.
//   - The follower counts its truncations, and sends the count in each fetch state. So a late
//     message about the log as it was is not taken for one about the log as it is, even if both end
//     at the same offset.
//   - Records known to be committed are dropped only after an unclean election, or if the topic
//     allows those. Otherwise the follower refuses, and has the controller compare the logs.
//   - Records that may have been acknowledged are first copied to a file beside the log.
//
// Package replicacore decides all this, in OnFetch and Plan. This file carries it out.

// truncate truncates or resets the log. If that fails there is no telling what the disk
// holds, and the replica goes offline.
func (p *Partition) truncate(step replicacore.Step, response replicacore.Answer) error {
	formerEnd := p.log.EndOffset()
	lastEpoch := p.log.LastEpoch()
	reason := "log diverges from the leader's"
	if response.Action == replicacore.Reset {
		reason = "log lies outside the leader's"
	}
	if step.BackUp {
		if err := p.backUpTail(step.Offset); err != nil {
			return err
		}
	}
	var err error
	if step.Action == replicacore.Reset {
		err = p.log.Reset(step.Offset)
	} else {
		err = p.log.TruncateAsFollower(step.Offset)
	}
	if errors.Is(err, log.ErrCorrupt) && p.log.Err() == nil {
		// Damage stopped the truncation, and the log is unchanged. It is emptied and fetched
		// again only if no repair is under way and the replica cannot be elected. Lag takes it
		// out of the ISR in time.
		if p.inISR() || p.repairing(err) || p.markLostIfElectable(err) {
			return err
		}
		p.m.warnUnlessClosed("a log is too damaged to truncate, so it is fetched again", "partition", p.tp, "err", err)
		reason, err = "log is damaged", p.log.Reset(0)
	}
	p.mu.Lock()
	committed := p.core.HighWatermark()
	state := p.core.State()
	lostCommitted := p.core.Truncated()
	p.noteTruncatedLocked()
	p.applyEffectsLocked(replicacore.WatermarkAdvanced)
	p.mu.Unlock()

	attrs := []any{
		"partition", p.tp, "end", p.log.EndOffset(), "former_end", formerEnd, "former_last_epoch", lastEpoch,
		"leader", state.Leader, "leader_epoch", state.LeaderEpoch,
	}
	if lostCommitted { // each of these lines may be the only trace of a loss
		p.m.logger.Warn("dropped committed records to match the leader", append(attrs, "former_high_watermark", committed, "reason", reason)...)
		err = errors.Join(err, p.m.dir.Catalog.Save())
	} else if err == nil {
		p.m.events.Log(slog.LevelInfo, "cut a log to match its leader's", reason, attrs...)
	}
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failLocked(err)
	}
	return err
}

// backupChunkBytes is how many bytes are copied at a time.
const backupChunkBytes = 1 << 20

// refuseTruncation stops following a leader that lacks records which the replica must keep.
func (p *Partition) refuseTruncation(step replicacore.Step) {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.core.State()
	level, msg := slog.LevelWarn, "the leader lacks records that may be committed, so the controller compares the logs"
	if step.Offset < p.core.HighWatermark() {
		level, msg = slog.LevelError, "refusing to drop committed records that the leader lacks, so the controller compares the logs; "+
			"if this leader stays, only an unclean election makes the replica follow it"
	}
	p.m.events.Log(level, msg, "",
		"partition", p.tp, "leader", state.Leader, "leader_epoch", state.LeaderEpoch,
		"asked_end", step.Offset, "high_watermark", p.core.HighWatermark(), "end", p.log.EndOffset())
	p.applyEffectsLocked(p.core.Refuse())
}

// backUpTail durably copies the batches from an offset on into a file in the log's directory, which
// only an operator or the log's removal deletes. writeMu must be held.
func (p *Partition) backUpTail(from int64) error {
	from = max(from, p.log.StartOffset())
	disk := p.m.dir.FS
	dir := filepath.Join(p.m.dir.Path, p.name)
	// The last epoch and the end offset identify the log's contents, so a truncation that is tried
	// again finds the file that it wrote before.
	name := filepath.Join(dir, fmt.Sprintf("%020d.log.%d-%d.cut", from, p.log.LastEpoch(), p.log.EndOffset()))
	if _, err := disk.Stat(name); err == nil {
		return disk.SyncDir(dir)
	}
	partial := name + ".tmp"
	f, err := disk.Open(partial, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return fmt.Errorf("keep records aside before cutting them: %w", err)
	}
	unreadable, err := p.copyBatches(f, from)
	if err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if err == nil {
		err = disk.Rename(partial, name)
	}
	if err != nil {
		_ = disk.Remove(partial) // failing that, the next try overwrites it
		return fmt.Errorf("keep records aside before cutting them: %w", err)
	}
	p.m.logger.Warn("kept aside records that the leader lacks and that may have been acknowledged",
		"partition", p.tp, "file", name, "first_offset", from, "end_offset", p.log.EndOffset(), "unreadable_offsets", unreadable)
	return disk.SyncDir(dir)
}

// copyBatches writes the batches from an offset on to a file. It skips damage, and returns the
// number of offsets that it could not read.
func (p *Partition) copyBatches(to vfs.File, from int64) (unreadable int64, err error) {
	var chunk []byte
	var position int64
	for end := p.log.EndOffset(); from < end; {
		if err := p.m.ctx.Err(); err != nil {
			return 0, err
		}
		region, next, err := p.log.Read(from, end, backupChunkBytes, true)
		if damage, ok := errors.AsType[*log.CorruptError](err); ok {
			next = max(damage.Offsets.To, from+1)
			unreadable += next - from
			from = next
			continue
		}
		if err != nil {
			return 0, err
		}
		chunk, err = region.AppendTo(chunk[:0])
		region.Close()
		if err == nil {
			_, err = to.WriteAt(chunk, position)
		}
		if err != nil {
			return 0, err
		}
		from = max(next, from+1)
		position += int64(len(chunk))
	}
	return unreadable, nil
}

// markLostIfElectable declares a follower's log lost if the controller could elect it, and reports
// whether it did. The log is emptied and fetched again once the controller no longer could.
func (p *Partition) markLostIfElectable(cause error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.core.Eligible(p.m.cfg.ID) {
		return false
	}
	p.storageErr = cause
	p.applyEffectsLocked(p.core.MarkLost())
	return true
}

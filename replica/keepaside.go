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

// backUpTail durably copies the batches from an offset on into a file in the log's directory,
// which only an operator or the log's removal deletes. Write must be held.
func (p *Partition) backUpTail(from int64) error {
	from = max(from, p.log.StartOffset())
	disk, dir := p.m.dir.FS, filepath.Join(p.m.dir.Path, p.name)
	// An offset and its epoch identify a record and all before it, so a cut that is tried again finds its file.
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

// copyBatches passes over damage, and returns the number of offsets that it could not read.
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
		from, position = max(next, from+1), position+int64(len(chunk))
	}
	return unreadable, nil
}

// markLostIfElectable gives up a follower's log if the controller could elect it, and reports whether it
// did. It is refilled once the controller no longer could.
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

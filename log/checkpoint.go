package log

import (
	"bytes"
	"encoding/binary"
	"sync"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/internal/wal"
)

// checkpoint is the facts about a log that its segments do not give. Its fields, in this order, are
// the format of the file.
type checkpoint struct {
	Start int64
	// RecoveryPoint is a lower bound of what is synced in the segment files. Damage before it is
	// corruption, and damage after it is a torn tail.
	RecoveryPoint segment.OffsetPosition
	// Compacted is the offset below which each key occurs once. DeleteHorizon, unless zero, is the
	// earliest time at which a tombstone there may be dropped.
	Compacted, DeleteHorizon int64
	// While Truncating is set, the log ends at TruncateAt whatever its files hold. Truncations
	// counts the times that it has been set, for readers in other processes.
	Truncating              bool
	TruncateAt, Truncations int64
	// EpochsSum is the checksum of the file of leader epochs, which has none itself.
	EpochsSum uint32
	// The rest is zero in a checkpoint from an earlier release, whose frame may end before it.
	LastEpoch lastEpoch
	// While Attachment exists, that WAL may have acknowledged records that the segments lack.
	Attachment wal.Attachment
}

// lastEpoch is the end of the epoch table as of the recovery point. The whole table is saved only
// at a roll, so without this nothing would show damage to the epoch of the last batches.
type lastEpoch struct {
	// Epoch is the epoch of the offsets from From to just below To, and Previous is the one before
	// it.
	Previous, Epoch int32
	From, To        int64
}

func lastEpochBefore(e epochcache.Table, end int64) lastEpoch {
	n := e.CountUpTo(end - 1)
	if n == 0 {
		return lastEpoch{Previous: epochcache.NoEpoch, Epoch: epochcache.NoEpoch, To: end}
	}
	return lastEpoch{e[:n-1].Last(), e[n-1].Epoch, e[n-1].StartOffset, end}
}

// trustedEpochs returns the epochs that LastEpoch gives, for checking the last batches.
func (c checkpoint) trustedEpochs() epochcache.Trusted {
	last := c.LastEpoch
	table := epochcache.Table{{Epoch: last.Previous}, {Epoch: last.Epoch, StartOffset: last.From}}
	return epochcache.Trusted{Table: table, From: max(last.From-1, c.Start), To: last.To}
}

func (c checkpoint) Plausible() bool {
	end := c.RecoveryPoint.Offset
	if c.Truncating {
		end = c.TruncateAt
	}
	return min(c.Start, c.RecoveryPoint.Base, c.RecoveryPoint.Position, c.Compacted, c.TruncateAt) >= 0 &&
		c.Start <= end && c.RecoveryPoint.Base <= c.RecoveryPoint.Offset && max(c.RecoveryPoint.Offset, c.TruncateAt) < segment.NoBound
}

// AddedBytes is the size of the fields that a frame from an earlier release may lack.
func (checkpoint) AddedBytes() int { return binary.Size(lastEpoch{}) + binary.Size(wal.Attachment{}) }

// FrameFormat makes a release that has no WAL refuse an attached log.
func (c checkpoint) FrameFormat() uint16 {
	if c.Attachment.Exists() {
		return segment.FormatWithWAL
	}
	return segment.Format
}

// beginTruncation records that the log is to end at an offset.
func (c *checkpoint) beginTruncation(offset int64) {
	c.Truncating = true
	c.TruncateAt = offset
	c.Truncations++
	c.LastEpoch = lastEpoch{}
	c.Compacted = min(c.Compacted, offset)
}

// readCheckpoint reports false if there is none, or both copies are damaged.
func (d directory) readCheckpoint() (checkpoint, bool, error) {
	data, err := d.ReadOptional(d.Join(checkpointName))
	if err != nil {
		return checkpoint{}, false, err
	}
	return segment.DecodeEitherFrame[checkpoint](data)
}

// checkpointFile keeps the checkpoint. The file is overwritten in place, within one sector, so that
// it changes atomically and can change on a full disk. It holds two copies, to survive a flipped
// bit or a short write.
type checkpointFile struct {
	dir directory

	mu    sync.Mutex
	value checkpoint
	// durable is set once this process has synced the file and its name. Until then
	// a power failure may bring back any earlier contents, or none.
	durable bool
	// unsynced is set if this process has changed the value since it last synced the file.
	unsynced bool
}

func (c *checkpointFile) get() checkpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.value
}

// adopt takes a value that was read from the file.
func (c *checkpointFile) adopt(value checkpoint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.value = value
}

// invalidateEpochsSum forgets the checksum of the epoch file, so that the next save writes that
// file again.
func (c *checkpointFile) invalidateEpochsSum() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.value.EpochsSum = 0
}

// updateUnsynced changes the checkpoint without syncing it.
func (c *checkpointFile) updateUnsynced(change func(*checkpoint)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.updateLocked(change, false)
}

// updateSynced changes the checkpoint durably. After an error, the next open may find the old value or
// the new.
func (c *checkpointFile) updateSynced(change func(*checkpoint)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.updateLocked(change, true)
}

// updateOrRetryLater is like updateSynced, but keeps the change in memory even after an error, so that
// ensureDurable tries it again.
func (c *checkpointFile) updateOrRetryLater(change func(*checkpoint)) error {
	c.mu.Lock()
	change(&c.value)
	c.durable = false
	c.mu.Unlock()
	return c.ensureDurable()
}

// ensureDurable commits the present value, unless the file is known to be durable.
func (c *checkpointFile) ensureDurable() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.durable {
		return nil
	}
	return c.updateLocked(func(*checkpoint) {}, true)
}

// syncChanges makes the present value durable, if this process has changed it without a sync.
func (c *checkpointFile) syncChanges() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.unsynced {
		return nil
	}
	return c.updateLocked(func(*checkpoint) {}, true)
}

// repairCopies writes the file again if its two copies differ, so that a flipped bit in one is
// repaired before the other gets one too.
func (c *checkpointFile) repairCopies() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	data, err := c.dir.ReadOptional(c.dir.Join(checkpointName))
	if err != nil || bytes.Equal(data[:len(data)/2], data[len(data)/2:]) {
		return err
	}
	return c.updateLocked(func(*checkpoint) {}, true)
}

func (c *checkpointFile) updateLocked(change func(*checkpoint), sync bool) error {
	next := c.value
	change(&next)
	err := c.dir.Overwrite(c.dir.Join(checkpointName), segment.EncodeFrameTwice(next), sync)
	if err == nil && sync && !c.durable {
		err = c.dir.Sync()
	}
	c.durable = err == nil && (c.durable || sync)
	if err == nil {
		c.unsynced = !sync && (c.unsynced || next != c.value)
		c.value = next
	}
	return err
}

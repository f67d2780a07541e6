package log

import (
	"bytes"
	"sync"
)

// mark is a place between two batches.
type mark struct {
	Base     int64 // of the segment
	Position int64
	Offset   int64 // of the next batch
}

// bytesSince returns how many bytes of m's segment lie between an earlier mark and m.
func (m mark) bytesSince(earlier mark) int64 {
	if earlier.Base != m.Base {
		return m.Position
	}
	return m.Position - earlier.Position
}

// checkpoint is what a log knows that its segments do not say.
type checkpoint struct {
	Start int64
	// Synced is the recovery point, a lower bound of what is on disk. Damage before
	// it is corruption, and damage after it a torn tail.
	Synced mark
	// Compacted is the offset below which each key occurs once. Horizon, unless
	// zero, is the first timestamp at which a tombstone there may be dropped.
	Compacted, Horizon int64
	// While Cutting is set, the log ends at CutAt whatever its files hold. Cuts
	// counts the times that it has been set, for readers in other processes.
	Cutting     bool
	CutAt, Cuts int64
	// EpochsSum is the checksum of the file of leader epochs, which has none itself.
	EpochsSum uint32
	// LastEpoch is zero if the frame ends before it, as one that an earlier release wrote does.
	LastEpoch lastEpoch
}

// lastEpoch is the end of the table of epochs as of a recovery point. The table is saved only
// at a roll, and without this nothing would show damage to the epoch of the last batches.
type lastEpoch struct {
	// Epoch is that of the offsets from From to just below To, and Previous that before.
	Previous, Epoch int32
	From, To        int64
}

func (e epochs) lastBefore(end int64) lastEpoch {
	n := e.upTo(end - 1)
	if n == 0 {
		return lastEpoch{Previous: noEpoch, Epoch: noEpoch, To: end}
	}
	return lastEpoch{e[:n-1].last(), e[n-1].epoch, e[n-1].offset, end}
}

func (c checkpoint) attestedEpochs() attested {
	last := c.LastEpoch
	return attested{epochs{{last.Previous, 0}, {last.Epoch, last.From}}, Span{max(last.From-1, c.Start), last.To}}
}

func (c checkpoint) plausible() bool {
	end := c.Synced.Offset
	if c.Cutting {
		end = c.CutAt
	}
	return min(c.Start, c.Synced.Base, c.Synced.Position, c.Compacted, c.CutAt) >= 0 &&
		c.Start <= end && c.Synced.Base <= c.Synced.Offset && max(c.Synced.Offset, c.CutAt) < noBound
}

func (c *checkpoint) beginCut(offset int64) {
	c.Cutting, c.CutAt = true, offset
	c.Cuts++
	c.LastEpoch = lastEpoch{}
	c.Compacted = min(c.Compacted, offset)
}

// readCheckpoint reports false if there is none, or both copies are damaged.
func (d directory) readCheckpoint() (checkpoint, bool, error) {
	data, err := d.readOptional(d.join(checkpointName))
	if err != nil {
		return checkpoint{}, false, err
	}
	return unframeEither[checkpoint](data)
}

// checkpointFile is overwritten in place, within one sector, so that it changes
// atomically and on a full disk too. It holds two copies, to outlive a flipped bit
// or a short write.
type checkpointFile struct {
	dir directory

	mu    sync.Mutex
	value checkpoint
	// durable is set once this process has synced the file and its name. Until then
	// a power failure may bring back any earlier contents, or none.
	durable bool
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

// forgetEpochs stops vouching for the file of epochs, so that the next save writes it.
func (c *checkpointFile) forgetEpochs() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.value.EpochsSum = 0
}

// write changes the checkpoint without syncing it.
func (c *checkpointFile) write(change func(*checkpoint)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.updateLocked(change, false)
}

// commit changes the checkpoint durably. After an error either value may count.
func (c *checkpointFile) commit(change func(*checkpoint)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.updateLocked(change, true)
}

// insist is commit for a change that stands even after an error, for ensureDurable to
// try again.
func (c *checkpointFile) insist(change func(*checkpoint)) error {
	c.mu.Lock()
	change(&c.value)
	c.durable = false
	c.mu.Unlock()
	return c.ensureDurable()
}

// ensureDurable commits the present value, unless any has been committed.
func (c *checkpointFile) ensureDurable() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.durable {
		return nil
	}
	return c.updateLocked(func(*checkpoint) {}, true)
}

// mendCopies writes the file again if its copies differ, so that one flipped bit does not
// wait for a second.
func (c *checkpointFile) mendCopies() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	data, err := c.dir.readOptional(c.dir.join(checkpointName))
	if err != nil || bytes.Equal(data[:len(data)/2], data[len(data)/2:]) {
		return err
	}
	return c.updateLocked(func(*checkpoint) {}, true)
}

func (c *checkpointFile) updateLocked(change func(*checkpoint), sync bool) error {
	next := c.value
	change(&next)
	err := c.dir.overwrite(c.dir.join(checkpointName), twice(next), sync)
	if err == nil && sync && !c.durable {
		err = c.dir.sync()
	}
	if c.durable = err == nil && (c.durable || sync); err == nil {
		c.value = next
	}
	return err
}

package replica

import (
	"fmt"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// fetchState returns what to tell the leader of the log, if the partition is still with that
// fetcher.
func (p *Partition) fetchState(f *fetcher) (replicacore.FetchState, bool) {
	p.writeMu.Lock() // so that the log does not change between the fields
	defer p.writeMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fetcher != f {
		return replicacore.FetchState{}, false
	}
	return p.rewindLocked(p.core.FetchState()), true
}

func (p *Partition) inISR() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.core.InISR(p.m.cfg.ID)
}

// applyResponse appends, truncates or refuses, as the leader's response to a fetch state calls for.
// It reports whether the leader should be sent a new fetch state.
func (p *Partition) applyResponse(asked replicacore.FetchState, a partitionResponse) (moved bool, err error) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	step, current := p.core.Plan(asked, a.Answer)
	if !current {
		p.takeRewoundLocked(asked, a)
	} else if step.Action == replicacore.Append {
		p.matched = asked
	}
	p.mu.Unlock()
	switch {
	case !current:
		return true, nil
	case step.Action == replicacore.Append:
		moved, err = p.appendFetched(asked.LeaderEpoch, a)
		moved = moved || p.log.StartOffset() > asked.Start // by its own retention, perhaps
	case step.Action == replicacore.StopFollowing:
		p.refuseTruncation(step)
	default:
		moved = true
		err = p.truncate(step, a.Answer)
	}
	if final := p.log.Err(); final != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failLocked(final)
	}
	return moved, err
}

// appendFetched stores a response's batches, and adopts the leader's high watermark and log start.
func (p *Partition) appendFetched(epoch int32, a partitionResponse) (moved bool, err error) {
	// The leader picks a region of a file, and sends its bytes later. A batch from a later epoch
	// shows that the file changed in between, so nothing in the response can be trusted.
	for batch, err := range record.Split(a.batches) {
		if err != nil {
			return false, err
		}
		if batch.LeaderEpoch() > epoch {
			return false, fmt.Errorf("the batch at offset %d has leader epoch %d, in answer to a fetch in %d",
				batch.BaseOffset(), batch.LeaderEpoch(), epoch)
		}
	}
	if p.mayMissTombstones(a) {
		return true, p.copyLogAgain()
	}
	if len(a.batches) > 0 {
		err = p.storeFetched(trimUnverifiedBatch(a.batches))
		moved = err == nil
	}
	if err != nil && !vfs.IsFull(err) { // on a full disk, go on to delete what the leader has
		return false, err
	}
	p.mu.Lock()
	start, effects := p.core.Appended(a.Answer)
	p.applyEffectsLocked(effects)
	p.mu.Unlock()
	if start > p.log.StartOffset() {
		return true, p.log.DeleteBefore(start)
	}
	return moved, err
}

// trimUnverifiedBatch leaves out the last of several fetched batches if it follows a gap or begins
// an epoch. No checksum covers a batch's base offset or leader epoch, and no later batch is there
// to show that they are wrong. The batch then comes first in the next response, and the leader
// always checks the header of the first batch.
func trimUnverifiedBatch(batches []byte) []byte {
	var previous, last record.Batch
	for b, err := range record.Split(batches) {
		if err != nil {
			return batches
		}
		previous, last = last, b
	}
	if previous == nil || last.BaseOffset() == previous.LastOffset()+1 && last.LeaderEpoch() == previous.LeaderEpoch() {
		return batches
	}
	return batches[:len(batches)-len(last)]
}

package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// fetchState returns the log's position, if the partition is still with that fetcher.
func (p *Partition) fetchState(f *fetcher) (replicacore.Position, bool) {
	p.writeMu.Lock() // its fields must be those of one moment
	defer p.writeMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fetcher != f {
		return replicacore.Position{}, false
	}
	return p.rewindLocked(p.core.Position()), true
}

// throttled reports whether the follower's throttle applies. It never does to a
// member of the ISR, for which producers wait.
func (p *Partition) throttled() bool {
	return p.topic.Load().FollowerThrottled.Has(p.tp.Partition, int32(p.m.cfg.ID)) && !p.inISR()
}

func (p *Partition) inISR() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.core.InISR(p.m.cfg.ID)
}

func (p *Partition) throttleDelay() time.Duration {
	if !p.throttled() {
		return 0
	}
	return p.m.followerThrottle.delay()
}

// applyResponse does what the leader's answer to a position calls for. It reports whether
// the leader should be sent a new position.
func (p *Partition) applyResponse(asked replicacore.Position, a partitionResponse) (moved bool, err error) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	step, current := p.core.Plan(asked, a.Answer)
	if !current {
		p.takeRewoundLocked(asked, a)
	} else if step.Verb == replicacore.Append {
		p.matched = asked
	}
	p.mu.Unlock()
	switch {
	case !current:
		return true, nil
	case step.Verb == replicacore.Append:
		moved, err = p.appendFetched(asked.LeaderEpoch, a)
	case step.Verb == replicacore.Refuse:
		p.refuseTruncation(step)
	default:
		moved, err = true, p.truncate(step, a.Answer)
	}
	if final := p.log.Err(); final != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failLocked(final)
	}
	return moved, err
}

func (p *Partition) appendFetched(epoch int32, a partitionResponse) (moved bool, err error) {
	// A region is sent some time after it is chosen. A batch from a later epoch
	// shows that the file changed meanwhile, and nothing in it can be trusted.
	for batch, err := range record.Split(a.batches) {
		if err != nil {
			return false, err
		}
		if batch.LeaderEpoch() > epoch {
			return false, fmt.Errorf("the batch at offset %d has leader epoch %d, in answer to a fetch in %d",
				batch.BaseOffset(), batch.LeaderEpoch(), epoch)
		}
	}
	if len(a.batches) > 0 {
		err = p.storeFetched(trimUnverifiedBatch(a.batches))
		moved = err == nil
	}
	if err != nil && !vfs.IsFull(err) { // a full disk needs the leader's deletions most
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

// truncate truncates or resets the log. If that fails there is no telling what the disk
// holds, and the replica goes offline.
func (p *Partition) truncate(step replicacore.Step, response replicacore.Answer) error {
	formerEnd, lastEpoch, reason := p.log.EndOffset(), p.log.LastEpoch(), "log diverges from the leader's"
	if response.Verb == replicacore.Reset {
		reason = "log lies outside the leader's"
	}
	if step.KeepAside {
		if err := p.backUpTail(step.Offset); err != nil {
			return err
		}
	}
	var err error
	if step.Verb == replicacore.Reset {
		err = p.log.Reset(step.Offset)
	} else {
		err = p.log.TruncateAsFollower(step.Offset)
	}
	if errors.Is(err, log.ErrCorrupt) && p.log.Err() == nil {
		// The log is as it was. If no copy repairs it, it can be given up once lag has
		// taken the replica out of the ISR.
		if p.inISR() || p.repairing(err) || p.markLostIfElectable(err) {
			return err
		}
		p.m.warnUnlessClosed("a log is too damaged to truncate, so it is fetched again", "partition", p.tp, "err", err)
		reason, err = "log is damaged", p.log.Reset(0)
	}
	p.mu.Lock()
	committed, state := p.core.HighWatermark(), p.core.State()
	lostCommitted := p.core.Cut()
	p.applyEffectsLocked(replicacore.Advanced)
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

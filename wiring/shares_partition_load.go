package wiring

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/internal/sharestatecore"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/replica"
)

// load reads the stored state, which fences every earlier leader. If it fails, the partition is dropped.
func (p *sharePartition) load() {
	state, err := readCall.route(p.ctx, p.all.shares, share.ReadRequest{Key: p.key, LeaderEpoch: p.leaderEpoch})
	group := p.all.groupSettings(p.key.Group)
	var log sharepartitioncore.Log
	if err == nil {
		log, err = p.describeLog(state, group)
	}
	stored := coreState(state)
	end := sharepartitioncore.StoredEnd(stored)
	goesBack := end > log.SharedEnd
	if err == nil && (goesBack || state.WrittenEpoch == share.NoEpoch) {
		// A reset of offsets leaves no leader epoch in the state. So the read may not have fenced a broker
		// that has been replaced. It must neither deliver, nor go back because its own log is short.
		err = p.replica.ConfirmLeader(p.ctx, p.leaderEpoch)
	}
	switch {
	case errors.Is(err, share.ErrFencedLeader):
		p.drop(fmt.Errorf("%w: %w", replica.ErrNotLeader, err))
		return
	case isEpochOver(err):
		p.drop(errShareReload)
		return
	case err != nil:
		p.drop(err)
		return
	}
	if goesBack {
		p.log(slog.LevelWarn, "a share group had gone further than this log, as after an unclean election or a restore, and goes back", "from", end, "to", log.SharedEnd)
	}
	p.mu.Lock()
	p.core = sharepartitioncore.New(time.Now(), shareOptions(group), stored, log)
	p.stateEpoch = state.StateEpoch
	p.mu.Unlock()
	p.flush()
}

func coreState(state share.State) sharestatecore.State {
	return sharestatecore.State{StartOffset: state.StartOffset, Ranges: slicex.Map(state.Ranges, func(r share.Range) sharestatecore.Range {
		return sharestatecore.Range{
			First: r.First, Last: r.Last, State: sharestatecore.RecordState(r.State), Deliveries: r.Deliveries, Refunds: r.Refunds, RetryAtMs: r.RetryAtMs,
		}
	})}
}

func (p *sharePartition) describeLog(stored share.State, group settings.Group) (sharepartitioncore.Log, error) {
	if stored.StartOffset == share.NoOffset {
		reset, err := p.resetOffset(group)
		return sharepartitioncore.Log{ResetOffset: reset.Offset}, err
	}
	epoch := p.leaderEpoch
	if stored.WrittenEpoch != share.NoEpoch {
		epoch = min(epoch, stored.WrittenEpoch)
	}
	shared, err := p.replica.EndOfEpoch(p.leaderEpoch, epoch)
	return sharepartitioncore.Log{SharedEnd: shared.EndOffset}, err
}

// resetOffset returns where a group that is new to the partition starts.
func (p *sharePartition) resetOffset(group settings.Group) (replica.Position, error) {
	if group.OffsetReset.Earliest {
		return p.replica.Earliest(p.leaderEpoch)
	}
	// The end is read first, so that what is committed during a search is not passed over.
	latest := p.replica.Latest
	if group.ReadCommitted {
		latest = p.replica.LastStable
	}
	end, err := latest(p.leaderEpoch)
	if err != nil || !group.OffsetReset.ByDuration {
		return end, err
	}
	found, err := p.replica.FindTime(p.leaderEpoch, time.UnixMilli(max(0, time.Now().Add(-group.OffsetReset.Age).UnixMilli())))
	if found.Offset < 0 {
		return end, err
	}
	return found, err
}

// probe is for a fetch that has found nothing, and so has no write to be fenced. It checks that the
// group's offsets have not been reset, if the session is newer than the last check or that was long ago.
// A reset needs a group with no members, so a new session nearly always follows it.
func (p *sharePartition) probe(session uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.newestSession = max(p.newestSession, session)
	if p.activeLocked() && !p.probing && (p.newestSession > p.probedSession || time.Since(p.probed) >= shareProbeInterval) {
		p.probing = true
		p.all.start(p.probeEpochs)
	}
}

// probeEpochs drops the partition if the stored epochs are not its own. It asks again if a session is
// opened meanwhile, since the answer may be from before that.
func (p *sharePartition) probeEpochs() {
	for again := true; again; {
		session := p.all.lastSession.Load()
		stored, err := summarizeCall.route(p.ctx, p.all.shares, p.key)
		p.mu.Lock()
		if err == nil && (stored.StateEpoch != p.stateEpoch || stored.LeaderEpoch != p.leaderEpoch) {
			p.dropLocked(errShareReload)
		}
		p.probed = time.Now()
		p.probedSession = session
		again = p.ctx.Err() == nil && p.newestSession > session
		p.probing = again
		p.mu.Unlock()
	}
}

package replica

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// controllerTimeout bounds one call to the controller, so that what has been
// queued since is not held up by a call that will never be answered.
const controllerTimeout = 10 * time.Second

// outbox is the set of things that the controller has yet to be told of. Whatever is added during
// one call goes in the next, so a burst costs two calls.
type outbox[T comparable] struct {
	mu    *sync.Mutex
	items map[T]struct{}
	wake  chan struct{}
}

func newOutbox[T comparable]() outbox[T] {
	return outbox[T]{new(sync.Mutex), map[T]struct{}{}, make(chan struct{}, 1)}
}

func (o outbox[T]) add(items ...T) {
	o.mu.Lock()
	for _, item := range items {
		o.items[item] = struct{}{}
	}
	o.mu.Unlock()
	syncx.Signal(o.wake)
}

func (o outbox[T]) take() []T {
	o.mu.Lock()
	defer o.mu.Unlock()
	items := slices.Collect(maps.Keys(o.items))
	clear(o.items)
	return items
}

// run passes items to send until ctx ends. Those that it returns are tried again.
func (o outbox[T]) run(ctx context.Context, send func(context.Context, []T) (again []T)) {
	pause := newBackoff()
	for {
		select {
		case <-o.wake:
		case <-ctx.Done():
			return
		}
		items := o.take()
		if len(items) == 0 {
			continue
		}
		call, cancel := context.WithTimeout(ctx, controllerTimeout)
		again := send(call, items)
		cancel()
		if len(again) == 0 {
			pause.Reset()
			continue
		}
		o.add(again...)
		if !pause.Wait(ctx, nil) {
			return
		}
	}
}

// sendProposals sends the partitions' ISR proposals, and returns those that must be sent again.
func (m *Manager) sendProposals(ctx context.Context, partitions []*Partition) (again []*Partition) {
	var asking []*Partition
	var proposals []brokerkit.ISRProposal
	for _, p := range partitions {
		p.mu.Lock()
		proposal, ok := p.core.Proposal()
		p.mu.Unlock()
		if ok {
			asking = append(asking, p)
			proposals = append(proposals, proposal)
		}
	}
	if len(proposals) == 0 {
		return nil
	}
	decisions, err := m.cfg.Controller.ProposeISR(ctx, proposals)
	if err == nil && len(decisions) != len(proposals) {
		err = fmt.Errorf("%d decisions answer %d proposals", len(decisions), len(proposals))
	}
	if err != nil {
		m.warnUnlessClosed("could not propose ISR changes", "partitions", len(proposals), "err", err)
		return asking
	}
	for i, p := range asking {
		if undecided := p.applyISRDecision(proposals[i], decisions[i]); undecided {
			again = append(again, p)
		}
	}
	return again
}

// logProposalLocked says why the leader wants each change. The controller logs those
// that it makes.
func (p *Partition) logProposalLocked() {
	proposal, ok := p.core.Proposal()
	state := p.core.State()
	for _, id := range state.Replicas {
		wanted := slices.ContainsFunc(proposal.ISR, func(m brokerkit.ISRMember) bool { return m.ID == id })
		if !ok || wanted == p.core.InISR(id) {
			continue
		}
		safe, caughtUp := p.core.Progress(id)
		attrs := []any{"partition", p.tp, "follower", id, "isr", state.ISR, "follower_end", safe, "leader_end", p.log.SafeOffset()}
		if wanted {
			p.m.events.Log(slog.LevelInfo, "asking to grow the ISR", "follower caught up", attrs...)
		} else {
			p.m.events.Log(slog.LevelWarn, "asking to shrink the ISR", "follower lags", append(attrs, "behind_for", time.Since(caughtUp))...)
		}
	}
}

// applyISRDecision applies a decision, and reports whether it left the proposal in doubt.
func (p *Partition) applyISRDecision(asked brokerkit.ISRProposal, d brokerkit.ISRDecision) (undecided bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	effects := p.core.OnISRDecision(time.Now(), asked, d)
	p.applyEffectsLocked(effects)
	_, pending := p.core.Proposal()
	return pending && !effects.Has(replicacore.Propose)
}

// sendReports sends the partitions' reports, and returns those that must be sent again.
func (m *Manager) sendReports(ctx context.Context, partitions []*Partition) (again []*Partition) {
	var reports []brokerkit.ReplicaReport
	for _, p := range partitions {
		p.mu.Lock()
		report, ok := p.core.Report()
		p.mu.Unlock()
		if ok {
			again = append(again, p)
			reports = append(reports, report)
		}
	}
	if m.report(ctx, reports) {
		return nil
	}
	for _, p := range again {
		p.mu.Lock()
		p.core.RepeatReport()
		p.mu.Unlock()
	}
	return again
}

func (m *Manager) confirmRemovals(ctx context.Context, removals []brokerkit.Removal) (again []brokerkit.Removal) {
	reports := make([]brokerkit.ReplicaReport, len(removals))
	for i, r := range removals {
		reports[i] = brokerkit.ReplicaReport{
			TopicPartition: r.TopicPartition, TopicID: r.TopicID,
			LeaderEpoch: AnyEpoch, Status: brokerkit.ReplicaRemoved, LastEpoch: replicacore.NoEpoch,
		}
	}
	if m.report(ctx, reports) {
		return nil
	}
	return removals
}

func (m *Manager) report(ctx context.Context, reports []brokerkit.ReplicaReport) (delivered bool) {
	if len(reports) == 0 {
		return true
	}
	err := m.cfg.Controller.Report(ctx, reports)
	if err != nil {
		m.warnUnlessClosed("could not report to the controller", "partitions", len(reports), "err", err)
	}
	return err == nil
}

func (m *Manager) warnUnlessClosed(msg string, attrs ...any) {
	if m.ctx.Err() == nil {
		m.events.Log(slog.LevelWarn, msg, "", attrs...)
	}
}

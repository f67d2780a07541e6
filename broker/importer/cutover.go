package importer

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// cutOver makes two passes, and requires the source to stand still from a second before them until
// the topics are open. The first checks come before any topic is claimed, so that they stop no import
// that follows. The source cannot be locked, so the last comes after the topics are opened.
func (r *run) cutOver(ctx context.Context) error {
	if err := r.steps(ctx, r.discover, r.requireIdle); err != nil || len(r.topics) == 0 {
		return err
	}
	if !syncx.Sleep(ctx, passInterval) {
		return ctx.Err()
	}
	if err := r.retry(ctx, r.requireIdle); err != nil {
		return err
	}
	for range 2 { // the second finds what was created during the first, which may be long
		if err := r.pass(ctx, true); err != nil {
			return err
		}
	}
	if err := r.steps(ctx, r.requireIdle, r.requireComplete, r.open); err != nil {
		return err
	}
	if err := r.retry(ctx, r.requireIdle); err != nil {
		return fmt.Errorf("the topics are open to writes, but the source was used meanwhile, and may have records that they lack: %w", err)
	}
	return r.retry(ctx, r.awaitOpen)
}

// sourceSnapshot is what must not change during a cut-over.
type sourceSnapshot struct {
	ends   map[brokerkit.TopicPartition]int64
	groups map[string]offsets
}

// requireIdle refuses an open transaction, a group that has members, and any change since its first call.
func (r *run) requireIdle(ctx context.Context) error {
	if err := r.findLeaders(ctx); err != nil {
		return err
	}
	if err := r.listSource(ctx); err != nil {
		return err
	}
	now := &sourceSnapshot{ends: map[brokerkit.TopicPartition]int64{}, groups: map[string]offsets{}}
	for _, p := range r.allPartitions() {
		now.ends[p.name()] = p.source.end
		switch {
		case p.source.lastStable < p.source.end:
			return fmt.Errorf("%w: %s has an open transaction in the source, at offset %d: let its producer end it, or wait for its timeout",
				ErrInUse, p, p.source.lastStable)
		case r.idle != nil && r.idle.ends[p.name()] != p.source.end:
			return fmt.Errorf("%w: %s has taken new records in the source: stop its producers", ErrInUse, p)
		}
	}
	groups, err := r.readGroups(ctx)
	if err != nil {
		return err
	}
	for _, g := range groups {
		now.groups[g.name] = g.offsets
		switch {
		case g.active:
			return fmt.Errorf("%w: group %q has members in the source: stop them, or skip it", ErrInUse, g.name)
		case r.idle != nil && !maps.Equal(r.idle.groups[g.name], g.offsets):
			return fmt.Errorf("%w: group %q has committed new offsets in the source: stop its consumers, or skip it", ErrInUse, g.name)
		}
	}
	r.idle = now
	return nil
}

// requireComplete asks the target's leaders once more for all that they hold.
func (r *run) requireComplete(ctx context.Context) error {
	for _, p := range r.allPartitions() {
		p.known = false
	}
	if err := r.steps(ctx, r.copyBatches, r.verify); err != nil {
		return err
	}
	for _, p := range r.allPartitions() {
		switch {
		case p.target.end != p.source.end || p.verifiedTo() != p.source.end:
			return fmt.Errorf("%w: %s ends at offset %d in the source, and is verified up to %d", ErrInUse, p, p.source.end, p.verifiedTo())
		case p.target.lastStable < p.target.end:
			return p.mismatch(fmt.Sprintf("the transaction at offset %d is open only in the copy, as the source has removed its marker", p.target.lastStable))
		}
	}
	return nil
}

// open ends the import of every topic.
func (r *run) open(ctx context.Context) error {
	if _, err := r.survey(ctx); err != nil {
		return err
	}
	if err := r.requireNoneTakenOver(); err != nil {
		return err
	}
	return r.store(ctx, func(t *topic) (brokerkit.ImportState, bool) {
		state := t.latestState()
		state.Done = true
		return state, true
	})
}

// awaitOpen succeeds once every leader has heard of the cut-over, and so refuses this run's appends.
func (r *run) awaitOpen(ctx context.Context) error {
	if err := r.findLeaders(ctx); err != nil {
		return err
	}
	return r.inLanes(ctx, CaughtUp, r.allPartitions(), func(ctx context.Context, lane []*partition) ([]*partition, error) {
		answers, err := r.send(ctx, probes(lane))
		for i, answer := range answers {
			if answer.ErrorCode != kerr.ProducerFenced.Code {
				return nil, transientf("the leader of %s has yet to hear of the cut-over", lane[i])
			}
		}
		return nil, err
	})
}

// requireNoLateRecords is for the topics that earlier runs have cut over. Their states hold where the
// source ended then.
func (r *run) requireNoLateRecords(ctx context.Context) error {
	if len(r.left) == 0 {
		return nil
	}
	v, err := r.survey(ctx)
	if err != nil {
		return err
	}
	var partitions []*partition
	for _, name := range slices.Sorted(maps.Keys(r.left)) {
		here, state := v.source.topics[name], v.imports[name]
		if here == nil || state == nil || !state.Done || len(state.Verified) == 0 {
			continue
		}
		t := &topic{name: name}
		for number := range here.Partitions {
			t.partitions = append(t.partitions, &partition{topic: t, number: int32(number)})
			if number < len(state.Verified) {
				t.partitions[number].compared = state.Verified[number]
			}
		}
		t.noteLeaders(here, sourceSide)
		partitions = append(partitions, t.partitions...)
	}
	return r.source.listOffsets(ctx, partitions, sourceSide, listEnd, func(p *partition, end int64) error {
		if end > p.compared {
			return fmt.Errorf("%w: %s has taken offsets %d to %d in the source since its cut-over: move their producer, and send them again; "+
				"the topics are open to writes, and stay so", ErrInUse, p, p.compared, end-1)
		}
		return nil
	})
}

package wiring

import (
	"context"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// A shareStore is the [coordinator.ShareStore] of a [Groups].
type shareStore struct {
	groups   *Groups
	settings func(group string) settings.Group
}

// Initialize implements [coordinator.ShareStore].
func (st *shareStore) Initialize(ctx context.Context, init coordinator.ShareInitialization) []error {
	reqs := slicex.Map(init.Starts, func(s coordinator.ShareStart) share.InitializeRequest {
		return share.InitializeRequest{Key: shareKey(init.Group, s.TopicIDPartition), StateEpoch: init.Epoch, StartOffset: s.Offset}
	})
	errs := make([]error, len(reqs))
	if init.Replaces {
		st.raiseEpochs(ctx, init.Group, reqs, errs)
	} else if own := st.settings(init.Group); !own.OffsetReset.Earliest && !own.OffsetReset.ByDuration {
		st.resolveLatest(ctx, own.ReadCommitted, reqs, errs)
	}

	var ready []int
	for i, err := range errs {
		if err == nil {
			ready = append(ready, i)
		}
	}
	outcomes := st.groups.shares.Initialize(ctx, slicex.Map(ready, func(i int) share.InitializeRequest { return reqs[i] }))
	for j, err := range outcomes {
		if init.Replaces || !errors.Is(err, share.ErrFencedState) {
			errs[ready[j]] = err
		}
	}
	return errs
}

// resolveLatest gives each partition that starts by policy its present end. If that were left to its
// leader, a member would miss what is produced between its assignment and its first fetch. With
// readCommitted the end is before any open transaction, whose records have yet to become visible.
func (st *shareStore) resolveLatest(ctx context.Context, readCommitted bool, reqs []share.InitializeRequest, errs []error) {
	var open []int
	for i, req := range reqs {
		if req.StartOffset == coordinator.StartByPolicy {
			open = append(open, i)
		}
	}
	ends, endErrs := st.groups.shares.ends(ctx, slicex.Map(open, func(i int) share.Key { return reqs[i].Key }))
	for j, i := range open {
		reqs[i].StartOffset, errs[i] = ends[j].highWatermark, endErrs[j]
		if readCommitted {
			reqs[i].StartOffset = ends[j].lastStable
		}
	}
}

// raiseEpochs gives each request an epoch above the stored one.
func (st *shareStore) raiseEpochs(ctx context.Context, group string, reqs []share.InitializeRequest, errs []error) {
	stored, readErrs := st.storedEpochs(ctx, group, slicex.Map(reqs, func(r share.InitializeRequest) share.Key { return r.Key }))
	copy(errs, readErrs)
	for i := range reqs {
		reqs[i].StateEpoch = max(reqs[i].StateEpoch, stored[i]+1)
	}
}

// storedEpochs returns state epochs that no successor of this coordinator has stored. They are above
// the group's epoch only if the group's records are older than its state, as after a restore.
func (st *shareStore) storedEpochs(ctx context.Context, group string, keys []share.Key) ([]int32, []error) {
	summaries, errs := st.groups.shares.Summarize(ctx, keys)
	epochs := slicex.Map(summaries, func(s share.Summary) int32 { return s.StateEpoch })
	// This is answered only if this broker is still the coordinator, and so was when they were read.
	if _, err := st.groups.SharePartitions(ctx, group); err != nil {
		return epochs, slices.Repeat([]error{err}, len(keys))
	}
	return epochs, errs
}

// Delete implements [coordinator.ShareStore].
func (st *shareStore) Delete(ctx context.Context, d coordinator.ShareDeletion) []error {
	reqs := slicex.Map(d.Partitions, func(p coordinator.TopicIDPartition) share.DeleteRequest {
		return share.DeleteRequest{Key: shareKey(d.Group, p), StateEpoch: d.Epoch}
	})
	errs := st.groups.shares.Delete(ctx, reqs)
	var fenced []int
	for i, err := range errs {
		if errors.Is(err, share.ErrFencedState) {
			fenced = append(fenced, i)
		}
	}
	if len(fenced) == 0 {
		return errs
	}

	stored, readErrs := st.storedEpochs(ctx, d.Group, slicex.Map(fenced, func(i int) share.Key { return reqs[i].Key }))
	var again []int
	for j, i := range fenced {
		errs[i] = readErrs[j]
		if errs[i] == nil {
			reqs[i].StateEpoch = max(d.Epoch, stored[j])
			again = append(again, i)
		}
	}
	for j, err := range st.groups.shares.Delete(ctx, slicex.Map(again, func(i int) share.DeleteRequest { return reqs[i] })) {
		errs[again[j]] = err
	}
	return errs
}

func shareKey(group string, p coordinator.TopicIDPartition) share.Key {
	return share.Key{Group: group, TopicID: p.TopicID, Partition: p.Partition}
}

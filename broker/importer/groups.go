package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit"
)

// A group may move to the target at any time, so an import must not undo what it has done there. It
// never commits for a group that has members in the target. And it lowers an offset only if that is
// the import's own, or the group has not moved.

// maxCommits is how many groups' offsets are committed at once.
const maxCommits = 16

// A group is one of either cluster, with its offsets in the run's topics.
type group struct {
	name          string
	share, active bool
	// joined is set if it has ever had a member.
	joined  bool
	offsets offsets
}

type offsets map[brokerkit.TopicPartition]committedOffset

type committedOffset struct {
	offset      int64
	leaderEpoch int32
	metadata    string
}

// listGroups returns groups by name, with no offsets yet.
func (c *cluster) listGroups(ctx context.Context) (map[string]*group, error) {
	resp, err := ask[*kmsg.ListGroupsResponse](ctx, c, kmsg.NewPtrListGroupsRequest())
	if err != nil {
		return nil, err
	}
	groups := map[string]*group{}
	for _, g := range resp.Groups {
		groups[g.Group] = &group{
			name: g.Group, share: strings.EqualFold(g.GroupType, "share"), offsets: offsets{}, joined: g.ProtocolType != "",
			active: !slices.Contains([]string{"", "Empty", "Dead"}, g.GroupState),
		}
	}
	return groups, c.refusal("listing groups", resp.ErrorCode, nil)
}

// readGroups returns, in order, the source's groups that have offsets in the run's topics.
func (r *run) readGroups(ctx context.Context) ([]*group, error) {
	listed, err := r.source.listGroups(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range r.opts.SkipGroups {
		delete(listed, name)
	}
	groups := slices.SortedFunc(maps.Values(listed), func(a, b *group) int { return strings.Compare(a.name, b.name) })
	if err := r.source.readOffsets(ctx, groups, r.opts.CutOver, r.imports); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(groups, func(g *group) bool { return len(g.offsets) == 0 }), nil
}

func (r *run) imports(tp brokerkit.TopicPartition) bool {
	t := r.topics[tp.Topic]
	return t != nil && 0 <= tp.Partition && int(tp.Partition) < len(t.partitions)
}

// commitGroups gives the target the offsets of the source's groups.
func (r *run) commitGroups(ctx context.Context, groups []*group) (failure error) {
	if len(groups) == 0 {
		return nil
	}
	listed, err := r.target.listGroups(ctx)
	if err != nil {
		return err
	}
	var existing []*group
	for _, g := range groups {
		if there := listed[g.name]; there != nil {
			existing = append(existing, there)
		}
	}
	if err := r.target.readOffsets(ctx, existing, false, r.imports); err != nil {
		return err
	}
	if _, err := r.survey(ctx); err != nil { // a run that has been taken over must not commit older offsets
		return err
	}
	due := make([]offsets, len(groups))
	errs := make([]error, len(groups))
	var committing errgroup.Group
	committing.SetLimit(maxCommits)
	for i, g := range groups {
		if due[i], errs[i] = r.dueOffsets(g, listed[g.name]); len(due[i]) > 0 {
			committing.Go(func() error {
				errs[i] = r.target.commit(ctx, g, due[i])
				return nil
			})
		}
	}
	_ = committing.Wait() // the errors are in errs
	for i, g := range groups {
		if errs[i] == nil {
			maps.Copy(r.committed[g.name], due[i])
		}
		failure = worse(failure, errs[i])
	}
	return failure
}

// dueOffsets returns those of a source's group that the target's, which may be nil, is to get.
func (r *run) dueOffsets(g, there *group) (offsets, error) {
	if there == nil {
		there = &group{share: g.share}
	}
	if there.share != g.share {
		return nil, fmt.Errorf("%w: group %q is a share group in only one of the clusters: delete it in the target, or skip it", ErrOtherData, g.name)
	}
	if r.committed[g.name] == nil {
		r.committed[g.name] = offsets{}
	}
	due := offsets{}
	for tp, wanted := range g.offsets {
		if !r.imports(tp) {
			continue
		}
		wanted = r.fit(tp, wanted)
		present, exists := there.offsets[tp]
		last, wrote := r.committed[g.name][tp]
		switch {
		case exists && present == wanted:
			r.committed[g.name][tp] = wanted
		case there.active && !exists && r.opts.CutOver:
			return nil, fmt.Errorf("%w: group %q has members in the target, and no offset there for %s: stop them, or skip it", ErrInUse, g.name, tp)
		case there.active:
			r.note("group %q has members in the target, so its offsets there are left alone", g.name)
		case exists && wrote && last == wanted: // it has moved since, in the target
		case exists && present.offset > wanted.offset && g.mayHaveMovedTo(there) && (!wrote || last != present):
			r.note("group %q is further on in topic %s in the target than in the source, and stays there", g.name, tp.Topic)
		default:
			due[tp] = wanted
		}
	}
	return due, nil
}

// mayHaveMovedTo is false for a group that is in use in the source, or has had members only there.
func (g *group) mayHaveMovedTo(there *group) bool {
	return !g.active && (g.share || there.joined || !g.joined)
}

// fit keeps an offset within what has been copied, since a consumer resets one that is not. One that
// is past the source's end too is copied as it is.
func (r *run) fit(tp brokerkit.TopicPartition, c committedOffset) committedOffset {
	t := r.topics[tp.Topic]
	if p := t.partitions[tp.Partition]; p.target.end < c.offset && c.offset <= p.source.end {
		c.offset, c.leaderEpoch = p.target.end, -1
	}
	if c.leaderEpoch >= t.state.LeaderEpoch { // a consumer would wait for that epoch to begin
		c.leaderEpoch = -1
	}
	return c
}

// commit returns an error that may pass if the group has gained members.
func (c *cluster) commit(ctx context.Context, g *group, due offsets) error {
	commit := c.commitOffsets
	if g.share {
		commit = c.commitShareOffsets
	}
	err := commit(ctx, g.name, due)
	for _, joined := range []error{kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.StaleMemberEpoch, kerr.NonEmptyGroup} {
		if errors.Is(err, joined) {
			return transientError{err}
		}
	}
	return err
}

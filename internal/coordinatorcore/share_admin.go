package coordinatorcore

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
)

// Package coordinator exports these, and says what each means.
var (
	ErrUnknownPartition = errors.New("coordinator: no such topic or partition")
	ErrNoShareState     = errors.New("coordinator: the group has no share state in the topic")
)

// shareCoreForAdmin is shareCoreOf for a request that needs a group with neither members nor a job.
func (s *Shard) shareCoreForAdmin(g *group, mayCreate bool) (*sharegroupcore.Group, error) {
	core, err := s.shareCoreOf(g, mayCreate)
	switch {
	case err != nil:
		return nil, err
	case core.Len() > 0:
		return nil, ErrGroupNotEmpty
	case g != nil && g.share.job != nil:
		return nil, ErrBusy
	}
	return core, nil
}

// AlterShareOffsets replaces the share state of partitions, and creates their group if need be. It
// replies with one error for each. The last offset for a partition counts.
func (s *Shard) AlterShareOffsets(id string, starts []sharegroupcore.Start, reply func([]error, error)) {
	if err := s.checkShareRequest(id); err != nil {
		reply(nil, err)
		return
	}
	g, env := s.groups[id], s.shareEnv()
	core, err := s.shareCoreForAdmin(g, true)
	if err != nil {
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, err)})
		return
	}
	valid, errs := validStarts(env, starts)
	if len(valid) == 0 {
		s.Submit(&write{Entity: g, Done: shard.ReplyWith(reply, errs)})
		return
	}
	job, changes, err := core.AlterOffsets(env, valid)
	if errors.Is(err, sharegroupcore.ErrDeleting) {
		err = fmt.Errorf("%w: %w", ErrBusy, err)
	}
	if err = cmp.Or(asLimit(err), s.checkShareLimits(id, core, changes)); err != nil {
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, err)})
		return
	}
	starts = slices.Clone(starts)
	admin := &adminRequest{reply: func(result sharegroupcore.StateResult, err error) {
		for i := 0; err == nil && i < len(starts); i++ {
			if at, found := slices.BinarySearchFunc(valid, starts[i], compareStarts); found && errs[i] == nil {
				errs[i] = result.Initialize[at]
			}
		}
		shard.ReplyWith(reply, errs)(err)
	}}
	s.submitShareJob(s.ensureGroup(id), changes, &ShareJob{StateJob: job, admin: admin})
}

func compareStarts(a, b sharegroupcore.Start) int { return a.Compare(b.Partition) }

// validStarts returns the valid ones, sorted and distinct, and an error for each of the others.
func validStarts(env sharegroupcore.Env, starts []sharegroupcore.Start) ([]sharegroupcore.Start, []error) {
	errs := make([]error, len(starts))
	valid := make(map[sharegroupcore.Partition]sharegroupcore.Start)
	for i, start := range starts {
		switch {
		case start.Number < 0 || start.Number >= env.Topics.Partitions(start.Topic):
			errs[i] = ErrUnknownPartition
		case start.Offset < sharegroupcore.ByPolicy:
			errs[i] = fmt.Errorf("%w: the start offset is %d", ErrInvalidRequest, start.Offset)
		default:
			valid[start.Partition] = start
		}
	}
	return slices.SortedFunc(maps.Values(valid), compareStarts), errs
}

// DeleteShareOffsets deletes a group's share state in topics. It replies with one error for each.
func (s *Shard) DeleteShareOffsets(id string, topics []brokerkit.TopicID, reply func([]error, error)) {
	if err := s.checkShareRequest(id); err != nil {
		reply(nil, err)
		return
	}
	g := s.groups[id]
	core, err := s.shareCoreForAdmin(g, false)
	if err != nil {
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, err)})
		return
	}
	topics = slices.Clone(topics)
	errs := make([]error, len(topics))
	selected := make(map[brokerkit.TopicID]bool)
	for i, topic := range topics {
		selected[topic] = true
		if !core.HasState(topic) {
			errs[i] = ErrNoShareState
		}
	}
	job, changes := core.DeleteState(s.shareEnv(), func(topic brokerkit.TopicID) bool { return selected[topic] })
	admin := &adminRequest{reply: func(result sharegroupcore.StateResult, err error) {
		if err == nil {
			failed := job.DeletionErrors(result)
			for i, topic := range topics {
				errs[i] = cmp.Or(errs[i], failed[topic])
			}
		}
		shard.ReplyWith(reply, errs)(err)
	}}
	s.submitShareJob(g, changes, &ShareJob{StateJob: job, admin: admin})
}

// deleteShareGroup deletes a group's share state, and then the group. If it is interrupted, the
// rest of the state is still deleted, and the empty group stays.
func (s *Shard) deleteShareGroup(g *group, reply func(struct{}, error)) {
	core, err := s.shareCoreForAdmin(g, false)
	if err != nil {
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, err)})
		return
	}
	job, changes := core.DeleteState(s.shareEnv(), func(brokerkit.TopicID) bool { return true })
	admin := &adminRequest{deletesGroup: true, reply: func(result sharegroupcore.StateResult, err error) {
		reply(struct{}{}, cmp.Or(err, cmp.Or(result.Delete...)))
	}}
	s.submitShareJob(g, changes, &ShareJob{StateJob: job, admin: admin})
}

// forgetShareTopic begins to delete a group's state in a topic that has been deleted. If the journal
// refuses, the state stays until the group is deleted or the topic's name is used again.
func (s *Shard) forgetShareTopic(g *group, topic DeletedTopic) {
	if changes := g.share.ForgetTopic(s.shareEnv(), topic.Name, topic.ID); len(changes) > 0 {
		s.Submit(&write{Entity: g, Changes: shareChanges(changes), Done: func(error) {}})
	}
}

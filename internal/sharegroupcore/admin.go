package sharegroupcore

import (
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// An administrator's requests are for a group without members. Each returns a job, which may begin
// once its changes are committed.

// ErrDeleting means that a request must wait until a topic's state has been deleted.
var ErrDeleting = errors.New("the group's earlier state in the topic is still being deleted")

// AlterOffsets decides on new start offsets. They must be sorted, and be for distinct partitions
// that exist. The group epoch rises, so that the new state fences those who have read the old.
func (g *Group) AlterOffsets(env Env, starts []Start) (*StateJob, []Change, error) {
	e := g.editState()
	for run := range consumercore.ByTopic(slicex.Map(starts, func(s Start) Partition { return s.Partition })) {
		id := run[0].Topic
		t := e.find(id)
		switch {
		case t == nil:
			t = &stateTopic{id: id, name: env.Topics.Name(id), original: env.Topics.Partitions(id)}
		case t.deleting:
			return nil, nil, ErrDeleting
		}
		numbers := slicex.Map(run, func(p Partition) int32 { return p.Number })
		e.list(*t, slices.DeleteFunc(numbers, t.lists))
	}
	state, err := e.boundedResult()
	if err != nil {
		return nil, nil, err
	}
	return &StateJob{Epoch: g.StateEpoch() + 1, Initialize: starts, Replaces: true}, g.newState(env, state), nil
}

// HasState reports whether any partition of a topic may have share state.
func (g *Group) HasState(id brokerkit.TopicID) bool { return g.state.find(id) != nil }

// DeleteState decides to delete the share state in the topics that selected accepts.
func (g *Group) DeleteState(env Env, selected func(brokerkit.TopicID) bool) (*StateJob, []Change) {
	e, job := g.editState(), new(StateJob)
	for i, t := range g.state {
		if selected(t.id) {
			e.markDeleting(&g.state[i])
			job.addDeletion(env, *e.find(t.id))
		}
	}
	job.Epoch = g.StateEpoch()
	return job, e.changes(g, env)
}

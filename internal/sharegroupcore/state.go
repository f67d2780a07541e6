package sharegroupcore

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// Where a partition starts
//
// The group's reset policy says where to start in the partitions that a topic has when the group
// first subscribes to it. It does not apply to partitions that appear later, or "latest" would
// skip what they received before the group noticed them. Those start at offset zero: the ones
// added to a topic, and all those of a topic that is created after the group has subscribed.
//
// A topic is listed in the same append as the first subscription to it, if it exists by then. So
// one that is subscribed and not listed has been created since, even after a failover.

// MaxStateBytes bounds the record that lists a group's partitions, so that it fits in a batch.
const MaxStateBytes = 900_000

// ErrTooManyPartitions means that a group would exceed [MaxStateBytes].
var ErrTooManyPartitions = errors.New("the share group has too many topics and partitions")

// stateTopics lists the topics in which a group has share state, sorted by id. Once it is part of
// a change, neither it nor what it refers to is modified.
type stateTopics []stateTopic

type stateTopic struct {
	id   brokerkit.TopicID
	name string
	// These are sorted, and have no partition in common. Both are empty while deleting.
	initializing, initialized []int32
	// original is how many partitions the topic had when it was first listed, or zero if it was
	// created after the subscription. The others start at offset zero.
	original int32

	deleting bool
	// deletingBelow is above every partition that may have state. It is zero if that is unknown.
	deletingBelow int32
}

func compareIDs(a, b brokerkit.TopicID) int { return bytes.Compare(a[:], b[:]) }

// find returns nil if the topic is not listed.
func (s stateTopics) find(id brokerkit.TopicID) *stateTopic {
	i, found := slices.BinarySearchFunc(s, id, func(t stateTopic, id brokerkit.TopicID) int { return compareIDs(t.id, id) })
	if !found {
		return nil
	}
	return &s[i]
}

// hash changes when a listed topic does, or is deleted.
func (s stateTopics) hash(topics *consumercore.Topics) (sum int64) {
	for _, t := range s {
		sum += topics.Hash(t.id)
	}
	return sum
}

// encodedBytes returns the most that the record can take while these partitions are listed. A
// topic is in it twice while only some are initialized.
func (s stateTopics) encodedBytes() (n int) {
	const topicBytes, partitionBytes = 32, 4
	for _, t := range s {
		n += 2*(topicBytes+len(t.name)) + partitionBytes*t.listed()
	}
	return n
}

func (t *stateTopic) listed() int { return len(t.initializing) + len(t.initialized) }

func (t *stateTopic) lists(partition int32) bool {
	return contains(t.initialized, partition) || contains(t.initializing, partition)
}

func contains(sorted []int32, n int32) bool {
	_, found := slices.BinarySearch(sorted, n)
	return found
}

func sortedUnion(a, b []int32) []int32 {
	union := slices.Concat(a, b)
	slices.Sort(union)
	return slices.Compact(union)
}

// A stateEdit collects the changes of one event to a list of topics.
type stateEdit struct {
	base stateTopics
	// edited holds the topics that differ from base. Nil removes one.
	edited map[brokerkit.TopicID]*stateTopic
}

func (g *Group) editState() *stateEdit {
	return &stateEdit{base: g.state, edited: make(map[brokerkit.TopicID]*stateTopic)}
}

func (e *stateEdit) find(id brokerkit.TopicID) *stateTopic {
	if t, edited := e.edited[id]; edited {
		return t
	}
	return e.base.find(id)
}

func (e *stateEdit) put(t stateTopic) { e.edited[t.id] = &t }

// result returns the edited list, which is not nil.
func (e *stateEdit) result() stateTopics {
	state := make(stateTopics, 0, len(e.base)+len(e.edited))
	for _, t := range e.base {
		if _, edited := e.edited[t.id]; !edited {
			state = append(state, t)
		}
	}
	for _, t := range e.edited {
		if t != nil {
			state = append(state, *t)
		}
	}
	slices.SortFunc(state, func(a, b stateTopic) int { return compareIDs(a.id, b.id) })
	return state
}

// boundedResult is result for an edit that may list more partitions.
func (e *stateEdit) boundedResult() (stateTopics, error) {
	state := e.result()
	if size := state.encodedBytes(); size > MaxStateBytes && size > e.base.encodedBytes() {
		return nil, fmt.Errorf("%w: listing them would take %d bytes, and the limit is %d", ErrTooManyPartitions, size, MaxStateBytes)
	}
	return state, nil
}

// listAll lists as initializing the partitions of a topic that are not listed yet. It leaves alone
// a topic that does not exist, or whose state is being deleted.
func (e *stateEdit) listAll(topics *consumercore.Topics, name string, createdSinceSubscribed bool) {
	id := topics.ID(name)
	count := topics.Partitions(id)
	t := e.find(id)
	switch {
	case t != nil:
	case createdSinceSubscribed:
		t = &stateTopic{id: id, name: name}
	default:
		t = &stateTopic{id: id, name: name, original: count}
	}
	if t.deleting || t.listed() >= int(count) {
		return
	}
	var missing []int32
	for p := range count {
		if !t.lists(p) {
			missing = append(missing, p)
		}
	}
	e.list(*t, missing)
}

func (e *stateEdit) list(t stateTopic, partitions []int32) {
	t.initializing = sortedUnion(t.initializing, partitions)
	e.put(t)
}

func (e *stateEdit) markDeleting(t *stateTopic) {
	if t.deleting {
		return
	}
	highest := slices.Max(slices.Concat([]int32{-1}, t.initializing, t.initialized))
	e.put(stateTopic{id: t.id, name: t.name, deleting: true, deletingBelow: highest + 1})
}

// changes returns nothing if nothing was edited.
func (e *stateEdit) changes(g *Group, env Env) []Change {
	if len(e.edited) == 0 {
		return nil
	}
	return g.newState(env, e.result())
}

// subscribe returns the changes that go with a member's new list of topics.
func (g *Group) subscribe(env Env, names []string) ([]Change, error) {
	e := g.editState()
	for _, name := range names {
		if g.subscribed[name] == 0 {
			e.listAll(env.Topics, name, false)
		}
	}
	members := max(len(g.members), 1) // counting one that is joining
	if len(e.edited) == 0 {
		return g.newEpoch(env, g.state, members), nil
	}
	state, err := e.boundedResult()
	if err != nil {
		return nil, err
	}
	return append(g.newEpoch(env, state, members), Change{kind: stateKey, state: state}), nil
}

// NoticeTopics returns the changes that follow from what has happened to the cluster's topics. A
// topic that is merely absent keeps its state, and is not assigned. One whose name belongs to
// another has been deleted.
func (g *Group) NoticeTopics(env Env) ([]Change, error) {
	e := g.editState()
	for i, t := range g.state {
		if id := env.Topics.ID(t.name); id != t.id && id != (brokerkit.TopicID{}) {
			e.markDeleting(&g.state[i])
		}
	}
	for name := range g.subscribed {
		e.listAll(env.Topics, name, true)
	}
	if len(e.edited) == 0 {
		return g.noticeHash(env), nil
	}
	state, err := e.boundedResult()
	if err != nil {
		return g.noticeHash(env), err
	}
	return g.newState(env, state), nil
}

func (g *Group) noticeHash(env Env) []Change {
	if len(g.members) == 0 || g.state.hash(env.Topics) == g.topicsHash {
		return nil
	}
	return g.newEpoch(env, g.state, len(g.members))
}

// ForgetTopic returns the changes that begin to delete the state of a topic that has been deleted.
// A zero id matches any topic of that name that no longer exists.
func (g *Group) ForgetTopic(env Env, name string, id brokerkit.TopicID) []Change {
	e := g.editState()
	for i, t := range g.state {
		if t.id == id || id == (brokerkit.TopicID{}) && t.name == name && env.Topics.Partitions(t.id) == 0 {
			e.markDeleting(&g.state[i])
		}
	}
	return e.changes(g, env)
}

// Initialized returns the partitions that have share state, sorted.
func (g *Group) Initialized() []Partition {
	var partitions []Partition
	for _, t := range g.state {
		for _, number := range t.initialized {
			partitions = append(partitions, Partition{Topic: t.id, Number: number})
		}
	}
	return partitions
}

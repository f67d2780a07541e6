package consumercore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// MaxSubscribedNames bounds the lists of topics that a strategy is given. A group stores a
// pattern's topics once, but each member that adds topics of its own needs another copy.
const MaxSubscribedNames = 4_000_000

// errUnfinished is a job's error until its Run returns.
var errUnfinished = errors.New("the job did not finish")

// An AssignmentJob computes the targets for one group epoch.
type AssignmentJob struct {
	strategy           Strategy
	epoch, targetEpoch int32
	topics             *Topics
	members            []jobMember
	targets            [][]Partition // by index into members
	err                error
}

type jobMember struct {
	member
	matched []string // the topics of its pattern
}

// NeedsAssignment reports whether the targets are older than the group epoch.
func (g *Group) NeedsAssignment() bool { return g.targetEpoch < g.epoch }

// NewAssignmentJob returns the job for the present group epoch, which [Group.NoticeTopics] must
// have found to be up to date. It costs a few words for each member, however many partitions.
func (g *Group) NewAssignmentJob(env Env) *AssignmentJob {
	j := &AssignmentJob{
		strategy:    g.Strategy(env.Strategies),
		epoch:       g.epoch,
		targetEpoch: g.targetEpoch,
		topics:      env.Topics,
		members:     make([]jobMember, 0, len(g.members)),
		err:         errUnfinished,
	}
	for _, m := range g.members {
		j.members = append(j.members, jobMember{*m, g.topicsMatching(m.subscription.pattern)})
	}
	return j
}

// Run calls the strategy and checks its plan. It does not touch the group.
func (j *AssignmentJob) Run(ctx context.Context) {
	// This order repeats, and cheaply brings together most members that subscribe alike.
	slices.SortFunc(j.members, func(a, b jobMember) int {
		x, y := a.subscription, b.subscription
		return cmp.Or(strings.Compare(x.pattern, y.pattern), cmp.Compare(x.topicsBytes, y.topicsBytes), strings.Compare(a.id, b.id))
	})
	j.err = guard.Call("the assignor", func() error { return j.assign(ctx) })
}

func (j *AssignmentJob) assign(ctx context.Context) error {
	input, err := j.input(ctx)
	if err != nil {
		return err
	}
	// The plan is checked against a count that the strategy cannot reach.
	partitions := 0
	for _, t := range input.Topics {
		partitions += int(t.Partitions)
	}

	a := j.strategy.assignor
	plan, err := a.Assign(input)
	if err == nil && assignor.IsCooperative(a) {
		// Its first plan withholds the partitions that move. Reconciliation does that here, so
		// go straight to the second round.
		for i := range input.Members {
			m := &input.Members[i]
			m.Owned = plan.Members[m.ID].Partitions
			m.Generation++
		}
		plan, err = a.Assign(input)
	}
	if err != nil {
		return err
	}
	return j.readPlan(plan, partitions)
}

// input returns the group as a strategy sees it. Each member owns its last target, since that is
// where it is heading. The result shares no memory with the job, so a strategy that modifies it
// cannot harm the group, or others through the topics.
func (j *AssignmentJob) input(ctx context.Context) (assignor.Group, error) {
	input := assignor.Group{Members: make([]assignor.Member, len(j.members))}
	listed := make(map[string]bool)
	var names []string
	namesCopied := 0
	for i := range j.members {
		m := &j.members[i]
		// Most members subscribe alike, and then share one list.
		if i == 0 || !m.subscribesLike(&j.members[i-1]) {
			namesCopied += len(m.subscription.topics) + len(m.matched)
			if namesCopied > MaxSubscribedNames {
				return assignor.Group{}, fmt.Errorf("the members' different subscriptions have more than %d topics in all", MaxSubscribedNames)
			}
			names = slices.Clip(SortedSet(slices.Concat(m.subscription.topics, m.matched)))
			for _, name := range names {
				if t := j.topics.byName[name]; t != nil && !listed[name] {
					listed[name] = true
					input.Topics = append(input.Topics, cloneTopic(t.Topic.Topic))
				}
			}
		}
		input.Members[i] = assignor.Member{
			ID:         m.id,
			InstanceID: m.subscription.instanceID,
			Rack:       m.subscription.rack,
			Topics:     names,
			Owned:      j.topics.ByName(m.target),
			Generation: j.targetEpoch,
		}
		if j.strategy.userData != nil {
			data, err := j.strategy.userData(ctx, m.identity())
			if err != nil {
				return assignor.Group{}, fmt.Errorf("getting the data of member %q: %w", m.id, err)
			}
			input.Members[i].UserData = data
		}
	}
	return input, nil
}

func (m *jobMember) subscribesLike(other *jobMember) bool {
	return m.subscription.pattern == other.subscription.pattern && slices.Equal(m.subscription.topics, other.subscription.topics)
}

func cloneTopic(t assignor.Topic) assignor.Topic {
	all := slices.Concat(t.Racks...)
	t.Racks = slices.Clone(t.Racks)
	for p, racks := range t.Racks {
		t.Racks[p] = all[:len(racks):len(racks)]
		all = all[len(racks):]
	}
	return t
}

// ByName lists sorted partitions under their topics' names. It leaves out topics that do not exist.
func (ts *Topics) ByName(sorted []Partition) map[string][]int32 {
	lists := make(map[string][]int32)
	numbers := make([]int32, 0, len(sorted))
	for run := range ByTopic(sorted) {
		start := len(numbers)
		for _, p := range run {
			numbers = append(numbers, p.Number)
		}
		if t := ts.byID[run[0].Topic]; t != nil {
			lists[t.Name] = slices.Clip(numbers[start:])
		}
	}
	return lists
}

// readPlan sets the targets from a plan, which must give each of the given number of partitions
// to exactly one subscriber.
func (j *AssignmentJob) readPlan(plan assignor.Plan, partitions int) error {
	j.targets = make([][]Partition, len(j.members))
	taken := make(map[*hashedTopic][]bool)
	assigned := 0
	for i := range j.members {
		m := &j.members[i]
		target, err := j.readShare(m, plan.Members[m.id], taken)
		if err != nil {
			return fmt.Errorf("%w: member %q %w", ErrInvalidPlan, m.id, err)
		}
		j.targets[i] = target
		assigned += len(target)
	}
	planned := 0
	for _, share := range plan.Members {
		planned += share.Len()
	}
	switch {
	case planned != assigned:
		return fmt.Errorf("%w: %d partitions go to members that the group does not have", ErrInvalidPlan, planned-assigned)
	case assigned != partitions:
		return fmt.Errorf("%w: %d of %d partitions go to no member", ErrInvalidPlan, partitions-assigned, partitions)
	}
	return nil
}

// readShare returns one member's target, and marks its partitions as taken.
func (j *AssignmentJob) readShare(m *jobMember, share assignor.Share, taken map[*hashedTopic][]bool) ([]Partition, error) {
	target := make([]Partition, 0, share.Len())
	for name, numbers := range share.Partitions {
		if len(numbers) == 0 {
			continue
		}
		t := j.topics.byName[name]
		if t == nil || !containsName(m.subscription.topics, name) && !containsName(m.matched, name) {
			return nil, fmt.Errorf("gets topic %q, which it does not subscribe to or does not exist", name)
		}
		isTaken := taken[t]
		if isTaken == nil {
			isTaken = make([]bool, t.Partitions)
			taken[t] = isTaken
		}
		for _, n := range numbers {
			if n < 0 || n >= t.Partitions {
				return nil, fmt.Errorf("gets %s-%d, which does not exist", name, n)
			}
			if isTaken[n] {
				return nil, fmt.Errorf("gets %s-%d, which is given out twice", name, n)
			}
			isTaken[n] = true
			target = append(target, Partition{t.ID, n})
		}
	}
	slices.SortFunc(target, Partition.Compare)
	return target, nil
}

// FinishAssignmentJob returns the changes that store a job's targets, or the job's error.
//
// The group may have changed while the job ran. The targets are stored all the same, under the
// epoch that the job saw, or a group that never stops changing would never get any.
//
// The changes may go in several appends. After a prefix of them the group still needs an
// assignment, and although two targets may then overlap, a partition cannot get two owners.
func (g *Group) FinishAssignmentJob(env Env, j *AssignmentJob) ([]Change, error) {
	if j.epoch <= g.targetEpoch {
		return nil, nil
	}
	if j.err != nil {
		return nil, fmt.Errorf("assigning epoch %d with %q: %w", j.epoch, j.strategy.Name, j.err)
	}
	targets := make(map[*member][]Partition, len(j.members))
	for i := range j.members {
		if m := g.successorOf(&j.members[i].member); m != nil {
			targets[m] = j.targets[i]
		}
	}
	d := decision{group: g, env: env}
	for _, m := range g.members {
		// A member that the job did not see gets nothing, even if it has inherited a target.
		if target := targets[m]; m.target == nil || !slices.Equal(m.target, target) {
			d.add(Change{kind: targetKey, name: m.id, target: orEmptyList(target)})
		}
	}
	slices.SortFunc(d.changes, func(a, b Change) int { return strings.Compare(a.name, b.name) })
	d.setTargetEpoch(j.epoch)
	return d.changes, nil
}

// successorOf returns the member that now stands for one that a job saw, or nil.
func (g *Group) successorOf(former *member) *member {
	if id := former.subscription.instanceID; id != "" {
		return g.staticMembers[id]
	}
	return g.members[former.id]
}

func orEmptyList(list []Partition) []Partition {
	if list == nil {
		return []Partition{}
	}
	return list
}

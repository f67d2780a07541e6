package consumercore

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
)

// A rig applies a group's changes as soon as they are decided. Its one topic is t.
type rig struct {
	t     *testing.T
	group *Group
	env   Env
}

func newRig(t *testing.T, partitions int32, strategies ...Strategy) *rig {
	topics := NewTopics([]Topic{{assignor.Topic{Name: "t", Partitions: partitions}, brokerkit.TopicID{1}}})
	return &rig{t, NewGroup(), Env{Now: time.Unix(1, 0), Topics: topics, Strategies: strategies}}
}

// apply also checks what Growth predicts.
func (r *rig) apply(changes []Change) {
	members, bytes := r.group.Growth(changes)
	members += r.group.Len()
	bytes += r.group.Bytes()
	for i := range changes {
		r.group.Apply(&changes[i])
	}
	require.NoError(r.t, r.group.Check())
	require.Equal(r.t, members, r.group.Len())
	require.Equal(r.t, bytes, r.group.Bytes())
}

func (r *rig) join(req Heartbeat) {
	req.RebalanceTimeout, req.Topics, req.Owned = time.Second, []string{"t"}, []Partition{}
	_, changes, err := r.group.Heartbeat(r.env, &req)
	require.NoError(r.t, err)
	r.apply(changes)
}

func (r *rig) plan() ([]Change, error) {
	j := r.group.NewAssignmentJob(r.env)
	j.Run(r.t.Context())
	return r.group.FinishAssignmentJob(r.env, j)
}

// assign returns each member's partitions.
func (r *rig) assign() map[string][]int32 {
	changes, err := r.plan()
	require.NoError(r.t, err)
	r.apply(changes)
	targets := map[string][]int32{}
	for id, m := range r.group.members {
		require.NotNil(r.t, m.target, "every member has a record")
		targets[id] = r.env.Topics.ByName(m.target)["t"]
	}
	return targets
}

func TestUniformMovesNothingInABalancedGroup(t *testing.T) {
	for _, partitions := range []int32{2, 7, 23} {
		r := newRig(t, partitions, DefaultStrategies()...)
		// Later members sort first, so that the spare partitions are with the last in order.
		for i := 9; i > 3; i-- {
			r.join(Heartbeat{MemberID: strconv.Itoa(i)})
			targets := r.assign()
			for _, target := range targets {
				require.InDelta(t, float64(partitions)/float64(len(targets)), len(target), 0.99)
			}
			for again := range 5 {
				r.join(Heartbeat{MemberID: "9", Rack: strconv.Itoa(again)})
				require.True(t, r.group.NeedsAssignment())
				require.Equal(t, targets, r.assign())
			}
		}
	}
}

func TestTheStrategyThatMostMembersNameRuns(t *testing.T) {
	r := newRig(t, 5, DefaultStrategies()...)
	r.join(Heartbeat{MemberID: "b", Assignor: "range"})
	r.join(Heartbeat{MemberID: "a"})
	require.Equal(t, map[string][]int32{"a": {0, 1, 2}, "b": {3, 4}}, r.assign())
	r.join(Heartbeat{MemberID: "c", Assignor: "uniform"})
	require.Equal(t, "uniform", r.group.Strategy(r.env.Strategies).Name, "the default wins a tie")
}

func TestACooperativeStrategyGivesAWholePlan(t *testing.T) {
	strategy, err := NewStrategy(assignor.CooperativeSticky(), nil)
	require.NoError(t, err)
	r := newRig(t, 4, strategy)
	r.join(Heartbeat{MemberID: "a"})
	r.assign()
	r.join(Heartbeat{MemberID: "b"})
	require.Len(t, r.assign()["b"], 2)
}

// byCapacity gives each member as many partitions as its one byte of data says.
type byCapacity struct{}

func (byCapacity) Name() string { return "capacity" }

func (byCapacity) JoinData(context.Context, assignor.Member) []byte { return []byte{1} }

func (byCapacity) Assign(g assignor.Group) (plan assignor.Plan, err error) {
	var next int32
	for _, m := range g.Sorted().Members {
		for range m.UserData[0] {
			plan.Add(m.ID, "t", next)
			next++
		}
	}
	return plan, nil
}

func TestMembersDataComesFromAHook(t *testing.T) {
	_, err := NewStrategy(byCapacity{}, nil)
	require.ErrorContains(t, err, `"capacity" uses members' data`)

	strategy, err := NewStrategy(byCapacity{}, func(_ context.Context, who Identity) ([]byte, error) {
		if who.Rack == "" {
			return nil, errors.New("it has no rack")
		}
		return []byte{byte(len(who.Rack))}, nil
	})
	require.NoError(t, err)
	r := newRig(t, 4, strategy)
	r.join(Heartbeat{MemberID: "a", Rack: "r"})
	r.join(Heartbeat{MemberID: "b", Rack: "rrr"})
	require.Equal(t, map[string][]int32{"a": {0}, "b": {1, 2, 3}}, r.assign())

	r.join(Heartbeat{MemberID: "c"})
	_, err = r.plan()
	require.ErrorContains(t, err, `member "c": it has no rack`)
}

func TestAPartOfAPlanGivesNoPartitionTwoOwners(t *testing.T) {
	r := newRig(t, 4, DefaultStrategies()...)
	r.join(Heartbeat{MemberID: "b"})
	r.assign()
	r.join(Heartbeat{MemberID: "b"})
	r.join(Heartbeat{MemberID: "a"})
	changes, err := r.plan()
	require.NoError(t, err)
	r.apply(changes[:1])
	r.join(Heartbeat{MemberID: "a"})

	d := r.group.Describe(r.env.Strategies)
	require.Equal(t, Assigning, d.State)
	require.Len(t, d.Members[0].Target, 2)
	require.Empty(t, d.Members[0].Assigned)
	require.Len(t, d.Members[1].Target, 4)
	require.Len(t, r.assign()["b"], 2)
}

func TestATopicsHashFollowsItsRacksButNotTheirOrder(t *testing.T) {
	hash := func(racks ...[]string) int64 {
		return Topic{Topic: assignor.Topic{Name: "t", Partitions: 2, Racks: racks}}.computeHash()
	}
	require.Equal(t, hash([]string{"a", "d"}), hash([]string{"d", "a"}))
	require.NotEqual(t, hash([]string{"a", "d"}), hash([]string{"b", "c"}))
	require.NotEqual(t, hash([]string{"a"}, []string{"b"}), hash([]string{"b"}, []string{"a"}))
}

func TestManyVariantsOfALargePatternAreRefused(t *testing.T) {
	r := newRig(t, 1, DefaultStrategies()...)
	j := r.group.NewAssignmentJob(r.env)
	j.epoch++
	j.members = []jobMember{{member: *newMember("a"), matched: make([]string, MaxSubscribedNames+1)}}
	j.Run(t.Context())
	_, err := r.group.FinishAssignmentJob(r.env, j)
	require.ErrorContains(t, err, "more than 4000000 topics")
}

package assignor_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

func TestEveryStrategyPassesTheKit(t *testing.T) {
	for _, c := range []struct {
		assignor assignor.Assignor
		options  assignortest.Options
	}{
		{assignor.Range(), assignortest.Options{}},
		{assignor.RoundRobin(), assignortest.Options{}},
		{assignor.RoundRobin(), assignortest.Options{Balanced: true, EqualSubscriptions: true}},
		{assignor.Sticky(), assignortest.Options{Balanced: true, Sticky: true}},
		{assignor.CooperativeSticky(), assignortest.Options{Balanced: true, Sticky: true, Cooperative: true}},
		{assignor.Cooperative(assignor.Range()), assignortest.Options{Cooperative: true}},
		{assignor.Cooperative(assignor.New("optimal", assignor.Sticky().Assign)), assignortest.Options{Balanced: true, Sticky: true}},
	} {
		t.Run(c.assignor.Name(), func(t *testing.T) {
			c.options.Random = 84
			t.Log(assignortest.Test(t, c.assignor, c.options))
		})
	}
}

func TestEveryMembersSubscriptionCounts(t *testing.T) {
	g := assignor.Group{Topics: topics(2, 2, 2), Members: []assignor.Member{
		member("leader", "t0", "t0"), member("other", "t2", "missing"), member("idle"),
	}}
	for _, a := range builtIn {
		want := shares{"leader": {"t0": {0, 1}}, "other": {"t2": {0, 1}}, "idle": {}}
		require.Equal(t, want, sharesOf(assign(t, a, g)), a.Name())
	}
}

func TestEmptyGroupsGetEmptyPlans(t *testing.T) {
	for _, a := range builtIn {
		require.Empty(t, assign(t, a, assignor.Group{}).Members)
		require.Empty(t, assign(t, a, assignor.Group{Topics: topics(3)}).Members)
	}
}

func TestStaticMembersKeepTheirSharesAcrossRestarts(t *testing.T) {
	for _, a := range builtIn {
		g := uniformGroup(3, 2, 5)
		g.Members[0].InstanceID, g.Members[1].InstanceID = "second", "first"
		before := assign(t, a, g)
		g.Members[0].ID, g.Members[1].ID = "z-restarted", "zz-restarted"
		after := assign(t, a, g)
		require.Equal(t, before.Members["m0"], after.Members["z-restarted"], a.Name())
		require.Equal(t, before.Members["m1"], after.Members["zz-restarted"], a.Name())
	}
}

func TestOneValueServesManyGroupsAtOnce(t *testing.T) {
	for _, a := range append([]assignor.Assignor{assignor.Cooperative(assignor.Range())}, builtIn...) {
		var wg sync.WaitGroup
		for i := range uint64(8) {
			// Pairs of goroutines get equal groups.
			g := assignortest.RandomGroup(rand.New(rand.NewPCG(i/2, 0)), assignortest.Shape{Members: 20, Partitions: 40, Racks: 3})
			want := assign(t, a, g)
			wg.Go(func() {
				for range 20 {
					got, err := a.Assign(g)
					assert.NoError(t, err)
					assert.Equal(t, want, got)
				}
			})
		}
		wg.Wait()
	}
}

func TestAppendingToOneShareLeavesTheOthersAlone(t *testing.T) {
	plan := assign(t, assignor.Range(), uniformGroup(2, 2, 2))
	plan.Add("m0", "t0", 9)
	plan.Add("m0", "t1", 9)
	require.Equal(t, shares{"m0": {"t0": {0, 9}, "t1": {0, 9}}, "m1": {"t0": {1}, "t1": {1}}}, sharesOf(plan))
}

func TestInvalidGroupsAreRefusedByName(t *testing.T) {
	custom := assignor.New("custom", func(assignor.Group) (assignor.Plan, error) { return assignor.Plan{}, nil })
	for want, g := range map[string]assignor.Group{
		`member "a" is listed twice`:      {Members: []assignor.Member{member("a"), member("b"), member("a")}},
		`topic "t0" is listed twice`:      {Topics: append(topics(1), topics(2)...)},
		`topic "t1" has -1 partitions`:    {Topics: topics(1, -1)},
		`more than 2147483647 partitions`: {Topics: topics(math.MaxInt32, 1)},
		`1 partitions but racks for 2`:    {Topics: []assignor.Topic{{Name: "t", Partitions: 1, Racks: make([][]string, 2)}}},
	} {
		for _, a := range append([]assignor.Assignor{custom, assignor.Cooperative(custom)}, builtIn...) {
			_, err := a.Assign(g)
			require.ErrorIs(t, err, assignor.ErrInvalidGroup)
			require.ErrorContains(t, err, want)
		}
	}
}

func TestNewSortsTheGroupAndListsEveryMember(t *testing.T) {
	toFirst := assignor.New("first", func(g assignor.Group) (plan assignor.Plan, _ error) {
		plan.Add(g.Members[0].ID, g.Members[0].Topics[0], 0)
		plan.SetUserData(g.Members[0].ID, []byte("hello"))
		return plan, nil
	})
	plan := assign(t, toFirst, assignor.Group{Topics: topics(1), Members: []assignor.Member{member("b", "t0"), member("a", "t1", "t0")}})
	require.Equal(t, shares{"a": {"t0": {0}}, "b": {}}, sharesOf(plan))
	require.Equal(t, "hello", string(plan.Members["a"].UserData))
}

func TestAStrategysErrorReachesTheCaller(t *testing.T) {
	failure := errors.New("no")
	failing := assignor.New("failing", func(assignor.Group) (assignor.Plan, error) { return assignor.Plan{}, failure })
	_, err := assignor.Cooperative(failing).Assign(uniformGroup(1, 1, 1))
	require.ErrorIs(t, err, failure)
}

func TestLookup(t *testing.T) {
	for name, want := range map[string]string{
		"": "range", "range": "range", "roundrobin": "roundrobin", "sticky": "sticky", "cooperative-sticky": "cooperative-sticky",

		"org.apache.kafka.clients.consumer.RangeAssignor":             "range",
		"org.apache.kafka.clients.consumer.RoundRobinAssignor":        "roundrobin",
		"org.apache.kafka.clients.consumer.StickyAssignor":            "sticky",
		"org.apache.kafka.clients.consumer.CooperativeStickyAssignor": "cooperative-sticky",
	} {
		a, err := assignor.Lookup(name)
		require.NoError(t, err)
		require.Equal(t, want, a.Name())
	}
	_, err := assignor.Lookup("round-robin")
	require.ErrorIs(t, err, assignor.ErrUnknownStrategy)
	require.ErrorContains(t, err, `"round-robin": want range, roundrobin`)
}

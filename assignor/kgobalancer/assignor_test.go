package kgobalancer_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
	"github.com/brokerkit/brokerkit/assignor/kgobalancer"
)

func pair() assignor.Group {
	return assignor.Group{Topics: []assignor.Topic{{Name: "t", Partitions: 4}}, Members: []assignor.Member{
		{ID: "a", Topics: []string{"t"}},
		{ID: "b", Topics: []string{"t"}, Owned: map[string][]int32{"t": {0, 1, 2, 3}}, Generation: 1},
	}}
}

func TestFranzGosBalancersRunInTheKit(t *testing.T) {
	options := assignortest.Options{Random: 30}
	ours := assignortest.Test(t, assignor.RoundRobin(), options)
	require.Equal(t, ours, assignortest.Test(t, kgobalancer.Assignor(kgo.RoundRobinBalancer()), options))

	_, err := assignortest.Run(kgobalancer.Assignor(kgo.RangeBalancer()), assignortest.Options{Balanced: true})
	var failure *assignortest.Failure
	require.ErrorAs(t, err, &failure)
	require.Equal(t, assignortest.Balance, failure.Property)
}

func TestABalancerSeesWhatMembersOwn(t *testing.T) {
	a := kgobalancer.Assignor(kgo.CooperativeStickyBalancer())
	require.Equal(t, "cooperative-sticky", a.Name())
	require.True(t, assignor.IsCooperative(a))
	plan, err := a.Assign(pair())
	require.NoError(t, err)
	require.Equal(t, 0, plan.Members["a"].Len())
	require.Equal(t, 2, plan.Members["b"].Len())
}

func TestABalancersUserDataIsForwarded(t *testing.T) {
	inner := &greeter{greeting: "hello"}
	a := kgobalancer.Assignor(opaque{kgobalancer.New(inner)})
	g := pair()
	require.Equal(t, "hello", string(a.(assignor.Joiner).JoinData(t.Context(), g.Members[0])))

	g.Members[1].UserData = []byte("hi")
	plan, err := a.Assign(g)
	require.NoError(t, err)
	require.Equal(t, "you said hello", string(plan.Members["a"].UserData))
	a.(assignor.Observer).Assigned(t.Context(), plan.Members["b"])
	require.Equal(t, "you said hi", string(inner.got.UserData))
}

func TestOurOwnBalancerIsUnwrapped(t *testing.T) {
	require.Equal(t, assignor.Sticky(), kgobalancer.Assignor(kgobalancer.New(assignor.Sticky())))
}

func TestABalancersErrorReachesTheCaller(t *testing.T) {
	failure := errors.New("no")
	a := kgobalancer.Assignor(opaque{kgobalancer.New(fixed{err: failure})})
	_, err := a.Assign(pair())
	require.ErrorIs(t, err, failure)

	_, err = a.Assign(assignor.Group{Members: make([]assignor.Member, 2)})
	require.ErrorIs(t, err, assignor.ErrInvalidGroup)
	plan, err := a.Assign(assignor.Group{})
	require.NoError(t, err, "a group with no leader asks the balancer nothing")
	require.Empty(t, plan.Members)
}

package assignor_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

func TestAMovingPartitionWaitsOneRound(t *testing.T) {
	for _, a := range []assignor.Assignor{assignor.CooperativeSticky(), assignor.Cooperative(assignor.RoundRobin())} {
		g := assignor.Group{Topics: topics(4), Members: []assignor.Member{owner("a", 1, 0, 1, 2, 3), member("b", "t0")}}
		first := assign(t, a, g)
		require.Equal(t, shares{"a": {"t0": {0, 2}}, "b": {}}, sharesOf(first), a.Name())

		g = assignortest.Apply(g, first)
		second := assign(t, a, g)
		require.Equal(t, shares{"a": {"t0": {0, 2}}, "b": {"t0": {1, 3}}}, sharesOf(second), a.Name())
		require.Equal(t, second, assign(t, a, assignortest.Apply(g, second)), a.Name())
	}
}

func TestAPartitionWaitsForAnOwnerThatUnsubscribed(t *testing.T) {
	g := assignor.Group{Topics: topics(2), Members: []assignor.Member{owner("a", 1, 0), member("b", "t0")}}
	g.Members[0].Topics = nil
	for _, a := range []assignor.Assignor{assignor.CooperativeSticky(), assignor.Cooperative(assignor.Range())} {
		require.Equal(t, shares{"a": {}, "b": {"t0": {1}}}, sharesOf(assign(t, a, g)), a.Name())
	}
}

func TestCooperativeNamesItsResultAndWrapsOnce(t *testing.T) {
	wrapped := assignor.Cooperative(assignor.Range())
	require.Equal(t, "cooperative-range", wrapped.Name())
	require.True(t, assignor.IsCooperative(wrapped))
	require.False(t, assignor.IsCooperative(assignor.Range()))
	require.Same(t, wrapped, assignor.Cooperative(wrapped))
	require.Equal(t, assignor.CooperativeSticky(), assignor.Cooperative(assignor.Sticky()))
}

// talkative has every optional interface. Its slice makes it a type that cannot
// be compared.
type talkative struct {
	assignor.Assignor
	seen []assignor.Share
}

func (talkative) JoinData(_ context.Context, self assignor.Member) []byte {
	return []byte("from " + self.Topics[0])
}

func (s talkative) Assigned(_ context.Context, share assignor.Share) { s.seen[0] = share }

func (talkative) Cooperative() bool { return false }

func TestCooperativeForwardsTheOptionalInterfaces(t *testing.T) {
	inner := talkative{seen: make([]assignor.Share, 1), Assignor: assignor.New("echo", func(g assignor.Group) (plan assignor.Plan, _ error) {
		plan.SetUserData("a", g.Members[0].UserData)
		return plan, nil
	})}
	wrapped, self := assignor.Cooperative(inner), member("a", "t0")
	require.True(t, assignor.IsCooperative(wrapped))

	self.UserData = wrapped.(assignor.Joiner).JoinData(t.Context(), self)
	plan := assign(t, wrapped, assignor.Group{Members: []assignor.Member{self}})
	wrapped.(assignor.Observer).Assigned(t.Context(), plan.Members["a"])
	require.Equal(t, "from t0", string(inner.seen[0].UserData))

	plain := assignor.Cooperative(assignor.Range())
	require.Nil(t, plain.(assignor.Joiner).JoinData(t.Context(), self))
	require.NotPanics(t, func() { plain.(assignor.Observer).Assigned(t.Context(), assignor.Share{}) })
}

package kgobalancer_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
	"github.com/brokerkit/brokerkit/assignor/kgobalancer"
)

// A client makes the calls on its balancer that a kgo.Client makes.
type client struct {
	id string
	kgo.GroupBalancer
	has map[string][]int32
}

// rebalance runs one generation over a topic "t", with the first client leading.
func rebalance(t *testing.T, generation, partitions int32, clients ...*client) {
	t.Helper()
	var joined []kmsg.JoinGroupResponseMember
	for _, c := range clients {
		if !c.IsCooperative() {
			c.has = nil
		}
		joined = append(joined, kmsg.JoinGroupResponseMember{MemberID: c.id, ProtocolMetadata: c.JoinGroupMetadata([]string{"t"}, c.has, generation-1)})
	}
	slices.SortFunc(joined, func(a, b kmsg.JoinGroupResponseMember) int { return strings.Compare(a.MemberID, b.MemberID) })
	assignments, err := lead(clients[0], partitions, joined...)
	require.NoError(t, err)
	for _, c := range clients {
		c.has, err = c.ParseSyncAssignment(assignments[c.id])
		require.NoError(t, err)
	}
}

func lead(b kgo.GroupBalancer, partitions int32, joined ...kmsg.JoinGroupResponseMember) (map[string][]byte, error) {
	members, topics, err := b.MemberBalancer(joined)
	if err != nil {
		return nil, err
	}
	counts := make(map[string]int32)
	for topic := range topics {
		counts[topic] = partitions
	}
	into, err := members.(kgo.GroupMemberBalancerOrError).BalanceOrError(counts)
	if err != nil {
		return nil, err
	}
	assignments := make(map[string][]byte)
	for _, a := range into.IntoSyncAssignment() {
		assignments[a.MemberID] = a.MemberAssignment
	}
	return assignments, nil
}

// subscriber returns member "a" as it joins.
func subscriber(topics ...string) kmsg.JoinGroupResponseMember {
	return kmsg.JoinGroupResponseMember{MemberID: "a", ProtocolMetadata: kgo.RangeBalancer().JoinGroupMetadata(topics, nil, -1)}
}

// opaque hides a balancer's type, so that Assignor goes through its bytes.
type opaque struct{ kgo.GroupBalancer }

func TestAStrategyKeepsItsPropertiesThroughBothAdapters(t *testing.T) {
	a := kgobalancer.Assignor(opaque{kgobalancer.New(assignor.CooperativeSticky())})
	report := assignortest.Test(t, a, assignortest.Options{Balanced: true, Sticky: true, Random: 40})
	direct := assignortest.Test(t, assignor.CooperativeSticky(), assignortest.Options{Random: 40})
	require.Equal(t, direct, report, "racks, instance ids and claims all arrive")
}

func TestLeadsAndFollowsFranzGo(t *testing.T) {
	for ours, theirs := range map[assignor.Assignor]kgo.GroupBalancer{
		assignor.Range():      kgo.RangeBalancer(),
		assignor.RoundRobin(): kgo.RoundRobinBalancer(),
	} {
		a, b := &client{id: "a", GroupBalancer: kgobalancer.New(ours)}, &client{id: "b", GroupBalancer: theirs}
		require.Equal(t, b.ProtocolName(), a.ProtocolName())
		rebalance(t, 1, 5, b, a)
		wantA, wantB := a.has, b.has
		require.Len(t, wantA["t"], 3)
		rebalance(t, 2, 5, a, b)
		require.Equal(t, wantA, a.has)
		require.Equal(t, wantB, b.has)
	}
}

func TestAnEagerMemberRemembersItsShareWhoeverLeads(t *testing.T) {
	for _, leader := range []kgo.GroupBalancer{kgobalancer.New(assignor.Sticky()), kgo.StickyBalancer()} {
		old := &client{id: "old", GroupBalancer: kgobalancer.New(assignor.Sticky())}
		data, err := assignor.EncodeAssignment(assignor.Share{Partitions: map[string][]int32{"t": {0, 1, 4}}})
		require.NoError(t, err)
		_, err = old.ParseSyncAssignment(data)
		require.NoError(t, err)

		rebalance(t, 2, 6, &client{id: "new", GroupBalancer: leader}, old)
		require.Equal(t, []int32{0, 1, 4}, old.has["t"])
	}
}

func TestARememberedShareKeepsItsGeneration(t *testing.T) {
	c := &client{id: "a", GroupBalancer: kgobalancer.New(assignor.Sticky())}
	rebalance(t, 1, 2, c)
	c.has["t"][0] = 9 // the client may do as it likes with its copy
	for generation := int32(1); generation <= 2; generation++ {
		// The second join follows a generation that it joined but never synced in.
		m, err := assignor.DecodeSubscription(c.JoinGroupMetadata([]string{"t"}, nil, generation))
		require.NoError(t, err)
		require.Equal(t, map[string][]int32{"t": {0, 1}}, m.Owned)
		require.Equal(t, int32(1), m.Generation)
	}
}

func TestHandsOverCooperativelyWithFranzGo(t *testing.T) {
	for _, pair := range [][2]kgo.GroupBalancer{
		{kgobalancer.New(assignor.CooperativeSticky()), kgo.CooperativeStickyBalancer()},
		{kgo.CooperativeStickyBalancer(), kgobalancer.New(assignor.CooperativeSticky())},
	} {
		old, newcomer := &client{id: "old", GroupBalancer: pair[0]}, &client{id: "new", GroupBalancer: pair[1]}
		rebalance(t, 1, 4, old)
		rebalance(t, 2, 4, newcomer, old)
		kept := old.has["t"]
		require.Len(t, kept, 2)
		require.Empty(t, newcomer.has)
		rebalance(t, 3, 4, newcomer, old)
		require.Equal(t, kept, old.has["t"])
		require.ElementsMatch(t, []int32{0, 1, 2, 3}, append(newcomer.has["t"], kept...))
	}
}

// greeter sends its greeting to the leader, which returns it with the share.
type greeter struct {
	greeting string
	got      assignor.Share
}

func (*greeter) Name() string { return "greeter" }

func (g *greeter) JoinData(context.Context, assignor.Member) []byte { return []byte(g.greeting) }

func (g *greeter) Assigned(_ context.Context, share assignor.Share) { g.got = share }

func (*greeter) Assign(g assignor.Group) (assignor.Plan, error) {
	plan, err := assignor.Range().Assign(g)
	for _, m := range g.Members {
		plan.SetUserData(m.ID, append([]byte("you said "), m.UserData...))
	}
	return plan, err
}

func TestUserDataTravelsToTheLeaderAndBack(t *testing.T) {
	a, b := &greeter{greeting: "hello"}, &greeter{greeting: "hi"}
	rebalance(t, 1, 2, &client{id: "a", GroupBalancer: kgobalancer.New(a)}, &client{id: "b", GroupBalancer: kgobalancer.New(b)})
	require.Equal(t, assignor.Share{Partitions: map[string][]int32{"t": {0}}, UserData: []byte("you said hello")}, a.got)
	require.Equal(t, assignor.Share{Partitions: map[string][]int32{"t": {1}}, UserData: []byte("you said hi")}, b.got)
}

func TestTheLeaderServesTopicsItDoesNotWantAndMislabelledMembers(t *testing.T) {
	mislabelled := kmsg.JoinGroupResponseMember{MemberID: "b", ProtocolMetadata: []byte("\x00\x01\x00\x00\x00\x01\x00\x01y\xff\xff\xff\xff")}
	assignments, err := lead(kgobalancer.New(assignor.Range()), 2, subscriber("x"), mislabelled)
	require.NoError(t, err)
	got, err := kgo.ParseConsumerSyncAssignment(assignments["b"])
	require.NoError(t, err)
	require.Equal(t, map[string][]int32{"y": {0, 1}}, got)
}

// fixed always returns the same outcome.
type fixed struct {
	plan assignor.Plan
	err  error
}

func (fixed) Name() string { return "fixed" }

func (f fixed) Assign(assignor.Group) (assignor.Plan, error) { return f.plan, f.err }

func TestAMemberLeftOutOfThePlanGetsAnEmptyAssignment(t *testing.T) {
	assignments, err := lead(kgobalancer.New(fixed{}), 1, subscriber("t"))
	require.NoError(t, err)
	got, err := kgo.ParseConsumerSyncAssignment(assignments["a"])
	require.NoError(t, err)
	require.Empty(t, got)
}

func TestErrorsNameTheirCause(t *testing.T) {
	failure := errors.New("no")
	_, err := lead(kgobalancer.New(fixed{err: failure}), 1, subscriber("t"))
	require.ErrorIs(t, err, failure)

	var plan assignor.Plan
	plan.Add("ghost", "t", 0)
	_, err = lead(kgobalancer.New(fixed{plan: plan}), 1, subscriber("t"))
	require.ErrorContains(t, err, `"ghost", which is not a member`)

	b := kgobalancer.New(assignor.Range())
	_, err = lead(b, 1, kmsg.JoinGroupResponseMember{MemberID: "a", ProtocolMetadata: []byte{0}})
	require.ErrorIs(t, err, assignor.ErrMalformed)
	require.ErrorContains(t, err, `member "a"`)
	_, err = b.ParseSyncAssignment([]byte{0})
	require.ErrorIs(t, err, assignor.ErrMalformed)
}

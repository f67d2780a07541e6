package saramabalancer_test

import (
	"context"
	"errors"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/saramabalancer"
)

// hooked is a strategy with both optional calls.
type hooked struct {
	assignor.Assignor
	joinData func(assignor.Member) []byte
	assigned func(assignor.Share)
}

func (h hooked) JoinData(_ context.Context, self assignor.Member) []byte { return h.joinData(self) }

func (h hooked) Assigned(_ context.Context, share assignor.Share) { h.assigned(share) }

func join(t *testing.T, s sarama.BalanceStrategy) ([]byte, error) {
	joiner, ok := s.(sarama.SubscriptionUserDataBalanceStrategy)
	require.True(t, ok)
	return joiner.SubscriptionUserData([]string{"t"})
}

func receive(t *testing.T, s sarama.BalanceStrategy, userData []byte) {
	observer, ok := s.(sarama.OnAssignmentBalanceStrategy)
	require.True(t, ok)
	observer.OnAssignment(&sarama.ConsumerGroupMemberAssignment{Topics: map[string][]int32{"t": {1}}, UserData: userData}, 7)
}

func TestTheStrategySeesAllThatSaramaKnows(t *testing.T) {
	var seen assignor.Group
	s := saramabalancer.New(assignor.New("mine", func(g assignor.Group) (plan assignor.Plan, _ error) {
		seen = g
		plan.Add("a", "t", 0, 1)
		plan.SetUserData("b", []byte("standby"))
		return plan, nil
	}), nil)
	plan, err := s.Plan(map[string]sarama.ConsumerGroupMemberMetadata{
		"a": {
			Version: 3, Topics: []string{"t"}, UserData: []byte("big"), GenerationID: 4, RackID: new("east"),
			OwnedPartitions: []*sarama.OwnedPartition{{Topic: "t", Partitions: []int32{1}}},
		},
		"b": {Version: 1, Topics: []string{"t"}},
	}, map[string][]int32{"t": {0, 1}})
	require.NoError(t, err)
	require.Equal(t, assignor.Group{
		Topics: []assignor.Topic{{Name: "t", Partitions: 2}},
		Members: []assignor.Member{
			{ID: "a", Rack: "east", Topics: []string{"t"}, Owned: map[string][]int32{"t": {1}}, Generation: 4, UserData: []byte("big")},
			{ID: "b", Topics: []string{"t"}, Generation: assignor.NoGeneration},
		},
	}, seen)
	require.Equal(t, sarama.BalanceStrategyPlan{"a": {"t": {0, 1}}, "b": {}}, plan)
	data, err := s.AssignmentData("b", plan["b"], 5)
	require.NoError(t, err)
	require.Equal(t, "standby", string(data))
}

func TestAJoinerLearnsItsLastShareWhateverTheObserverDoesToIt(t *testing.T) {
	var self assignor.Member
	s := saramabalancer.New(hooked{
		Assignor: assignor.Range(),
		joinData: func(m assignor.Member) []byte {
			self = m
			return []byte("load")
		},
		assigned: func(share assignor.Share) {
			require.Equal(t, "standby", string(share.UserData))
			share.Partitions["t"][0] = 99
		},
	}, nil)
	receive(t, s, []byte("standby"))
	data, err := join(t, s)
	require.NoError(t, err)
	require.Equal(t, "load", string(data))
	require.Equal(t, assignor.Member{Topics: []string{"t"}, Owned: map[string][]int32{"t": {1}}, Generation: 7}, self)
}

func TestTheDataOfAShareIsNotSentBackAsTheMembers(t *testing.T) {
	s := saramabalancer.New(assignor.Range(), nil)
	_, err := join(t, s)
	require.Error(t, err, "an error selects the configured data")

	receive(t, s, []byte("standby"))
	data, err := join(t, s)
	require.NoError(t, err)
	require.Nil(t, data)
}

func TestAFaultInAssignFailsThePlan(t *testing.T) {
	for want, assign := range map[string]func(assignor.Group) (assignor.Plan, error){
		"no room":               func(assignor.Group) (assignor.Plan, error) { return assignor.Plan{}, errors.New("no room") },
		"panic in Assign: oops": func(assignor.Group) (assignor.Plan, error) { panic("oops") },
		`"ghost" has a share but is not a member`: func(assignor.Group) (plan assignor.Plan, _ error) {
			plan.Add("ghost", "t", 0)
			return plan, nil
		},
	} {
		_, err := saramabalancer.New(assignor.New("mine", assign), nil).Plan(nil, nil)
		require.ErrorContains(t, err, `strategy "mine": `+want)
	}
}

func TestAPanicInAHookIsReported(t *testing.T) {
	faulty := hooked{assignor.Range(), func(assignor.Member) []byte { panic("oops") }, func(assignor.Share) { panic("oops") }}
	var reported []error
	for _, onError := range []func(error){nil, func(err error) { reported = append(reported, err) }} {
		s := saramabalancer.New(faulty, onError)
		data, _ := join(t, s)
		require.Nil(t, data)
		receive(t, s, nil)
	}
	require.Len(t, reported, 2)
	require.ErrorContains(t, reported[0], "panic in JoinData: oops")
	require.ErrorContains(t, reported[1], "panic in Assigned: oops")
}

package kafkagobalancer_test

import (
	"context"
	"errors"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/kafkagobalancer"
)

var topics = []string{"t"}

// rebalance has b lead the members over six partitions.
func rebalance(t *testing.T, b kafka.GroupBalancer, ids ...string) kafka.GroupMemberAssignments {
	var members []kafka.GroupMember
	for _, id := range ids {
		data, err := b.UserData()
		require.NoError(t, err)
		members = append(members, kafka.GroupMember{ID: id, Topics: topics, UserData: data})
	}
	var partitions []kafka.Partition
	for p := range 6 {
		partitions = append(partitions, kafka.Partition{Topic: "t", ID: p})
	}
	return b.AssignGroups(members, partitions)
}

func TestTheStrategySeesAllThatKafkaGoKnows(t *testing.T) {
	var seen assignor.Group
	b := kafkagobalancer.New(assignor.New("mine", func(g assignor.Group) (plan assignor.Plan, _ error) {
		seen = g
		plan.Add("a", "t", 0, 1)
		return plan, nil
	}), topics, nil)
	assignments := b.AssignGroups(
		[]kafka.GroupMember{{ID: "a", Topics: topics, UserData: []byte("big")}, {ID: "b", Topics: topics}},
		[]kafka.Partition{{Topic: "t", ID: 1, Replicas: []kafka.Broker{{Rack: "east"}, {}}}, {Topic: "t", ID: 0}})
	require.Equal(t, assignor.Group{
		Topics: []assignor.Topic{{Name: "t", Partitions: 2, Racks: [][]string{nil, {"east"}}}},
		Members: []assignor.Member{
			{ID: "a", Topics: topics, Generation: assignor.NoGeneration, UserData: []byte("big")},
			{ID: "b", Topics: topics, Generation: assignor.NoGeneration},
		},
	}, seen)
	require.Equal(t, kafka.GroupMemberAssignments{"a": {"t": {0, 1}}, "b": {}}, assignments)
}

func TestStickyStrategiesKeepSharesAndWithholdNothing(t *testing.T) {
	for _, a := range []assignor.Assignor{assignor.Sticky(), assignor.CooperativeSticky()} {
		b := kafkagobalancer.New(a, topics, func(err error) { t.Error(err) })
		before := rebalance(t, b, "b", "c")
		after := rebalance(t, b, "a", "b", "c")
		require.Len(t, after["a"]["t"], 2, a.Name())
		for _, id := range []string{"b", "c"} {
			require.Len(t, after[id]["t"], 2, a.Name())
			require.Subset(t, before[id]["t"], after[id]["t"], a.Name())
		}
	}
}

func TestAFaultInAssignIsReportedAndTheGroupUsesRange(t *testing.T) {
	for want, assign := range map[string]func(assignor.Group) (assignor.Plan, error){
		"no room":               func(assignor.Group) (assignor.Plan, error) { return assignor.Plan{}, errors.New("no room") },
		"panic in Assign: oops": func(assignor.Group) (assignor.Plan, error) { panic("oops") },
		`"ghost" has a share but is not a member`: func(assignor.Group) (plan assignor.Plan, _ error) {
			plan.Add("ghost", "t", 0)
			return plan, nil
		},
	} {
		var reported error
		for _, onError := range []func(error){nil, func(err error) { reported = err }} {
			b := kafkagobalancer.New(assignor.New("mine", assign), topics, onError)
			require.Equal(t, kafka.GroupMemberAssignments{"a": {"t": {0, 1, 2}}, "b": {"t": {3, 4, 5}}}, rebalance(t, b, "a", "b"))
		}
		require.ErrorContains(t, reported, `strategy "mine" failed, so range is used until the next rebalance: `+want)
	}
}

// firstTopic is a Joiner that sends the name of its first topic, and panics without one.
type firstTopic struct{ assignor.Assignor }

func (firstTopic) JoinData(_ context.Context, self assignor.Member) []byte {
	return []byte(self.Topics[0])
}

func TestAJoinerSeesItsTopicsAndItsPanicFailsTheJoin(t *testing.T) {
	data, err := kafkagobalancer.New(firstTopic{assignor.Range()}, topics, nil).UserData()
	require.NoError(t, err)
	require.Equal(t, "t", string(data))

	_, err = kafkagobalancer.New(firstTopic{assignor.Range()}, nil, nil).UserData()
	require.ErrorContains(t, err, `strategy "range": panic in JoinData`)
}

package controllercore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

func TestABrokerAtItsPartitionLimitIsGivenNoMore(t *testing.T) {
	r := newRig(t, 2, "max.broker.partitions=2")
	r.create("a", []brokerkit.BrokerID{1}, []brokerkit.BrokerID{1})
	create := func(spec TopicSpec) error {
		defer r.flush()
		return r.CreateTopics(r.now, "", []TopicSpec{spec}, false)[0].Err
	}
	require.ErrorIs(t, create(TopicSpec{Name: "b", Assignment: [][]brokerkit.BrokerID{{1}}}), ErrLimit)
	require.ErrorIs(t, create(TopicSpec{Name: "b", Partitions: 1, ReplicationFactor: 2}), ErrLimit)
	require.NoError(t, create(TopicSpec{Name: "b", Partitions: 2, ReplicationFactor: 1}), "both go to broker 2")
	require.ErrorIs(t, r.CreatePartitions(r.now, "", []PartitionsSpec{{Topic: "b", Count: 3}}, false)[0].Err, ErrLimit)
	require.ErrorContains(t, r.move(tp("b", 0), 1), "broker 1 to 3 partitions, and max.broker.partitions is 2")
	require.NoError(t, r.move(tp("b", 0), 2), "a move that adds nothing")
	require.NoError(t, create(TopicSpec{Name: topicname.Offsets, Partitions: 2, ReplicationFactor: 2}))
}

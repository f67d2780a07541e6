package wiring_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/wiring"
)

var acceptedRanges = []share.Range{{First: 5, Last: 9, State: share.Acknowledged, Deliveries: 1, Refunds: 2, RetryAtMs: 3}}

// shareState gives each partition of orders a start offset of 3 and acceptedRanges, in a state topic
// that has been created by hand, with settings under which other topics lose records.
func (c cluster) shareState(t *testing.T, partitions int32) []share.Key {
	_, err := c[0].node.EnsureTopic(t.Context(), controller.TopicSpec{
		Name: wiring.ShareStateTopic, Partitions: 3, Settings: map[string]string{"retention.ms": "1000", "segment.ms": "1000", "cleanup.policy": "compact,delete"},
	})
	require.NoError(t, err)
	keys := slicex.Map(c.create(t, partitions).Partitions, func(p brokerkit.PartitionState) share.Key {
		return share.Key{Group: "jobs", TopicID: p.TopicID, Partition: p.Partition}
	})
	require.NoError(t, errors.Join(c[0].shares.Initialize(t.Context(), slicex.Map(keys, func(key share.Key) share.InitializeRequest {
		return share.InitializeRequest{Key: key, StateEpoch: 2, StartOffset: share.NoOffset}
	}))...))
	c[1].readShares(t, keys, 0)
	require.NoError(t, errors.Join(c[1].shares.Write(t.Context(), acceptances(keys, 0))...))
	return keys
}

func acceptances(keys []share.Key, leaderEpoch int32) []share.WriteRequest {
	return slicex.Map(keys, func(key share.Key) share.WriteRequest {
		return share.WriteRequest{Key: key, StateEpoch: 2, LeaderEpoch: leaderEpoch, StartOffset: 3, Ranges: acceptedRanges}
	})
}

func (p *parts) readShares(t *testing.T, keys []share.Key, leaderEpoch int32) []share.State {
	states, errs := p.shares.Read(t.Context(), slicex.Map(keys, func(key share.Key) share.ReadRequest {
		return share.ReadRequest{Key: key, LeaderEpoch: leaderEpoch}
	}))
	require.NoError(t, errors.Join(errs...))
	return states
}

func (c cluster) shareKeys() (held int64) {
	synctest.Wait()
	for _, p := range c {
		held += p.shares.Coordinator().Stats().Keys
	}
	return held
}

func TestShareStateSurvivesPruningAndTheLossOfItsCoordinator(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		keys := c.shareState(t, 12)
		time.Sleep(11 * time.Minute)
		journal := brokerkit.TopicPartition{Topic: wiring.ShareStateTopic, Partition: coordinator.PartitionFor(keys[0].String(), 3)}
		for _, p := range c {
			replica, err := p.replicas.Partition(journal)
			require.NoError(t, err)
			status := replica.Status()
			require.Equal(t, 3*(status.End-status.Start), status.Start, "one snapshot is left of each key's four records")
		}

		lost, err := c[0].shares.Find(t.Context(), keys[0])
		require.NoError(t, err)
		c[lost.ID].close()
		survivor := c[(lost.ID+1)%3]
		for _, state := range survivor.readShares(t, keys, 1) {
			require.Equal(t, share.State{StateEpoch: 2, LeaderEpoch: 1, WrittenEpoch: 0, StartOffset: 3, Ranges: acceptedRanges}, state)
		}
	})
}

func TestShareCallsHaveTheSameOutcomeOnEveryBroker(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		ctx, keys := t.Context(), c.shareState(t, 1)
		c[2].readShares(t, keys, 1)
		stranger := share.Key{Group: "jobs", TopicID: keys[0].TopicID, Partition: 1}
		for _, p := range c {
			require.ErrorIs(t, p.shares.Write(ctx, acceptances(keys, 0))[0], share.ErrFencedLeader)
			require.ErrorIs(t, p.shares.Write(ctx, acceptances(keys, 2))[0], share.ErrNotRead)
			require.ErrorIs(t, p.shares.Write(ctx, acceptances(keys, -1))[0], share.ErrInvalid)
			require.ErrorIs(t, p.shares.Write(ctx, acceptances([]share.Key{stranger}, 0))[0], share.ErrUninitialized)
			require.ErrorIs(t, p.shares.Initialize(ctx, []share.InitializeRequest{{Key: stranger}})[0], share.ErrUnknownPartition)
			require.ErrorIs(t, p.shares.Delete(ctx, []share.DeleteRequest{{Key: keys[0], StateEpoch: 1}})[0], share.ErrFencedState)
			summaries, errs := p.shares.Summarize(ctx, []share.Key{keys[0], stranger})
			require.NoError(t, errors.Join(errs...))
			require.Equal(t, []share.Summary{
				{StateEpoch: 2, LeaderEpoch: 1, StartOffset: 3, Completed: 5},
				{StateEpoch: share.NoEpoch, LeaderEpoch: share.NoEpoch, StartOffset: share.NoOffset},
			}, summaries)
		}
		for _, p := range c {
			require.NoError(t, p.shares.Delete(ctx, []share.DeleteRequest{{Key: keys[0], StateEpoch: 2}})[0])
		}
		require.Zero(t, c.shareKeys())
	})
}

func TestAShareCallIsRepeatedUntilItsContextEnds(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		keys := c.shareState(t, 1)
		found, err := c[0].shares.Find(t.Context(), keys[0])
		require.NoError(t, err)
		owner, other := c[found.ID], c[(found.ID+1)%3]
		owner.link.ServeShares(nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err = other.shares.Write(ctx, acceptances(keys, 0))[0]
		require.ErrorIs(t, err, share.ErrUnavailable)
		require.ErrorContains(t, err, "unreachable")

		time.AfterFunc(time.Second, func() { owner.link.ServeShares(owner.shares) })
		require.NoError(t, other.shares.Write(t.Context(), acceptances(keys, 0))[0])

		for _, malformed := range [][]byte{nil, {1, 2, 0, 0, 0, 1, 0}, {1, 99, 0, 0, 0, 0}, {2, 0, 0, 0, 0, 0}} {
			_, err := owner.shares.Handle(t.Context(), malformed)
			require.Error(t, err)
		}
	})
}

func TestShareStateEndsWithItsTopic(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		c.shareState(t, 6)
		require.EqualValues(t, 6, c.shareKeys())
		_, err := c[2].node.DeleteTopics(t.Context(), []controller.TopicRef{{Name: "orders"}})
		require.NoError(t, err)
		require.Zero(t, c.shareKeys())
	})
}

func TestShareStateIsReplicatedAsOffsetsAre(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c cluster) {
		require.Equal(t, c[0].groups.TopicSpec().ReplicationFactor, c[0].shares.TopicSpec().ReplicationFactor)
		_, err := c[0].shares.EnsureTopic(t.Context())
		require.ErrorIs(t, err, controller.ErrInvalidReplicationFactor)
	})
}

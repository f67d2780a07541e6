package replicacore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func (n *node) isConfirmed(number uint64) bool {
	n.t.Helper()
	done, err := n.Confirmed(n.state.LeaderEpoch, number)
	require.NoError(n.t, err)
	return done
}

func TestAFollowerThatIsProposedForTheISRMustConfirm(t *testing.T) {
	s := newStory(t)
	a, b, c := s.trio()
	s.setISR(ids{1, 2}, a, b, c)
	c.catchUp(a)
	require.Equal(t, ids{1, 2, 3}, a.proposed())

	a.Confirm(2)
	require.False(t, a.FollowerConfirms(2, 2))
	require.True(t, a.FollowerConfirms(3, 1), "what it said is too old")
	require.True(t, a.isConfirmed(1))
	require.False(t, a.isConfirmed(2))
	require.False(t, a.FollowerConfirms(3, 2))
	require.True(t, a.isConfirmed(2))
}

func TestTheStoreConfirmsOnlyTheSameTopicLeaderAndEpoch(t *testing.T) {
	s := newStory(t)
	a, _, _ := s.trio()
	s.elect(5, ids{1, 2, 3}, a)
	a.Confirm(2)
	for _, edit := range []func(*brokerkit.PartitionState){
		func(stored *brokerkit.PartitionState) { *stored = brokerkit.PartitionState{} },
		func(stored *brokerkit.PartitionState) { stored.TopicID = brokerkit.TopicID{2} },
		func(stored *brokerkit.PartitionState) { stored.LeaderEpoch = 4 },
		func(stored *brokerkit.PartitionState) { stored.Leader = 2 },
	} {
		stored := s.latest
		edit(&stored)
		a.StoreConfirms(stored, 2)
		require.False(t, a.isConfirmed(1), "%+v", stored)
	}
	a.StoreConfirms(s.latest, 1)
	require.True(t, a.isConfirmed(1))
	require.False(t, a.isConfirmed(2))

	s.elect(6, ids{2, 3})
	a.StoreConfirms(s.latest, 2)
	done, err := a.Confirmed(5, 2)
	require.True(t, done)
	require.ErrorIs(t, err, ErrNotLeader)
}

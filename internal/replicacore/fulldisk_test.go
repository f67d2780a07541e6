package replicacore

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

// hearOfDisks tells the node that just these brokers have full disks.
func (n *node) hearOfDisks(full ...brokerkit.BrokerID) {
	n.peers = maps.Clone(n.peers)
	for id, peer := range n.peers {
		peer.DiskFull = false
		n.peers[id] = peer
	}
	for _, id := range full {
		n.peers[id] = brokerkit.Peer{Epoch: n.peers[id].Epoch, DiskFull: true}
	}
	n.configure()
}

func TestAFullFollowerLeavesAtTheFirstWriteAndJoinsOnlyWithRoom(t *testing.T) {
	s := newStory(t)
	s.minISR = 2
	a, b, c := s.trio()
	b.catchUp(a)
	c.catchUp(a)
	a.hearOfDisks(3)
	require.Nil(t, a.proposed(), "it has every record")

	ticket := a.produce(1)
	b.catchUp(a)
	require.Equal(t, ids{1, 2}, a.proposed())
	a.decide(brokerkit.ISRAccepted)
	requireOutcome(t, ticket, nil)
	require.True(t, a.ExcludedForFullDisk(3))

	c.catchUp(a)
	require.Nil(t, a.proposed())
	a.hearOfDisks()
	require.Equal(t, ids{1, 2, 3}, a.proposed())
}

func TestFullFollowersThatAPartitionNeedsStayAndAreNamed(t *testing.T) {
	s := newStory(t)
	s.minISR = 2
	a, b, c := s.trio()
	b.catchUp(a)
	c.catchUp(a)
	ticket := a.produce(1)
	a.hearOfDisks(2, 3)
	requireOutcome(t, ticket, ErrNotEnoughReplicasAfterAppend)
	require.ErrorIs(t, a.CheckRoom(), ErrNotEnoughReplicas)
	require.ErrorContains(t, a.CheckRoom(), "the disk is full on brokers [2 3]")
	a.pass(10 * maxLag)
	require.Nil(t, a.proposed())

	a.hearOfDisks(3)
	require.NoError(t, a.CheckRoom())
	require.Equal(t, ids{1, 2}, a.proposed())
}

func TestALeaderOutOfRoomGivesItsWatermarkOnlyIfNoneWasHigher(t *testing.T) {
	for name, tc := range map[string]struct {
		isr  ids
		ends [2]int
		want error
	}{
		"a member of the ISR has no more": {ids{1, 3}, [2]int{7, 5}, nil},
		"the others may have lost some":   {ids{1}, [2]int{5, 3}, ErrOffsetNotAvailable},
		"a member has lost its log":       {ids{1, 3}, [2]int{7, 0}, ErrOffsetNotAvailable},
		"two replicas have more":          {ids{1}, [2]int{7, 5}, ErrOffsetNotAvailable},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t)
			s.minISR = 2
			a, b, c := s.node(1, logOf(0, 9), 5), s.node(2, logOf(0, tc.ends[0]), 0), s.node(3, logOf(0, tc.ends[1]), 0)
			a.hearOfDisks(1, 2, 3)
			s.elect(1, tc.isr, a, b, c)
			_, err := a.Latest()
			require.ErrorIs(t, err, ErrOffsetNotAvailable)

			a.hear(2, b.FetchState())
			a.hear(3, c.FetchState())
			latest, err := a.Latest()
			require.ErrorIs(t, err, tc.want)
			if err == nil {
				require.EqualValues(t, 5, latest)
			}
		})
	}
}

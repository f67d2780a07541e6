package replicacore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func (n *node) reported() brokerkit.ReplicaStatus {
	report, _ := n.Report()
	return report.Status
}

func TestALostLogIsLeftAloneUntilNobodyCountsOnIt(t *testing.T) {
	s := newStory(t)
	b := s.node(2, nil, 0)
	for epoch, isr := range []ids{{1, 2}, {2}} {
		s.elect(int32(epoch), isr, b)
		_, following := b.Following()
		require.False(t, following || b.Leading())
		require.Equal(t, KeepFiles, b.LostLogAction())
		require.Equal(t, brokerkit.ReplicaLost, b.reported())
	}
	require.ErrorIs(t, b.CheckLeader(NoEpoch), ErrStorage)

	s.elect(2, ids{1}, b)
	require.Equal(t, Refill, b.LostLogAction())
	b.Restore(s.now, logOf())
	_, following := b.Following()
	require.True(t, following)
}

// A report of the loss, in the epoch of the election, would depose it for good.
func TestAnUncleanlyElectedReplicaSalvagesItsLogAndReportsNothing(t *testing.T) {
	s := newStory(t)
	a := s.node(1, nil, 0)
	s.elect(1, ids{1}, a)
	s.latest.Unclean = true
	s.elect(2, ids{1}, a)
	require.Equal(t, Salvage, a.LostLogAction())
	require.Zero(t, a.RepeatReport())
	require.Zero(t, a.reported())
	a.Restore(s.now, logOf(0, 3))
	require.Equal(t, int64(3), a.HighWatermark())

	a.env.Unclean = true
	require.True(t, a.Damaged(2).Has(Report))
	require.Equal(t, KeepFiles, a.LostLogAction(), "new damage needs a new election")
}

func TestDamageFoundByAFormerLeaderIsIgnored(t *testing.T) {
	s := newStory(t)
	a, _, _ := s.trio()
	s.elect(1, ids{2, 1}, a)
	require.Zero(t, a.Damaged(0))
	require.Equal(t, brokerkit.ReplicaIntact, a.Status())
}

func TestAFailedReplicaNeverActsAgain(t *testing.T) {
	s := newStory(t)
	a, _, _ := s.trio()
	require.Equal(t, StateChanged|Report, a.Fail())
	require.Equal(t, brokerkit.ReplicaFailed, a.reported())
	s.elect(1, ids{1}, a)
	require.ErrorIs(t, a.CheckAppend(NoEpoch, false), ErrStorage)
	s.elect(2, ids{2}, a)
	require.Equal(t, KeepFiles, a.LostLogAction())
}

func TestALeaderlessReplicaSaysHowFarItReachesToEachController(t *testing.T) {
	s := newStory(t)
	a := s.node(1, logOf(0, 3, 2, 7), 2)
	s.latest.Leader, s.latest.LeaderEpoch = brokerkit.NoBroker, 4
	s.setISR(ids{1, 2}, a)
	for range 2 {
		report, _ := a.Report()
		require.Equal(t, brokerkit.ReplicaReport{
			TopicID: s.latest.TopicID, LeaderEpoch: 4, Status: brokerkit.ReplicaIntact, LastEpoch: 2, EndOffset: 7,
			Summary: &brokerkit.LogSummary{
				Committed: brokerkit.EpochEnd{Epoch: 0, EndOffset: 2},
				Epochs:    []brokerkit.EpochEnd{{Epoch: 2, EndOffset: 7}, {Epoch: 0, EndOffset: 3}},
			},
		}, report)
		require.Zero(t, a.reported())
		require.Equal(t, Report, a.RepeatReport())
	}
}

func TestADamagedLeaderWithNoHeirLeadsUntilThereIsOne(t *testing.T) {
	s := newStory(t)
	a := s.node(1, logOf(0, 3), 3)
	s.elect(1, ids{1}, a)
	require.Zero(t, a.Damaged(1))
	require.True(t, a.Leading())
	s.setISR(ids{1, 2}, a)
	report, _ := a.Report()
	require.Equal(t, brokerkit.ReplicaLost, report.Status)
	require.Equal(t, int64(3), report.EndOffset)
}

package replicacore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestWhatAFollowerDoesWhenToldToCut(t *testing.T) {
	cut, kept, refused := Step{Action: Truncate, Offset: 5}, Step{Action: Truncate, Offset: 5, BackUp: true}, Step{Action: StopFollowing, Offset: 5}
	for name, tc := range map[string]struct {
		watermark int64
		edit      func(*brokerkit.PartitionState, *Env)
		want      Step
	}{
		"uncommitted":                    {5, func(*brokerkit.PartitionState, *Env) {}, cut},
		"committed":                      {6, func(*brokerkit.PartitionState, *Env) {}, refused},
		"since an unverified leader":     {5, func(s *brokerkit.PartitionState, _ *Env) { s.UnverifiedEpoch = 3 }, kept},
		"written after that leader":      {5, func(s *brokerkit.PartitionState, _ *Env) { s.UnverifiedEpoch = 2 }, cut},
		"not compared":                   {5, func(s *brokerkit.PartitionState, _ *Env) { s.Uncompared = ids{2} }, refused},
		"in an unclean epoch":            {6, func(s *brokerkit.PartitionState, _ *Env) { s.Unclean = true }, kept},
		"since an unclean epoch":         {6, func(s *brokerkit.PartitionState, _ *Env) { s.UncleanEpoch = 3 }, kept},
		"written after an unclean epoch": {6, func(s *brokerkit.PartitionState, _ *Env) { s.UncleanEpoch = 2 }, refused},
		"unclean elections enabled":      {6, func(_ *brokerkit.PartitionState, e *Env) { e.Unclean = true }, kept},
		"compacted, and really short":    {6, func(_ *brokerkit.PartitionState, e *Env) { e.Compacted = true }, refused},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t)
			a, b := s.node(1, logOf(2, 5), 5), s.node(2, logOf(2, 9), tc.watermark)
			env := b.env
			tc.edit(&s.latest, &env)
			b.Configure(s.now, env)
			s.elect(4, ids{1}, a, b)
			step, current := b.Plan(b.FetchState(), a.hear(2, b.FetchState()))
			require.True(t, current)
			require.Equal(t, tc.want, step)
		})
	}
}

func TestARefusalLastsOneLeaderEpochAndIsReported(t *testing.T) {
	s := newStory(t)
	b := s.node(2, logOf(0, 9), 9)
	s.elect(1, ids{1}, b)
	require.Equal(t, StateChanged|Report, b.Refuse())
	_, following := b.Following()
	require.False(t, following)
	report, _ := b.Report()
	require.Equal(t, brokerkit.ReplicaAhead, report.Status)

	s.elect(2, ids{1}, b)
	_, following = b.Following()
	require.True(t, following)
	_, owed := b.Report()
	require.False(t, owed)
}

func TestNoReplicaTakesARoleInAnEpochThatItsLogHasPassed(t *testing.T) {
	s := newStory(t)
	a, b, c := s.node(1, logOf(3, 5), 5), s.node(2, logOf(4, 5), 5), s.node(3, logOf(3, 5), 5)
	s.elect(3, ids{1, 2, 3}, a, b, c)
	require.False(t, a.Leading())
	require.True(t, a.Refusing())
	require.True(t, b.Refusing())
	require.False(t, c.Refusing())
}

func TestALeaderCommitsNothingWhileThereIsAnELR(t *testing.T) {
	s := newStory(t)
	a, _, _ := s.trio()
	s.latest.ELR = ids{2}
	s.setISR(ids{1}, a)
	a.produce(3)
	require.Zero(t, a.HighWatermark(), "though its own min.insync.replicas is 1")
	s.latest.ELR = nil
	s.setISR(ids{1}, a)
	require.EqualValues(t, 3, a.HighWatermark())
}

func TestALostLogIsNotReplacedWhileItIsInTheELR(t *testing.T) {
	s := newStory(t)
	b := s.node(2, nil, 0)
	s.latest.ELR = ids{2}
	s.elect(0, ids{1}, b)
	require.Equal(t, KeepFiles, b.LostLogAction())
	s.latest.ELR = nil
	s.setISR(ids{1}, b)
	require.Equal(t, Refill, b.LostLogAction())
}

func TestALeaderlessReplicaReportsOnlyWhatIsSafe(t *testing.T) {
	s := newStory(t)
	a := s.node(1, logOf(0, 7), 0)
	a.log.unsynced = 2
	s.latest.Leader, s.latest.LeaderEpoch = brokerkit.NoBroker, 1
	s.setISR(ids{2}, a)
	_, owed := a.Report()
	require.False(t, owed)
	a.log.unsynced = 0
	require.True(t, a.Tick(s.now).Has(Report))
	report, _ := a.Report()
	require.EqualValues(t, 7, report.EndOffset)
}

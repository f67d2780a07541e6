package replicacore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestTheWatermarkIsTheLeastSafeEndInTheISR(t *testing.T) {
	a, b, c := newStory(t).trio()
	a.log.unsynced = 2
	ticket := a.produce(5)
	b.catchUp(a)
	require.Zero(t, a.HighWatermark())

	c.fetch(a)
	c.log.unsynced = 4
	c.fetch(a)
	require.Equal(t, int64(1), a.HighWatermark())
	c.log.unsynced = 0
	c.fetch(a)
	require.Equal(t, int64(3), a.HighWatermark(), "the leader counts only its own safe end too")
	requireWaiting(t, ticket)
	requireWaiting(t, a.Ticket(5, false))

	a.log.unsynced = 0
	require.Equal(t, WatermarkAdvanced, a.Tick(a.now))
	requireOutcome(t, ticket, nil)
}

func TestALatePositionLowersNothing(t *testing.T) {
	a, b, c := newStory(t).trio()
	early := b.FetchState()
	a.produce(5)
	b.catchUp(a)
	a.hear(2, early)
	c.catchUp(a)
	require.Equal(t, int64(5), a.HighWatermark())
	a.hear(2, early)
	require.Equal(t, int64(5), a.HighWatermark())
}

// KIP-207.
func TestANewLeaderWithholdsTheLatestOffsetUntilItIsSure(t *testing.T) {
	s := newStory(t)
	b, c := s.node(2, logOf(0, 100), 90), s.node(3, logOf(0, 100), 90)
	s.elect(1, ids{2, 3}, b, c)
	_, err := b.Latest()
	require.ErrorIs(t, err, ErrOffsetNotAvailable)
	c.fetch(b)
	latest, err := b.Latest()
	require.NoError(t, err)
	require.Equal(t, int64(100), latest)
}

// KIP-966.
func TestNothingCommitsBelowMinInsyncReplicas(t *testing.T) {
	s := newStory(t)
	s.minISR = 2
	a, b, _ := s.trio()
	caught := a.produce(3)
	s.setISR(ids{1}, a)
	requireOutcome(t, caught, ErrNotEnoughReplicasAfterAppend)
	require.ErrorIs(t, a.CheckAppend(NoEpoch, true), ErrNotEnoughReplicas)

	a.produce(2)
	requireOutcome(t, a.Ticket(5, false), nil)
	b.catchUp(a)
	require.Zero(t, a.HighWatermark(), "a proposed member does not make up the number")
	a.decide(brokerkit.ISRAccepted)
	require.Equal(t, int64(5), a.HighWatermark())
}

func TestMinInsyncReplicasIsNeverMoreThanTheReplicasInPlace(t *testing.T) {
	s := newStory(t)
	s.minISR, s.latest.Adding = 2, ids{2, 3}
	a := s.node(1, logOf(), 0)
	s.elect(0, ids{1}, a)
	requireOutcome(t, a.produce(1), nil)
}

func TestAWaitingProduceFailsWhenItsEpochEnds(t *testing.T) {
	for name, end := range map[string]func(a *node){
		"another leads":      func(a *node) { a.elect(1, ids{2, 1}, a) },
		"it leads again":     func(a *node) { a.elect(2, ids{1}, a) },
		"it is removed":      func(a *node) { a.Stop() },
		"its disk fails":     func(a *node) { a.Fail() },
		"its log is damaged": func(a *node) { a.Damaged(0) },
	} {
		t.Run(name, func(t *testing.T) {
			a, b, c := newStory(t).trio()
			committed := a.produce(1)
			b.catchUp(a)
			c.catchUp(a)
			waiting := a.produce(1)
			end(a)
			requireOutcome(t, committed, nil)
			requireOutcome(t, waiting, ErrNotLeader)
		})
	}
}

func TestAnOlderStateChangesNothing(t *testing.T) {
	s := newStory(t)
	a, _, _ := s.trio()
	old := s.latest
	s.elect(1, ids{2, 3}, a)
	require.Zero(t, a.Apply(s.now, old))
	require.False(t, a.Leading())
	require.ErrorIs(t, a.CheckAppend(0, false), ErrFencedEpoch)
	require.ErrorIs(t, a.CheckAppend(NoEpoch, false), ErrNotLeader)
}

func TestALeaderDoubtsRecordsThatAreAskedForAgainAndAgain(t *testing.T) {
	a, _, _ := newStory(t).trio()
	var suspect []bool
	for _, offset := range []int64{4, 4, 7, 7, 7, 7} {
		suspect = append(suspect, a.NoteServed(2, offset))
	}
	require.Equal(t, []bool{false, false, false, false, true, false}, suspect)
}

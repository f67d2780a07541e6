package replicacore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

// KIP-101.
func TestARestartedFollowerKeepsRecordsAboveItsWatermark(t *testing.T) {
	s := newStory(t)
	b := s.node(2, logOf(0, 10), 5)
	s.elect(0, ids{1, 2}, b)
	require.Equal(t, int64(10), b.FetchState().End)

	c := s.node(3, logOf(0, 10), 5)
	s.elect(1, ids{2, 3}, b, c)
	require.Empty(t, c.catchUp(b))
	require.Equal(t, int64(10), b.HighWatermark())
}

func TestAFollowerIsCutToWhereTheEpochsAgree(t *testing.T) {
	for name, c := range map[string]struct {
		leader, follower *memLog
		cuts             []Step
	}{
		"a prefix":                         {logOf(0, 5, 1, 9), logOf(0, 3), nil},
		"both empty":                       {logOf(), logOf(), nil},
		"an uncommitted tail in epoch 0":   {logOf(0, 5, 1, 9), logOf(0, 7), []Step{{Action: Truncate, Offset: 5}}},
		"an epoch that the leader lacks":   {logOf(1, 21, 3, 25), logOf(1, 11, 2, 16), []Step{{Action: Truncate, Offset: 11}}},
		"the same end in another epoch":    {logOf(1, 5, 3, 9), logOf(1, 5, 2, 9), []Step{{Action: Truncate, Offset: 5}}},
		"epochs that alternate":            {logOf(0, 2, 2, 6, 4, 9), logOf(0, 3, 1, 5, 3, 8), []Step{{Action: Truncate, Offset: 5}, {Action: Truncate, Offset: 2}}},
		"elections with no writes between": {logOf(0, 5), logOf(0, 5, 7, 6), []Step{{Action: Truncate, Offset: 5}}},
		"nothing in common":                {logOf(5, 4), logOf(4, 6), []Step{{Action: Reset, Offset: 0}}},
		"an empty leader":                  {logOf(), logOf(0, 3), []Step{{Action: Reset, Offset: 0}}},

		"behind the leader's start":          {logOf(0, 20).from(12), logOf(0, 5), []Step{{Action: Reset, Offset: 12}}},
		"behind it and diverging":            {logOf(0, 2, 2, 20).from(12), logOf(0, 2, 1, 5), []Step{{Action: Reset, Offset: 12}}},
		"diverging below the leader's start": {logOf(0, 2, 2, 20).from(12), logOf(0, 2, 1, 15), []Step{{Action: Truncate, Offset: 12}, {Action: Reset, Offset: 12}}},
		"starting past the leader's end":     {logOf(0, 5), logOf(0, 30).from(20), []Step{{Action: Reset, Offset: 5}, {Action: Reset, Offset: 0}}},
		"empty, from an ended history":       {logOf(0, 2, 2, 9), logOf(1, 6).from(6), []Step{{Action: Reset, Offset: 0}}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t)
			leader, follower := s.node(1, c.leader, 0), s.node(2, c.follower, 0)
			s.elect(9, ids{1}, leader, follower)
			require.Equal(t, c.cuts, follower.catchUp(leader))
			require.Equal(t, c.leader.start, c.follower.start)
			require.Equal(t, append([]int32{}, c.leader.epochs...), append([]int32{}, c.follower.epochs...))
			require.Equal(t, c.leader.EndOffset(), follower.HighWatermark())
		})
	}
}

func TestClientsAreToldWhereAnEpochEnded(t *testing.T) {
	s := newStory(t)
	a := s.node(1, logOf(0, 10, 5, 20, 7, 30).from(10), 30)
	s.elect(9, ids{1}, a)
	for epoch, want := range map[int32]EpochEnd{
		-1: {-1, -1}, 0: {0, 10}, 4: {4, 10}, 5: {5, 20}, 6: {5, 20}, 8: {7, 30}, 9: {9, 30}, 10: {-1, -1},
	} {
		require.Equal(t, want, a.EndOfEpoch(epoch), "epoch %d", epoch)
	}
}

// KIP-320.
func TestAFetchFromAnotherEpochOrAStrangerIsRefused(t *testing.T) {
	s := newStory(t)
	s.peers[3] = brokerkit.Peer{Epoch: 2}
	a, b := s.node(1, logOf(), 0), s.node(2, logOf(), 0)
	s.elect(5, ids{1, 2, 3}, a, b)
	for _, c := range []struct {
		to    *node
		from  brokerkit.BrokerID
		epoch int32
		want  error
	}{
		{a, 2, 4, ErrFencedEpoch}, {a, 2, NoEpoch, ErrFencedEpoch}, {a, 2, 6, ErrUnknownEpoch},
		{a, 4, 5, ErrNotReplica}, {a, 1, 5, ErrNotReplica}, {a, 3, 5, ErrStaleBroker}, {b, 1, 5, ErrNotLeader},
	} {
		_, _, err := c.to.OnFetch(s.now, c.from, FetchState{BrokerEpoch: 1, LeaderEpoch: c.epoch, LastEpoch: NoEpoch})
		require.ErrorIs(t, err, c.want)
	}
}

func TestAnAnswerIsDroppedIfAnythingChangedMeanwhile(t *testing.T) {
	for name, change := range map[string]func(b *node){
		"the same leader in a later epoch": func(b *node) { b.elect(2, ids{1, 2}, b) },
		"it leads itself":                  func(b *node) { b.elect(1, ids{2}, b) },
		"it was removed":                   func(b *node) { b.Stop() },
		"its disk failed":                  func(b *node) { b.Fail() },
		"its log grew":                     func(b *node) { b.log.add(0, 1) },
		"it was cut and refilled":          func(b *node) { b.Truncated() },
		"it registered again":              func(b *node) { b.peers[2] = brokerkit.Peer{Epoch: 2}; b.configure() },
	} {
		a, b, _ := newStory(t).trio()
		asked := b.FetchState()
		answer := a.hear(2, asked)
		change(b)
		_, ok := b.Plan(asked, answer)
		require.False(t, ok, name)
	}
}

func TestADivergingFetchMovesNeitherWatermark(t *testing.T) {
	s := newStory(t)
	a, b := s.node(1, logOf(0, 90, 2, 100), 80), s.node(2, logOf(0, 100), 70)
	s.elect(3, ids{1, 2}, a, b)
	require.Equal(t, Step{Action: Truncate, Offset: 90}, b.fetch(a))
	require.Equal(t, int64(80), a.HighWatermark())
	require.Equal(t, int64(70), b.HighWatermark())
}

func TestAFollowersWatermarkWaitsForItsOwnSync(t *testing.T) {
	s := newStory(t)
	a, b := s.node(1, logOf(0, 16), 16), s.node(2, logOf(), 0)
	s.elect(1, ids{1}, a, b)
	b.log.add(0, 16)
	b.log.unsynced = 12
	b.fetch(a)
	require.Equal(t, int64(4), b.HighWatermark())

	b.log.unsynced = 6
	require.Equal(t, WatermarkAdvanced, b.Tick(s.now))
	require.Equal(t, int64(10), b.HighWatermark())

	s.elect(1, ids{2}, b) // uncleanly: its own disk now has the only copy
	require.Equal(t, int64(10), b.HighWatermark())
}

func TestACutOfCommittedRecordsIsReported(t *testing.T) {
	b := newStory(t).node(2, logOf(0, 10), 6)
	b.log.epochs = b.log.epochs[:6]
	require.False(t, b.Truncated())
	b.log.epochs = b.log.epochs[:4]
	require.True(t, b.Truncated())
	require.Equal(t, int64(4), b.HighWatermark())
}

func TestASavedWatermarkIsKeptWithinTheLog(t *testing.T) {
	require.Equal(t, int64(4), New(1, logOf(0, 9).from(4), 2).HighWatermark())
	require.Equal(t, int64(9), New(1, logOf(0, 9).from(4), 12).HighWatermark())
}

// A reset would make the follower forget its producers.
func TestDeletingEveryRecordDoesNotResetALevelFollower(t *testing.T) {
	a, b, c := newStory(t).trio()
	a.produce(5)
	b.catchUp(a)
	c.catchUp(a)
	a.log.from(5)
	require.Zero(t, a.LowWatermark())
	require.Empty(t, b.catchUp(a))
	require.Zero(t, a.LowWatermark())
	require.Empty(t, c.catchUp(a))
	require.Equal(t, int64(5), a.LowWatermark())
}

// The follower's own retention empties its log between two positions, which then
// arrive in either order. It must not be both credited with its end and reset.
func TestAFollowerIsNeverResetBelowWhatItIsCreditedWith(t *testing.T) {
	begin := func() (a, b *node, full, emptied FetchState) {
		s := newStory(t)
		a, b = s.node(1, logOf(0, 14).from(12), 14), s.node(2, logOf(0, 14), 14)
		s.elect(1, ids{1}, a, b)
		b.log.from(12)
		full = b.FetchState()
		b.log.from(14)
		return a, b, full, b.FetchState()
	}

	a, _, full, emptied := begin()
	a.hear(2, full)
	require.Equal(t, ids{1, 2}, a.proposed())
	a.decide(brokerkit.ISRIneligible)
	require.Equal(t, Append, a.hear(2, emptied).Action)

	a, b, full, _ := begin()
	require.Equal(t, Step{Action: Reset, Offset: 12}, b.fetch(a))
	a.hear(2, full)
	require.Nil(t, a.proposed())
	a.hear(2, b.FetchState())
	a.hear(2, full) // from before the cut
	require.Nil(t, a.proposed())
}

func TestAFollowerThatCountsItsCutsAnewIsNotShutOut(t *testing.T) {
	s := newStory(t)
	a, b := s.node(1, logOf(0, 5, 1, 9), 9), s.node(2, logOf(0, 7), 0)
	s.elect(2, ids{1, 2}, a, b)
	b.truncations = 1 << 20 // however far it had counted, one cut is enough
	b.catchUp(a)
	b = s.node(2, b.log, 0)
	b.Apply(s.now, s.latest)
	ticket := a.produce(1)
	require.Equal(t, []Step{{Action: Truncate, Offset: 9}}, b.catchUp(a))
	requireOutcome(t, ticket, nil)
}

package replicacore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestJoiningTakesTheEpochsStartAsWellAsTheWatermark(t *testing.T) {
	s := newStory(t)
	b, c := s.node(2, logOf(0, 100), 90), s.node(3, logOf(0, 90), 90)
	s.elect(1, ids{2, 1}, b, c)
	c.fetch(b)
	require.Nil(t, b.proposed())
	c.fetch(b)
	require.Equal(t, ids{2, 1, 3}, b.proposed())
}

// Were it elected, its watermark would cover records that are not safe on every member.
func TestNobodyJoinsAnUncleanLeaderThatHasNotSyncedWhatItInherited(t *testing.T) {
	s := newStory(t)
	a, b := s.node(1, logOf(0, 12), 8), s.node(2, logOf(0, 12), 12)
	a.log.unsynced = 4
	s.elect(1, ids{1}, a, b)
	b.catchUp(a)
	require.Nil(t, a.proposed())
	a.log.unsynced = 0
	require.True(t, a.Tick(s.now).Has(Propose))
}

// KIP-497.
func TestAnAdditionCountsFromTheMomentItIsProposed(t *testing.T) {
	s := newStory(t)
	a, b := s.node(1, logOf(), 0), s.node(2, logOf(), 0)
	s.elect(0, ids{1}, a, b)
	b.catchUp(a)
	ticket := a.produce(1)
	a.pass(time.Hour)
	require.Equal(t, ids{1, 2}, a.proposed(), "silence decides nothing")
	requireWaiting(t, ticket)

	a.decide(brokerkit.ISRUnknownPartition)
	requireWaiting(t, ticket)
	a.decide(brokerkit.ISRIneligible)
	require.Nil(t, a.proposed())
	requireOutcome(t, ticket, nil)
}

func TestARemovalCountsOnlyOnceConfirmedAndThenAtOnce(t *testing.T) {
	a, b, _ := newStory(t).trio()
	ticket := a.produce(1)
	b.catchUp(a)
	a.pass(maxLag - time.Millisecond)
	require.Nil(t, a.proposed())
	a.pass(time.Millisecond)
	require.Equal(t, ids{1, 2}, a.proposed())
	requireWaiting(t, ticket)
	require.True(t, a.decide(brokerkit.ISRAccepted).Has(WatermarkAdvanced))
	requireOutcome(t, ticket, nil)
}

func TestAProposalIsSettledByWhicheverNewsComesFirst(t *testing.T) {
	s := newStory(t)
	a, b, c := s.node(1, logOf(), 0), s.node(2, logOf(), 0), s.node(3, logOf(), 0)
	s.elect(0, ids{1}, a, b, c)
	b.catchUp(a)
	c.catchUp(a)
	first, _ := a.Proposal()
	before := s.latest

	s.setISR(ids{1, 2}, a) // the stream overtakes the reply
	require.Equal(t, ids{1, 2, 3}, a.proposed())
	a.OnISRDecision(s.now, first, brokerkit.ISRDecision{Verdict: brokerkit.ISRAccepted, State: s.latest})
	a.OnISRDecision(s.now, first, brokerkit.ISRDecision{Verdict: brokerkit.ISRIneligible, State: before})
	require.Equal(t, ids{1, 2, 3}, a.proposed(), "answers to the first do not settle the second")

	s.setISR(ids{1})
	a.decide(brokerkit.ISRStale)
	require.Equal(t, ids{1, 3}, a.proposed(), "it asks again, against the new state")
	a.decide(brokerkit.ISRAccepted)
	require.Nil(t, a.proposed())
	require.Zero(t, a.Apply(s.now, s.latest))
}

func TestADecisionFromALaterEpochDeposesTheLeader(t *testing.T) {
	s := newStory(t)
	a, _, _ := s.trio()
	ticket := a.produce(1)
	a.pass(maxLag)
	s.elect(1, ids{2, 3})
	a.decide(brokerkit.ISRStale)
	require.False(t, a.Leading())
	requireOutcome(t, ticket, ErrNotLeader)
}

// KIP-841 and KIP-903.
func TestOnlyTheRegisteredLifeOfARunningBrokerIsProposed(t *testing.T) {
	for name, change := range map[string]func(s *story){
		"dead":          func(s *story) { delete(s.peers, 2) },
		"shutting down": func(s *story) { s.peers[2] = brokerkit.Peer{Epoch: 1, ShuttingDown: true} },
		"not announced": func(s *story) { s.peers[2] = brokerkit.Peer{Epoch: 0} },
	} {
		s := newStory(t)
		a, b := s.node(1, logOf(), 0), s.node(2, logOf(), 0)
		s.elect(0, ids{1}, a, b)
		change(s)
		b.catchUp(a)
		require.Nil(t, a.proposed(), name)
	}
}

func TestARestartedFollowerStartsWithNoCredit(t *testing.T) {
	s := newStory(t)
	a, b := s.node(1, logOf(0, 5), 5), s.node(2, logOf(), 0)
	s.elect(1, ids{1}, a, b)
	b.catchUp(a)
	p, _ := a.Proposal()
	require.Equal(t, brokerkit.ISRMember{ID: 2, Epoch: 1}, p.ISR[1])

	s.peers[2] = brokerkit.Peer{Epoch: 2}
	b = s.node(2, logOf(), 0)
	b.Apply(s.now, s.latest)
	a.decide(brokerkit.ISRIneligible)
	b.fetch(a)
	require.Nil(t, a.proposed())
	b.fetch(a)
	p, _ = a.Proposal()
	require.Equal(t, brokerkit.ISRMember{ID: 2, Epoch: 2}, p.ISR[1])
}

// KIP-501.
func TestHealthyFollowersAreNotEvicted(t *testing.T) {
	for name, live := range map[string]func(a, b *node){
		"on an idle partition": func(a, _ *node) { a.pass(10 * maxLag) },
		"when the first write follows a long silence": func(a, _ *node) {
			a.pass(10 * maxLag)
			a.produce(1)
			a.pass(maxLag / 2)
		},
		"while the leader's disk stalls": func(a, _ *node) {
			a.log.unsynced = 1
			a.produce(1)
			a.pass(10 * maxLag)
		},
		"when the leader wakes from a pause": func(a, b *node) {
			a.produce(1)
			a.now = a.now.Add(10 * maxLag)
			a.Tick(a.now)
			b.catchUp(a)
			a.pass(maxLag)
		},
		"under steady writes, though never level": func(a, b *node) {
			for range 100 {
				a.produce(1)
				a.pass(maxLag / 10)
				b.fetch(a)
			}
		},
	} {
		s := newStory(t)
		a, b := s.node(1, logOf(), 0), s.node(2, logOf(), 0)
		s.elect(0, ids{1, 2}, a, b)
		b.catchUp(a)
		live(a, b)
		require.Nil(t, a.proposed(), name)
	}
}

func TestAFollowerThatFetchesButFallsBehindIsEvicted(t *testing.T) {
	s := newStory(t)
	a, b := s.node(1, logOf(), 0), s.node(2, logOf(), 0)
	s.elect(0, ids{1, 2}, a, b)
	for range 40 {
		a.produce(10)
		a.pass(maxLag / 10)
		b.log.add(0, 1)
		a.hear(2, b.FetchState())
	}
	require.Equal(t, ids{1}, a.proposed())
}

func TestAFollowerJoinsUnderSteadyWritesAndHoldsThemUpOnlyBriefly(t *testing.T) {
	for _, keepsUp := range []bool{true, false} {
		s := newStory(t)
		a, b := s.node(1, logOf(0, 5), 5), s.node(2, logOf(), 0)
		s.elect(1, ids{1}, a, b)
		b.fetch(a)
		a.produce(1)
		b.fetch(a)
		ticket := a.produce(1)
		if keepsUp {
			b.fetch(a)
			require.Equal(t, ids{1, 2}, a.proposed())
		} else {
			a.pass(maxJoinWait)
			requireOutcome(t, ticket, nil)
		}
	}
}

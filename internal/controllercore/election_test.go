package controllercore

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

const (
	intact = brokerkit.ReplicaIntact
	lost   = brokerkit.ReplicaLost
	failed = brokerkit.ReplicaFailed
)

func TestTheFirstLiveMemberOfTheISRLeadsAndNobodyElse(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{3, 1, 2})
	r.kill(3)
	r.start(3)
	r.setISR(t0, 1, 3)
	r.want(t0, "replicas=[3 1 2] isr=[1 3] leader=1 epoch=1")
	r.kill(1)
	r.want(t0, "replicas=[3 1 2] isr=[3] leader=3 epoch=2")
	r.kill(3)
	r.pass(time.Hour)
	r.want(t0, "replicas=[3 1 2] isr=[3] leader=-1 epoch=3")
	require.NotContains(t, r.logged.String(), "unclean")

	r.set("unclean.leader.election.enable", "true")
	r.want(t0, "replicas=[3 1 2] isr=[2] leader=2 epoch=4 unclean")
	require.Contains(t, r.logged.String(), "records that the new leader lacks are lost")
}

func TestAFollowersDeathBeginsNoLeaderEpoch(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2, 3})
	r.kill(2)
	r.want(t0, "replicas=[1 2 3] isr=[1 3] leader=1 epoch=0")
	require.Equal(t, ids{1, 3}, r.liveBrokers())
}

func TestABounceThatWasNeverSeenIsADeathAndABirth(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{2, 3}, ids{3, 2})
	r.create("alone", ids{2})
	former := r.caller(2)
	r.start(2)
	r.want(t0, "replicas=[2 3] isr=[3] leader=3 epoch=1")
	r.want(tp("t", 1), "replicas=[3 2] isr=[3] leader=3 epoch=0")
	r.want(tp("alone", 0), "replicas=[2] isr=[2] leader=2 epoch=1")

	require.ErrorIs(t, r.Shutdown(r.now, former), ErrStaleBroker)
	require.ErrorIs(t, r.Report(r.now, former, nil), ErrStaleBroker)
	require.ErrorIs(t, r.Shutdown(r.now, Caller{2, former.Epoch + 2}), ErrNotController)
	require.Empty(t, r.flush().Writes)
}

// restartAll has a whole cluster lose power, and the given brokers return.
func (r *rig) restartAll(back ...brokerkit.BrokerID) {
	for id := range r.registrations {
		r.expire(id)
	}
	for _, id := range back {
		r.register(id)
	}
	r.failOver(back[0])
}

func TestWhenEveryMemberRestartedTheFurthestLeads(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2, 3})
	r.start(1)
	r.setISR(t0, 2, 1, 3)
	r.restartAll(1, 2, 3)
	r.report(1, t0, intact, 0, 900)
	r.report(3, t0, intact, 1, 100)
	r.want(t0, "replicas=[1 2 3] isr=[1 2 3] leader=-1 epoch=2")
	r.report(2, t0, intact, 1, 90)
	r.want(t0, "replicas=[1 2 3] isr=[3] leader=3 epoch=3")
}

func TestMembersThatReachEquallyFarStayInSync(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{3, 2, 1})
	r.restartAll(1, 2, 3)
	r.report(1, t0, intact, 0, 10)
	r.report(2, t0, intact, 0, 10)
	r.report(3, t0, intact, 0, 9)
	r.want(t0, "replicas=[3 2 1] isr=[2 1] leader=2 epoch=2")
}

func TestTheWaitForReportsIsBounded(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2, 3})
	r.restartAll(2, 3)
	r.pass(sessionTimeout) // until then, broker 1 may only be slow to register
	r.want(t0, "replicas=[1 2 3] isr=[1 2 3] leader=-1 epoch=1")
	r.report(2, t0, intact, 0, 5)
	r.report(3, t0, intact, 0, 7)
	r.pass(sessionTimeout - 1)
	require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader)
	r.pass(1)
	r.want(t0, "replicas=[1 2 3] isr=[3] leader=3 epoch=2")
}

func TestAReportCountsOnlyInItsLeaderEpochAndItsBrokersLife(t *testing.T) {
	r := newRig(t, 2)
	id := r.create("t", ids{1, 2})
	r.restartAll(1, 2)
	r.send(1, brokerkit.ReplicaReport{TopicPartition: t0, TopicID: id, LeaderEpoch: 0, Status: intact, EndOffset: 99})
	r.report(2, t0, intact, 0, 50)
	r.start(2)
	r.report(1, t0, intact, 0, 10)
	require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader)
	r.report(2, t0, intact, 0, 5)
	r.want(t0, "replicas=[1 2] isr=[1] leader=1 epoch=2")
}

func TestAfterAnOutageAbsentBrokersGetOneSessionTimeout(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{2, 3})
	r.expire(2)
	r.register(1)
	r.failOver(1)
	r.NoteContact(r.now, r.caller(3))
	r.pass(sessionTimeout - 1)
	r.want(t0, "replicas=[2 3] isr=[2 3] leader=2 epoch=0")
	r.pass(1)
	r.want(t0, "replicas=[2 3] isr=[3] leader=3 epoch=1")
}

func TestABrokerSeenAliveSinceTheOutageGetsNoGrace(t *testing.T) {
	r := newRig(t, 3)
	r.restartAll(1, 2, 3)
	r.create("t", ids{2, 3})
	r.kill(2)
	r.want(t0, "replicas=[2 3] isr=[3] leader=3 epoch=1")
}

func TestAControllerWhoseSessionLastedGivesNoGrace(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2, 3})
	r.expire(1)
	r.failOver(3)
	r.want(t0, "replicas=[1 2 3] isr=[2 3] leader=2 epoch=1")
}

func TestALingeringRegistrationInheritsNothingUntilHeardFrom(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1, 2})
	r.register(1)
	r.failOver(1)
	r.want(t0, "replicas=[1 2] isr=[1 2] leader=-1 epoch=1")
	r.NoteContact(r.now, r.caller(2))
	r.flush()
	r.want(t0, "replicas=[1 2] isr=[2] leader=2 epoch=2")
}

func TestARegistrationThatOutlastsTheGraceOustsNoLiveReplica(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{3, 1, 2})
	r.register(1)
	r.register(2)
	r.failOver(1)
	r.pass(2 * sessionTimeout)
	r.want(t0, "replicas=[3 1 2] isr=[3 1 2] leader=3 epoch=0")
	r.kill(3)
	r.loseDisk(3)
	r.start(3)
	r.report(3, t0, intact, -1, 0)
	r.report(1, t0, intact, 0, 10)
	r.report(2, t0, intact, 0, 10)
	r.want(t0, "replicas=[3 1 2] isr=[1 2] leader=1 epoch=2")
}

// The first controller dies after each number of its writes in turn.
func TestALingeringRegistrationOustsNoLiveReplicaUnderTheNextController(t *testing.T) {
	for stored, all := 0, 0; stored <= all; stored++ {
		r := newRig(t, 3)
		r.create("t", ids{3, 1, 2})
		r.register(1)
		r.register(2)
		r.cfg.Epoch++
		first, err := Load(r.cfg, r.now, r.store.loadable())
		require.NoError(t, err)
		writes := slices.Concat(first.Flush().Writes...)
		for _, w := range writes[:stored] {
			r.store.write(w)
		}
		all = len(writes)

		r.failOver(2)
		r.want(t0, "replicas=[3 1 2] isr=[3 1 2] leader=3 epoch=0")
		r.failOver(1)
		r.pass(2 * sessionTimeout)
		r.kill(3)
		r.loseDisk(3)
		r.start(3)
		r.report(3, t0, intact, -1, 0)
		r.report(1, t0, intact, 0, 10)
		r.report(2, t0, intact, 0, 10)
		r.want(t0, "replicas=[3 1 2] isr=[1 2] leader=1 epoch=2")
	}
}

func TestABrokerThatHasSpokenSinceTheOutageIsTrustedByTheNextController(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{2, 3})
	r.register(1)
	r.failOver(1)
	r.NoteContact(r.now, r.caller(3))
	r.flush()
	r.expire(2)
	r.failOver(1)
	r.want(t0, "replicas=[2 3] isr=[3] leader=3 epoch=1")
}

func TestANewDirectoryForfeitsEvenTheLastPlaceInTheISR(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{2, 3})
	r.setISR(t0, 2)
	r.loseDisk(2)
	r.start(2)
	r.report(2, t0, intact, -1, 0)
	r.report(3, t0, intact, 0, 40)
	r.pass(time.Hour)
	r.want(t0, "replicas=[2 3] isr=[] leader=-1 epoch=1")
	require.NoError(t, r.elect(t0, true))
	r.want(t0, "replicas=[2 3] isr=[3] leader=3 epoch=2 unclean")
}

func TestALostOrFailedLogLeavesTheISR(t *testing.T) {
	for _, status := range []brokerkit.ReplicaStatus{lost, failed} {
		r := newRig(t, 3)
		r.create("t", ids{1, 2, 3})
		r.report(3, t0, status, -1, 0)
		r.want(t0, "replicas=[1 2 3] isr=[1 2] leader=1 epoch=0")
		r.report(1, t0, status, -1, 0)
		r.want(t0, "replicas=[1 2 3] isr=[2] leader=2 epoch=1")
		r.report(2, t0, status, -1, 0)
		r.failOver(3)
		r.pass(time.Hour)
		r.want(t0, "replicas=[1 2 3] isr=[2] leader=-1 epoch=2")

		r.start(2) // it may have been mended
		r.report(1, t0, status, -1, 0)
		r.report(3, t0, status, -1, 0)
		r.report(2, t0, intact, 0, 10)
		r.want(t0, "replicas=[1 2 3] isr=[2] leader=2 epoch=3")
	}
}

func TestAnUncleanElectionNeedsAWorkingDisk(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{2, 3})
	require.ErrorIs(t, r.elect(t0, true), ErrElectionNotNeeded)
	r.report(3, t0, failed, -1, 0)
	r.kill(2)
	require.ErrorIs(t, r.elect(t0, true), ErrNoEligibleLeader)
	require.ErrorIs(t, r.elect(tp("t", 1), true), ErrUnknownTopic)
}

func TestPreferredLeadersAreElectedOnRequest(t *testing.T) {
	r := newRig(t, 3, "auto.leader.rebalance.enable=false")
	r.create("t", ids{2, 3}, ids{3, 2})
	require.ErrorIs(t, r.elect(t0, false), ErrElectionNotNeeded)
	r.start(2)
	require.ErrorIs(t, r.elect(t0, false), ErrPreferredUnavailable)
	r.setISR(t0, 3, 2)
	r.pass(time.Hour)
	require.Equal(t, []ElectionResult{{TopicPartition: t0}}, r.ElectLeaders(r.now, false, nil))
	r.flush()
	r.want(t0, "replicas=[2 3] isr=[2 3] leader=2 epoch=2")
}

func TestPreferredLeadersAreElectedByTheClock(t *testing.T) {
	r := newRig(t, 3, "leader.imbalance.check.interval.seconds=60")
	r.create("t", ids{3, 2})
	require.NoError(t, r.move(t0, 2, 3))
	r.pass(30 * time.Second)
	r.want(t0, "replicas=[2 3] isr=[3 2] leader=3 epoch=0")
	r.pass(30 * time.Second)
	r.want(t0, "replicas=[2 3] isr=[2 3] leader=2 epoch=1")
}

func TestShutdownGivesUpAllThatAnotherCanKeepUp(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{2, 3}, ids{3, 2})
	r.create("alone", ids{2})
	for range 2 {
		require.NoError(t, r.Shutdown(r.now, r.caller(2)))
		r.flush()
		r.want(t0, "replicas=[2 3] isr=[3] leader=3 epoch=1")
		r.want(tp("t", 1), "replicas=[3 2] isr=[3] leader=3 epoch=0")
		r.want(tp("alone", 0), "replicas=[2] isr=[2] leader=2 epoch=0")
	}
	r.failOver(3)
	r.create("later", ids{2, 1})
	r.want(tp("later", 0), "replicas=[2 1] isr=[1] leader=1 epoch=0")
}

func TestABrokerThatDiesWithTheControllerThatAdmittedItLeadsNothing(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{2})
	r.kill(2)
	r.observe(r.register(2))
	r.store.write(r.Flush().Writes[0][0]) // the partition, but not the broker's record
	r.expire(2)
	r.failOver(3)
	r.want(t0, "replicas=[2] isr=[2] leader=-1 epoch=3")
}

func TestAnUncleanElectionChoosesWhatLosesLeast(t *testing.T) {
	for name, tc := range map[string]struct {
		second, third int64 // how far they reach
		thirdIs       brokerkit.ReplicaStatus
		leader        brokerkit.BrokerID
	}{
		"an intact log that has all that was committed": {40, 100, intact, 3},
		"the damaged log before one that is behind":     {40, 99, intact, 1},
		"never a lost log from outside the ISR":         {100, 200, lost, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 3, "unclean.leader.election.enable=true")
			r.create("t", ids{1, 2, 3})
			r.setISR(t0, 1)
			r.report(1, t0, lost, -1, 100)
			r.report(2, t0, intact, 0, tc.second)
			r.report(3, t0, tc.thirdIs, 0, tc.third)
			require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader, "one has yet to report in this epoch")
			r.report(1, t0, lost, -1, 100)
			require.Equal(t, tc.leader, r.state(t0).Leader)
		})
	}
}

func TestAnUncleanElectionWaitsForReportsOnlySoLong(t *testing.T) {
	r := newRig(t, 3, "unclean.leader.election.enable=true")
	r.create("t", ids{1, 2, 3})
	r.setISR(t0, 1)
	r.kill(1)
	r.report(3, t0, intact, 0, 5)
	r.pass(sessionTimeout - 1)
	require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader)
	r.pass(1)
	r.want(t0, "replicas=[1 2 3] isr=[3] leader=3 epoch=2 unclean")
}

func TestAnUncleanElectionKeepsItsMarkThroughAnotherInTheSameRound(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1, 2})
	r.setISR(t0, 1)
	r.kill(1)
	r.ElectLeaders(r.now, true, nil)
	r.start(2)
	r.want(t0, "replicas=[1 2] isr=[2] leader=2 epoch=3 unclean")
	r.start(2)
	r.want(t0, "replicas=[1 2] isr=[2] leader=2 epoch=4")
}

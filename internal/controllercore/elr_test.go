package controllercore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

// newELRRig has topic t on brokers 2, 3 and 4, which need two in sync. Broker 1 is the controller.
func newELRRig(t *testing.T, settings ...string) *rig {
	r := newRig(t, 5, append(settings, "auto.leader.rebalance.enable=false")...)
	r.minISR = 2
	for id := range brokerkit.BrokerID(4) {
		r.start(id + 2)
	}
	r.create("t", ids{2, 3, 4})
	return r
}

// shortRig is one in which broker 4 left the ISR, and then broker 3.
func shortRig(t *testing.T, settings ...string) *rig {
	r := newELRRig(t, settings...)
	r.kill(4)
	r.want(t0, "replicas=[2 3 4] isr=[2 3] leader=2 epoch=0")
	r.kill(3)
	r.want(t0, "replicas=[2 3 4] isr=[2] leader=2 epoch=0 elr=[3]")
	return r
}

func (r *rig) alter(id brokerkit.BrokerID, edit func(*Registration)) {
	life := r.registrations[id]
	edit(&life)
	r.registrations[id] = life
}

func (r *rig) startClean(id brokerkit.BrokerID) {
	r.alter(id, func(life *Registration) { life.CleanEpoch = life.Epoch })
	r.start(id)
}

func end(epoch int32, offset int64) brokerkit.EpochEnd {
	return brokerkit.EpochEnd{Epoch: epoch, EndOffset: offset}
}

var nothing = end(-1, 0)

// reportLog reports an intact log of t-0 that has the given epochs, newest first.
func (r *rig) reportLog(from brokerkit.BrokerID, committed brokerkit.EpochEnd, epochs ...brokerkit.EpochEnd) {
	r.t.Helper()
	r.reportLogFrom(from, 0, committed, epochs...)
}

// reportLogFrom is reportLog for a log that retention has cut at start.
func (r *rig) reportLogFrom(from brokerkit.BrokerID, start int64, committed brokerkit.EpochEnd, epochs ...brokerkit.EpochEnd) {
	r.t.Helper()
	s, last := r.state(t0), append(epochs, end(-1, start))[0]
	r.send(from, brokerkit.ReplicaReport{
		TopicPartition: t0, TopicID: s.TopicID, LeaderEpoch: s.LeaderEpoch, Status: intact, LastEpoch: last.Epoch, EndOffset: last.EndOffset,
		Summary: &brokerkit.LogSummary{StartOffset: start, Committed: committed, Epochs: epochs},
	})
}

func TestAnEligibleReplicaLeadsOnceTheISRHasHadItsTime(t *testing.T) {
	r := shortRig(t)
	r.kill(2)
	r.start(4)
	r.reportLog(4, end(0, 5), end(0, 5))
	r.pass(time.Hour)
	r.want(t0, "replicas=[2 3 4] isr=[2] leader=-1 epoch=1 elr=[3]")
	r.startClean(3)
	r.reportLog(3, end(0, 9), end(0, 9))
	r.pass(sessionTimeout - 1)
	require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader)
	r.pass(1)
	r.want(t0, "replicas=[2 3 4] isr=[3] leader=3 epoch=2 elr=[2]")
	r.setISR(t0, 3, 4)
	r.want(t0, "replicas=[2 3 4] isr=[3 4] leader=3 epoch=2")
}

func TestWhatForfeitsEligibility(t *testing.T) {
	for name, event := range map[string]func(*rig){
		"a new directory":    func(r *rig) { r.loseDisk(3); r.start(3) },
		"an older directory": func(r *rig) { r.alter(3, func(life *Registration) { life.RecordedEpoch-- }); r.start(3) },
		"a lost log":         func(r *rig) { r.start(3); r.report(3, t0, lost, -1, 0) },
		"an earlier release": func(r *rig) {
			r.minISR = 0
			r.alter(3, func(life *Registration) { life.MinISR, life.Continuity = 0, Continuity{} })
			r.start(3)
		},
		"a topic that needs fewer": func(r *rig) { r.set("min.insync.replicas", "1"); r.set("min.insync.replicas", "2") },
		"a leader that needs fewer": func(r *rig) {
			change := SettingsChange{ForBroker: true, Broker: 2, Edits: []Edit{{EditSet, "min.insync.replicas", "1"}}}
			require.NoError(r.t, r.AlterSettings(r.now, []SettingsChange{change}, false)[0])
			r.flush()
		},
		"a term of an earlier release": func(r *rig) { r.cfg.ELRSince = r.cfg.Epoch + 1; r.failOver(1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := shortRig(t)
			r.failOver(1)
			before := r.state(t0)
			require.Equal(t, []brokerkit.BrokerID{3}, before.ELR)
			event(r)
			r.want(t0, "replicas=[2 3 4] isr=[2] leader=2 epoch=0")
			require.Greater(t, r.state(t0).PartitionEpoch, before.PartitionEpoch, "or the leader would not hear")
		})
	}
}

func TestRaisingMinISRMakesNobodyEligible(t *testing.T) {
	r := newELRRig(t)
	r.kill(4)
	r.set("min.insync.replicas", "3")
	r.want(t0, "replicas=[2 3 4] isr=[2 3] leader=2 epoch=0")
}

func TestAReassignmentTakesEligibilityFromTheReplicasItRemoves(t *testing.T) {
	r := shortRig(t)
	require.NoError(t, r.move(t0, 2, 4))
	r.want(t0, "replicas=[2 4] isr=[2] leader=2 epoch=1")
}

func TestOnlyAnUnbrokenRunOfTermsKeepsTheELR(t *testing.T) {
	since, value := ExtendELRTerms(nil, 4)
	require.EqualValues(t, 4, since)
	since, value = ExtendELRTerms(value, 5)
	require.EqualValues(t, 4, since)
	since, _ = ExtendELRTerms(value, 7)
	require.EqualValues(t, 7, since)
}

func TestUnderALazyPolicyAnEligibleReplicaThatCrashedDoesNotLeadAlone(t *testing.T) {
	r := shortRig(t, "log.flush.interval.ms=1000")
	r.kill(2)
	r.start(3)
	r.reportLog(3, end(0, 5), end(0, 5))
	r.pass(time.Hour)
	require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader)
	r.start(2)
	r.reportLog(2, end(0, 9), end(0, 9))
	r.want(t0, "replicas=[2 3 4] isr=[2] leader=2 epoch=2")
}

func TestWhoWinsAgainstTheLastMemberOfTheISR(t *testing.T) {
	member := []brokerkit.EpochEnd{end(0, 10)}
	for name, tc := range map[string]struct {
		committed brokerkit.EpochEnd
		epochs    []brokerkit.EpochEnd
		leader    brokerkit.BrokerID
	}{
		"not a log that is behind":            {end(0, 5), []brokerkit.EpochEnd{end(0, 5)}, 2},
		"not a later epoch that is unproven":  {end(0, 5), []brokerkit.EpochEnd{end(1, 20), end(0, 5)}, 2},
		"a later epoch that is committed":     {end(1, 6), []brokerkit.EpochEnd{end(1, 20), end(0, 5)}, 3},
		"a log that has all of it, and more":  {nothing, []brokerkit.EpochEnd{end(1, 20), end(0, 10)}, 3},
		"a log that goes on in its own epoch": {nothing, []brokerkit.EpochEnd{end(0, 11)}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			r := newELRRig(t)
			r.set("min.insync.replicas", "1")
			r.start(2)
			r.setISR(t0, 3, 2)
			r.kill(4)
			r.start(3)
			r.start(2)
			r.reportLog(2, nothing, member...)
			require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader, "broker 3 is up, though not eligible")
			r.reportLog(3, tc.committed, tc.epochs...)
			require.Equal(t, tc.leader, r.state(t0).Leader)
		})
	}
}

func TestWhoWinsAgainstAMemberWhoseLogRetentionHasEmptied(t *testing.T) {
	const lastLed = 5
	for name, tc := range map[string]struct {
		start                     int64
		last, committed, byOthers brokerkit.EpochEnd
		leader                    brokerkit.BrokerID
	}{
		"a log that starts where the member's ends":   {62, end(1, 63), end(-1, 62), nothing, 3},
		"a log that is committed to the member's end": {53, end(1, 63), end(1, 62), nothing, 3},
		"a log that another knows to be so":           {53, end(1, 63), end(-1, 53), end(1, 62), 3},
		"a log of the last leader's epoch":            {53, end(lastLed, 63), end(-1, 53), nothing, 3},
		"not one that has nothing more":               {53, end(lastLed, 62), end(lastLed, 62), nothing, 2},
		"not one that may be a deposed leader's":      {53, end(lastLed-1, 63), end(lastLed-1, 61), nothing, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := newELRRig(t, "log.flush.interval.ms=1000")
			r.set("min.insync.replicas", "1")
			r.setISR(t0, 2)
			r.topics["t"].partitions[0].LeaderEpoch = lastLed
			r.start(2)
			r.want(t0, "replicas=[2 3 4] isr=[2] leader=-1 epoch=6")
			r.reportLogFrom(2, 62, end(-1, 62))
			r.reportLogFrom(3, tc.start, tc.committed, tc.last)
			if tc.byOthers == nothing {
				r.reportLog(4, nothing)
			} else {
				r.reportLog(4, tc.byOthers, tc.byOthers)
			}
			require.Equal(t, tc.leader, r.state(t0).Leader)
			require.Equal(t, r.state(t0).LeaderEpoch, r.state(t0).UnverifiedEpoch, "followers must save what they truncate")
		})
	}
}

func TestALogWithMoreEpochsThanItsReportListsWinsIfItMatchesTheLastLeaders(t *testing.T) {
	for lastLed, leader := range map[int32]brokerkit.BrokerID{20: 3, 21: 2} {
		r := newELRRig(t, "log.flush.interval.ms=1000")
		r.set("min.insync.replicas", "1")
		r.setISR(t0, 2)
		r.kill(4)
		r.topics["t"].partitions[0].LeaderEpoch = lastLed
		r.start(2)
		var epochs []brokerkit.EpochEnd
		for i := range int32(brokerkit.SummaryEpochs) {
			epochs = append(epochs, end(20-i, int64(100-i)))
		}
		r.reportLog(2, nothing, end(0, 10))
		r.reportLog(3, nothing, epochs...)
		require.Equal(t, leader, r.state(t0).Leader)
	}
}

func TestALogThatLacksWhatADamagedMemberCommittedWaitsForAPerson(t *testing.T) {
	r := shortRig(t)
	r.start(3)
	r.report(2, t0, lost, -1, 50)
	r.report(2, t0, lost, -1, 50)
	r.reportLog(3, end(0, 10), end(0, 10))
	r.pass(time.Hour)
	require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader)
	require.NoError(t, r.elect(t0, true))
	r.want(t0, "replicas=[2 3 4] isr=[2] leader=2 epoch=2 unclean")
}

func TestWhatAProvisionalLeaderWroteDoesNotOutweighAnEligibleReplica(t *testing.T) {
	r := shortRig(t)
	r.start(2)
	r.reportLog(2, end(0, 10), end(0, 10))
	r.pass(sessionTimeout)
	r.want(t0, "replicas=[2 3 4] isr=[2] leader=2 epoch=2 elr=[3]")
	require.Equal(t, []brokerkit.BrokerID{3, 4}, r.state(t0).Uncompared)

	r.start(3)
	r.report(3, t0, brokerkit.ReplicaAhead, 0, 50)
	r.failOver(1)
	r.reportLog(2, end(0, 10), end(2, 70), end(0, 10))
	r.reportLog(3, nothing, end(0, 50))
	r.want(t0, "replicas=[2 3 4] isr=[3] leader=3 epoch=4")
}

func TestADistrustedPartitionIsElectedFromItsLogsByAnyController(t *testing.T) {
	r := shortRig(t)
	r.start(3)
	r.start(4)
	r.markDistrusted(r.now, r.topics["t"].partitions[0], 100)
	r.flush()
	r.want(t0, "replicas=[2 3 4] isr=[2] leader=-1 epoch=100")
	require.EqualValues(t, 100, r.state(t0).PartitionEpoch)
	r.failOver(1)
	r.reportLog(2, nothing, end(7, 10))
	r.pass(time.Hour)
	require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader, "the other two may have committed more")
	r.reportLog(4, nothing, end(150, 20), end(7, 9))
	r.want(t0, "replicas=[2 3 4] isr=[4] leader=4 epoch=151")
}

func TestAReplicaWithALaterEpochThanTheStoresHasItsPartitionDistrusted(t *testing.T) {
	r := newELRRig(t)
	r.report(3, t0, brokerkit.ReplicaAhead, 6, 10)
	r.want(t0, "replicas=[2 3 4] isr=[2 3 4] leader=-1 epoch=7")
	r.reportLog(2, nothing, end(0, 1))
	r.reportLog(3, nothing, end(6, 10))
	r.reportLog(4, nothing, end(9, 12), end(6, 10))
	r.want(t0, "replicas=[2 3 4] isr=[4] leader=4 epoch=10")
}

func TestRetentionDoesNotMakeAnEarlierHistoryPassForALaterOne(t *testing.T) {
	r := shortRig(t)
	r.start(2)
	r.reportLog(2, nothing)
	r.pass(sessionTimeout)
	r.start(4)
	r.setISR(t0, 2, 4)
	r.start(3)
	r.report(3, t0, brokerkit.ReplicaAhead, 0, 72)
	r.reportLog(2, end(2, 20), end(2, 20))
	r.reportLog(4, end(2, 20), end(2, 20))
	s := r.state(t0)
	r.send(3, brokerkit.ReplicaReport{
		TopicPartition: t0, TopicID: s.TopicID, LeaderEpoch: s.LeaderEpoch, Status: intact, EndOffset: 72,
		Summary: &brokerkit.LogSummary{StartOffset: 69, Committed: end(0, 70), Epochs: []brokerkit.EpochEnd{end(0, 72)}},
	})
	r.want(t0, "replicas=[2 3 4] isr=[2 4] leader=2 epoch=4")
}

func TestADistrustedPartitionDoesNotPassOverFailedDisks(t *testing.T) {
	r := newELRRig(t)
	r.markDistrusted(r.now, r.topics["t"].partitions[0], 100)
	r.flush()
	r.report(3, t0, failed, -1, 0)
	r.report(4, t0, failed, -1, 0)
	r.reportLog(2, nothing, end(0, 10))
	r.pass(time.Hour)
	require.Equal(t, brokerkit.NoBroker, r.state(t0).Leader)
}

func TestACopyFromBeforeAnUncleanElectionEndsTheEligibilityOfShorterLogs(t *testing.T) {
	for uncleanEpoch, want := range map[int32]ids{0: {3}, 1: nil} {
		r := shortRig(t)
		r.topics["t"].partitions[0].UncleanEpoch = uncleanEpoch
		r.startClean(3)
		r.start(2)
		r.reportLog(3, end(0, 5), end(0, 5))
		r.reportLog(2, end(0, 0), end(0, 9))
		require.EqualValues(t, 2, r.state(t0).Leader)
		require.ElementsMatch(t, want, r.state(t0).ELR)
	}
}

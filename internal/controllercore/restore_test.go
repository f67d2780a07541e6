package controllercore

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func (r *rig) version() string { return r.stream.Image().storeVersion().String() }

// putBack begins a term on a copy of an older store.
func (r *rig) putBack(backup store, epoch int32) {
	r.t.Helper()
	r.store = maps.Clone(backup)
	r.cfg.Epoch = epoch
	r.cfg.TermID++
	r.failOver(1)
}

// reveal shows the controller a version, and reports whether its term ended over that.
func (r *rig) reveal(version string) bool {
	r.t.Helper()
	r.CheckStoreVersion(r.caller(1), version)
	if !r.flush().EndsTerm {
		return false
	}
	r.cfg.Epoch = NextControllerEpoch(r.store[ControllerEpochKey], r.store[TermKey]) - 1
	return true
}

func (r *rig) listLogs(id brokerkit.BrokerID, logs ...brokerkit.LogID) {
	r.t.Helper()
	require.NoError(r.t, r.ReportUnassigned(r.now, r.caller(id), logs))
	r.flush()
}

// restoredRig has a topic "t", and has just noticed that its store is restored.
func restoredRig(t *testing.T, brokers int, settings ...string) *rig {
	r := newRig(t, brokers, settings...)
	r.create("t", ids{1, 2})
	r.store[RestoredKey] = EncodeRecovered()
	r.failOver(1)
	return r
}

func logOf(name string, partition int32, id byte) brokerkit.LogID {
	return brokerkit.LogID{TopicPartition: tp(name, partition), TopicID: brokerkit.TopicID{id}}
}

func TestOnlyAVersionThatTheStoreLacksRevealsARestore(t *testing.T) {
	r := newRig(t, 3)
	early := r.version()
	r.create("t", ids{1, 2})
	kept, backup, epoch := r.version(), maps.Clone(r.store), r.cfg.Epoch
	r.set("retention.ms", "-1")
	sameTerm := r.version()
	r.failOver(2)
	laterTerm := r.version()

	for version, lost := range map[string]bool{"": false, "garbled": false, early: false, kept: false, sameTerm: true, laterTerm: true} {
		r.putBack(backup, epoch)
		require.Equal(t, lost, r.reveal(version), version)
		r.putBack(backup, epoch)
		for range 3 { // so that the store has counted past the lost version
			r.create(brokerkit.NewTopicID().String(), ids{1})
			r.failOver(1)
		}
		require.Equal(t, lost, r.reveal(version), version)
	}
}

func TestEachRestoreMovesEveryEpochAndProducerIDPastTheLostOnes(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2})
	backup, epoch := maps.Clone(r.store), r.cfg.Epoch
	for range 3 {
		r.kill(1)
		r.start(1)
		r.failOver(1)
		lostID := r.AllocateProducerIDs(r.now, 1)
		r.flush()
		lost, lostEpoch, version := r.topics["t"].partitions[0].state(), r.cfg.Epoch, r.version()

		r.now = r.now.Add(-time.Hour) // the clock is set back too
		r.putBack(backup, epoch)
		require.True(t, r.reveal(version))
		r.failOver(1)
		now := r.topics["t"].partitions[0].state()
		require.Greater(t, r.cfg.Epoch, lostEpoch)
		require.Equal(t, brokerkit.NoBroker, now.Leader)
		require.Greater(t, min(now.LeaderEpoch, now.PartitionEpoch), max(lost.LeaderEpoch, lost.PartitionEpoch))
		require.False(t, r.reveal(version), "the other brokers have seen the same")
		r.failOver(2)
		require.GreaterOrEqual(t, r.AllocateProducerIDs(r.now, 1), lostID+ProducerIDBlock)
	}
}

func TestARestoreIsHandledWhereverAControllerDies(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2}, ids{2, 3})
	r.create("gone", ids{1, 2})
	r.delete("gone")
	r.store[RestoredKey] = EncodeRecovered()
	first, err := Load(r.cfg, r.now, r.store.loadable())
	require.NoError(t, err)
	stored := maps.Clone(r.store)
	for _, group := range first.Flush().Writes {
		for _, w := range group {
			stored.write(w)
		}
		r.putBack(stored, r.cfg.Epoch)
		for p := range r.allPartitions {
			require.True(t, p.Distrusted && p.LeaderEpoch >= partitionEpochMargin)
		}
		require.True(t, r.stream.Image().Restored)
		require.Empty(t, r.stream.Image().Removals[1])

		r.ConfirmRestore(r.now)
		r.flush()
		require.False(t, r.stream.Image().Restored)
		require.Len(t, r.stream.Image().Removals[1], 1)
	}
}

func TestElectionsAndCreationsWaitABoundedTimeForTheListsOfLogs(t *testing.T) {
	r := restoredRig(t, 3)
	r.listLogs(1)
	r.listLogs(2)
	require.ErrorIs(t, r.AwaitLogLists(r.now), ErrNotController)
	require.NoError(t, r.AwaitLogLists(r.now.Add(sessionTimeout)))
	r.listLogs(3)
	require.NoError(t, r.AwaitLogLists(r.now))
}

func TestAnAdoptedTopicWaitsForBrokersThatMayHaveItsLogs(t *testing.T) {
	r := restoredRig(t, 4, "default.replication.factor=2")
	r.listLogs(1, logOf("u", 0, 7), logOf("u", 2, 7))
	r.listLogs(2, logOf("u", 0, 7))
	r.listLogs(3)
	result := r.AdoptTopics(r.now, []TopicRef{{Name: "u"}})[0]
	require.NoError(t, result.Err)
	r.flush()
	var replicas []ids
	for _, p := range r.topics["u"].partitions {
		replicas = append(replicas, p.Replicas)
		require.True(t, p.Distrusted)
	}
	require.Equal(t, []ids{{1, 2}, {4, 2}, {1, 4}}, replicas)
}

func TestAdoptionNeverGuessesBetweenTopicsOfOneName(t *testing.T) {
	r := restoredRig(t, 3)
	r.listLogs(1, logOf("u", 0, 7))
	r.listLogs(2, logOf("u", 0, 8))
	r.listLogs(3, logOf("../u", 0, 9), logOf("v", -1, 9), logOf("v", MaxPartitionsPerTopic, 9), logOf("v", 0, 0))
	require.Len(t, r.RestoreStatus().Unassigned, 2)
	require.ErrorContains(t, r.AdoptTopics(r.now, []TopicRef{{Name: "u"}})[0].Err, "give the id of one")
	require.NoError(t, r.AdoptTopics(r.now, []TopicRef{{ID: brokerkit.TopicID{8}}})[0].Err)
	r.flush()
	require.Equal(t, brokerkit.TopicID{8}, r.topics["u"].ID)

	// One that was taken back, and is only waiting for its election, gives way to no other.
	require.ErrorIs(t, r.AdoptTopics(r.now, []TopicRef{{Name: "u"}})[0].Err, ErrTopicExists)
	require.Equal(t, brokerkit.TopicID{8}, r.topics["u"].ID)
}

// Its end would delete the logs that it leaves, which may be where the partition was moved back to.
func TestARestoreEndsAMoveThatWasAskedForByHand(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2})
	r.byHand(ReassignKey, `{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[3,2]}]}`)
	require.EqualValues(t, ids{1}, r.state(t0).Removing)

	r.store[RestoredKey] = EncodeRecovered()
	first, err := Load(r.cfg, r.now, r.store.loadable())
	require.NoError(t, err)
	stored := maps.Clone(r.store)
	for _, group := range first.Flush().Writes {
		for _, w := range group {
			stored.write(w)
		}
		r.putBack(stored, r.cfg.Epoch)
		require.ElementsMatch(t, ids{1, 2, 3}, r.state(t0).Replicas)
		require.Empty(t, r.state(t0).Removing)
		require.NotContains(t, r.store, ReassignKey)
	}
}

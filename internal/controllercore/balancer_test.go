package controllercore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/rebalance"
)

func newBalanceRig(t *testing.T, n int, settings ...string) *rig {
	r := newRig(t, n, append([]string{"offsets.topic.replication.factor=1"}, settings...)...)
	r.cfg.Format = BalanceFormat
	r.failOver(1)
	return r
}

// runJob does the driver's part, with every log of the given size and a store that has no voters.
func (r *rig) runJob(bytes int64) {
	switch job := r.TakeBalanceJob(); {
	case job == nil:
	case job.Cluster == nil:
		r.FinishVoteRemoval(r.now, nil)
	default:
		for i := range job.Cluster.Partitions {
			job.Cluster.Partitions[i].Bytes = bytes
		}
		r.FinishPlan(r.now, rebalance.Plan(*job.Cluster), nil)
	}
}

// startMoves lets the balancer work for a while, in which nothing is copied.
func (r *rig) startMoves(bytes int64) {
	r.t.Helper()
	for range 3 {
		r.pass(blockedInterval)
		r.runJob(bytes)
		r.flush()
	}
}

// settle lets the balancer work until it can do no more, with new replicas that catch up.
func (r *rig) settle() {
	r.t.Helper()
	for range 4 {
		r.startMoves(0)
		for p := range r.allPartitions {
			if copied := p.copying().where(r.hasRoom); len(copied) > 0 {
				r.setISR(p.name(), p.ISR.with(copied...)...)
			}
		}
	}
}

func (r *rig) retire(id brokerkit.BrokerID, acceptLoss bool) {
	r.t.Helper()
	require.NoError(r.t, r.RetireBroker(r.now, id, acceptLoss, 0))
	r.flush()
}

func (r *rig) brokerStatus(id brokerkit.BrokerID) BrokerStatus {
	return r.BalanceStatus(r.now).Brokers[id-1]
}

func TestARetiredIdIsNeverGivenAReplica(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.create("t", ids{2, 3})
	r.kill(3)
	r.retire(3, false)
	r.settle()
	r.want(t0, "replicas=[2 1] isr=[2 1] leader=2 epoch=1")
	require.Equal(t, []brokerkit.BrokerID{3}, r.stream.Image().Retired)
	require.Empty(t, r.removalsOf(3))
	require.NotContains(t, r.store, balanceKey)

	r.loseDisk(3)
	r.start(3)
	r.failOver(2)
	r.kill(1)
	create := func(spec TopicSpec) error { return r.CreateTopics(r.now, "", []TopicSpec{spec}, false)[0].Err }
	require.ErrorIs(t, create(TopicSpec{Name: "u", ReplicationFactor: 3}), ErrInvalidReplicationFactor)
	require.ErrorContains(t, create(TopicSpec{Name: "u", Assignment: [][]brokerkit.BrokerID{{2, 3}}}), "broker 3, which is retired")
	require.ErrorIs(t, r.move(t0, 2, 3), ErrInvalidAssignment)
	require.NoError(t, create(TopicSpec{Name: "u", Partitions: 4, ReplicationFactor: 2}))
	require.NoError(t, r.CreatePartitions(r.now, "", []PartitionsSpec{{Topic: "t", Count: 4}}, false)[0].Err)
	r.byHand(ReassignKey, `{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[3]}]}`)
	stale := brokerkit.LogID{TopicPartition: t0, TopicID: r.state(t0).TopicID}
	require.NoError(t, r.ReportUnassigned(r.now, r.caller(3), []brokerkit.LogID{stale}))
	require.NoError(t, r.AdoptTopics(r.now, []TopicRef{{Name: "t"}})[0].Err)
	require.NoError(t, r.Rebalance(r.now, 0))
	r.settle()
	require.Equal(t, BrokerStatus{ID: 3, Addr: "b3:9092", Up: true, Retired: true}, r.brokerStatus(3))
	require.ErrorContains(t, r.CancelRetirement(r.now, 3), "for good")
}

func TestABrokerThatIsLongGoneIsTheLastToMakeUpTheNumber(t *testing.T) {
	r := newBalanceRig(t, 4)
	r.kill(2)
	r.pass(time.Hour)
	r.kill(4)
	r.failOver(1)
	require.NoError(t, r.CreateTopics(r.now, "", []TopicSpec{{Name: "t", ReplicationFactor: 3}}, false)[0].Err)
	r.flush()
	require.ElementsMatch(t, ids{1, 3, 4}, r.state(t0).Replicas)
}

func TestARetirementIsRefusedIfTooFewBrokersWouldRemain(t *testing.T) {
	r := newBalanceRig(t, 4, "default.replication.factor=3")
	require.ErrorContains(t, r.RetireBroker(r.now, 9, false, 0), "never registered")
	r.create("t", ids{1, 2, 3, 4})
	require.ErrorContains(t, r.RetireBroker(r.now, 2, false, 0), "t-0 has 4 replicas, and only brokers [1 3 4] would remain")
	r.delete("t")
	r.create("t", ids{1, 2, 3})
	r.kill(4)
	require.ErrorContains(t, r.RetireBroker(r.now, 2, false, 0), "[4], are down or full")
	r.delete("t")
	r.retire(4, false)
	err := r.RetireBroker(r.now, 2, false, 0)
	require.ErrorIs(t, err, ErrInvalidReplicationFactor)
	require.ErrorContains(t, err, "default.replication.factor")
	require.ErrorContains(t, newBalanceRig(t, 1).RetireBroker(r.now, 1, false, 0), "the last one")
	require.ErrorIs(t, newRig(t, 3).RetireBroker(r.now, 1, false, 0), ErrNeedsFormat)
}

func TestARetirementWaitsForTheOnlyEligibleReplica(t *testing.T) {
	r := newBalanceRig(t, 4)
	r.create("t", ids{2, 3})
	r.kill(3)
	r.kill(2)
	r.start(3)
	r.report(3, t0, intact, 0, 5)
	r.retire(2, false)
	r.settle()
	r.want(t0, "replicas=[2 3] isr=[2] leader=-1 epoch=1")
	require.Contains(t, r.brokerStatus(2).Blocked, "no other broker has all its records")

	r.retire(2, true)
	r.settle()
	require.Contains(t, r.logged.String(), `are lost" partition=t-0 leader=3`, "the replica that has some records")
	require.True(t, r.brokerStatus(2).Retired)
}

func TestAcceptingLossStillWaitsForAnotherBrokerThatHasEverything(t *testing.T) {
	r := newBalanceRig(t, 5)
	r.minISR = 2
	for _, id := range []brokerkit.BrokerID{2, 3, 4} {
		r.start(id)
	}
	r.create("t", ids{2, 3, 4})
	r.kill(4)
	r.kill(3)
	r.kill(2)
	r.start(4)
	r.report(4, t0, intact, 0, 5)
	r.retire(2, true)
	r.settle()
	r.want(t0, "replicas=[2 3 4] isr=[2] leader=-1 epoch=1 elr=[3]")
	require.Contains(t, r.brokerStatus(2).Blocked, "start brokers [3]")

	r.startClean(3)
	r.report(3, t0, intact, 0, 9)
	r.pass(sessionTimeout)
	require.Equal(t, brokerkit.BrokerID(3), r.state(t0).Leader)
	r.settle()
	require.Zero(t, r.state(t0).UncleanEpoch)
	require.True(t, r.brokerStatus(2).Retired)
}

func TestAReplicaThatMayHaveMoreThanItsLeaderIsKeptBesideTheNewOne(t *testing.T) {
	r := newBalanceRig(t, 4)
	r.create("t", ids{2, 3})
	r.notice(r.expire(2), r.expire(3))
	r.start(3)
	r.report(3, t0, intact, 0, 5)
	r.pass(sessionTimeout)
	require.Equal(t, []brokerkit.BrokerID{2}, r.state(t0).Uncompared)
	r.retire(2, false)
	r.settle()
	r.want(t0, "replicas=[1 3 2] isr=[1 3] leader=1 epoch=3 adding=[1] removing=[2]")
	require.Contains(t, r.brokerStatus(2).Blocked, "may have records that its leader lacks")

	r.retire(2, true)
	r.settle()
	require.True(t, r.brokerStatus(2).Retired)
}

// The controller's first record of such a replica ends with a restart, or with an election that it loses.
func TestAReplicaThatDisagreesWithItsLeaderIsKeptUntilItFollows(t *testing.T) {
	for name, events := range map[string]func(*rig){
		"it refuses to truncate, and stops": func(r *rig) {
			r.handleFollowerAhead(r.now, r.topics["t"].partitions[0], 2)
			r.flush()
			r.reportDiverged()
			r.kill(2)
			r.start(2)
		},
		"it loses an election before it can refuse": func(r *rig) {
			r.notice(r.expire(1), r.expire(3))
			r.start(1)
			r.start(3)
			r.reportDiverged()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newBalanceRig(t, 4)
			r.create("t", ids{2, 3})
			r.notice(r.expire(2), r.expire(3))
			r.start(3)
			r.report(3, t0, intact, 0, 5)
			r.pass(sessionTimeout)
			r.retire(2, false)
			r.settle()
			r.start(2)
			events(r)
			r.failOver(4)
			r.settle()
			require.Equal(t, []brokerkit.BrokerID{1, 3, 2}, r.state(t0).Replicas)
			require.Contains(t, r.brokerStatus(2).Blocked, "may have records that its leader lacks")

			r.setISR(t0, 1, 3, 2)
			r.settle()
			require.True(t, r.brokerStatus(2).Retired)
		})
	}
}

// reportDiverged has broker 2 report records that 1 and 3 lack, and those two a later epoch.
func (r *rig) reportDiverged() {
	r.t.Helper()
	require.Equal(r.t, brokerkit.NoBroker, r.state(t0).Leader)
	r.report(2, t0, intact, 0, 9)
	r.report(1, t0, intact, 2, 7)
	r.report(3, t0, intact, 2, 7)
	require.Equal(r.t, brokerkit.BrokerID(1), r.state(t0).Leader)
}

func TestARestoredStoreDoesNotAcceptLoss(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.create("t", ids{2})
	r.kill(2)
	r.retire(2, true)
	r.store[RestoredKey] = EncodeRecovered()
	r.failOver(1)
	r.failOver(3)
	r.ConfirmRestore(r.now)
	r.settle()
	require.Equal(t, []brokerkit.BrokerID{2}, r.state(t0).Replicas)
	require.Contains(t, r.brokerStatus(2).Blocked, "--accept-loss")
}

func TestARetirementWaitsForItsVoteToGo(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.retire(3, false)
	for range 3 {
		r.pass(2 * blockedInterval)
		require.Equal(t, &BalanceJob{Voter: 3}, r.TakeBalanceJob())
		require.ErrorIs(t, r.CancelRetirement(r.now, 3), ErrNotController)
		r.FinishVoteRemoval(r.now, errors.New("no quorum"))
	}
	require.Contains(t, r.brokerStatus(3).Blocked, "no quorum")
	r.failOver(2)
	r.settle()
	require.True(t, r.brokerStatus(3).Retired)
}

func TestMovesStartAFewAtATimeAndCanBeCancelled(t *testing.T) {
	r := newBalanceRig(t, 2)
	r.create("t", slices.Repeat([][]brokerkit.BrokerID{{1}}, 12)...)
	require.NoError(t, r.Rebalance(r.now, 1<<20))
	r.startMoves(3 << 20)
	require.Len(t, r.balancer.moving, 3)
	status := r.BalanceStatus(r.now)
	require.Equal(t, 6, status.Moves)
	require.Equal(t, int64(9<<20), status.QueuedBytes)
	r.failOver(2)
	require.Equal(t, int64(1<<20), r.stream.Image().MoveRate)

	r.CancelRebalance(r.now)
	r.settle()
	require.Equal(t, 12, r.brokerStatus(1).Replicas)
	require.Equal(t, int64(50<<20), r.stream.Image().MoveRate)
	require.NotContains(t, r.store, balanceKey)
}

func TestAMoveToABrokerThatStaysDeadGoesElsewhere(t *testing.T) {
	r := newBalanceRig(t, 4)
	r.create("t", ids{1, 2})
	r.retire(2, false)
	r.startMoves(0)
	require.Equal(t, []brokerkit.BrokerID{3}, r.state(t0).Adding)
	r.kill(3)
	r.pass(takerPatience)
	r.settle()
	require.Equal(t, []brokerkit.BrokerID{1, 4}, r.state(t0).Replicas)
}

func TestABrokerThatAMoveFilledIsNotChosenAgain(t *testing.T) {
	r := newBalanceRig(t, 2)
	r.create("t", ids{1}, ids{1})
	require.NoError(t, r.Rebalance(r.now, 0))
	r.startMoves(0)
	require.Len(t, r.balancer.moving, 1)
	require.NoError(t, r.ReportDisk(r.now, r.caller(2), true))
	r.pass(balanceInterval)
	require.NoError(t, r.ReportDisk(r.now, r.caller(2), false)) // the cancelled copy has been deleted
	r.settle()
	require.Zero(t, r.brokerStatus(2).Replicas)
	require.False(t, r.BalanceStatus(r.now).Rebalancing)

	require.NoError(t, r.Rebalance(r.now, 0))
	r.settle()
	require.Equal(t, 1, r.brokerStatus(2).Replicas)
}

func TestMovesKeepToABrokersLimitOnPartitions(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.create("t", slices.Repeat([][]brokerkit.BrokerID{{1}}, 12)...)
	limit := SettingsChange{ForBroker: true, Broker: 2, Edits: []Edit{{EditSet, "max.broker.partitions", "2"}}}
	require.NoError(t, r.AlterSettings(r.now, []SettingsChange{limit}, false)[0])
	r.retire(1, false)
	r.settle()
	require.Equal(t, 2, r.brokerStatus(2).Replicas)
	require.True(t, r.brokerStatus(1).Retired)
}

func TestTheSettingMovesReplicasOffADeadBrokerAndBack(t *testing.T) {
	r := newBalanceRig(t, 3, "auto.replica.rebalance.dead.broker.ms=120000")
	r.create("t", ids{1, 2}, ids{2, 3}, ids{3, 1})
	r.create("alone", ids{3})
	r.kill(3)
	r.pass(time.Hour)
	r.settle()
	require.Equal(t, 3, r.brokerStatus(3).Replicas, "it is off by default")

	r.start(3)
	on := SettingsChange{ForBroker: true, Broker: AllBrokers, Edits: []Edit{{EditSet, "auto.replica.rebalance.enable", "true"}}}
	require.NoError(t, r.AlterSettings(r.now, []SettingsChange{on}, false)[0])
	r.kill(3)
	r.settle()
	require.Equal(t, 3, r.brokerStatus(3).Replicas, "it may be restarting")
	r.failOver(2)
	r.pass(time.Minute)
	r.settle()
	require.Equal(t, 1, r.brokerStatus(3).Replicas, "the only copy stays")

	for _, id := range []brokerkit.BrokerID{3, 4} {
		r.start(id)
		r.failOver(1)
		r.settle()
		require.GreaterOrEqual(t, r.brokerStatus(id).Replicas, 5-int(id))
		require.False(t, r.BalanceStatus(r.now).Rebalancing)
	}
}

// The balancer's moves are made among all other events, and must never drop a replica unless a leader stays.
func TestRandomHistoriesWithTheBalancerKeepTheInvariants(t *testing.T) {
	retired := 0
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			h := &history{
				rig:    newBalanceRig(t, randomBrokers, "auto.replica.rebalance.enable=true", "auto.replica.rebalance.dead.broker.ms=10000"),
				random: rand.New(rand.NewPCG(seed, 1)),
				told:   map[brokerkit.Removal]brokerkit.PartitionState{}, leader: map[brokerkit.Removal]int64{},
			}
			h.quick = true
			for range 120 {
				h.event()
				h.balanceEvent()
				if h.random.IntN(10) == 0 {
					h.crash()
				}
				h.flush()
				h.checkEpochs()
			}
			retired += len(h.stream.Image().Retired)
		})
	}
	require.Positive(t, retired)
}

func (h *history) balanceEvent() {
	before := map[*partition]partitionRecord{}
	for p := range h.allPartitions {
		before[p] = p.partitionRecord
	}
	switch id := h.anyBroker(); h.random.IntN(40) {
	case 0:
		_ = h.RetireBroker(h.now, id, false, 0)
	case 1, 2:
		_ = h.CancelRetirement(h.now, id)
	case 3, 4:
		_ = h.Rebalance(h.now, 0)
	case 5:
		h.CancelRebalance(h.now)
	}
	h.now = h.now.Add(balanceInterval)
	h.stepBalancer(h.now)
	h.runJob(0)
	for p, was := range before {
		what := fmt.Sprintf("%+v became %+v", was, p.partitionRecord)
		require.Equal(h.t, was.UncleanEpoch, p.UncleanEpoch, what)
		require.True(h.t, slices.Equal(was.Replicas, p.Replicas) || was.ISR.has(p.Leader), what)
	}
}

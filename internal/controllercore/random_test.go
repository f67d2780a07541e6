package controllercore

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

const randomBrokers = 4

// A history is a rig under random events, with controllers that die in mid-write.
type history struct {
	*rig
	random *rand.Rand
	// told holds the last state published of each partition, and the life that led it.
	told   map[brokerkit.Removal]brokerkit.PartitionState
	leader map[brokerkit.Removal]int64
}

func TestRandomHistoriesKeepTheInvariantsAndHeal(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			h := &history{
				rig: newRig(t, randomBrokers), random: rand.New(rand.NewPCG(seed, 0)),
				told: map[brokerkit.Removal]brokerkit.PartitionState{}, leader: map[brokerkit.Removal]int64{},
			}
			h.quick = true
			for range 80 {
				for range 1 + h.random.IntN(3) {
					h.event()
				}
				if h.random.IntN(4) == 0 {
					h.crash()
				}
				h.flush()
				h.checkEpochs()
			}
			h.heal()
		})
	}
}

func (h *history) anyBroker() brokerkit.BrokerID {
	return brokerkit.BrokerID(1 + h.random.IntN(randomBrokers))
}

func (h *history) anyReplicas() (replicas ids) {
	for range 1 + h.random.IntN(3) {
		replicas = replicas.with(h.anyBroker())
	}
	return replicas
}

// event does not mind being refused.
func (h *history) event() {
	id, name := h.anyBroker(), fmt.Sprint("t", h.random.IntN(3))
	target := tp(name, h.random.Int32N(2))
	switch roll := h.random.IntN(20); roll {
	case 0, 1:
		h.observe(h.expire(id))
	case 2, 3, 4:
		if h.random.IntN(8) == 0 {
			h.loseDisk(id)
		}
		h.observe(h.register(id))
	case 5, 6:
		h.CreateTopics(h.now, "", []TopicSpec{{Name: name, ReplicationFactor: 1 + h.random.IntN(3)}}, false)
	case 7:
		h.CreatePartitions(h.now, "", []PartitionsSpec{{Topic: name, Count: 2}}, false)
	case 8:
		h.DeleteTopics(h.now, []TopicRef{{Name: name}}, h.random.IntN(2) == 0)
	case 9, 10:
		h.Reassign(h.now, []Reassignment{{target, h.anyReplicas()}})
	case 11:
		h.Reassign(h.now, []Reassignment{{TopicPartition: target}})
	case 12:
		h.ElectLeaders(h.now, h.random.IntN(2) == 0, nil)
	case 13:
		_ = h.Shutdown(h.now, h.caller(id))
	case 14:
		h.now = h.now.Add(time.Duration(h.random.Int64N(int64(2 * sessionTimeout))))
		h.Tick(h.now)
	default:
		h.hearFromReplica(id, target)
	}
	require.NoError(h.t, h.Check())
}

func (h *history) hearFromReplica(id brokerkit.BrokerID, target brokerkit.TopicPartition) {
	topic := h.stream.Image().Topics[target.Topic]
	if topic == nil || int(target.Partition) >= len(topic.Partitions) {
		return
	}
	s := h.state(target)
	if s.Leader != brokerkit.NoBroker && h.random.IntN(4) > 0 {
		isr := ids{s.Leader}.with(ids(s.Replicas).where(func(brokerkit.BrokerID) bool { return h.random.IntN(4) > 0 })...)
		_, _ = h.ProposeISR(h.now, h.caller(s.Leader), []brokerkit.ISRProposal{h.proposal(target, isr...)})
		return
	}
	status := []brokerkit.ReplicaStatus{intact, intact, intact, lost, failed, brokerkit.ReplicaRemoved}[h.random.IntN(6)]
	_ = h.Report(h.now, h.caller(id), []brokerkit.ReplicaReport{{
		TopicPartition: target, TopicID: s.TopicID, LeaderEpoch: s.LeaderEpoch, Status: status, EndOffset: h.random.Int64N(3),
	}})
}

// crash stores some of the controller's writes, and has another take over.
func (h *history) crash() {
	writes := h.Flush().Writes
	for _, group := range writes[:h.random.IntN(len(writes)+1)] {
		for _, w := range group {
			h.store.write(w)
		}
	}
	h.expire(h.anyBroker())
	heir := h.anyBroker()
	if h.store[BrokerKey(heir)] == nil {
		h.register(heir)
	}
	h.failOver(heir)
	require.NotContains(h.t, h.logged.String(), "cannot be read")
}

func (h *history) checkEpochs() {
	for p := range h.allPartitions {
		key, now := brokerkit.Removal{TopicPartition: p.name(), TopicID: p.TopicID}, p.state()
		var life int64
		if now.Leader != brokerkit.NoBroker {
			life = h.brokers[now.Leader].Epoch
		}
		if was, known := h.told[key]; known {
			what := describe(was) + " became " + describe(now)
			require.GreaterOrEqual(h.t, now.LeaderEpoch, was.LeaderEpoch, what)
			if now.Leader != was.Leader || life != h.leader[key] || len(ids(was.Replicas).without(now.Replicas...)) > 0 {
				require.Greater(h.t, now.LeaderEpoch, was.LeaderEpoch, what)
			}
			if describe(now) != describe(was) {
				require.Greater(h.t, now.PartitionEpoch, was.PartitionEpoch, what)
			}
		}
		h.told[key], h.leader[key] = now, life
	}
}

// heal restarts every broker, after which all that was begun must finish.
func (h *history) heal() {
	for id := range brokerkit.BrokerID(randomBrokers) {
		h.start(id + 1)
	}
	h.pass(sessionTimeout)
	for p := range h.allPartitions {
		for _, id := range p.Replicas {
			h.report(id, p.name(), intact, 0, 0)
		}
		if len(p.ISR) == 0 {
			require.NoError(h.t, h.elect(p.name(), true))
		}
		require.NotEqual(h.t, brokerkit.NoBroker, p.Leader, "%+v", p.partitionRecord)
		h.setISR(p.name(), p.Replicas...)
		require.Nil(h.t, p.Original, "%+v", p.partitionRecord)
		require.ElementsMatch(h.t, p.Replicas, p.ISR)
	}
	for id := range brokerkit.BrokerID(randomBrokers) {
		h.confirmRemovals(id + 1)
		require.Empty(h.t, h.removalsOf(id+1))
	}
	require.Empty(h.t, h.pendingDeletions)
}

package coordinatorcore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
	"github.com/brokerkit/brokerkit/log/record"
)

// A shareSimulation runs one share group through random requests, faults and changes of topics.
type shareSimulation struct {
	*shareRig
	rng     *rand.Rand
	workers []*worker
	// unanswered counts the requests that have had no reply.
	unanswered int
	// assignments counts the partitions that replies have given out.
	assignments int
}

func TestShareGroupSimulation(t *testing.T) {
	assignments := 0
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			sim := &shareSimulation{shareRig: newShareRig(t, Options{}), rng: rand.New(rand.NewPCG(seed, 0))}
			sim.workers = []*worker{newWorker("a", "t"), newWorker("b", "t", "u"), newWorker("c", "u")}[:1+seed%3]
			sim.fails = func(sharegroupcore.Partition) bool { return sim.rng.IntN(8) == 0 }
			for range 300 {
				sim.stepRandomly()
				sim.heldShareJobs = append(sim.heldShareJobs, sim.shard.TakeShareJobs()...)
				require.LessOrEqual(t, len(sim.heldShareJobs), 1)
				require.NoError(t, sim.shard.Check())
			}
			sim.healAndCheck()
			assignments += sim.assignments
		})
	}
	require.Greater(t, assignments, 500)
}

func (sim *shareSimulation) stepRandomly() {
	topic := []string{"t", "u"}[sim.rng.IntN(2)]
	switch n := sim.rng.IntN(100); {
	case n < 30:
		for sim.commitOne() && sim.rng.IntN(4) > 0 {
			require.NoError(sim.t, sim.shard.Check())
		}
	case n < 50:
		sim.heartbeat(sim.workers[sim.rng.IntN(len(sim.workers))])
	case n < 68:
		sim.advance(time.Duration(sim.rng.IntN(1500))*time.Millisecond, func() {})
	case n < 83 && len(sim.heldShareJobs) > 0:
		sim.finishShareJob()
	case n < 83:
		sim.refusal = nil
	case n < 93:
		sim.administer(topic)
	case n < 95:
		sim.setTopic(topic, sim.topicsByName[topic].Partitions+1)
	case n < 96:
		deleted := DeletedTopic{topic, sim.topics.ID(topic)}
		sim.setTopic(topic, 0)
		sim.step(func(s *Shard) { s.DeleteTopicOffsets(deleted) })
	case n < 97:
		sim.refusal = errors.New("the disk is full")
	default:
		for _, job := range sim.heldShareJobs {
			sim.perform(job) // it reaches the store, and nobody hears how it went
		}
		sim.heldShareJobs = nil
		require.NoError(sim.t, sim.failOver(sim.rng.IntN(1+len(sim.journal)-sim.committed)))
	}
}

func (sim *shareSimulation) heartbeat(w *worker) {
	req := w.ShareHeartbeatRequest
	if sim.rng.IntN(5) == 0 {
		req.Epoch = consumercore.LeaveEpoch
	}
	sim.unanswered++
	sim.step(func(s *Shard) {
		s.ShareHeartbeat(req, func(result ShareHeartbeatResult, err error) {
			sim.unanswered--
			w.Epoch = max(result.Epoch, consumercore.JoinEpoch)
			if err != nil {
				return
			}
			for _, p := range result.Assigned {
				_, hasState := sim.store[p]
				require.True(sim.t, hasState || sim.topics.Partitions(p.Topic) == 0, "%v is assigned without state", p)
				sim.assignments++
			}
		})
	})
}

func (sim *shareSimulation) administer(topic string) {
	sim.unanswered++
	reply := func([]error, error) { sim.unanswered-- }
	sim.step(func(s *Shard) {
		switch sim.rng.IntN(3) {
		case 0:
			s.AlterShareOffsets("g", []sharegroupcore.Start{{Partition: sim.partition(topic, sim.rng.Int32N(3)), Offset: 9}}, reply)
		case 1:
			s.DeleteShareOffsets("g", []brokerkit.TopicID{sim.topics.ID(topic)}, reply)
		default:
			s.DeleteGroup("g", func(struct{}, error) { sim.unanswered-- })
		}
	})
}

// healAndCheck requires that every partition gets a member, and that deleting the group leaves nothing.
func (sim *shareSimulation) healAndCheck() {
	sim.refusal = nil
	sim.fails = func(sharegroupcore.Partition) bool { return false }
	sim.wait(time.Minute)
	require.Zero(sim.t, sim.unanswered)
	for _, w := range sim.workers {
		w.Epoch = consumercore.JoinEpoch
	}
	sim.run(sim.workers...)
	sim.checkPartialCompaction()

	var assigned []sharegroupcore.Partition
	for _, w := range sim.workers {
		assigned = append(assigned, w.assigned...)
	}
	for _, w := range sim.workers {
		for _, topic := range w.Topics {
			for number := range sim.topicsByName[topic].Partitions {
				require.Contains(sim.t, assigned, sim.partition(topic, number))
				require.Contains(sim.t, sim.store, sim.partition(topic, number))
			}
		}
		sim.leave(w)
	}
	require.NoError(sim.t, sim.beginDeletion().err)
	require.Empty(sim.t, sim.store)
	require.Empty(sim.t, compacted(sim.journal))
}

// checkPartialCompaction requires the same state from a journal that lacks some superseded records.
func (sim *shareSimulation) checkPartialCompaction() {
	var kept []record.Record
	seen := map[string]bool{}
	for _, b := range slices.Backward(sim.journal) {
		for _, rec := range slices.Backward(b.Records) {
			if !seen[string(rec.Key)] || sim.rng.IntN(2) == 0 {
				kept = append(kept, rec)
			}
			seen[string(rec.Key)] = true
		}
	}
	slices.Reverse(kept)
	again, err := sim.replayed([]shard.Batch{{Records: kept}})
	require.NoError(sim.t, err)
	require.Equal(sim.t, durableState(sim.shard), durableState(again))
	require.Equal(sim.t, sim.shard.Usage(), again.Usage())
}

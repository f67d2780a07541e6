package coordinatorcore

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

// commitAs commits one offset of a standalone caller in a producer's transaction.
func (r *rig) commitAs(producerID int64, group string, o Offset) (outcome error) {
	r.step(func(s *Shard) {
		guard, _ := s.BeginVerification(shard.Producer{ID: producerID})
		s.CommitInTransaction(guard, Membership{Group: group, Generation: NoGeneration}, []Offset{o}, func(errs []error, err error) {
			if outcome = err; err == nil {
				outcome = errs[0]
			}
		})
	})
	r.commitOne()
	return outcome
}

func (r *rig) endTransaction(producerID int64, commit bool) {
	m := shard.Marker{Marker: record.Marker{ProducerID: producerID, Commit: commit}}
	r.step(func(s *Shard) { s.WriteMarker(m, func(struct{}, error) {}) })
	r.commitOne()
}

// lastCommitted reads a journal as a reader of committed records would, and keeps each key's last.
func lastCommitted(t *testing.T, journal []shard.Batch) map[string]int64 {
	offsets := map[string]int64{}
	for i, b := range journal {
		committed := b.Producer == nil
		for _, later := range journal[i:] {
			if !committed && later.Marker != nil && later.Marker.ProducerID == b.Producer.ID {
				committed = later.Marker.Commit
				break
			}
		}
		for _, rec := range b.Records {
			group, c, err := decode(rec)
			require.NoError(t, err)
			if c.kind == putOffset && committed {
				offsets[group+" "+c.offset.Topic] = c.offset.Offset
			} else if c.kind == deleteOffset {
				delete(offsets, group+" "+c.offset.Topic)
			}
		}
	}
	return offsets
}

func TestOffsetsAreTheLastCommittedRecordsOfTheJournal(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		r := newRig(Options{})
		for step := range int64(50) {
			group, producer := string(rune('g'+rng.IntN(2))), rng.Int64N(3)
			o := Offset{TopicPartition: brokerkit.TopicPartition{Topic: string(rune('t' + rng.IntN(2)))}, Offset: step}
			switch n := rng.IntN(20); {
			case n < 8:
				require.NoError(t, r.commitAs(producer, group, o))
			case n < 13:
				r.endTransaction(producer, n < 11)
			case n < 16:
				r.step(func(s *Shard) {
					s.Commit(Membership{Group: group, Generation: NoGeneration}, []Offset{o}, func([]error, error) {})
				})
			case n == 16:
				r.step(func(s *Shard) { s.DeleteTopicOffsets(DeletedTopic{Name: o.Topic}) })
			case n == 17:
				r.step(func(s *Shard) { s.DeleteGroup(group, func(struct{}, error) {}) })
			default:
				r.journal = compacted(r.journal)
				r.committed = len(r.journal)
				require.NoError(t, r.failOver(0))
			}
			for r.commitOne() {
				continue
			}

			held := map[string]int64{}
			for id, g := range r.shard.groups {
				for _, o := range g.offsets.find(nil) {
					held[id+" "+o.Topic] = o.Offset
				}
			}
			require.Equal(t, lastCommitted(t, r.journal), held, "seed %d, step %d", seed, step)
			require.NoError(t, r.shard.Check(), "seed %d, step %d", seed, step)
			require.NoError(t, r.checkReplay(), "seed %d, step %d", seed, step)
		}
	}
}

func TestPendingOffsetsCountTowardsTheLimits(t *testing.T) {
	r := newRig(Options{Limits: Usage{Offsets: 4}})
	at := func(partition int32) Offset {
		return Offset{TopicPartition: brokerkit.TopicPartition{Topic: "t", Partition: partition}}
	}
	for p := range int32(5) {
		require.NoError(t, r.commitAs(1, "g", at(p)))
	}
	require.ErrorIs(t, r.commitAs(1, "g", at(5)), ErrLimit)
	require.NoError(t, r.commitAs(1, "g", at(0)), "it replaces the transaction's own offset")

	r.endTransaction(1, true)
	require.ErrorIs(t, r.commitAs(1, "g", at(5)), ErrLimit)
	require.NoError(t, r.commitAs(1, "g", at(0)), "a group that is at the limit can go on consuming")
	r.endTransaction(1, false)
	require.EqualValues(t, 5, r.shard.Usage().Offsets)
}

func TestTransactionsOnOnePartitionAreBounded(t *testing.T) {
	r := newRig(Options{})
	o := Offset{TopicPartition: brokerkit.TopicPartition{Topic: "t"}}
	for producer := range int64(maxPendingPerPartition) {
		require.NoError(t, r.commitAs(producer, "g", o))
	}
	require.ErrorIs(t, r.commitAs(maxPendingPerPartition, "g", o), ErrLimit)
	r.endTransaction(0, false)
	require.NoError(t, r.commitAs(maxPendingPerPartition, "g", o))
}

func TestForgettingAMarkerStillVoidsItsGuards(t *testing.T) {
	r := newRig(Options{})
	guard, _ := r.shard.BeginVerification(shard.Producer{ID: 0})
	for producer := range int64(maxRecentMarkers + 1) {
		r.endTransaction(producer, false)
	}
	require.Len(t, r.shard.markers.lastOf, 1)
	var refusal error
	r.step(func(s *Shard) {
		s.CommitInTransaction(guard, Membership{Group: "g", Generation: NoGeneration}, nil, func(_ []error, err error) { refusal = err })
	})
	require.ErrorIs(t, refusal, ErrGuardVoid)
	require.NoError(t, r.commitAs(0, "g", Offset{}))
}

package sharegroupcore

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// A scene is a group whose every change is applied at once, and whose every job succeeds.
type scene struct {
	*Group
	t   testing.TB
	env Env
	// all holds every change so far.
	all []Change
}

// newScene has topics named "0", "1" and so on, of the given sizes.
func newScene(t testing.TB, sizes ...int32) *scene {
	var topics []consumercore.Topic
	for i, size := range sizes {
		id := brokerkit.TopicID{1, byte(i >> 8), byte(i)}
		topics = append(topics, consumercore.Topic{Topic: assignor.Topic{Name: strconv.Itoa(i), Partitions: size}, ID: id})
	}
	return &scene{Group: NewGroup(), t: t, env: Env{Now: time.UnixMilli(1_700_000_000_000), Topics: consumercore.NewTopics(topics)}}
}

func (s *scene) apply(changes []Change) {
	members, bytes := s.Growth(changes)
	members, bytes = members+s.Len(), bytes+s.Bytes()
	for i := range changes {
		s.Apply(&changes[i])
	}
	s.all = append(s.all, changes...)
	require.True(s.t, members == s.Len() && bytes == s.Bytes(), "the growth was foreseen")
}

func (s *scene) join(id string, topics ...string) {
	_, changes, err := s.Heartbeat(s.env, &Heartbeat{MemberID: id, Topics: topics})
	require.NoError(s.t, err)
	s.apply(changes)
	if job := s.NewStateJob(s.env); job != nil {
		s.apply(s.FinishStateJob(s.env, job, StateResult{Initialize: make([]error, len(job.Initialize))}))
	}
}

// assign returns how many times a member has lost a partition.
func (s *scene) assign() (lost int) {
	before := s.Describe().Members
	changes, _ := s.Assign(s.env)
	s.apply(changes)
	for _, m := range before {
		for _, p := range m.Target {
			if _, kept := slices.BinarySearchFunc(s.members[m.ID].target, p, Partition.Compare); !kept {
				lost++
			}
		}
	}
	require.NoError(s.t, s.Check())
	return lost
}

// sharers checks what holds for any subscriptions, and returns each partition's number of members.
func (s *scene) sharers() map[Partition]int {
	sharers := map[Partition]int{}
	for id, m := range s.members {
		require.NotEmpty(s.t, m.target, "member %s is idle", id)
		for i, p := range m.target {
			if !m.subscription.includes(s.env.Topics.Name(p.Topic)) || i > 0 && m.target[i-1] == p {
				s.t.Fatalf("member %s has %v twice, or without a subscription", id, p)
			}
			sharers[p]++
		}
	}
	subscribed := 0
	for name := range s.subscribed {
		subscribed += int(s.env.Topics.Partitions(s.env.Topics.ID(name)))
	}
	require.Len(s.t, sharers, subscribed, "every partition has a member")
	_, moved := s.Assign(s.env)
	require.False(s.t, moved, "assigning again moves nothing")
	return sharers
}

func (s *scene) requireEven() {
	counts := slices.Collect(maps.Values(s.sharers()))
	sharing := (s.Len() + len(counts) - 1) / len(counts)
	require.Equal(s.t, []int{sharing, sharing}, []int{slices.Min(counts), slices.Max(counts)})
	var sizes []int
	for _, m := range s.members {
		sizes = append(sizes, len(m.target))
	}
	require.LessOrEqual(s.t, slices.Max(sizes)-slices.Min(sizes), 1)
}

func TestSharesAreEvenAndStickyAsAGroupGrowsAndShrinks(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for partitions := 1; partitions <= 12; partitions++ {
		t.Run(fmt.Sprint(partitions, " partitions"), func(t *testing.T) {
			s := newScene(t, int32(partitions))
			for members := 1; members <= 30; members++ {
				s.join(strconv.Itoa(rng.Int()), "0")
				lost := s.assign()
				s.requireEven()
				if members <= partitions {
					require.LessOrEqual(t, lost, partitions/members, "only the newcomer's share moves")
				} else {
					require.LessOrEqual(t, lost, 1)
				}
			}
			for s.Len() > 1 {
				s.apply(s.Remove(s.env, s.MemberIDs()[rng.IntN(s.Len())]))
				lost := s.assign()
				s.requireEven()
				if s.Len() < partitions {
					require.Zero(t, lost, "those that stay keep all they have")
				}
			}
		})
	}
}

func TestMembersWithDifferentTopicsAllHaveWork(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for range 20 {
		s := newScene(t, 1, 2, 3, 1+rng.Int32N(9))
		for range 30 {
			id := strconv.Itoa(rng.IntN(12))
			if s.Has(id) && rng.IntN(3) == 0 {
				s.apply(s.Remove(s.env, id))
			} else {
				s.join(id, strconv.Itoa(rng.IntN(4)), strconv.Itoa(rng.IntN(4)))
			}
			if rng.IntN(2) == 0 {
				s.assign()
				s.sharers()
			}
		}
	}
}

func TestAGroupIsRefusedMorePartitionsThanItsRecordHolds(t *testing.T) {
	s := newScene(t, 224_000, 1000)
	s.join("a", "0")
	_, value := (&Change{kind: stateKey, state: s.state}).Encode("g")
	require.Less(t, len(value), MaxStateBytes)

	_, changes, err := s.Heartbeat(s.env, &Heartbeat{MemberID: "b", Topics: []string{"1"}})
	require.ErrorIs(t, err, ErrTooManyPartitions)
	require.Empty(t, changes)
	s.join("b", "0")
}

func BenchmarkAssign1000MembersAnd50000Partitions(b *testing.B) {
	s := newScene(b, 50_000)
	for i := range 1000 {
		s.join(strconv.Itoa(i), "0")
	}
	s.assign()
	s.join("last", "0")
	for b.Loop() {
		s.Assign(s.env)
	}
}

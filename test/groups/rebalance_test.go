package groups

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestChurnGivesNoPartitionTwoOwnersAndLosesNoRecord(t *testing.T) {
	t.Parallel()
	for seed, balancer := range []kgo.GroupBalancer{kgo.RangeBalancer(), kgo.CooperativeStickyBalancer()} {
		t.Run(balancer.ProtocolName(), func(t *testing.T) {
			s := newScene(t, shortSessions)
			s.createTopic("orders", 12)
			everyone := churn(s, rand.New(rand.NewPCG(uint64(seed), 0)), balancer)
			s.awaitCommitted("churn")

			owners := map[int32]map[string]string{}
			for _, m := range everyone {
				for _, sh := range locked(m, &m.history) {
					if owners[sh.generation] == nil {
						owners[sh.generation] = map[string]string{}
					}
					for _, p := range sh.partitions {
						if other, taken := owners[sh.generation][p]; taken {
							require.Equal(t, other, sh.member, "two own %s in generation %d", p, sh.generation)
						}
						owners[sh.generation][p] = sh.member
					}
				}
			}
			require.Greater(t, len(owners), 10, "generations that had a plan")
		})
	}
}

// churn produces while members come and go and the broker crashes. It returns
// every member that there has been, once all the records have been consumed.
func churn(s *scene, rng *rand.Rand, balancer kgo.GroupBalancer) (everyone []*member) {
	var live []*member
	var lists []func() []string
	var values []string
	const steps = 40
	for step := range steps {
		values = append(values, s.produce("orders", 3)...)
		switch roll := rng.IntN(10); {
		case step%15 == 14:
			s.crash()
		case len(live) < 2 || roll < 5 && len(live) < 6:
			m := s.join("churn", kgo.ConsumeTopics("orders"), kgo.Balancers(balancer),
				kgo.SessionTimeout(time.Second), kgo.RebalanceTimeout(2*time.Second))
			live, everyone, lists = append(live, m), append(everyone, m), append(lists, m.consumed)
		default:
			i := rng.IntN(len(live))
			if roll%2 == 0 {
				live[i].kill()
			} else {
				live[i].stop()
			}
			live = slices.Delete(live, i, i+1)
		}
		// Otherwise the next step lands in the middle of this one's rebalance.
		if rng.IntN(2) == 0 || step == steps-1 {
			s.awaitMembers("churn", len(live))
			s.awaitConsumed(values, lists...)
		}
	}
	return everyone
}

func TestNewPartitionsAndSubscriptionsRebalance(t *testing.T) {
	s := newScene(t, nil)
	s.createTopic("orders", 2)
	s.createTopic("refunds", 2)
	options := []kgo.Opt{kgo.ConsumeTopics("orders"), kgo.Balancers(kgo.RangeBalancer())}
	leader := s.join("billing", options...)
	s.awaitShares(2, leader)
	follower := s.join("billing", options...)
	s.awaitShares(1, leader, follower)

	grown, err := s.admin.UpdatePartitions(t.Context(), 6, "orders")
	require.NoError(t, errors.Join(err, grown.Error()))
	s.ends["orders"] = make([]int64, 6)
	s.awaitShares(3, leader, follower)
	s.awaitConsumed(s.produce("orders", 2), leader.consumed, follower.consumed)

	follower.AddConsumeTopics("refunds")
	require.Subset(t, s.awaitShares(5, follower)[0].partitions, []string{"refunds/0", "refunds/1"})
	s.awaitConsumed(s.produce("refunds", 2), follower.consumed)

	follower.PurgeTopicsFromConsuming("orders")
	s.awaitShares(6, leader)
}

func TestAStaticMemberRestartsWithoutARebalance(t *testing.T) {
	s := newScene(t, nil)
	s.createTopic("orders", 4)
	start := func(instance string) *member {
		return s.join("billing", kgo.ConsumeTopics("orders"), kgo.InstanceID(instance), kgo.Balancers(kgo.RangeBalancer()))
	}
	members := []*member{start("leader")}
	s.awaitShares(4, members[0])
	members = append(members, start("follower"))
	before := s.awaitShares(2, members...)

	restartEach := func() {
		for i, instance := range []string{"leader", "follower"} {
			members[i].kill()
			members[i] = start(instance)
			after := s.awaitShares(2, members[i])[0]
			require.NotEqual(t, before[i].member, after.member)
			require.Equal(t, before[i].generation, after.generation)
			require.Equal(t, before[i].partitions, after.partitions)
			before[i] = after
		}
		s.awaitConsumed(s.produce("orders", 2), members[0].consumed, members[1].consumed)
	}
	restartEach()
	// No member runs through the crash, since a client that it hits in a request may join again.
	members[0].kill()
	members[1].kill()
	s.crash()
	restartEach()

	start("follower")
	s.await(func() error {
		if errs := errors.Join(locked(members[1], &members[1].errs)...); !errors.Is(errs, kerr.FencedInstanceID) {
			return fmt.Errorf("the first process is not fenced: %w", errs)
		}
		return nil
	})
}

func TestACooperativeRebalanceStopsOnlyWhatMoves(t *testing.T) {
	s := newScene(t, nil)
	s.createTopic("orders", 6)
	first := s.join("billing", kgo.ConsumeTopics("orders"))
	alone := s.awaitShares(6, first)[0]
	second := s.join("billing", kgo.ConsumeTopics("orders"))
	shares := s.awaitShares(3, first, second)

	require.Equal(t, "cooperative-sticky", s.awaitMembers("billing", 2).Protocol)
	require.Equal(t, alone.generation+2, shares[1].generation, "one round takes partitions away, and the next gives them")
	require.Empty(t, locked(second, &second.history)[0].partitions)
	require.ElementsMatch(t, shares[1].partitions, locked(first, &first.revoked))
	s.awaitConsumed(s.produce("orders", 2), first.consumed, second.consumed)
}

package assignors

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
)

// byCapacity gives each partition to the member that it leaves least loaded. A member's user data
// is its capacity.
var byCapacity = assignor.New("by-capacity", func(g assignor.Group) (plan assignor.Plan, _ error) {
	loadWithOneMore := func(m assignor.Member) float64 {
		capacity, _ := strconv.Atoi(string(m.UserData))
		return float64(plan.Members[m.ID].Len()+1) / float64(max(capacity, 1))
	}
	for _, t := range g.Topics {
		for p := range t.Partitions {
			best := g.Members[0]
			for _, m := range g.Members {
				if loadWithOneMore(m) < loadWithOneMore(best) {
					best = m
				}
			}
			plan.Add(best.ID, t.Name, p)
		}
	}
	return plan, nil
})

// A sizedMember is one member's copy of byCapacity. It sends its capacity, and as the leader it
// sends each member's capacity back with the share.
type sizedMember struct {
	capacity int

	mu    sync.Mutex
	share assignor.Share
}

func (*sizedMember) Name() string { return byCapacity.Name() }

func (*sizedMember) Assign(g assignor.Group) (assignor.Plan, error) {
	plan, err := byCapacity.Assign(g)
	for _, m := range g.Members {
		plan.SetUserData(m.ID, fmt.Appendf(nil, "for capacity %s", m.UserData))
	}
	return plan, err
}

func (s *sizedMember) JoinData(context.Context, assignor.Member) []byte {
	return []byte(strconv.Itoa(s.capacity))
}

func (s *sizedMember) Assigned(_ context.Context, share assignor.Share) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.share = share
}

func (s *sizedMember) lastShare() assignor.Share {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.share
}

var capacities = []int{1, 3, 2}

// requireSharesByCapacity has a member of each capacity join, the first as the leader, and checks
// that they consume 2, 6 and 4 of the 12 partitions.
func requireSharesByCapacity(t *testing.T, g *liveGroup, join func(i int, id string) func() []string) {
	consumed := make(map[string]func() []string)
	var plan assignor.Plan
	for i := range capacities {
		id := fmt.Sprint("m", i)
		consumed[id] = join(i, id)
		_, plan = g.awaitPlan(t, i+1)
	}
	require.Equal(t, []int{2, 6, 4}, []int{plan.Members["m0"].Len(), plan.Members["m1"].Len(), plan.Members["m2"].Len()})
	g.checkConsumption(t, plan, consumed)
}

func TestMembersDataReachesTheLeader(t *testing.T) {
	for _, peers := range [][]peer{
		{saramaPeer, saramaPeer, saramaPeer},
		{kafkaGoPeer, kafkaGoPeer, kafkaGoPeer},
		{saramaPeer, kafkaGoPeer, kgoPeer},
		{kgoPeer, saramaPeer, kafkaGoPeer},
	} {
		for _, wrap := range []func(assignor.Assignor) assignor.Assignor{
			func(a assignor.Assignor) assignor.Assignor { return a },
			assignor.Cooperative,
		} {
			a := wrap(byCapacity)
			t.Run(a.Name()+"/"+namesOf(peers), func(t *testing.T) {
				g := newLiveGroup(t, a)
				members := make([]*sizedMember, len(peers))
				requireSharesByCapacity(t, g, func(i int, id string) func() []string {
					members[i] = &sizedMember{capacity: capacities[i]}
					return peers[i].join(t, g, id, wrap(members[i]))
				})
				for i, m := range members {
					if peers[i].name == kafkaGoPeer.name {
						continue // kafka-go tells a balancer nothing of its share
					}
					eventually(t, func(c *assert.CollectT) {
						require.Equal(c, 2*m.capacity, m.lastShare().Len())
						require.Equal(c, fmt.Sprint("for capacity ", m.capacity), string(m.lastShare().UserData))
					})
				}
			})
		}
	}
}

func TestSaramasConfiguredDataReachesTheLeader(t *testing.T) {
	for _, a := range []assignor.Assignor{byCapacity, assignor.Cooperative(byCapacity)} {
		t.Run(a.Name(), func(t *testing.T) {
			g := newLiveGroup(t, a)
			requireSharesByCapacity(t, g, func(i int, id string) func() []string {
				config := sarama.NewConfig()
				config.Consumer.Group.Member.UserData = []byte(strconv.Itoa(capacities[i]))
				return joinWithSaramaConfig(t, g, id, a, config)
			})
		})
	}
}

func namesOf(peers []peer) string {
	var names []string
	for _, p := range peers {
		names = append(names, p.name)
	}
	return strings.Join(names, ",")
}

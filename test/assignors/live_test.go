package assignors

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
	"github.com/brokerkit/brokerkit/broker"
)

func TestKgobalancerLeadsAndFollowsOtherClients(t *testing.T) {
	for _, a := range []assignor.Assignor{assignor.Range(), assignor.RoundRobin(), assignor.CooperativeSticky()} {
		runGroup(t, a, kgoPeer, javaPeer, kcatPeer)
		runGroup(t, a, kgoPeer, kcatPeer, javaPeer)
		runGroup(t, a, javaPeer, kgoPeer, kcatPeer)
		runGroup(t, a, kcatPeer, kgoPeer, javaPeer)
	}
	// librdkafka has no eager sticky strategy.
	runGroup(t, assignor.Sticky(), kgoPeer, javaPeer, kgoPeer)
	runGroup(t, assignor.Sticky(), javaPeer, kgoPeer, kgoPeer)
}

func TestSaramabalancerLeadsAndFollows(t *testing.T) {
	for _, a := range []assignor.Assignor{assignor.RoundRobin(), assignor.CooperativeSticky()} {
		runGroup(t, a, saramaPeer, kcatPeer, kgoPeer)
		runGroup(t, a, kgoPeer, saramaPeer, kcatPeer)
	}
	runGroup(t, assignor.Sticky(), saramaPeer, kgoPeer, saramaPeer)
	runGroup(t, assignor.Sticky(), kgoPeer, saramaPeer, saramaPeer)
}

func TestKafkagobalancerLeadsItsOwnKindAndFollowsOthers(t *testing.T) {
	for _, a := range []assignor.Assignor{assignor.RoundRobin(), assignor.Sticky(), assignor.CooperativeSticky()} {
		runGroup(t, a, kafkaGoPeer, kafkaGoPeer, kafkaGoPeer)
	}
	runGroup(t, assignor.RoundRobin(), kgoPeer, kafkaGoPeer, kcatPeer)
	runGroup(t, assignor.RoundRobin(), saramaPeer, kafkaGoPeer, kgoPeer)
}

// runGroup has the peers join one at a time, so that the first leads. After each
// join it checks the plan, and that every member consumes exactly its share.
func runGroup(t *testing.T, a assignor.Assignor, peers ...peer) {
	t.Run(a.Name()+"/"+namesOf(peers), func(t *testing.T) {
		g := newLiveGroup(t, a)
		consumed := make(map[string]func() []string)
		var before assignor.Plan
		for i, p := range peers {
			id := fmt.Sprintf("%d-%s", len(peers)-i, p.name) // newcomers sort first
			consumed[id] = p.join(t, g, id, a)
			group, plan := g.awaitPlan(t, i+1)
			checkPlan(t, a, assignortest.Apply(group, before), plan)
			g.checkConsumption(t, plan, consumed)
			before = plan
		}
		weLead := peers[0].name != javaPeer.name && peers[0].name != kcatPeer.name
		require.Equal(t, weLead, g.led.Load(), "whether our strategy made the plans")
	})
}

// checkPlan holds any leader to what our strategy would do.
func checkPlan(t *testing.T, a assignor.Assignor, g assignor.Group, plan assignor.Plan) {
	t.Helper()
	if !strings.HasSuffix(a.Name(), "sticky") {
		want, err := a.Assign(g)
		require.NoError(t, err)
		require.Equal(t, want, plan)
		return
	}
	// Sticky plans may differ in which partitions move, but not in how many.
	want, err := assignor.Sticky().Assign(g)
	require.NoError(t, err)
	require.Equal(t, assignortest.Options{}.Measure(g, want), assignortest.Options{}.Measure(g, plan), "%+v after %+v", plan, g)
}

const partitionsPerTopic = 6

// A liveGroup is a consumer group on an embedded broker of its own.
type liveGroup struct {
	addr, name string
	topics     []string
	strategy   assignor.Assignor
	client     *kgo.Client
	led        atomic.Bool // a member has called strategy.Assign
}

func newLiveGroup(t *testing.T, a assignor.Assignor) *liveGroup {
	b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, b.Close()) })
	g := &liveGroup{addr: b.Addr(), name: "mixed", topics: []string{"orders", "refunds"}, strategy: a}
	for _, name := range g.topics {
		require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: name, Partitions: partitionsPerTopic}))
	}
	g.client, err = b.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, err)
	t.Cleanup(g.client.Close)
	return g
}

func (g *liveGroup) watched(a assignor.Assignor) assignor.Assignor {
	return watched{a, func() { g.led.Store(true) }}
}

// awaitPlan returns the group and its plan, by client id, once it is stable with
// n members and no partition is being handed over.
func (g *liveGroup) awaitPlan(t *testing.T, n int) (group assignor.Group, plan assignor.Plan) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		all, err := kadm.NewClient(g.client).DescribeGroups(t.Context(), g.name)
		require.NoError(c, err)
		described := all[g.name]
		require.Equal(c, "Stable", described.State)
		require.Equal(c, g.strategy.Name(), described.Protocol)
		require.Len(c, described.Members, n)

		group, plan = assignor.Group{}, assignor.Plan{}
		assigned := 0
		for _, m := range described.Members {
			group.Members = append(group.Members, assignor.Member{ID: m.ClientID, Topics: g.topics})
			share, ok := m.Assigned.AsConsumer()
			require.True(c, ok)
			for _, topic := range share.Topics {
				plan.Add(m.ClientID, topic.Topic, slices.Sorted(slices.Values(topic.Partitions))...)
				assigned += len(topic.Partitions)
			}
		}
		require.Equal(c, len(g.topics)*partitionsPerTopic, assigned)
	})
	for _, name := range g.topics {
		group.Topics = append(group.Topics, assignor.Topic{Name: name, Partitions: partitionsPerTopic})
	}
	return group, plan
}

// checkConsumption produces a record to each partition, and waits for its owner
// and nobody else to have it.
func (g *liveGroup) checkConsumption(t *testing.T, plan assignor.Plan, consumed map[string]func() []string) {
	t.Helper()
	prefix := fmt.Sprintf("round%d:", len(consumed))
	want := make(map[string][]string)
	var records []*kgo.Record
	for id, share := range plan.Members {
		for topic, partitions := range share.Partitions {
			for _, p := range partitions {
				value := fmt.Sprintf("%s%s-%d", prefix, topic, p)
				want[id] = append(want[id], value)
				records = append(records, &kgo.Record{Topic: topic, Partition: p, Value: []byte(value)})
			}
		}
	}
	require.NoError(t, g.client.ProduceSync(t.Context(), records...).FirstErr())
	eventually(t, func(c *assert.CollectT) {
		for id, list := range consumed {
			got := slices.DeleteFunc(list(), func(value string) bool { return !strings.HasPrefix(value, prefix) })
			require.ElementsMatch(c, want[id], got, id)
		}
	})
}

func eventually(t *testing.T, condition func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, condition, time.Minute, 50*time.Millisecond)
}

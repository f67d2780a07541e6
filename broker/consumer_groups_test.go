package broker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/kgobalancer"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/coordinator"
)

// A rawConsumer is a member of a consumer group that can name any assignor, which kgo cannot.
type rawConsumer struct {
	t      *testing.T
	client *kgo.Client
	req    kmsg.ConsumerGroupHeartbeatRequest
}

func newRawConsumer(t *testing.T, client *kgo.Client, group, id, strategy string, topics ...string) *rawConsumer {
	c := &rawConsumer{t, client, kmsg.ConsumerGroupHeartbeatRequest{
		Group: group, MemberID: id, RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: topics, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}}
	if strategy != "" {
		c.req.ServerAssignor = &strategy
	}
	return c
}

// beat sends a heartbeat, and takes the epoch and the partitions of its answer.
func (c *rawConsumer) beat() *kmsg.ConsumerGroupHeartbeatResponse {
	c.t.Helper()
	resp, err := new(c.req).RequestWith(c.t.Context(), c.client)
	require.NoError(c.t, err)
	if resp.ErrorCode == kerr.NotCoordinator.Code {
		// kgo looks for the coordinator again for this request, but not for a heartbeat.
		_, err = (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{c.req.Group}}).RequestWith(c.t.Context(), c.client)
		require.NoError(c.t, err)
		resp, err = new(c.req).RequestWith(c.t.Context(), c.client)
		require.NoError(c.t, err)
	}
	if resp.ErrorCode == 0 {
		c.req.MemberEpoch = resp.MemberEpoch
		c.req.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, t := range resp.Assignment.Topics {
			c.req.Topics = append(c.req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.TopicID, Partitions: t.Partitions})
		}
	}
	return resp
}

// settleConsumers sends heartbeats for five seconds of a bubble's time, and returns how many
// partitions each consumer then has.
func settleConsumers(consumers ...*rawConsumer) (counts []int) {
	for range 5 {
		for _, c := range consumers {
			require.NoError(c.t, kerr.ErrorForCode(c.beat().ErrorCode))
		}
		time.Sleep(time.Second)
	}
	for _, c := range consumers {
		n := 0
		for _, t := range c.req.Topics {
			n += len(t.Partitions)
		}
		counts = append(counts, n)
	}
	return counts
}

// byWeight gives a member as many partitions in each round as its data says. A client of the classic
// protocol sends weight.
type byWeight struct{ weight string }

func (byWeight) Name() string { return "by-weight" }

func (w byWeight) JoinData(context.Context, assignor.Member) []byte { return []byte(w.weight) }

func (byWeight) Assign(g assignor.Group) (plan assignor.Plan, err error) {
	var turns []string
	for _, m := range g.Sorted().Members {
		weight, err := strconv.Atoi(string(m.UserData))
		if err != nil {
			return plan, err
		}
		turns = append(turns, slices.Repeat([]string{m.ID}, weight)...)
	}
	for _, t := range g.Topics {
		for p := range t.Partitions {
			plan.Add(turns[int(p)%len(turns)], t.Name, p)
		}
	}
	return plan, nil
}

func TestOneAssignorRunsOnTheBrokerAndInAClassicLeader(t *testing.T) {
	strategy := byWeight{"1"}
	weightInID := func(_ context.Context, who coordinator.ConsumerIdentity) ([]byte, error) {
		return []byte(strings.TrimPrefix(who.MemberID, "weight-")), nil
	}
	cfg := brokertest.Config{Assignors: []coordinator.ServerAssignor{{Assignor: strategy, UserData: weightInID}}}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "orders", Partitions: 8})
		client := c.Client()
		light := newRawConsumer(t, client, "new", "weight-1", "by-weight", "orders")
		heavy := newRawConsumer(t, client, "new", "weight-3", "by-weight", "orders")
		require.Equal(t, []int{2, 6}, settleConsumers(light, heavy))

		for _, a := range []assignor.Assignor{strategy, byWeight{"3"}} {
			c.Client(kgo.ConsumerGroup("classic"), kgo.ConsumeTopics("orders"), kgo.Balancers(kgobalancer.New(a)))
		}
		var counts []int
		for _, m := range c.WaitGroup("classic", 2).Members {
			share, err := assignor.DecodeAssignment(m.Assignment)
			require.NoError(t, err)
			counts = append(counts, share.Len())
		}
		require.ElementsMatch(t, []int{2, 6}, counts)
	})
}

func TestAssignorsThatCannotRunAreRefusedByName(t *testing.T) {
	t.Parallel()
	for want, cfg := range map[string]broker.Config{
		`assignor "by-weight" uses members' data, and no hook supplies it`: {Assignors: []coordinator.ServerAssignor{{Assignor: byWeight{}}}},
		`two assignors are named "range"`:                                  {Assignors: []coordinator.ServerAssignor{{Assignor: assignor.Range()}}},
		`has "fair", which is not one of uniform, range`:                   {Settings: map[string]string{"group.consumer.assignors": "range,fair"}},
	} {
		cfg.Dir = t.TempDir()
		_, err := broker.Start(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestAFaultyAssignorHarmsOnlyItsGroup(t *testing.T) {
	for name, fault := range map[string]struct {
		assign func() (assignor.Plan, error)
		logged string
	}{
		"it panics":         {func() (assignor.Plan, error) { panic("a bug") }, "a bug"},
		"it fails":          {func() (assignor.Plan, error) { return assignor.Plan{}, errors.New("no idea") }, "no idea"},
		"its plan is wrong": {func() (assignor.Plan, error) { return assignor.Plan{}, nil }, "4 of 4 partitions go to no member"},
		"it is slow":        {nil, "still waiting for its assignor"},
	} {
		t.Run(name, func(t *testing.T) {
			var logged logBuffer
			var faulty atomic.Bool
			cfg := brokertest.Config{
				Configure: func(cfg *broker.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&logged, nil)) },
				Settings:  map[string]string{"offsets.topic.num.partitions": "1"}, // so that both groups share a lock
				Assignors: []coordinator.ServerAssignor{{Assignor: assignor.New("mine", func(g assignor.Group) (assignor.Plan, error) {
					if faulty.Load() && fault.assign != nil {
						return fault.assign()
					}
					for faulty.Load() {
						time.Sleep(time.Second)
					}
					return assignor.Range().Assign(g)
				})}},
			}
			inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
				defer faulty.Store(false)
				c.CreateTopic(broker.Topic{Name: "orders", Partitions: 4})
				client := c.Client()
				first := newRawConsumer(t, client, "harmed", "a", "mine", "orders")
				require.Equal(t, []int{4}, settleConsumers(first))

				faulty.Store(true)
				second := newRawConsumer(t, client, "harmed", "b", "mine", "orders")
				other := newRawConsumer(t, client, "spared", "a", "", "orders")
				for range 3 {
					require.Equal(t, []int{4, 0, 4}, settleConsumers(first, second, other))
				}
				require.Regexp(t, "level=WARN.*("+fault.logged+".*group=harmed|group=harmed.*"+fault.logged+")", logged.String())
				holder := c.Broker(c.WaitLeader("__consumer_offsets", 0))
				stats := holder.Stats().Assignments
				require.Equal(t, fault.assign != nil, stats.Failed > 0)
				require.Equal(t, fault.assign == nil, !stats.OldestRunning.IsZero() && time.Since(stats.OldestRunning) > 10*time.Second)

				faulty.Store(false)
				time.Sleep(10 * time.Second)
				require.Equal(t, []int{2, 2, 4}, settleConsumers(first, second, other))
				require.Zero(t, holder.Stats().Assignments.OldestRunning)
			})
		})
	}
}

func TestConsumerGroupsFollowTopicsAndRacksButNotRestarts(t *testing.T) {
	var mu sync.Mutex
	racks := map[string][][]string{}
	watcher := assignor.New("watcher", func(g assignor.Group) (assignor.Plan, error) {
		mu.Lock()
		defer mu.Unlock()
		for _, t := range g.Topics {
			racks[t.Name] = t.Racks
		}
		return assignor.Range().Assign(g)
	})
	cfg := brokertest.Config{
		Settings:  map[string]string{"offsets.topic.num.partitions": "1", "group.consumer.assignors": "watcher"},
		Assignors: []coordinator.ServerAssignor{{Assignor: watcher}},
		Configure: func(cfg *broker.Config) { cfg.Rack = fmt.Sprint("rack-", cfg.ID) },
	}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveLeader("__consumer_offsets", 0, 1)
		client := c.Client()
		require.Equal(t, kerr.UnsupportedAssignor.Code, newRawConsumer(t, client, "g", "a", "range", "t").beat().ErrorCode, "the setting leaves it out")
		consumer := newRawConsumer(t, client, "g", "a", "", "t")
		consumer.req.SubscribedTopicRegex = new("orders-.*")
		require.Equal(t, []int{1}, settleConsumers(consumer))
		c.CreateTopic(broker.Topic{Name: "orders-eu", Assignment: []ids{{2}, {3}}})
		require.Equal(t, []int{3}, settleConsumers(consumer))
		mu.Lock()
		seen := maps.Clone(racks)
		mu.Unlock()
		require.Equal(t, map[string][][]string{"t": {{"rack-1", "rack-2", "rack-3"}}, "orders-eu": {{"rack-2"}, {"rack-3"}}}, seen)

		epoch := consumer.req.MemberEpoch
		c.Crash(3)
		settleConsumers(consumer)
		c.Restart(3)
		c.WaitISR("__consumer_offsets", 0)
		c.MoveController(2)
		settleConsumers(consumer)
		c.MoveLeader("__consumer_offsets", 0, 2)
		require.Equal(t, []int{3}, settleConsumers(consumer))
		require.Equal(t, epoch, consumer.req.MemberEpoch, "nothing that an assignor sees has changed")

		deleted, err := (&kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("orders-eu")}}, TimeoutMillis: 60_000}).RequestWith(t.Context(), client)
		require.NoError(t, errors.Join(err, kerr.ErrorForCode(deleted.Topics[0].ErrorCode)))
		c.CreateTopic(broker.Topic{Name: "orders-eu", Partitions: 4})
		require.Equal(t, []int{5}, settleConsumers(consumer))
		namesake, _ := c.Broker(2).Controller().Metadata().Topic("orders-eu")
		require.True(t, slices.ContainsFunc(consumer.req.Topics, func(t kmsg.ConsumerGroupHeartbeatRequestTopic) bool {
			return brokerkit.TopicID(t.TopicID) == namesake.ID
		}))
	})
}

func TestConsumerGroupsFollowTheirSettings(t *testing.T) {
	cfg := brokertest.Config{Settings: map[string]string{
		"group.consumer.heartbeat.interval.ms": "7000", "group.consumer.session.timeout.ms": "60000", "group.consumer.max.size": "1",
	}}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		client := c.Client()
		first, second := newRawConsumer(t, client, "g", "a", "", "t"), newRawConsumer(t, client, "g", "b", "", "t")
		settleConsumers(first)
		require.EqualValues(t, 7000, first.beat().HeartbeatIntervalMillis)
		time.Sleep(59 * time.Second)
		require.Equal(t, kerr.GroupMaxSizeReached.Code, second.beat().ErrorCode)
		time.Sleep(2 * time.Second)
		require.Equal(t, []int{1}, settleConsumers(second))

		c.SetGroupSettings("g", map[string]string{"consumer.heartbeat.interval.ms": "6000", "consumer.session.timeout.ms": "45000"})
		require.EqualValues(t, 6000, second.beat().HeartbeatIntervalMillis)
		time.Sleep(46 * time.Second)
		require.Equal(t, kerr.UnknownMemberID.Code, second.beat().ErrorCode)
	})
}

func TestAConsumerPastALimitIsRefusedAndStoresNothing(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		client := c.Client()
		repetitive := newRawConsumer(t, client, "g", "a", "")
		repetitive.req.SubscribedTopicRegex = new(strings.Repeat("a{1000}", 66))
		refusal := repetitive.beat()
		require.Equal(t, kerr.InvalidRegularExpression.Code, refusal.ErrorCode)
		require.Contains(t, *refusal.ErrorMessage, "the limit is 65536")

		var names []string
		for i := range 5000 {
			names = append(names, fmt.Sprintf("%0249d", i))
		}
		refusal = newRawConsumer(t, client, "g", "a", "", names...).beat()
		require.Equal(t, kerr.UnknownServerError.Code, refusal.ErrorCode)
		require.Contains(t, *refusal.ErrorMessage, "too large for the journal")

		described, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}).RequestWith(t.Context(), client)
		require.NoError(t, err)
		require.Equal(t, kerr.GroupIDNotFound.Code, described.Groups[0].ErrorCode)
		require.Equal(t, []int{1}, settleConsumers(newRawConsumer(t, client, "g", "a", "", append(names[:4000], "t")...)))
	})
}

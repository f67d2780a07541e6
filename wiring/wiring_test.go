package wiring_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/wiring"
)

var orders = brokerkit.TopicPartition{Topic: "orders"}

type cluster map[brokerkit.BrokerID]*parts

// inCluster runs a test in a bubble, which also fails it if a goroutine is left.
func inCluster(t *testing.T, brokers brokerkit.BrokerID, test func(*testing.T, cluster)) {
	synctest.Test(t, func(t *testing.T) {
		store, network, c := local.New(), new(wiring.Network), cluster{}
		for id := range brokers {
			c[id] = start(t.Context(), id, store, network)
			defer c[id].close()
		}
		test(t, c)
	})
}

func (c cluster) create(t *testing.T, partitions int32) *controller.Topic {
	t.Helper()
	topic, err := c[0].node.EnsureTopic(t.Context(), controller.TopicSpec{Name: "orders", Partitions: partitions})
	require.NoError(t, err)
	return topic
}

// owner returns the broker that has the group "g", as another sees it.
func (c cluster) owner(t *testing.T, asking brokerkit.BrokerID) (brokerkit.BrokerID, *wiring.Groups) {
	t.Helper()
	b, err := c[asking].groups.Find(t.Context(), "g")
	require.NoError(t, err)
	synctest.Wait()
	return b.ID, c[b.ID].groups
}

func commit(t *testing.T, g *wiring.Groups, id brokerkit.TopicID) {
	t.Helper()
	errs, err := g.Commit(t.Context(), coordinator.Standalone("g"), coordinator.Offset{TopicPartition: orders, TopicID: id, Offset: 7})
	require.NoError(t, errors.Join(append(errs, err)...))
}

func offsets(t *testing.T, g *wiring.Groups) []coordinator.Offset {
	t.Helper()
	all, err := g.Offsets(t.Context(), "g", nil)
	require.NoError(t, err)
	return all
}

func TestGroupsMoveWithTheLeadershipOfTheirPartition(t *testing.T) {
	inCluster(t, 4, func(t *testing.T, c cluster) {
		id := c.create(t, 1).ID
		first, groups := c.owner(t, 0)
		commit(t, groups, id)

		state, _ := c[0].node.Metadata().Partition(brokerkit.TopicPartition{Topic: wiring.OffsetsTopic, Partition: coordinator.PartitionFor("g", 50)})
		move := controller.Reassignment{TopicPartition: state.TopicPartition, Replicas: []brokerkit.BrokerID{(first + 1) % 4, (first + 2) % 4, (first + 3) % 4}}
		errs, err := c[0].node.Reassign(t.Context(), []controller.Reassignment{move})
		require.NoError(t, errors.Join(append(errs, err)...))
		time.Sleep(time.Minute)
		_, err = groups.Offsets(t.Context(), "g", nil)
		require.ErrorIs(t, err, coordinator.ErrNotCoordinator)
		second, groups := c.owner(t, 0)
		require.Len(t, offsets(t, groups), 1)

		c[second].close()
		time.Sleep(time.Minute)
		_, groups = c.owner(t, first)
		require.EqualValues(t, 7, offsets(t, groups)[0].Offset)
	})
}

func TestOffsetsEndWithTheirTopic(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		old := c.create(t, 1).ID
		_, groups := c.owner(t, 1)
		commit(t, groups, old)
		_, err := c[2].node.DeleteTopics(t.Context(), []controller.TopicRef{{Name: "orders"}})
		require.NoError(t, err)
		synctest.Wait()
		require.Empty(t, offsets(t, groups))
		_, err = c[1].node.FindTopic(t.Context(), "orders")
		require.ErrorIs(t, err, controller.ErrUnknownTopic)

		current := c.create(t, 1).ID
		synctest.Wait()
		commit(t, groups, old)
		require.Empty(t, offsets(t, groups), "the offset is of the earlier topic")
		commit(t, groups, current)
		require.Len(t, offsets(t, groups), 1)
	})
}

func TestTooFewBrokersForTheOffsetsTopicIsExplained(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c cluster) {
		_, err := c[0].groups.Find(t.Context(), "g")
		require.ErrorIs(t, err, controller.ErrInvalidReplicationFactor)
		require.ErrorContains(t, err, "offsets.topic.replication.factor")

		_, err = wiring.NewGroups(wiring.GroupsConfig{Node: c[0].node})
		require.ErrorContains(t, err, "replicas")
		_, err = wiring.NewGroups(wiring.GroupsConfig{Node: c[0].node, Replicas: c[0].replicas, Settings: map[string]string{"group.max.size": "many"}})
		require.ErrorContains(t, err, "group.max.size")
	})
}

func subscription(strategy assignor.Assignor, last wiring.Assignment) wiring.Subscription {
	return wiring.Subscription{
		Group: "g", Strategy: strategy, SessionTimeout: 10 * time.Second,
		Member: assignor.Member{ID: last.MemberID, Topics: []string{"orders", "missing"}, Owned: last.Partitions, Generation: last.Generation},
	}
}

func TestSubscribeHandsPartitionsOverAndReplacesAnExpiredID(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		c.create(t, 4)
		_, groups := c.owner(t, 0)
		var a, b wiring.Assignment
		subscribe := func(member *wiring.Assignment) error {
			next, err := groups.Subscribe(t.Context(), subscription(assignor.CooperativeSticky(), *member))
			*member = next
			return err
		}
		together := func(first, second *wiring.Assignment) string {
			done := make(chan error)
			go func() { done <- subscribe(first) }()
			synctest.Wait()
			require.NoError(t, errors.Join(subscribe(second), <-done))
			return fmt.Sprint(a.Len(), b.Len())
		}
		require.NoError(t, subscribe(&a))
		require.Equal(t, "2 0", together(&b, &a), "what moves goes to nobody at first")
		require.Equal(t, "2 2", together(&a, &b))

		time.Sleep(time.Minute)
		expired := a.MemberID
		require.NoError(t, subscribe(&a))
		require.NotEqual(t, expired, a.MemberID)
		require.Equal(t, 4, a.Len())
	})
}

func TestALeaderWhoseStrategyFailsLeavesItsGroup(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		_, groups := c.owner(t, 0)
		broken := errors.New("no plan")
		strategy := assignor.New("broken", func(assignor.Group) (assignor.Plan, error) { return assignor.Plan{}, broken })
		_, err := groups.Subscribe(t.Context(), subscription(strategy, wiring.Assignment{}))
		require.ErrorIs(t, err, broken)
		strategy = assignor.New("panics", func(assignor.Group) (assignor.Plan, error) { panic("no plan") })
		_, err = groups.Subscribe(t.Context(), subscription(strategy, wiring.Assignment{}))
		require.ErrorContains(t, err, "panic in Assign: no plan")
		_, err = groups.Subscribe(t.Context(), subscription(nil, wiring.Assignment{}))
		require.NoError(t, err)
	})
}

func TestAClosedLinkIsCutBothWays(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		c.create(t, 1)
		synctest.Wait()
		require.NoError(t, c[2].link.Close())
		_, err := c[1].link.ReplicaTransport().RoundTrip(t.Context(), "broker-2", nil)
		require.ErrorIs(t, err, wiring.ErrUnreachable)

		_, err = c[0].node.EnsureTopic(t.Context(), controller.TopicSpec{Name: "later"})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = c[2].node.FindTopic(ctx, "later")
		require.ErrorIs(t, err, context.DeadlineExceeded, "it can neither hear of the topic nor deny it")
		_, err = c[1].node.FindTopic(t.Context(), "later")
		require.NoError(t, err)
	})
}

func TestAnAddressHasOneLinkAtATime(t *testing.T) {
	var network wiring.Network
	first, err := network.Attach("a")
	require.NoError(t, err)
	_, err = network.Attach("a")
	require.ErrorContains(t, err, "in use")
	_, err = first.ControllerTransport().RoundTrip(t.Context(), "a", nil)
	require.ErrorIs(t, err, wiring.ErrUnreachable, "nothing is served yet")

	require.NoError(t, first.Close())
	_, err = network.Attach("a")
	require.NoError(t, err)
	require.NoError(t, first.Close())
	_, err = network.Attach("a")
	require.ErrorContains(t, err, "in use", "the first link has freed its successor's address")
}

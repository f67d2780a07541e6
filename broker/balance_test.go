package broker_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
)

// seedMebibytes appends records that cannot be compressed to a topic of one partition.
func seedMebibytes(c *brokertest.Cluster, topic string, mebibytes int) {
	value := make([]byte, 256<<10)
	_, _ = rand.Read(value)
	for range 4 * mebibytes {
		c.Seed(topic, broker.Record{Value: value})
	}
}

func replicasOf(node *controller.Node, topic string) ids {
	state, _ := node.Metadata().Partition(brokerkit.TopicPartition{Topic: topic})
	return state.Replicas
}

func TestARetirementIsThrottledAndOutlastsItsCallerAndItsController(t *testing.T) {
	inCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		seedMebibytes(c, "t", 4)
		c.MoveController(3)
		node := c.Broker(2).Controller()
		began := time.Now()
		interrupted, interrupt := context.WithCancel(t.Context())
		err := node.RetireBroker(interrupted, 1, controller.RetireOptions{Throttle: 256 << 10, Progress: func(s controller.BalanceStatus) {
			if s.BytesLeft > 0 && s.BytesLeft < 3<<20 {
				interrupt()
			}
		}})
		require.ErrorIs(t, err, context.Canceled)
		c.Seed("t", valued("meanwhile")...)
		c.Crash(3)
		c.Restart(3)

		require.NoError(t, node.RetireBroker(t.Context(), 1, controller.RetireOptions{}))
		require.Greater(t, time.Since(began), 8*time.Second, "on the simulated clock")
		require.Equal(t, ids{1}, node.Metadata().Retired)
		for _, topic := range node.Metadata().Topics() {
			for _, p := range topic.Partitions {
				require.ElementsMatch(t, ids{2, 3, 4}, p.Replicas, p.TopicPartition)
				require.False(t, p.Throttled)
			}
		}
		c.Stop(1)
		c.MoveLeader("t", 0, 4)
		require.Len(t, c.Read("t")[0], 17)
	})
}

func TestRetiringADeadBrokerLosesItsOnlyCopyOnlyWhenTold(t *testing.T) {
	inCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "alone", Assignment: []ids{{1}}})
		c.Seed("alone", valued("lost")...)
		c.Seed("t", valued("kept")...)
		c.Crash(1)
		node := c.Broker(2).Controller()
		err := node.RetireBroker(t.Context(), 1, controller.RetireOptions{})
		require.ErrorIs(t, err, controller.ErrRetirementBlocked)
		require.ErrorContains(t, err, "alone-0 has no leader, and no other broker has all its records")
		require.ElementsMatch(t, ids{2, 3, 4}, replicasOf(node, "t"))
		require.Equal(t, ids{1}, replicasOf(node, "alone"))

		require.NoError(t, node.RetireBroker(t.Context(), 1, controller.RetireOptions{AcceptLoss: true}))
		c.Seed("alone", valued("new")...)
		require.Equal(t, []string{"new"}, valuesOf(c.Read("alone")[0]))
		require.Equal(t, []string{"kept"}, valuesOf(c.Read("t")[0]))
	})
}

func TestABlockedRetirementGoesOnWhenTheBrokerReturns(t *testing.T) {
	inCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "alone", Assignment: []ids{{1}}})
		c.Seed("alone", valued("kept")...)
		c.Crash(1)
		node := c.Broker(2).Controller()
		require.ErrorIs(t, node.RetireBroker(t.Context(), 1, controller.RetireOptions{}), controller.ErrRetirementBlocked)
		c.Restart(1)
		_, err := node.Await(t.Context(), func(m *controller.Metadata) bool { return slices.Contains(m.Retired, 1) })
		require.NoError(t, err)
		c.Stop(1)
		require.Equal(t, []string{"kept"}, valuesOf(c.Read("alone")[0]))
	})
}

func TestARetiringBrokerWithTheOnlySoundCopyStaysUntilItHasGivenIt(t *testing.T) {
	inCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "pair", Assignment: []ids{{2, 1}}})
		c.Seed("pair", valued("damaged")...)
		c.Seed("pair", valued("later")...)
		c.Stop(1)
		segment, err := c.Disk(2).Open(brokertest.Dir+"/pair-0/00000000000000000000.log", os.O_RDWR)
		require.NoError(t, err)
		time.Sleep(2 * time.Minute) // until the leader no longer trusts what it has just written
		_, err = segment.WriteAt([]byte{'?'}, 68)
		require.NoError(t, errors.Join(err, segment.Close()))

		node := c.Broker(3).Controller()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err = node.RetireBroker(ctx, 1, controller.RetireOptions{})
		require.ErrorIs(t, err, controller.ErrRetirementBlocked)
		require.ErrorContains(t, err, "pair-0 cannot be copied past damage on broker 2")
		require.ErrorContains(t, node.Rebalance(ctx, controller.RebalanceOptions{}), "pair-0 cannot be copied past damage")
		require.Contains(t, replicasOf(node, "pair"), brokerkit.BrokerID(1))
		c.Restart(1)
		_, err = node.Await(t.Context(), func(m *controller.Metadata) bool { return slices.Contains(m.Retired, 1) })
		require.NoError(t, err)
		c.Stop(1)
		require.Equal(t, []string{"damaged", "later"}, valuesOf(c.Read("pair")[0]))
	})
}

func TestARebalanceDoesWhatItsDryRunSaid(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		topics := []string{"a", "b", "c"}
		for _, name := range topics {
			c.CreateTopic(broker.Topic{Name: name, Assignment: []ids{{1}}})
			seedMebibytes(c, name, 1)
			c.CreateTopic(broker.Topic{Name: "empty-" + name, Assignment: []ids{{2}, {3}}})
		}
		node := c.Broker(2).Controller()
		plan, err := node.PlanRebalance(t.Context())
		require.NoError(t, err)
		require.InEpsilon(t, 2<<20, plan.BytesToCopy, 0.01)
		require.Equal(t, ids{1}, replicasOf(node, "a"))

		require.NoError(t, node.Rebalance(t.Context(), controller.RebalanceOptions{}))
		after, err := node.PlanRebalance(t.Context())
		require.NoError(t, err)
		require.Empty(t, after.Moves)
		for i, b := range after.Brokers {
			require.Equal(t, plan.Brokers[i].After, b.Before)
			require.InEpsilon(t, 1<<20, b.Before.Bytes, 0.01)
		}
		for _, topic := range node.Metadata().Topics() {
			for _, p := range topic.Partitions {
				require.Equal(t, p.Replicas[0], p.Leader, p.TopicPartition)
			}
		}
		for _, name := range topics {
			require.Len(t, c.Read(name)[0], 4)
		}
	})
}

func TestARestartedBrokerLeadsAgainWithinSeconds(t *testing.T) {
	inCluster(t, brokertest.Config{Settings: map[string]string{"leader.return.delay.ms": "2000"}}, func(t *testing.T, c *brokertest.Cluster) {
		c.Crash(1)
		c.Seed("t", valued("missed")...)
		c.Restart(1)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second) // on the simulated clock
		defer cancel()
		_, err := c.Broker(1).Controller().Await(ctx, func(m *controller.Metadata) bool {
			state, _ := m.Partition(brokerkit.TopicPartition{Topic: "t"})
			return state.Leader == 1
		})
		require.NoError(t, err)
		require.Equal(t, []string{"missed"}, valuesOf(c.Read("t")[0]))
	})
}

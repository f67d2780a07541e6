package broker_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/internal/reserve"
)

// soon is on synctest's clock, and well below replica.lag.time.max.ms.
const soon = 5 * time.Second

var bigValue = strings.Repeat("x", 100<<10)

// fillDisks plays another program that takes all the room there is.
func fillDisks(c *brokertest.Cluster, brokers ...brokerkit.BrokerID) {
	for _, id := range brokers {
		c.Disk(id).SetCapacity(c.Disk(id).Used())
	}
}

func produceSoon(t *testing.T, b *broker.Broker, topic, value string) error {
	ctx, cancel := context.WithTimeout(t.Context(), soon)
	defer cancel()
	_, err := b.Produce(ctx, topic, valued(value)...)
	return err
}

// produceUntilFull returns how many records topic "t" took, and the error of the next.
func produceUntilFull(t *testing.T, b *broker.Broker) (n int, err error) {
	for ; n < 1000; n++ {
		if err = produceSoon(t, b, "t", bigValue); err != nil {
			break
		}
	}
	return n, err
}

func requireWholeReserve(t *testing.T, c *brokertest.Cluster, id brokerkit.BrokerID) {
	t.Helper()
	require.False(t, c.Broker(id).Stats().DiskFull, "broker %d", id)
	pieces, err := c.Disk(id).List(brokertest.Dir + "/" + reserve.Name)
	require.NoError(t, err)
	require.Len(t, pieces, reserve.Pieces+1, "one file has their size")
}

func TestAFullLeaderHandsOverAndReturnsWithRoom(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("t", valued("a")...)
		fillDisks(c, 1)
		require.NoError(t, produceSoon(t, c.Broker(1), "t", "b"))
		require.True(t, c.Broker(1).Stats().DiskFull)
		synctest.Wait()
		handedOver := stateOf(c, 2, "t")
		require.Equal(t, ids{2, 3}, handedOver.ISR)

		c.CreateTopic(broker.Topic{Name: "assigned", Assignment: []ids{{1, 2, 3}}})
		c.CreateTopic(broker.Topic{Name: "placed", Partitions: 6, ReplicationFactor: 2})
		require.NoError(t, produceSoon(t, c.Broker(1), "assigned", "a"))
		placed, _ := c.Broker(2).Controller().Metadata().Topic("placed")
		for _, p := range placed.Partitions {
			require.ElementsMatch(t, ids{2, 3}, p.Replicas)
		}
		c.Restart(1)
		c.MoveController(3)
		time.Sleep(11 * time.Minute) // two periodic preferred elections
		require.Equal(t, handedOver, stateOf(c, 2, "t"))
		require.Zero(t, c.Broker(1).Stats().Leading)

		c.Disk(1).SetCapacity(-1)
		time.Sleep(soon)
		requireWholeReserve(t, c, 1)
		require.Equal(t, ids{2, 1, 3}, stateOf(c, 2, "t").ISR)
		time.Sleep(5 * time.Minute)
		require.EqualValues(t, 1, stateOf(c, 2, "t").Leader)
		require.EqualValues(t, 1, stateOf(c, 2, "assigned").Leader)
		require.Equal(t, []string{"a", "b"}, valuesOf(read(t, c.Broker(1))))
	})
}

func TestAFullLeaderLetsItsFollowersCatchUpFirst(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.Hold(2)
		c.Hold(3)
		time.Sleep(time.Second) // for the polls that were waiting
		client := c.Client(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite(), kgo.DefaultProduceTopic("t"))
		require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("a")).FirstErr())
		fillDisks(c, 1)
		time.AfterFunc(500*time.Millisecond, c.Heal)
		require.NoError(t, produceSoon(t, c.Broker(1), "t", "b"))
		require.Equal(t, []string{"a", "b"}, valuesOf(read(t, c.Broker(2))))
	})
}

func TestAFullFollowerHoldsNoWriteUp(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		fillDisks(c, 3)
		require.NoError(t, produceSoon(t, c.Broker(1), "t", bigValue))
		synctest.Wait()
		require.Equal(t, ids{1, 2}, stateOf(c, 2, "t").ISR)
		sent := c.Broker(1).Stats().CopiedBytes
		time.Sleep(time.Minute)
		require.Equal(t, sent, c.Broker(1).Stats().CopiedBytes, "it is sent nothing that it cannot store")
		c.Disk(3).SetCapacity(-1)
		time.Sleep(soon)
		require.Equal(t, ids{1, 2, 3}, stateOf(c, 3, "t").ISR)
	})
}

func TestTheErrorNamesTheFullFollowersThatAWriteNeeds(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		fillDisks(c, 2, 3)
		err := produceSoon(t, c.Broker(1), "t", "a")
		require.ErrorIs(t, err, kerr.NotEnoughReplicas)
		require.ErrorContains(t, err, "the disk is full on brokers [2 3]")
		c.Disk(3).SetCapacity(-1)
		require.NoError(t, produceSoon(t, c.Broker(1), "t", "b"))
	})
}

func TestAReplicaMovesOffAFullDisk(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "alone", Assignment: []ids{{1}}})
		c.Seed("alone", valued(bigValue, bigValue, bigValue)...)
		fillDisks(c, 1)
		err := produceSoon(t, c.Broker(2), "alone", "refused")
		require.ErrorIs(t, err, kerr.KafkaStorageError)
		require.ErrorContains(t, err, "the disk is full on broker 1")
		c.MoveLeader("alone", 0, 2)
		time.Sleep(soon)
		requireWholeReserve(t, c, 1)
		require.Len(t, c.Read("alone")[0], 3)
	})
}

// consumeInGroup reads n records of "t" as a new member of a group, and commits them.
func consumeInGroup(t *testing.T, c *brokertest.Cluster, group string, n int) {
	t.Helper()
	client := c.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"))
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for n > 0 {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		n -= fetches.NumRecords()
	}
	require.NoError(t, client.CommitUncommittedOffsets(ctx))
}

// waysToFreeSpace each leave an empty topic "t".
var waysToFreeSpace = map[string]func(*testing.T, *brokertest.Cluster, *kadm.Client){
	"deleting the topic": func(t *testing.T, c *brokertest.Cluster, admin *kadm.Client) {
		_, err := admin.DeleteTopic(t.Context(), "t")
		require.NoError(t, err)
		c.CreateTopic(broker.Topic{Name: "t"})
	},
	"a lower retention": func(t *testing.T, _ *brokertest.Cluster, admin *kadm.Client) {
		for _, retention := range []string{"1", "-1"} {
			_, err := admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: &retention}}, "t")
			require.NoError(t, err)
			time.Sleep(soon)
		}
	},
	"deleting records": func(t *testing.T, _ *brokertest.Cluster, admin *kadm.Client) {
		var all kadm.Offsets
		all.AddOffset("t", 0, -1, -1)
		deleted, err := admin.DeleteRecords(t.Context(), all)
		require.NoError(t, err)
		require.NoError(t, deleted.Error())
	},
}

func TestBrokersThatAreAllFullRestartServeReadsAndFreeSpace(t *testing.T) {
	const disk = 2 << 20
	for cluster, capacities := range map[string][]int64{
		"one":           {disk},
		"three alike":   {disk, disk, disk},
		"three rising":  {disk, disk + 300<<10, disk + 600<<10},
		"three falling": {disk + 600<<10, disk + 300<<10, disk},
	} {
		for way, free := range waysToFreeSpace {
			t.Run(cluster+"/"+way, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) { fillRestartAndFree(t, capacities, free) })
			})
		}
	}
}

func fillRestartAndFree(t *testing.T, capacities []int64, free func(*testing.T, *brokertest.Cluster, *kadm.Client)) {
	c := brokertest.Start(t, brokertest.Config{Brokers: len(capacities), InMemory: true, LogLevel: slog.LevelWarn})
	brokers := ids{1, 2, 3}[:len(capacities)]
	for i, id := range brokers {
		c.Disk(id).SetCapacity(capacities[i])
	}
	c.CreateTopic(broker.Topic{Name: "t", Assignment: []ids{brokers}})
	for round, group := range []string{"first", "second"} {
		stored, err := produceUntilFull(t, c.Broker(1))
		require.ErrorContains(t, err, "the disk is full on broker")
		require.Greater(t, stored, 10)

		for _, id := range brokers {
			if round == 0 {
				c.Crash(id)
			} else {
				c.Stop(id)
			}
		}
		for _, id := range brokers {
			c.Restart(id)
		}
		consumeInGroup(t, c, group, stored)
		admin := kadm.NewClient(c.Client())
		ends, err := admin.ListEndOffsets(t.Context(), "t")
		require.NoError(t, err)
		require.NoError(t, ends.Error())
		require.GreaterOrEqual(t, len(c.Read("t")[0]), stored)
		require.ErrorContains(t, produceSoon(t, c.Broker(1), "t", bigValue), "the disk is full on broker")

		settled, _ := c.Broker(1).Controller().Metadata().Topic("t")
		time.Sleep(35 * time.Second) // past replica.lag.time.max.ms
		later, _ := c.Broker(1).Controller().Metadata().Topic("t")
		require.Equal(t, settled, later, "neither the leader nor the ISR changes")

		free(t, c, admin)
		time.Sleep(soon)
		for _, id := range brokers {
			requireWholeReserve(t, c, id)
		}
		c.WaitISR("t", 0)
	}
}

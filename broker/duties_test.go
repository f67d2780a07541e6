package broker_test

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"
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
	"github.com/brokerkit/brokerkit/log/vfs"
)

// The controller's duties, from a Kafka client down to the disks.

const firstSegment = brokertest.Dir + "/t-0/00000000000000000000.log"

func admin(c *brokertest.Cluster) *kadm.Client {
	return kadm.NewClient(c.Client(kgo.MetadataMinAge(10 * time.Millisecond)))
}

func stateOf(c *brokertest.Cluster, at brokerkit.BrokerID, topic string) brokerkit.PartitionState {
	state, _ := c.Broker(at).Controller().Metadata().Partition(brokerkit.TopicPartition{Topic: topic})
	return state
}

func hasLog(t *testing.T, c *brokertest.Cluster, id brokerkit.BrokerID) bool {
	synctest.Wait()
	_, err := c.Disk(id).Stat(brokertest.Dir + "/t-0")
	if err != nil {
		require.ErrorIs(t, err, fs.ErrNotExist)
	}
	return err == nil
}

func TestTopicsAreSpreadEvenlyOverRacksAndKnownToEveryBroker(t *testing.T) {
	racked := func(cfg *broker.Config) { cfg.Rack = fmt.Sprint("rack", cfg.ID%3) }
	inCluster(t, brokertest.Config{Brokers: 6, Configure: racked}, func(t *testing.T, c *brokertest.Cluster) {
		_, err := admin(c).CreateTopic(t.Context(), 12, 3, nil, "wide")
		require.NoError(t, err)
		c.WaitLeader("wide", 11)
		for id := brokerkit.BrokerID(1); id <= 6; id++ {
			var held, led int
			for _, r := range c.Broker(id).Stats().Replicas {
				if r.Topic != "wide" {
					continue
				}
				require.ElementsMatch(t, ids{0, 1, 2}, ids{r.Replicas[0] % 3, r.Replicas[1] % 3, r.Replicas[2] % 3})
				if held++; r.Leading {
					led++
				}
			}
			require.Equal(t, []int{6, 2}, []int{held, led}, "broker %d", id)
		}
	})
}

func TestATopicDeletedAndMadeAgainWhileAReplicaIsDownStartsEmptyThere(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("t", valued("old")...)
		c.Crash(3)
		c.WaitISR("t", 0, 1, 2)
		_, err := admin(c).DeleteTopic(t.Context(), "t")
		require.NoError(t, err)
		require.Equal(t, []bool{false, false, true}, []bool{hasLog(t, c, 1), hasLog(t, c, 2), hasLog(t, c, 3)})

		c.Seed("t", valued("new")...)
		c.Restart(3)
		c.MoveLeader("t", 0, 3)
		require.Equal(t, []string{"new"}, valuesOf(c.Read("t")[0]))
		names, err := c.Disk(3).List(brokertest.Dir)
		require.NoError(t, err)
		require.Equal(t, []string{"t-0"}, slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "t-") }))
	})
}

func TestAThrottledMoveIsListedCancelledAndFinishedByANewController(t *testing.T) {
	inCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		a, ctx := admin(c), t.Context()
		c.Seed("t", bulk()...)
		_, err := a.AlterBrokerConfigs(ctx, []kadm.AlterConfig{{Name: "follower.replication.throttled.rate", Value: new("100000")}}, 4)
		require.NoError(t, err)
		_, err = a.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "follower.replication.throttled.replicas", Value: new("0:4")}}, "t")
		require.NoError(t, err)
		move := func(replicas ...int32) {
			results, err := a.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{"t": {0: replicas}})
			require.NoError(t, err)
			require.NoError(t, results.Error())
		}

		move(4, 2, 3)
		time.Sleep(5 * time.Second)
		listed, err := a.ListPartitionReassignments(ctx, kadm.TopicsSet{"t": {0: {}}})
		require.NoError(t, err)
		require.Equal(t, []int32{4}, listed["t"][0].AddingReplicas)
		require.Equal(t, []int32{1}, listed["t"][0].RemovingReplicas)
		require.True(t, hasLog(t, c, 4))
		move()
		c.WaitISR("t", 0, 1, 2, 3)
		require.False(t, hasLog(t, c, 4))

		began := time.Now()
		move(4, 2, 3)
		c.Seed("t", valued("meanwhile")...)
		c.MoveController(c.WaitController()%4 + 1)
		c.WaitISR("t", 0, 2, 3, 4)
		require.InDelta(t, 42, time.Since(began).Seconds(), 12, "4 MiB at 100 kB a second")
		require.EqualValues(t, 4, c.WaitLeader("t", 0))
		require.False(t, hasLog(t, c, 1))
		require.Len(t, c.Read("t")[0], len(bulk())+1)
	})
}

func TestLeadershipReturnsToThePreferredReplicaOnRequestAndByItself(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		for _, prompt := range []func(){
			func() {
				results, err := admin(c).ElectLeaders(t.Context(), kadm.ElectPreferredReplica, kadm.TopicsSet{"t": {0: {}}})
				require.NoError(t, err)
				require.NoError(t, results["t"][0].Err)
			},
			func() { time.Sleep(301 * time.Second) },
		} {
			c.Restart(1)
			c.WaitISR("t", 0)
			require.EqualValues(t, 2, c.WaitLeader("t", 0))
			prompt()
			require.EqualValues(t, 1, c.WaitLeader("t", 0))
		}
	})
}

func TestANewBrokerIsFoundAndNewPartitionsCopyNothing(t *testing.T) {
	inCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		a := admin(c)
		c.Seed("t", valued("a")...)
		c.Wipe(4)
		c.Restart(4)
		brokers, err := a.ListBrokers(t.Context())
		require.NoError(t, err)
		require.Equal(t, []int32{1, 2, 3, 4}, brokers.NodeIDs())
		grown, err := a.UpdatePartitions(t.Context(), 4, "t")
		require.NoError(t, err)
		require.NoError(t, grown.Error())
		records := c.Read("t")
		require.Equal(t, []int{1, 0, 0, 0}, []int{len(records[0]), len(records[1]), len(records[2]), len(records[3])})
		require.NotEmpty(t, c.Broker(4).Stats().Replicas)
	})
}

func TestOnlyAnUncleanElectionGivesAPartitionToAReplicaOutOfSync(t *testing.T) {
	inCluster(t, brokertest.Config{Settings: map[string]string{"min.insync.replicas": "1"}}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{3, 1, 2}}})
		c.Seed("u", valued("kept")...)
		c.Restart(3)
		c.WaitISR("u", 0)
		c.Hold(2)
		c.Seed("u", valued("lost")...)
		c.WaitISR("u", 0, 1, 3)
		require.EqualValues(t, 1, c.WaitLeader("u", 0))

		c.Crash(1)
		require.EqualValues(t, 3, c.WaitLeader("u", 0))
		c.Crash(3)
		c.Heal()
		time.Sleep(time.Minute)
		require.Equal(t, brokerkit.NoBroker, stateOf(c, 2, "u").Leader)

		_, err := admin(c).AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "unclean.leader.election.enable", Value: new("true")}}, "u")
		require.NoError(t, err)
		require.EqualValues(t, 2, c.WaitLeader("u", 0))
		c.Seed("u", valued("after")...)
		c.Restart(3)
		c.MoveLeader("u", 0, 3)
		require.Equal(t, []string{"kept", "after"}, valuesOf(c.Read("u")[0]))
	})
}

func TestAControlledShutdownLeavesNoMomentWithoutALeader(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(1)
		c.Stop(1)
		require.Equal(t, ids{2, 3}, stateOf(c, 2, "t").ISR)
		require.True(t, replicaOf(c.Broker(2)).Leading)
	})
}

func TestADeposedControllerAndLeaderChangeNothing(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(1)
		conn := dialRaw(t, c.Dial, c.Addrs()[0])
		c.Isolate(1)
		conn.send(frame(produceRequest(t, "t", "zombie"), 0))
		require.EqualValues(t, 2, c.WaitLeader("t", 0))
		c.Seed("t", valued("a")...)
		c.Heal()
		resp := produceRequest(t, "t", "").ResponseKind()
		conn.receive(resp)
		require.Contains(t, fmt.Sprintf("%+v", resp), fmt.Sprintf("ErrorCode:%d ", kerr.NotLeaderForPartition.Code))
		c.MoveLeader("t", 0, 1)
		require.Equal(t, []string{"a"}, valuesOf(c.Read("t")[0]))
	})
}

func TestLeadersServeWhileTheStoreIsGoneAndAllRecoversAfter(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		client := c.Client(kgo.DefaultProduceTopic("t"))
		require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("before")).FirstErr())
		for id := brokerkit.BrokerID(1); id <= 3; id++ {
			c.Cut(id, brokertest.Store)
		}
		time.Sleep(time.Minute)
		require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("during")).FirstErr())
		c.Heal()
		c.CreateTopic(broker.Topic{Name: "later"})
		c.Seed("t", valued("after")...)
		c.WaitISR("t", 0)
		require.Equal(t, []string{"before", "during", "after"}, valuesOf(c.Read("t")[0]))
	})
}

func TestAFailedOrDamagedDiskCostsLeadershipAndNoRecord(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("t", valued("a")...)
		c.Disk(1).Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpSync {
				return syscall.EIO
			}
			return nil
		})
		c.Seed("t", valued("b")...)
		require.EqualValues(t, 2, c.WaitLeader("t", 0))
		c.Crash(1)
		c.Restart(1)
		c.WaitISR("t", 0)

		c.Stop(2)
		segment, err := vfs.ReadFile(c.Disk(2), firstSegment)
		require.NoError(t, err)
		segment[65]++
		require.NoError(t, vfs.ReplaceFile(c.Disk(2), firstSegment, segment))
		c.Restart(2)
		for id := brokerkit.BrokerID(1); id <= 3; id++ {
			c.MoveLeader("t", 0, id)
			require.Equal(t, []string{"a", "b"}, valuesOf(c.Read("t")[0]))
		}
	})
}

package controller_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

func TestEveryBrokerHearsOfEveryOtherAndOfEachChange(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		c.Start(0)
		c.awaitBrokers(0, 1, 2)
		c.create(0, "t", ids{0, 2})
		errs, err := c.Broker(2).AlterSettings(c.Context(), []controller.SettingsChange{
			{Topic: "t", Edits: []controller.Edit{{Name: "retention.ms", Value: "5"}}},
			{ForBroker: true, Broker: controller.AllBrokers, Edits: []controller.Edit{{Name: "leader.replication.throttled.rate", Value: "100"}}},
			{Topic: "missing"},
		}, controller.AdminOptions{})
		require.NoError(t, err)
		require.Equal(t, []error{nil, nil}, errs[:2])
		require.ErrorIs(t, errs[2], controller.ErrUnknownTopic)

		synctest.Wait()
		want := c.Broker(1).Metadata()
		require.EqualValues(t, 1, want.Controller)
		require.Equal(t, controller.Broker{ID: 0, Addr: "broker-0.invalid:9092", Epoch: 1}, want.Brokers[0])
		require.JSONEq(t, `{"version":"1","id":"`+want.ClusterID+`"}`, string(c.get("/cluster/id").Value))
		for _, b := range c.Running() {
			require.Equal(t, want.Brokers, b.Metadata().Brokers)
			require.Equal(t, want.Topics(), b.Metadata().Topics())
			require.Equal(t, "5", b.Replicas.LastUpdate().TopicSettings["t"]["retention.ms"])
			require.Equal(t, "100", b.Replicas.LastUpdate().BrokerSettings["leader.replication.throttled.rate"])
		}
	})
}

func TestTopicsAreSpreadOverRacks(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.Configure = func(cfg *controller.Config) { cfg.Rack = fmt.Sprint("rack", cfg.ID/2) }
		c.Start(0, 1, 2, 3)
		results, err := c.Broker(3).CreateTopics(c.Context(), []controller.TopicSpec{
			{Name: "t", Partitions: 8, ReplicationFactor: 2}, {Name: "not UTF-8 \xff"},
		}, controller.AdminOptions{})
		require.NoError(t, err)
		require.ErrorIs(t, results[1].Err, controller.ErrInvalidTopic)
		require.Equal(t, "not UTF-8 \xff", results[1].Name)

		topic, ok := c.Broker(3).Metadata().TopicByID(results[0].ID)
		require.True(t, ok)
		led := map[brokerkit.BrokerID]int{}
		for _, p := range topic.Partitions {
			require.NotEqual(t, p.Replicas[0]/2, p.Replicas[1]/2)
			led[p.Leader]++
		}
		require.Equal(t, map[brokerkit.BrokerID]int{0: 2, 1: 2, 2: 2, 3: 2}, led)
	})
}

func TestPlacementIsReplaceable(t *testing.T) {
	inCluster(t, nil, func(_ *testing.T, c cluster) {
		c.Configure = func(cfg *controller.Config) {
			cfg.Placement = func(ctx context.Context, req controller.PlacementRequest) ([][]brokerkit.BrokerID, error) {
				req.Brokers = req.Brokers[2:]
				return controller.Spread(ctx, req)
			}
		}
		c.Start(1, 2, 3)
		c.create(2, "t")
		c.AwaitPartition(t0, "replicas=[3] isr=[3] leader=3")
	})
}

func TestACallReturnsOnceItsOwnBrokerHasAppliedTheResult(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		c.Intercept(func(_ context.Context, _ brokerkit.BrokerID, req []byte, deliver func() ([]byte, error)) ([]byte, error) {
			if isOp(req, "poll") {
				defer time.Sleep(time.Second)
			}
			return deliver()
		})
		c.create(2, "first", ids{2}) // ends the poll that was already waiting
		c.create(2, "t", ids{2})
		require.EqualValues(t, 2, c.Broker(2).Replicas.State(t0).Leader)
		require.Equal(t, c.Broker(2).Replicas.State(t0), c.state(2))
		c.Intercept(nil)
		c.rest()
	})
}

func TestATopicIsDeletedWhileAReplicaIsDown(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		old := c.create(1, "t", ids{2, 3})
		c.rest()
		c.stop(3)
		results, err := c.Broker(2).DeleteTopics(c.Context(), []controller.TopicRef{{Name: "missing"}, {Name: "t"}})
		require.NoError(t, err)
		require.ErrorIs(t, results[0].Err, controller.ErrUnknownTopic)
		require.Equal(t, controller.TopicResult{Name: "t", ID: old, Partitions: 1, ReplicationFactor: 2}, results[1])
		require.False(t, c.Broker(2).Replicas.Holds(t0, old))
		require.True(t, c.Broker(3).Replicas.Holds(t0, old))

		again := c.create(2, "t", ids{2, 3})
		c.stop(1)
		c.Start(3)
		c.AwaitPartition(t0, "replicas=[2 3] isr=[2 3] leader=2")
		require.False(t, c.Broker(3).Replicas.Holds(t0, old))
		require.True(t, c.Broker(3).Replicas.Holds(t0, again))
		c.rest()
		left, err := c.store.List(c.Context(), "/state/removals")
		require.NoError(t, err)
		require.Empty(t, left)
	})
}

func TestANewControllerFinishesAReassignment(t *testing.T) {
	inCluster(t, ids{1, 2, 3, 4}, func(t *testing.T, c cluster) {
		id := c.create(1, "t", ids{2, 3})
		c.Broker(2).Replicas.SetLagging(4)
		require.NoError(t, c.move(4, 3))
		require.Equal(t, ids{4}, c.state(3).Adding)
		require.Equal(t, ids{2}, c.state(3).Removing)

		c.stop(1)
		c.awaitBrokers(2, 3, 4)
		c.AwaitPartition(t0, "replicas=[4 3 2] isr=[2 3] leader=2")
		c.Broker(2).Replicas.SetLagging()
		c.AwaitPartition(t0, "replicas=[4 3] isr=[4 3] leader=4")
		require.False(t, c.Broker(2).Replicas.Holds(t0, id))
	})
}

func TestAReassignmentIsCancelled(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		id := c.create(1, "t", ids{1, 2})
		c.Broker(1).Replicas.SetLagging(3)
		require.ErrorIs(t, c.move(ids{}...), controller.ErrInvalidAssignment)
		require.NoError(t, c.move(3, 2))
		require.True(t, c.Broker(3).Replicas.Holds(t0, id))
		require.NoError(t, c.move())
		require.False(t, c.Broker(3).Replicas.Holds(t0, id))
		c.AwaitPartition(t0, "replicas=[1 2] isr=[1 2] leader=1")
		require.ErrorIs(t, c.move(), controller.ErrNoReassignment)
	})
}

func TestPreferredLeadersReturnOnRequestAndByTheClock(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		c.create(1, "t", ids{2, 3})
		bounce := func() {
			c.stop(2)
			c.Start(2)
			c.AwaitPartition(t0, "replicas=[2 3] isr=[3 2] leader=3")
		}
		elect := func(partitions []brokerkit.TopicPartition) []controller.ElectionResult {
			results, err := c.Broker(3).ElectLeaders(c.Context(), controller.PreferredElection, partitions)
			require.NoError(t, err)
			return results
		}
		bounce()
		require.Empty(t, elect([]brokerkit.TopicPartition{}))
		require.Equal(t, []controller.ElectionResult{{TopicPartition: t0}}, elect(nil))
		require.EqualValues(t, 2, c.state(3).Leader)
		require.ErrorIs(t, elect([]brokerkit.TopicPartition{t0})[0].Err, controller.ErrElectionNotNeeded)
		_, err := c.Broker(3).ElectLeaders(c.Context(), 7, nil)
		require.ErrorIs(t, err, controller.ErrInvalidRequest)

		bounce()
		time.Sleep(5 * time.Minute)
		c.AwaitPartition(t0, "replicas=[2 3] isr=[2 3] leader=2")
	})
}

func TestPartitionsAreAddedOnANewBroker(t *testing.T) {
	inCluster(t, ids{1}, func(t *testing.T, c cluster) {
		c.create(1, "t", ids{1})
		before := c.state(1)
		c.Start(2)
		results, err := c.Broker(2).CreatePartitions(c.Context(), []controller.PartitionsSpec{{Topic: "t", Count: 2}}, controller.AdminOptions{})
		require.NoError(t, err)
		require.EqualValues(t, 2, results[0].Partitions)
		c.AwaitPartition(brokerkit.TopicPartition{Topic: "t", Partition: 1}, "replicas=[2] isr=[2] leader=2")
		require.Equal(t, before, c.state(1))
		require.Contains(t, string(c.get("/brokers/topics/t").Value), `"partitions":{"0":[1],"1":[2]}`)
	})
}

func TestOnlyAnUncleanElectionLooksBeyondTheISR(t *testing.T) {
	inCluster(t, ids{2, 1, 3}, func(t *testing.T, c cluster) {
		c.stop(2)
		c.stop(3)
		c.awaitBrokers(1)
		c.create(1, "t", ids{3, 1, 2})
		c.Broker(1).Replicas.SetLagging(2)
		c.Start(2, 3)
		c.Broker(3).Replicas.SetLagging(2)
		c.AwaitPartition(t0, "replicas=[3 1 2] isr=[1 3] leader=1")
		c.stop(1)
		c.AwaitPartition(t0, "replicas=[3 1 2] isr=[3] leader=3")
		c.stop(3)
		time.Sleep(time.Hour)
		c.AwaitPartition(t0, "replicas=[3 1 2] isr=[3] leader=-1")

		c.put("/config/topics/t", `{"version":1,"config":{"unclean.leader.election.enable":"true"}}`)
		c.AwaitPartition(t0, "replicas=[3 1 2] isr=[2] leader=2")
		require.Contains(t, c.Logged(), "records that the new leader lacks are lost")
	})
}

func TestShutdownReturnsOnceTheHeirLeads(t *testing.T) {
	for _, leaver := range (ids{1, 2}) { // the controller, and another
		inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
			c.create(1, "t", ids{leaver, 3})
			c.Intercept(func(_ context.Context, from brokerkit.BrokerID, _ []byte, deliver func() ([]byte, error)) ([]byte, error) {
				if from == 3 {
					defer time.Sleep(100 * time.Millisecond)
				}
				return deliver()
			})
			time.Sleep(sessionTimeout)
			require.NoError(t, c.Broker(leaver).Shutdown(c.Context()))
			require.Equal(t, ids{3}, c.Broker(3).Replicas.State(t0).ISR)
			require.EqualValues(t, 3, c.Broker(leaver).Replicas.State(t0).Leader)
			require.False(t, c.get(fmt.Sprint("/brokers/ids/", leaver)).Exists())
			c.awaitBrokers(3-leaver, 3)
		})
	}
}

func TestTheControllerFailsOver(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		require.Regexp(t, `^\{"version":1,"brokerid":1,"timestamp":"\d+"\}$`, string(c.get("/controller").Value))
		c.create(1, "t", ids{1, 2, 3})
		c.Broker(1).Crash()
		time.AfterFunc(sessionTimeout, c.Broker(1).Link.ExpireSessions)
		c.create(3, "meanwhile", ids{3})
		c.AwaitPartition(t0, "replicas=[1 2 3] isr=[2 3] leader=2")
		m := c.Broker(3).Metadata()
		require.EqualValues(t, 2, m.ControllerEpoch)
		require.Equal(t, "2", string(c.get("/controller_epoch").Value))
		require.Contains(t, string(c.get("/controller").Value), fmt.Sprintf(`"brokerid":%d`, m.Controller))
	})
}

func TestDutiesStartFromKeysWrittenByHand(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		c.put("/brokers/topics/t", `{"version":1,"partitions":{"0":[1,2]}}`)
		c.AwaitPartition(t0, "replicas=[1 2] isr=[1 2] leader=1")
		c.put("/brokers/topics/t", `{"version":1,"partitions":{"0":[1,2],"1":[3,1]}}`)
		c.AwaitPartition(brokerkit.TopicPartition{Topic: "t", Partition: 1}, "replicas=[3 1] isr=[3 1] leader=3")
		c.put("/admin/reassign_partitions", `{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[3,1]}]}`)
		c.AwaitPartition(t0, "replicas=[3 1] isr=[1 3] leader=1")
		c.put("/admin/preferred_replica_election", `{"version":1,"partitions":[{"topic":"t","partition":0}]}`)
		c.AwaitPartition(t0, "replicas=[3 1] isr=[3 1] leader=3")
		c.put("/admin/delete_topics/t", "")
		c.AwaitPartition(t0, "gone")
		for _, dir := range []string{"/admin/delete_topics", "/brokers/topics", "/brokers/topics/t/partitions/0", "/config/topics"} {
			left, err := c.store.List(c.Context(), dir)
			require.NoError(t, err)
			require.Empty(t, left)
		}
		require.False(t, c.get("/admin/reassign_partitions").Exists() || c.get("/admin/preferred_replica_election").Exists())
		require.NotContains(t, c.Logged(), "WARN")
	})
}

func TestNoKeyOfKafkasCanBeSpoiledByHand(t *testing.T) {
	for _, key := range []string{
		"/brokers/topics/t", "/brokers/topics/u", "/config/topics/t", "/config/brokers/1", "/admin/reassign_partitions",
		"/admin/preferred_replica_election", "/admin/delete_topics/u", "/brokers/ids/1", "/brokers/ids/2", "/brokers/ids/9",
		"/brokers/epochs/2", "/controller", "/controller_epoch", "/latest_producer_id_block", "/brokers/ids", "/admin",
	} {
		for _, write := range []controller.Write{{Key: key, Value: []byte(`{"version":`)}, {Key: key, Delete: true}} {
			t.Run(fmt.Sprint(key, " delete=", write.Delete), func(t *testing.T) {
				inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
					id := c.create(1, "t", ids{3, 2, 1})
					first, err := c.Broker(3).NextProducerID(c.Context())
					require.NoError(t, err)
					c.byHand(write)

					c.stop(2)
					c.Start(2)
					c.create(2, "later", ids{2})
					c.AwaitPartition(t0, "replicas=[3 2 1] isr=[3 2 1] leader=3")
					c.awaitBrokers(1, 2, 3)
					require.Equal(t, id, c.state(2).TopicID)
					next, err := c.Broker(2).NextProducerID(c.Context())
					require.NoError(t, err)
					require.Greater(t, next, first)
				})
			})
		}
	}
}

func TestARegistrationWrittenByHandIsNoBroker(t *testing.T) {
	inCluster(t, ids{1}, func(t *testing.T, c cluster) {
		c.put("/brokers/ids/9", string(c.get("/brokers/ids/1").Value))
		c.awaitBrokers(1)
		require.Contains(t, c.Logged(), "only a running broker can register")
	})
}

func TestProducerIDsAreUniqueAndComeInBlocks(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		given := map[int64]bool{}
		take := func(from brokerkit.BrokerID) {
			for range 1500 {
				id, err := c.Broker(from).NextProducerID(t.Context())
				require.NoError(t, err)
				given[id] = true
			}
		}
		take(1)
		take(2)
		c.stop(1)
		take(3)
		take(2)
		require.Len(t, given, 6000)
		require.Contains(t, string(c.get("/latest_producer_id_block").Value), fmt.Sprintf(`"block_end":"%d"`, slices.Max(slices.Collect(maps.Keys(given)))/1000*1000+999))
	})
}

package broker_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/coordinator"
)

var fewCoordinatorPartitions = map[string]string{"offsets.topic.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "3"}

// An idleWorker is a member of a share group that never fetches.
type idleWorker struct {
	t      *testing.T
	client *kgo.Client
	req    kmsg.ShareGroupHeartbeatRequest
}

func newIdleWorker(t *testing.T, client *kgo.Client, group, id string, topics ...string) *idleWorker {
	return &idleWorker{t, client, kmsg.ShareGroupHeartbeatRequest{GroupID: group, MemberID: id, SubscribedTopicNames: topics}}
}

func (w *idleWorker) beat() *kmsg.ShareGroupHeartbeatResponse {
	w.t.Helper()
	resp, err := new(w.req).RequestWith(w.t.Context(), w.client)
	require.NoError(w.t, err)
	w.req.MemberEpoch = max(resp.MemberEpoch, 0)
	return resp
}

// await sends heartbeats when it is asked to, until it has so many partitions. It returns how long
// that took, which is exact in a bubble.
func (w *idleWorker) await(partitions int) time.Duration {
	w.t.Helper()
	began := time.Now()
	for {
		resp := w.beat()
		require.NoError(w.t, kerr.ErrorForCode(resp.ErrorCode))
		assigned := 0
		for _, topic := range resp.Assignment.TopicPartitions {
			assigned += len(topic.Partitions)
		}
		if assigned == partitions {
			return time.Since(began)
		}
		require.Less(w.t, time.Since(began), time.Minute, "it has %d partitions", assigned)
		time.Sleep(time.Duration(resp.HeartbeatIntervalMillis) * time.Millisecond)
	}
}

func (w *idleWorker) leave() {
	w.req.MemberEpoch = coordinator.LeaveEpoch
	require.Zero(w.t, w.beat().ErrorCode)
}

// progress returns the start offset and the lag of each of a topic's partitions.
func (w *idleWorker) progress(topic string, partitions ...int32) (progress [][2]int64) {
	w.t.Helper()
	resp, err := (&kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{
		{GroupID: w.req.GroupID, Topics: []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{{Topic: topic, Partitions: partitions}}},
	}}).RequestWith(w.t.Context(), w.client)
	require.NoError(w.t, err)
	for _, p := range resp.Groups[0].Topics[0].Partitions {
		require.NoError(w.t, kerr.ErrorForCode(p.ErrorCode))
		progress = append(progress, [2]int64{p.StartOffset, p.Lag})
	}
	return progress
}

func (w *idleWorker) alter(topic string, offset int64) {
	w.t.Helper()
	resp, err := (&kmsg.AlterShareGroupOffsetsRequest{GroupID: w.req.GroupID, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: offset}}},
	}}).RequestWith(w.t.Context(), w.client)
	require.NoError(w.t, err)
	require.NoError(w.t, kerr.ErrorForCode(resp.ErrorCode))
	require.NoError(w.t, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
}

func (w *idleWorker) deleteGroup() {
	w.t.Helper()
	resp, err := (&kmsg.DeleteGroupsRequest{Groups: []string{w.req.GroupID}}).RequestWith(w.t.Context(), w.client)
	require.NoError(w.t, err)
	require.NoError(w.t, kerr.ErrorForCode(resp.Groups[0].ErrorCode))
}

func TestAShareGroupAtLatestMissesNothingAfterItsAssignment(t *testing.T) {
	inCluster(t, brokertest.Config{Settings: fewCoordinatorPartitions}, func(t *testing.T, c *brokertest.Cluster) {
		client := c.Client()
		send := func(topic string, partitions ...int32) {
			producer := c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
			for _, p := range partitions {
				require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Partition: p}).FirstErr())
			}
		}
		c.CreateTopic(broker.Topic{Name: "jobs", Partitions: 3})
		send("jobs", 0, 1, 1, 2, 2, 2)
		w := newIdleWorker(t, client, "g", "a", "jobs", "later")
		require.Less(t, w.await(3), time.Second)
		send("jobs", 0, 1, 2)
		require.Equal(t, [][2]int64{{1, 1}, {2, 1}, {3, 1}}, w.progress("jobs", 0, 1, 2))

		grown, err := (&kmsg.CreatePartitionsRequest{TimeoutMillis: 60_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "jobs", Count: 4}}}).RequestWith(t.Context(), client)
		require.NoError(t, err)
		require.Zero(t, grown.Topics[0].ErrorCode)
		c.CreateTopic(broker.Topic{Name: "later", Partitions: 1})
		send("jobs", 3, 3)
		send("later", 0)
		c.Crash(c.WaitLeader("__consumer_offsets", 0))
		time.Sleep(20 * time.Second) // for every partition that it led to get a new leader
		w.client, err = c.Broker(c.WaitController()).Client()
		require.NoError(t, err)
		defer w.client.Close()
		w.await(5)
		require.Equal(t, [][2]int64{{1, 1}, {0, 2}}, w.progress("jobs", 0, 3))
		require.Equal(t, [][2]int64{{0, 1}}, w.progress("later", 0))

		w.leave()
		w.alter("jobs", 0)
		require.Equal(t, [][2]int64{{0, 2}}, w.progress("jobs", 0))
		w.deleteGroup()
		require.Equal(t, [][2]int64{{-1, -1}, {-1, -1}}, w.progress("jobs", 0, 3))
	})
}

func TestAShareConsumerStartsAnewAfterEachChangeOfOffsets(t *testing.T) {
	inCluster(t, brokertest.Config{Settings: fewCoordinatorPartitions}, func(t *testing.T, c *brokertest.Cluster) {
		c.SetGroupSettings("g", map[string]string{"share.auto.offset.reset": "earliest"})
		c.Seed("t", valued("a", "b", "c")...)
		admin := newIdleWorker(t, c.Client(), "g", "admin")
		drain := func() (values string) {
			consumer := c.Client(kgo.ShareGroup("g"), kgo.ConsumeTopics("t"))
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			for ctx.Err() == nil {
				for r := range consumer.PollFetches(ctx).RecordsAll() {
					require.EqualValues(t, 1, r.DeliveryCount())
					values += string(r.Value)
					r.Ack(kgo.AckAccept)
				}
			}
			consumer.Close()
			require.Equal(t, [][2]int64{{3, 0}}, admin.progress("t", 0))
			return values
		}
		require.Equal(t, "abc", drain())
		require.Empty(t, drain())

		admin.alter("t", 1)
		require.Equal(t, "bc", drain())

		deleted, err := (&kmsg.DeleteShareGroupOffsetsRequest{GroupID: "g", Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: "t"}}}).RequestWith(t.Context(), admin.client)
		require.NoError(t, err)
		require.Zero(t, deleted.Topics[0].ErrorCode)
		require.Equal(t, "abc", drain())

		admin.deleteGroup()
		require.Equal(t, "abc", drain())
	})
}

func TestAShareGroupFollowsItsSettings(t *testing.T) {
	cfg := brokertest.Config{Settings: map[string]string{"group.share.max.size": "1"}}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "jobs", Partitions: 1})
		c.SetGroupSettings("g", map[string]string{
			"share.heartbeat.interval.ms": "9000", "share.session.timeout.ms": "60000", "share.auto.offset.reset": "earliest",
		})
		client := c.Client()
		a, b := newIdleWorker(t, client, "g", "a", "jobs"), newIdleWorker(t, client, "g", "b", "jobs")
		a.await(1)
		require.EqualValues(t, 9000, a.beat().HeartbeatIntervalMillis)
		require.Equal(t, [][2]int64{{-1, -1}}, a.progress("jobs", 0), "the leader chooses")
		time.Sleep(59 * time.Second)
		require.Equal(t, kerr.GroupMaxSizeReached.Code, b.beat().ErrorCode)
		time.Sleep(2 * time.Second)
		b.await(1)
	})
}

// The group's records can be older than its state after a restore.
func TestStateWithALaterEpochThanItsGroupIsKeptUntilItIsAlteredOrDeleted(t *testing.T) {
	inCluster(t, brokertest.Config{Settings: map[string]string{"share.coordinator.state.topic.num.partitions": "1"}}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "jobs", Partitions: 1})
		newIdleWorker(t, c.Client(), "creates-the-state-topic", "a", "jobs").await(1)
		stateLeader := c.WaitLeader("__share_group_state", 0)
		jobs, _ := c.Broker(stateLeader).Controller().Metadata().Topic("jobs")
		resp, err := (&kmsg.InitializeShareGroupStateRequest{GroupID: "g", Topics: []kmsg.InitializeShareGroupStateRequestTopic{
			{TopicID: jobs.ID, Partitions: []kmsg.InitializeShareGroupStateRequestTopicPartition{{StateEpoch: 1000, StartOffset: 7}}},
		}}).RequestWith(t.Context(), c.Client().Broker(int(stateLeader)))
		require.NoError(t, err)
		require.Zero(t, resp.Topics[0].Partitions[0].ErrorCode)

		w := newIdleWorker(t, c.Client(), "g", "a", "jobs")
		w.await(1)
		w.leave()
		require.Equal(t, [][2]int64{{7, 0}}, w.progress("jobs", 0))
		w.alter("jobs", 3)
		require.Equal(t, [][2]int64{{3, 0}}, w.progress("jobs", 0))
		w.deleteGroup()
		require.Equal(t, [][2]int64{{-1, -1}}, w.progress("jobs", 0))
	})
}

func TestAShareGroupShowsOnlyTopicsThatMayBeDescribed(t *testing.T) {
	t.Parallel()
	b := start(t, broker.Config{Listen: ":0", Security: broker.Security{Authenticator: anyPassword}, Authorizer: auth.ACLs{}, Settings: fewCoordinatorPartitions})
	produce(t, b, "t", valued("a")...)
	produce(t, b, "secret", valued("a")...)
	client, err := b.Client()
	require.NoError(t, err)
	defer client.Close()
	newIdleWorker(t, client, "g", "a", "t", "secret").await(2)
	grant(t, b, "watcher", may(brokerkit.OpDescribe, theGroup), may(brokerkit.OpDescribe, theTopic))

	resp, err := ask(t, b, "watcher", &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{"g"}})
	require.NoError(t, err)
	hidden := resp.(*kmsg.ShareGroupDescribeResponse).Groups[0]
	require.Equal(t, kerr.TopicAuthorizationFailed.Code, hidden.ErrorCode)
	require.Empty(t, hidden.Members)

	resp, err = ask(t, b, "watcher", &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: "g"}}})
	require.NoError(t, err)
	topics := resp.(*kmsg.DescribeShareGroupOffsetsResponse).Groups[0].Topics
	require.Len(t, topics, 1)
	require.Equal(t, "t", topics[0].Topic)
}

func TestShareGroupsWaitForFormatTwo(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Settings: fewCoordinatorPartitions}
	require.NoError(t, start(t, cfg).Close())
	store, err := local.Open(filepath.Join(cfg.Dir, "metadata.db"))
	require.NoError(t, err)
	_, err = store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: []byte("1")}}})
	require.NoError(t, errors.Join(err, store.Close()))

	b := start(t, cfg)
	produce(t, b, "t", valued("a")...)
	client, err := b.Client()
	require.NoError(t, err)
	defer client.Close()
	w := newIdleWorker(t, client, "g", "a", "t")
	refusal := w.beat()
	require.Equal(t, kerr.UnsupportedVersion.Code, refusal.ErrorCode)
	require.Contains(t, *refusal.ErrorMessage, "brokerkit store format raise STORE 2")
	_, err = b.Groups().AlterShareOffsets(t.Context(), "g")
	require.ErrorIs(t, err, controller.ErrNeedsFormat)
	groups, err := b.Groups().List(t.Context())
	require.NoError(t, err)
	require.Empty(t, groups)

	require.NoError(t, b.Controller().RaiseFormat(t.Context(), 2))
	require.Eventually(t, func() bool { return b.Controller().Metadata().Format == 2 }, time.Minute, time.Millisecond)
	w.await(1)
}

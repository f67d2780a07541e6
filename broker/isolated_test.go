package broker_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/wiring"
)

// withCoordinatorOn1 runs a test in which broker 1 coordinates every group, and group
// "g" has committed offset 5. Broker 2 is the controller.
func withCoordinatorOn1(t *testing.T, cfg brokertest.Config, test func(*testing.T, *brokertest.Cluster)) {
	cfg.Settings = map[string]string{"offsets.topic.num.partitions": "1", "broker.session.timeout.ms": "9000"}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		_, err := c.Broker(1).Groups().EnsureTopic(t.Context())
		require.NoError(t, err)
		c.MoveLeader(wiring.OffsetsTopic, 0, 1)
		c.MoveController(2)
		commitOn(t, c.Broker(1), "g", 5)
		test(t, c)
	})
}

func commitOn(t *testing.T, b *broker.Broker, group string, offset int64) {
	t.Helper()
	errs, err := b.Groups().Commit(t.Context(), coordinator.Standalone(group),
		coordinator.Offset{TopicPartition: brokerkit.TopicPartition{Topic: "t"}, Offset: offset})
	require.NoError(t, errors.Join(err, errors.Join(errs...)))
}

// exchange sends a request at a version that is not flexible, and returns the response.
func exchange[R kmsg.Response](c rawConn, req kmsg.Request) R {
	c.t.Helper()
	resp := req.ResponseKind()
	c.send(frame(req, 0))
	c.receive(resp)
	return resp.(R)
}

func (c rawConn) fetchOffset(group string) (int64, error) {
	c.t.Helper()
	resp := exchange[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{
		Version: 5, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}},
	})
	if resp.ErrorCode != 0 {
		return 0, kerr.ErrorForCode(resp.ErrorCode)
	}
	return resp.Topics[0].Partitions[0].Offset, nil
}

func requireBroker1Answers(t *testing.T, c *brokertest.Cluster) {
	t.Helper()
	offset, err := dialLeader(t, c).fetchOffset("g")
	require.NoError(t, err)
	require.EqualValues(t, 5, offset)
}

func TestAnIsolatedCoordinatorAnswersNothing(t *testing.T) {
	withCoordinatorOn1(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		requireBroker1Answers(t, c)
		c.Isolate(1)
		successor := c.Broker(c.WaitLeader(wiring.OffsetsTopic, 0))
		commitOn(t, successor, "g", 9)
		commitOn(t, successor, "newer", 7)
		time.Sleep(40 * time.Second)
		believed, _ := c.Broker(1).Controller().Metadata().Partition(brokerkit.TopicPartition{Topic: wiring.OffsetsTopic})
		require.EqualValues(t, 1, believed.Leader, "it has not heard of its successor")

		conn := dialLeader(t, c)
		for _, group := range []string{"g", "newer"} {
			offset, err := conn.fetchOffset(group)
			require.ErrorIs(t, err, kerr.NotCoordinator, "it answered %d for %s", offset, group)
		}
		described := exchange[*kmsg.DescribeGroupsResponse](conn, &kmsg.DescribeGroupsRequest{Version: 4, Groups: []string{"g", "newer"}})
		for what, code := range map[string]int16{
			"describe":       described.Groups[0].ErrorCode,
			"describe newer": described.Groups[1].ErrorCode,
			"list":           exchange[*kmsg.ListGroupsResponse](conn, &kmsg.ListGroupsRequest{Version: 2}).ErrorCode,
			"heartbeat":      exchange[*kmsg.HeartbeatResponse](conn, &kmsg.HeartbeatRequest{Version: 3, Group: "newer", MemberID: "m"}).ErrorCode,
			"delete":         exchange[*kmsg.DeleteGroupsResponse](conn, &kmsg.DeleteGroupsRequest{Version: 1, Groups: []string{"newer"}}).Groups[0].ErrorCode,
		} {
			require.Equal(t, kerr.CoordinatorNotAvailable.Code, code, what)
		}
		_, err := c.Broker(1).Groups().Offsets(t.Context(), "g", nil)
		require.ErrorIs(t, err, coordinator.ErrUnavailable)
		_, err = c.Broker(1).Lag(t.Context())
		require.ErrorIs(t, err, coordinator.ErrUnavailable)
	})
}

func TestACoordinatorServesReadsWithoutTheStore(t *testing.T) {
	withCoordinatorOn1(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		for _, id := range (ids{1, 2, 3}) {
			c.Cut(id, brokertest.Store)
		}
		time.Sleep(time.Minute)
		requireBroker1Answers(t, c)
	})
}

func TestACoordinatorServesReadsOnFullDisks(t *testing.T) {
	withCoordinatorOn1(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		for _, id := range (ids{1, 2, 3}) {
			c.Disk(id).SetCapacity(1)
		}
		requireBroker1Answers(t, c)
		time.Sleep(time.Minute) // in which the group moves to the last broker to say that it is full
		offset, err := dialRaw(t, c.Dial, c.Addrs()[c.WaitLeader(wiring.OffsetsTopic, 0)-1]).fetchOffset("g")
		require.NoError(t, err)
		require.EqualValues(t, 5, offset)
	})
}

// countingStore counts the reads of the offsets topic's state.
type countingStore struct {
	controller.Store
	reads *atomic.Int32
}

func (s countingStore) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	if len(keys) == 2 && keys[0] == "/brokers/topics/"+wiring.OffsetsTopic+"/partitions/0/state" {
		s.reads.Add(1)
	}
	return s.Store.Get(ctx, keys...)
}

func TestTheStoreConfirmsACoordinatorOnlyWhileAFollowerIsSilent(t *testing.T) {
	reads := new(atomic.Int32)
	counted := brokertest.Config{Configure: func(cfg *broker.Config) { cfg.Store = countingStore{cfg.Store, reads} }}
	withCoordinatorOn1(t, counted, func(t *testing.T, c *brokertest.Cluster) {
		for i := range 100 {
			commitOn(t, c.Broker(1), fmt.Sprint("g", i), 1)
		}
		reads.Store(0)
		requireBroker1Answers(t, c)
		time.Sleep(time.Second)
		require.Zero(t, reads.Load())

		c.Cut(1, 3)
		requireBroker1Answers(t, c)
		require.EqualValues(t, 1, reads.Load())
		lags, err := c.Broker(1).Lag(t.Context())
		require.NoError(t, err)
		require.Len(t, lags, 101)
		require.EqualValues(t, 2, reads.Load(), "all the groups share one")
		c.WaitISR(wiring.OffsetsTopic, 0, 1, 2, 3)
	})
}

func TestAnIsolatedLeaderMakesNoConsumerResetItsPosition(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		conn := dialLeader(t, c)
		fetchCode := func(offset int64) int16 {
			return exchange[*kmsg.FetchResponse](conn, fetchRequest(offset, 0, 1)).Topics[0].Partitions[0].ErrorCode
		}
		endOfEpoch := func(epoch int32) kmsg.OffsetForLeaderEpochResponseTopicPartition {
			return exchange[*kmsg.OffsetForLeaderEpochResponse](conn, &kmsg.OffsetForLeaderEpochRequest{
				Version: 3, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
					Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}},
				}},
			}).Topics[0].Partitions[0]
		}
		produce(t, c.Broker(1), "t", valued("a")...)
		require.Equal(t, kerr.OffsetOutOfRange.Code, fetchCode(3))
		require.Zero(t, endOfEpoch(1).ErrorCode)

		c.Isolate(1)
		produce(t, c.Broker(c.WaitLeader("t", 0)), "t", valued("b", "c", "d")...)
		require.Equal(t, kerr.NotLeaderForPartition.Code, fetchCode(3))
		require.Equal(t, kerr.NotLeaderForPartition.Code, endOfEpoch(1).ErrorCode)

		// What it has is still true. An end that is too low repeats records, and skips none.
		require.Zero(t, fetchCode(0))
		require.EqualValues(t, 1, endOfEpoch(0).EndOffset)
		latest := exchange[*kmsg.ListOffsetsResponse](conn, &kmsg.ListOffsetsRequest{
			Version: 2, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1}}}},
		})
		require.EqualValues(t, 1, latest.Topics[0].Partitions[0].Offset)
	})
}

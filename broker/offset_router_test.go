package broker_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/coordinator"
)

func TestGroupsCommitWorksOnAFreshLoneBroker(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		b := start(t, broker.Config{})
		produce(t, b, "t", valued("a")...)
		_, err := b.Groups().Describe(t.Context(), "g")
		require.ErrorIs(t, err, coordinator.ErrNotCoordinator)
		require.ErrorContains(t, err, "until Find has created __consumer_offsets")
		shared, err := b.Groups().ShareOffsets(t.Context(), "s", []brokerkit.TopicPartition{{Topic: "t"}})
		require.NoError(t, err)
		require.NoError(t, shared[0].Err)
		commitOn(t, b, "g", 1)
		requireCommitted(t, b, 1)
	})
}

func TestGroupsCommitAndOffsetsWorkOnEveryBroker(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		tp := brokerkit.TopicPartition{Topic: "t"}
		topic, _ := c.Broker(1).Controller().Metadata().Topic("t")
		at, err := c.Broker(1).Groups().Find(t.Context(), "g")
		require.NoError(t, err)
		for _, id := range (ids{1, 2, 3}) {
			groups := c.Broker(id).Groups()
			offset := coordinator.Offset{TopicPartition: tp, TopicID: topic.ID, Offset: int64(id), LeaderEpoch: 7, Metadata: "note"}
			tooLarge := coordinator.Offset{TopicPartition: tp, Metadata: strings.Repeat("x", 5000)}
			errs, err := groups.Commit(t.Context(), coordinator.Standalone("g"), tooLarge, offset)
			require.NoError(t, err)
			require.ErrorIs(t, errs[0], coordinator.ErrMetadataTooLarge)
			require.NoError(t, errs[1])
			_, err = groups.Commit(t.Context(), coordinator.Membership{Group: "g", MemberID: "nobody", Generation: 1}, offset)
			require.ErrorIs(t, err, coordinator.ErrUnknownMember)

			for _, asked := range [][]brokerkit.TopicPartition{nil, {{Topic: "missing"}, tp}} {
				found, err := groups.Offsets(t.Context(), "g", asked)
				require.NoError(t, err)
				require.Len(t, found, 1)
				found[0].Committed = time.Time{}
				require.Equal(t, offset, found[0])
			}
			shared, err := groups.ShareOffsets(t.Context(), "s", []brokerkit.TopicPartition{tp})
			require.NoError(t, err)
			require.NoError(t, shared[0].Err)
		}

		other := c.Broker(at.ID%3 + 1)
		errs, err := other.Groups().Commit(t.Context(), coordinator.Standalone("g"),
			coordinator.Offset{TopicPartition: brokerkit.TopicPartition{Topic: "missing"}}, coordinator.Offset{TopicPartition: tp, Expires: time.Now()})
		require.NoError(t, err)
		require.ErrorIs(t, errs[0], coordinator.ErrUnknownPartition)
		require.ErrorIs(t, errs[1], coordinator.ErrInvalidRequest)
		err = other.Groups().Delete(t.Context(), "g")
		require.ErrorIs(t, err, coordinator.ErrNotCoordinator)
		require.ErrorContains(t, err, fmt.Sprintf("to be broker %d", at.ID))

		c.Crash(at.ID)
		commitOn(t, other, "g", 9)
		requireCommitted(t, other, 9)
	})
}

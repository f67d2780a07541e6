package fetchsession

import (
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchOf asks for partitions of one topic, each from ten times its number.
func fetchOf(id, epoch int32, partitions ...int32) *kmsg.FetchRequest {
	topic := kmsg.FetchRequestTopic{Topic: "orders"}
	for _, p := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.FetchRequestTopicPartition{Partition: p, FetchOffset: 10 * int64(p)})
	}
	return &kmsg.FetchRequest{Version: 12, SessionID: id, SessionEpoch: epoch, Topics: []kmsg.FetchRequestTopic{topic}}
}

func mustBegin(t *testing.T, c *Cache, req *kmsg.FetchRequest) ([]Cursor, Ticket) {
	t.Helper()
	cursors, ticket, refusal := c.Begin(req)
	require.Nil(t, refusal)
	return cursors, ticket
}

func openSession(t *testing.T, c *Cache, partitions ...int32) int32 {
	t.Helper()
	_, ticket := mustBegin(t, c, fetchOf(0, openSessionEpoch, partitions...))
	return ticket.ID
}

func refusalOf(c *Cache, req *kmsg.FetchRequest) *kerr.Error {
	_, _, refusal := c.Begin(req)
	return refusal
}

func partitionsOf(cursors []Cursor) (partitions []int32) {
	for _, c := range cursors {
		partitions = append(partitions, c.Partition)
	}
	return partitions
}

func boundsAt(watermark int64) Bounds { return Bounds{LastStable: watermark, HighWatermark: watermark} }

// answered answers each cursor with one watermark, and the given partitions with records too.
func answered(cursors []Cursor, watermark int64, withRecords ...int32) []Cursor {
	for i, c := range cursors {
		cursors[i].SetAnswer(boundsAt(watermark), slices.Contains(withRecords, c.Partition))
	}
	return cursors
}

func TestAFetchNeedsNoSession(t *testing.T) {
	c := NewCache(1)
	old := fetchOf(0, openSessionEpoch, 1, 0, 1)
	old.Version = 6
	for _, req := range []*kmsg.FetchRequest{old, fetchOf(0, closeSessionEpoch, 1, 0, 1)} {
		cursors, ticket := mustBegin(t, c, req)
		require.Equal(t, []int32{1, 0}, partitionsOf(cursors))
		require.Zero(t, ticket)
	}
	require.Empty(t, c.byID)
}

func TestASessionRemembersMovesAndForgetsPartitions(t *testing.T) {
	c := NewCache(1)
	id := openSession(t, c, 0, 1, 2)
	req := fetchOf(id, 1, 3, 1)
	req.Topics[0].Partitions[1].FetchOffset = 15
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "orders", Partitions: []int32{0, 9}}, {Topic: "other", Partitions: []int32{2}}}
	mustBegin(t, c, req)

	cursors, ticket := mustBegin(t, c, fetchOf(id, 2))
	require.True(t, ticket.Incremental)
	require.Equal(t, []int32{1, 2, 3}, partitionsOf(cursors))
	require.Equal(t, []int64{15, 20, 30}, []int64{cursors[0].Offset, cursors[1].Offset, cursors[2].Offset})
	require.Equal(t, 3, c.partitions)

	req = fetchOf(id, 3)
	req.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "orders", Partitions: []int32{1, 2, 3}}}
	_, ticket = mustBegin(t, c, req)
	require.Zero(t, ticket, "an emptied session ends")
	require.Empty(t, c.byID)
	require.Zero(t, c.partitions)
}

func TestASessionReportsOnlyUpdates(t *testing.T) {
	c := NewCache(1)
	cursors, ticket := mustBegin(t, c, fetchOf(0, openSessionEpoch, 0))
	c.End(ticket, answered(cursors, 5))

	cursors, _ = mustBegin(t, c, fetchOf(ticket.ID, 1, 0, 1))
	same := boundsAt(5)
	require.False(t, cursors[0].HasUpdate(same, false))
	require.True(t, cursors[1].HasUpdate(same, false), "a new partition")
	require.True(t, cursors[0].HasUpdate(boundsAt(6), false), "a new watermark")
	require.True(t, cursors[0].HasUpdate(same, true), "records")
	same.LogStart++
	require.True(t, cursors[0].HasUpdate(same, false), "a new start")
}

func TestPartitionsThatReturnedRecordsGoToTheBack(t *testing.T) {
	c := NewCache(1)
	id := openSession(t, c, 0, 1, 2)
	for epoch := int32(1); epoch <= 4; epoch++ {
		cursors, ticket := mustBegin(t, c, fetchOf(id, epoch))
		require.Equal(t, (epoch-1)%3, cursors[0].Partition)
		c.End(ticket, answered(cursors, 5, cursors[0].Partition))
	}
}

func TestAnOvertakenFetchLeavesItsSessionAlone(t *testing.T) {
	c := NewCache(1)
	id := openSession(t, c, 0)
	slow, ticket := mustBegin(t, c, fetchOf(id, 1))
	mustBegin(t, c, fetchOf(id, 2, 1))
	c.End(ticket, answered(slow, 5))

	cursors, _ := mustBegin(t, c, fetchOf(id, 3))
	require.Equal(t, []int32{0, 1}, partitionsOf(cursors))
	require.EqualValues(t, -1, cursors[0].sentBounds.HighWatermark)
}

func TestASessionChecksIDEpochAndNaming(t *testing.T) {
	c := NewCache(1)
	id := openSession(t, c, 0)
	require.Equal(t, kerr.FetchSessionIDNotFound, refusalOf(c, fetchOf(id^1, 1)))
	require.Equal(t, kerr.InvalidFetchSessionEpoch, refusalOf(c, fetchOf(id, 2)))
	byID := fetchOf(id, 1)
	byID.Version = 13
	require.Equal(t, kerr.FetchSessionTopicIDError, refusalOf(c, byID))
	mustBegin(t, c, fetchOf(id, 1))

	c.byID[id].nextEpoch = math.MaxInt32
	mustBegin(t, c, fetchOf(id, math.MaxInt32))
	mustBegin(t, c, fetchOf(id, 1)) // epochs wrap past the one that opens a session

	mustBegin(t, c, fetchOf(id, closeSessionEpoch))
	require.Equal(t, kerr.FetchSessionIDNotFound, refusalOf(c, fetchOf(id, 2)))
	require.Zero(t, c.partitions)
}

func TestAFullCacheGivesUpOnlyStaleSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewCache(2)
		idle, busy := openSession(t, c, 0), openSession(t, c, 0)
		time.Sleep(sessionStaleAfter - time.Second)
		cursors, ticket := mustBegin(t, c, fetchOf(0, openSessionEpoch, 7))
		require.Zero(t, ticket)
		require.Equal(t, []int32{7}, partitionsOf(cursors), "it is served without a session")

		mustBegin(t, c, fetchOf(busy, 1))
		time.Sleep(time.Second)
		require.NotZero(t, openSession(t, c, 7))
		require.Equal(t, kerr.FetchSessionIDNotFound, refusalOf(c, fetchOf(idle, 1)))
		mustBegin(t, c, fetchOf(busy, 2))
	})
}

func TestSessionsShareABoundOnPartitions(t *testing.T) {
	c := NewCache(10)
	const heldByOthers = maxSessionPartitions - 2
	c.partitions = heldByOthers
	require.Zero(t, openSession(t, c, 0, 1, 2))
	id := openSession(t, c, 0, 1)
	require.NotZero(t, id)
	require.Equal(t, kerr.FetchSessionIDNotFound, refusalOf(c, fetchOf(id, 1, 2)))
	require.Equal(t, heldByOthers, c.partitions)
}

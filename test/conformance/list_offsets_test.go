package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestListOffsetsFindsBoundsAndTimes(t *testing.T) {
	compare(t, kmsg.ListOffsets, func(s *session) {
		orders := s.topic("orders", 2)
		s.write(orders, 0,
			batchOf("a", "b").at(t0+10, t0+20),
			batchOf("c", "d", "e").at(t0+15, t0+50, t0+50).compressed(kgo.CodecLz4),
			batchOf("f").at(t0+30))
		// Partition 1 is empty.
		both := func(time int64) *kmsg.ListOffsetsRequest {
			return listOffsets(orders, offsetAt(0, time), offsetAt(1, time))
		}
		for _, time := range []int64{latest, earliest, maxTimestamp, earliestLocal, latestTiered, earliestPendingUpload, -7, 0} {
			ask(s, fmt.Sprint("time ", time), both(time))
		}
		for _, delta := range []int64{10, 15, 21, 30, 50, 51} {
			ask(s, fmt.Sprint("time t0+", delta), both(t0+delta))
		}
		ask(s, "the committed end", edited(both(latest), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 }))
		ask(s, "as a debugging tool", edited(both(latest), func(r *kmsg.ListOffsetsRequest) { r.ReplicaID = -2 }))

		s.requireOK(call(s, deleteRecords(orders, 0, 3)).Topics[0].Partitions[0].ErrorCode)
		ask(s, "the start after a deletion", both(earliest))
		ask(s, "a deleted time", both(t0))
	})
}

func TestListOffsetsAmongUndatedRecords(t *testing.T) {
	compareFrom(t, kmsg.ListOffsets, 7, func(s *session) {
		const undated = -1
		orders := s.topic("orders", 4)
		none := batchOf("a", "b").at(undated, undated)
		s.write(orders, 0, none, none)
		s.write(orders, 1, none, batchOf("c", "d", "e").at(undated, t0, undated), none)
		for _, time := range []int64{maxTimestamp, 0} {
			ask(s, fmt.Sprint("time ", time), listOffsets(orders, offsetAt(0, time), offsetAt(1, time)))
		}

		const row = "The record with the latest timestamp"
		found := func(partition int32) int64 {
			p := call(s, listOffsets(orders, offsetAt(partition, maxTimestamp))).Topics[0].Partitions[0]
			s.requireOK(p.ErrorCode)
			return p.Offset
		}
		s.write(orders, 2, batchOf("a", "b", "c").at(-9, -5, -7))
		s.differs(row, found(2), -1, 1)
		s.write(orders, 3, batchOf("a").at(t0+9), batchOf("b").at(t0))
		s.requireOK(call(s, deleteRecords(orders, 3, 1)).Topics[0].Partitions[0].ErrorCode)
		s.differs(row, found(3), 0, 1)
	})
}

func TestListOffsetsRefuses(t *testing.T) {
	compare(t, kmsg.ListOffsets, func(s *session) {
		orders := s.topic("orders", 2)
		ask(s, "a missing topic", listOffsets(s.missingTopic(), offsetAt(0, latest)))
		ask(s, "missing partitions", listOffsets(orders, offsetAt(2, latest), offsetAt(-1, latest), offsetAt(0, latest)))
		ask(s, "a partition twice", listOffsets(orders, offsetAt(0, latest), offsetAt(1, latest), offsetAt(0, earliest)))
		ask(s, "no partitions", listOffsets(orders))
		ask(s, "no topics", &kmsg.ListOffsetsRequest{ReplicaID: -1})
		for _, epoch := range []int32{-2, 0, 1} {
			query := offsetAt(0, latest)
			query.CurrentLeaderEpoch = epoch
			ask(s, fmt.Sprint("leader epoch ", epoch), listOffsets(orders, query))
		}
	})
}

func TestOffsetForLeaderEpoch(t *testing.T) {
	compare(t, kmsg.OffsetForLeaderEpoch, func(s *session) {
		orders := s.topic("orders", 2)
		s.write(orders, 0, batchOf("a", "b"))
		try := func(label string, t topic, replica, partition, current, epoch int32) {
			ask(s, label, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: replica, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
				Topic:      t.name,
				Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: current, LeaderEpoch: epoch}},
			}}})
		}
		try("the current epoch", orders, -1, 0, 0, 0)
		try("as a debugging tool", orders, -2, 0, 0, 0)
		try("unfenced", orders, -1, 0, -1, 0)
		try("an empty log", orders, -1, 1, 0, 0)
		try("an epoch yet to come", orders, -1, 0, 0, 4)
		try("no epoch", orders, -1, 0, 0, -1)
		try("a later leader", orders, -1, 0, 1, 0)
		try("an earlier leader", orders, -1, 0, -2, 0)
		try("a missing partition", orders, -1, 2, 0, 0)
		try("a missing topic", s.missingTopic(), -1, 0, 0, 0)
		ask(s, "no topics", kmsg.NewPtrOffsetForLeaderEpochRequest())
	})
}

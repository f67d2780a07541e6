package server

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/replica"
)

// ListOffsets, versions 1 to 11.
//
// It finds the offset for a time, or for one end of a log.
//
//   - KIP-79: the search by timestamp.
//   - KIP-98: a consumer of committed records sees only up to the last stable offset, from version 2.
//   - KIP-320: leader epochs, from version 4.
//   - KIP-207: OFFSET_NOT_AVAILABLE after an election, from version 5.
//   - KIP-734: the record with the largest timestamp, from version 7.
//   - KIP-405: tiered storage, from version 8. Every record here is local.
var listOffsetsAPI = api{
	key:        kmsg.ListOffsets.Int16(),
	minVersion: 1,
	maxVersion: 11,
	layout:     schema.ParseLayout("4 1@2- [ s [ 12 4@4- ] ] 4@10-"),
	items:      schema.Partitions(),
	itemNeeds:  onTopic(brokerkit.OpDescribe),
	neverWaits: true,
	serve:      handle((*Server).listOffsets),
}

// The timestamps of a ListOffsets request that are not times. Those from
// earliestLocalTimestamp down concern tiered storage.
const (
	latestTimestamp                = -1
	earliestTimestamp              = -2
	maxTimestamp                   = -3
	earliestLocalTimestamp         = -4
	latestTieredTimestamp          = -5
	earliestPendingUploadTimestamp = -6
)

// firstVersionOf gives the version that introduced each of those timestamps.
var firstVersionOf = map[int64]int16{
	latestTimestamp: 1, earliestTimestamp: 1, maxTimestamp: 7, earliestLocalTimestamp: 8, latestTieredTimestamp: 9, earliestPendingUploadTimestamp: 11,
}

var (
	offsetNotFound        = replica.Position{Offset: -1, LeaderEpoch: -1}
	errDuplicatePartition = refuse(kerr.InvalidRequest, "the partition is listed twice")
)

func (s *Server) listOffsets(_ context.Context, from caller, req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	mentions := map[brokerkit.TopicPartition]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			mentions[brokerkit.TopicPartition{Topic: t.Topic, Partition: p.Partition}]++
		}
	}
	for _, t := range req.Topics {
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			tp := brokerkit.TopicPartition{Topic: t.Topic, Partition: p.Partition}
			found, err := offsetNotFound, errDuplicatePartition
			switch mentions[tp] {
			case 0: // answered already
				continue
			case 1:
				found, err = s.findOffset(from, req, t.Topic, p)
			}
			delete(mentions, tp)
			if err != nil {
				found = offsetNotFound
			}
			code := s.errorCode(err)
			if code == kerr.OffsetNotAvailable.Code && req.Version < 5 {
				code = kerr.LeaderNotAvailable.Code
			}
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsResponseTopicPartition{
				Partition: p.Partition, ErrorCode: code,
				Offset: found.Offset, Timestamp: unixMillis(found.Time), LeaderEpoch: found.LeaderEpoch,
			})
		}
		if len(topic.Partitions) > 0 {
			resp.Topics = append(resp.Topics, topic)
		}
	}
}

// An offsetFinder searches a leader's committed records or, for a debugging tool, all that a replica has.
type offsetFinder interface {
	Earliest(leaderEpoch int32) (replica.Position, error)
	Latest(leaderEpoch int32) (replica.Position, error)
	FindTime(leaderEpoch int32, t time.Time) (replica.Position, error)
	MaxTime(leaderEpoch int32) (replica.Position, error)
}

func (s *Server) findOffset(from caller, req *kmsg.ListOffsetsRequest, topic string, p kmsg.ListOffsetsRequestTopicPartition) (replica.Position, error) {
	if since, known := firstVersionOf[p.Timestamp]; p.Timestamp < 0 && (!known || req.Version < since) {
		return offsetNotFound, refuse(kerr.UnsupportedVersion, "version %d has no timestamp %d", req.Version, p.Timestamp)
	}
	partition, err := s.partitionInEpoch(topic, p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return offsetNotFound, err
	}
	var finder offsetFinder = partition
	committed := req.IsolationLevel == readCommitted
	isDebugging := req.ReplicaID == debuggingReplica
	if isDebugging {
		finder = partition.WholeLog()
		committed = false
	}
	search := func() (replica.Position, error) {
		return finder.FindTime(p.CurrentLeaderEpoch, time.UnixMilli(p.Timestamp))
	}
	switch p.Timestamp {
	case latestTimestamp:
		if committed {
			return partition.LastStable(p.CurrentLeaderEpoch)
		}
		return finder.Latest(p.CurrentLeaderEpoch)
	case earliestTimestamp, earliestLocalTimestamp:
		return finder.Earliest(p.CurrentLeaderEpoch)
	case latestTieredTimestamp, earliestPendingUploadTimestamp:
		_, err := finder.Earliest(p.CurrentLeaderEpoch) // only the leader may say that there is none
		return offsetNotFound, err
	case maxTimestamp:
		status := partition.Status() // read first, so that the search covers it
		end := status.HighWatermark
		if isDebugging {
			end = status.End
		}
		search = func() (replica.Position, error) { return latestRecord(finder, p.CurrentLeaderEpoch, end) }
	}
	found, err := s.searchByTime(from.memory.Account(), search)
	if err == nil && committed && found.Offset >= partition.Status().LastStable {
		_, err = partition.LastStable(p.CurrentLeaderEpoch) // a new leader may not know yet
		return offsetNotFound, err
	}
	return found, err
}

// latestRecord finds the first record that has the latest time. If none has a time they are all
// equally late, as in Kafka, so it is the start of the log, provided that is below end.
func latestRecord(finder offsetFinder, leaderEpoch int32, end int64) (replica.Position, error) {
	found, err := finder.MaxTime(leaderEpoch)
	if err != nil || found.Offset >= 0 {
		return found, err
	}
	first, err := finder.Earliest(leaderEpoch)
	if err != nil || first.Offset >= end {
		return offsetNotFound, err
	}
	return first, nil
}

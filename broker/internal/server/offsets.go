package server

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/replica"
)

// The timestamps of a ListOffsets request that are not times. Those from
// earliestLocal down concern tiered storage.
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
				found, err = s.findOffset(from, req.Version, t.Topic, p)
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

func (s *Server) findOffset(from caller, version int16, topic string, p kmsg.ListOffsetsRequestTopicPartition) (replica.Position, error) {
	if since, known := firstVersionOf[p.Timestamp]; p.Timestamp < 0 && (!known || version < since) {
		return offsetNotFound, refuse(kerr.UnsupportedVersion, "version %d has no timestamp %d", version, p.Timestamp)
	}
	partition, err := s.partitionInEpoch(topic, p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return offsetNotFound, err
	}
	switch p.Timestamp {
	case latestTimestamp:
		return partition.Latest(p.CurrentLeaderEpoch)
	case earliestTimestamp, earliestLocalTimestamp:
		return partition.Earliest(p.CurrentLeaderEpoch)
	case maxTimestamp:
		return s.searchByTime(from.memory.Account(), func() (replica.Position, error) { return partition.MaxTime(p.CurrentLeaderEpoch) })
	case latestTieredTimestamp, earliestPendingUploadTimestamp:
		_, err := partition.Earliest(p.CurrentLeaderEpoch) // only the leader may say that there is none
		return offsetNotFound, err
	default:
		return s.searchByTime(from.memory.Account(), func() (replica.Position, error) {
			return partition.FindTime(p.CurrentLeaderEpoch, time.UnixMilli(p.Timestamp))
		})
	}
}

// partitionInEpoch is partitionNamed for the lookups. In those, unlike in a fetch,
// Kafka takes an epoch below -1 for an old one.
func (s *Server) partitionInEpoch(topic string, partition, leaderEpoch int32) (*replica.Partition, error) {
	p, err := s.partitionNamed(topic, partition)
	if err == nil && leaderEpoch < replica.AnyEpoch {
		return nil, replica.ErrFencedEpoch
	}
	return p, err
}

func (s *Server) offsetForLeaderEpoch(ctx context.Context, _ caller, req *kmsg.OffsetForLeaderEpochRequest, resp *kmsg.OffsetForLeaderEpochResponse) {
	var tentative []tentativeError
	for _, t := range req.Topics {
		results := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			var end replica.EpochEnd
			partition, err := s.partitionInEpoch(t.Topic, p.Partition, p.CurrentLeaderEpoch)
			if err == nil {
				end, err = partition.EndOfEpoch(p.CurrentLeaderEpoch, p.LeaderEpoch)
			}
			if err != nil {
				end = replica.EpochEnd{Epoch: -1, EndOffset: -1}
			}
			results[i] = kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: p.Partition, ErrorCode: s.errorCode(err), LeaderEpoch: end.Epoch, EndOffset: end.EndOffset,
			}
			if err == nil && p.LeaderEpoch >= 0 && end.EndOffset < 0 { // an epoch that has yet to come
				tentative = append(tentative, tentativeError{partition, func() { results[i].ErrorCode = kerr.NotLeaderForPartition.Code }})
			}
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: results})
	}
	confirmOrRetract(ctx, tentative)
}

func (s *Server) deleteRecords(ctx context.Context, _ caller, req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) {
	ctx, cancel := context.WithTimeout(ctx, millis(req.TimeoutMillis))
	defer cancel()
	type deletion struct {
		topic     string
		partition kmsg.DeleteRecordsRequestTopicPartition
		result    *kmsg.DeleteRecordsResponseTopicPartition
	}
	var deletions []deletion
	for _, t := range req.Topics {
		results := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: results})
		for i, p := range t.Partitions {
			deletions = append(deletions, deletion{t.Topic, p, &results[i]})
		}
	}
	inParallel(len(deletions), func(i int) {
		d := &deletions[i]
		low, err := s.deleteBefore(ctx, d.topic, d.partition)
		if err != nil {
			low = -1
		}
		*d.result = kmsg.DeleteRecordsResponseTopicPartition{Partition: d.partition.Partition, LowWatermark: low, ErrorCode: s.errorCode(err)}
	})
}

func (s *Server) deleteBefore(ctx context.Context, topic string, p kmsg.DeleteRecordsRequestTopicPartition) (int64, error) {
	if topicname.IsInternal(topic) {
		return 0, refuse(kerr.InvalidTopicException, "records cannot be deleted from %s", topic)
	}
	partition, err := s.partitionNamed(topic, p.Partition)
	if err != nil {
		return 0, err
	}
	return partition.DeleteBefore(ctx, p.Offset)
}

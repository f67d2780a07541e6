package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// DeleteRecords, versions 0 to 2.
//
// It advances the log start offset of partitions.
//
//   - KIP-107: the request.
var deleteRecordsAPI = api{
	key:        kmsg.DeleteRecords.Int16(),
	minVersion: 0,
	maxVersion: 2,
	layout:     schema.ParseLayout("[ s [ 12 ] ] 4"),
	items:      schema.Partitions(),
	itemNeeds:  onTopic(brokerkit.OpDelete),
	serve:      handle((*Server).deleteRecords),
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

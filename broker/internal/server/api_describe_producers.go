package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log"
)

// DescribeProducers, version 0.
//
// It lists the producers that a partition's leader remembers, and their open transactions.
//
//   - KIP-664: the request.
var describeProducersAPI = api{
	key:        kmsg.DescribeProducers.Int16(),
	minVersion: 0,
	maxVersion: 0,
	layout:     schema.ParseLayout("[ s ( 4 ) ]"),
	items:      schema.Partitions(),
	itemNeeds:  onTopic(brokerkit.OpRead),
	neverWaits: true,
	serve:      handle((*Server).describeProducers),
}

func (s *Server) describeProducers(_ context.Context, from caller, req *kmsg.DescribeProducersRequest, resp *kmsg.DescribeProducersResponse) {
	for _, t := range req.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, partition := range t.Partitions {
			producers, err := s.producersOf(t.Topic, partition)
			if !from.memory.Spend(partitionCost + producerCost*int64(len(producers))) {
				return
			}
			result := kmsg.DescribeProducersResponseTopicPartition{Partition: partition}
			result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(err)
			for _, p := range producers {
				result.ActiveProducers = append(result.ActiveProducers, kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
					ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: p.LastSequence, LastTimestamp: unixMillis(p.LastTime),
					CoordinatorEpoch: p.CoordinatorEpoch, CurrentTxnStartOffset: p.TransactionStart,
				})
			}
			topic.Partitions = append(topic.Partitions, result)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

// producerCost is the memory that it takes to describe one producer.
const producerCost = 256

func (s *Server) producersOf(topic string, partition int32) ([]log.ProducerInfo, error) {
	if err := topicname.Check(topic); err != nil {
		return nil, refuse(kerr.InvalidTopicException, "%v", err)
	}
	p, err := s.partitionNamed(topic, partition)
	if err != nil {
		return nil, err
	}
	return p.Producers()
}

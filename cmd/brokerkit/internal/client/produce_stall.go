package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// explainTimeout bounds the search for the cause of a stall, which comes on top of --timeout.
const explainTimeout = 2 * time.Second

// explainStall returns an error that says why no record is being acknowledged.
func (p *producer) explainStall(ctx context.Context) error {
	if refused := p.askLeaders(ctx, kerr.KafkaStorageError, kerr.NotEnoughReplicas); refused != nil {
		return fmt.Errorf("%w: %w", errStalled, refused)
	}
	return fmt.Errorf("%w: a partition has no leader within reach, or too few replicas in sync", errStalled)
}

// askLeaders returns a leader's refusal, with its message, if it has one of the codes.
//
// franz-go drops the message of a leader's refusal. So each leader is sent a Produce
// that has no batch. That writes nothing, and a leader that cannot write says why before it looks at the
// batch.
func (p *producer) askLeaders(ctx context.Context, codes ...error) error {
	ctx, cancel := context.WithTimeout(ctx, explainTimeout)
	defer cancel()
	for leader, req := range p.emptyProduces(ctx) {
		if refused := p.refusalOf(ctx, p.client.Broker(int(leader)), req, codes); refused != nil {
			return refused
		}
	}
	return nil
}

// emptyProduces returns a request for each leader of the topic, or none if they are unknown.
func (p *producer) emptyProduces(ctx context.Context) map[int32]*kmsg.ProduceRequest {
	metadata := kmsg.NewPtrMetadataRequest()
	metadata.Topics = []kmsg.MetadataRequestTopic{{Topic: &p.topic}}
	resp, err := metadata.RequestWith(ctx, p.client)
	if err != nil || len(resp.Topics) != 1 {
		return nil
	}
	topic := resp.Topics[0]
	requests := map[int32]*kmsg.ProduceRequest{}
	for _, part := range topic.Partitions {
		if part.Leader < 0 || p.partition != anyPartition && p.partition != part.Partition {
			continue
		}
		if requests[part.Leader] == nil {
			requests[part.Leader] = kmsg.NewPtrProduceRequest() // the client sets acks=all and the timeout
			requests[part.Leader].Topics = []kmsg.ProduceRequestTopic{{Topic: p.topic, TopicID: topic.TopicID}}
		}
		t := &requests[part.Leader].Topics[0]
		t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: part.Partition, Records: []byte{}})
	}
	return requests
}

// refusalOf returns nil unless the leader answers with one of the codes.
func (p *producer) refusalOf(ctx context.Context, leader *kgo.Broker, req *kmsg.ProduceRequest, codes []error) error {
	resp, err := req.RequestWith(ctx, leader)
	if err != nil {
		return nil //nolint:nilerr // a leader out of reach has refused nothing
	}
	for _, t := range resp.Topics {
		for _, part := range t.Partitions {
			code := kerr.ErrorForCode(part.ErrorCode)
			if part.ErrorMessage != nil && slices.Contains(codes, code) {
				return refusal(fmt.Sprintf("partition %d", part.Partition), code, *part.ErrorMessage)
			}
		}
	}
	return nil
}

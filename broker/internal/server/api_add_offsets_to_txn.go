package server

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/wiring"
)

// AddOffsetsToTxn, versions 0 to 4.
//
// It adds to a transaction the partition that holds a group's offsets. Under KIP-890 a producer
// does not send it, since TxnOffsetCommit adds that partition itself.
//
//   - KIP-98: the request.
//   - KIP-588: PRODUCER_FENCED, from version 2.
var addOffsetsToTxnAPI = api{
	key:          kmsg.AddOffsetsToTxn.Int16(),
	minVersion:   0,
	maxVersion:   4,
	layout:       schema.ParseLayout("s 10 s"),
	requestNeeds: (*Server).mayCommitInTransaction,
	serve:        handle((*Server).addOffsetsToTxn),
}

func (s *Server) mayCommitInTransaction(ctx context.Context, from caller, item schema.Item) error {
	if err := s.require(ctx, from, brokerkit.OpWrite, transactionalIDResource(item.TransactionalID)); err != nil {
		return err
	}
	return s.require(ctx, from, brokerkit.OpRead, groupResource(item.Group))
}

func (s *Server) addOffsetsToTxn(ctx context.Context, _ caller, req *kmsg.AddOffsetsToTxnRequest, resp *kmsg.AddOffsetsToTxnResponse) {
	partition, err := s.offsetsPartition(ctx, req.Group)
	if err == nil {
		err = s.Transactions.Add(ctx, txn.AddRequest{
			ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
			Partitions: []brokerkit.TopicPartition{partition},
		})
	}
	resp.ErrorCode = s.producerErrorCode(err, req.Version >= 2)
}

// offsetsPartition returns where a group's offsets are kept. A producer may ask before any
// consumer has caused that topic to be created.
func (s *Server) offsetsPartition(ctx context.Context, group string) (brokerkit.TopicPartition, error) {
	ctx, cancel := context.WithTimeout(ctx, internalTopicTimeout)
	defer cancel()
	topic, err := s.Groups.EnsureTopic(ctx)
	if err != nil {
		return brokerkit.TopicPartition{}, fmt.Errorf("%w: create %s: %w", txn.ErrUnavailable, wiring.OffsetsTopic, err)
	}
	return topic.Partitions[coordinator.PartitionFor(group, int32(len(topic.Partitions)))].TopicPartition, nil
}

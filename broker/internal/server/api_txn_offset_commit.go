package server

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/txn"
)

// TxnOffsetCommit, versions 0 to 6.
//
// It stores a group's offsets as part of a producer's transaction.
//
//   - KIP-320: leader epochs, from version 2.
//   - KIP-447: the member and its generation, from version 3.
//   - KIP-890: from version 5 it adds the group's partition to the transaction. Before that,
//     AddOffsetsToTxn must have.
//   - KIP-1319: topics by id, from version 6.
var txnOffsetCommitAPI = api{
	key:          kmsg.TxnOffsetCommit.Int16(),
	minVersion:   0,
	maxVersion:   6,
	layout:       schema.ParseLayout("s s 10 4@3- s@3- s@3- [ s@-5 16@6- [ 12 4@2- s ] ]"),
	items:        schema.Partitions(),
	requestNeeds: (*Server).mayCommitInTransaction,
	itemNeeds:    onTopic(brokerkit.OpRead),
	serve:        handle((*Server).txnOffsetCommit),
}

func (s *Server) txnOffsetCommit(ctx context.Context, _ caller, req *kmsg.TxnOffsetCommitRequest, resp *kmsg.TxnOffsetCommitResponse) {
	cluster := s.Node.Metadata()
	var offsets []coordinator.Offset
	var codes []*int16 // where the outcome of each offset goes
	for _, t := range req.Topics {
		if len(t.Partitions) == 0 {
			continue
		}
		topic, missing := topicByNameOrID(cluster, req.Version >= 6, t.Topic, t.TopicID)
		results := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: results})
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			switch {
			case topic == nil:
				results[i].ErrorCode = missing
			case !hasPartition(topic, p.Partition):
				results[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
			default:
				codes = append(codes, &results[i].ErrorCode)
				offsets = append(offsets, coordinator.Offset{
					TopicPartition: brokerkit.TopicPartition{Topic: topic.Name, Partition: p.Partition},
					TopicID:        topic.ID,
					Offset:         p.Offset,
					LeaderEpoch:    max(p.LeaderEpoch, -1),
					Metadata:       textOf(p.Metadata),
				})
			}
		}
	}
	if len(offsets) == 0 {
		return
	}

	errs, err := s.Groups.CommitInTransaction(ctx, s.offsetsTransaction(req), membership(req.Group, req.MemberID, req.InstanceID, req.Generation), offsets...)
	wholeCode := s.txnOffsetCommitErrorCode(req.Version, err)
	for i, code := range codes {
		if err != nil {
			*code = wholeCode
		} else {
			*code = s.groupErrorCode(errs[i])
		}
	}
}

// offsetsTransaction returns the transaction that a request's offsets are for.
func (s *Server) offsetsTransaction(req *kmsg.TxnOffsetCommitRequest) coordinator.Transaction {
	enroll := txn.AddRequest{ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}}
	if req.Version >= 5 {
		enroll.Protocol = txn.V2
	}
	return coordinator.Transaction{ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch, Verify: func(ctx context.Context) error {
		partition, ok := s.Groups.PartitionOf(req.Group)
		if !ok {
			return coordinator.ErrNotCoordinator
		}
		enroll.Partitions = []brokerkit.TopicPartition{partition}
		switch err := s.Transactions.Enroll(ctx, enroll); {
		case err == nil:
			return nil
		case txn.Retriable(err), errors.Is(err, txn.ErrUnknownPartition):
			return coordinator.ErrLoading // a client then retries, without looking for the group's coordinator again
		default:
			return refuse(kerr.TypedErrorForCode(s.producerErrorCode(err, false)), "%v", err)
		}
	}}
}

// txnOffsetCommitErrorCode returns the code for an error, among those that the version has.
func (s *Server) txnOffsetCommitErrorCode(version int16, err error) int16 {
	if errors.Is(err, coordinator.ErrFenced) {
		return kerr.InvalidProducerEpoch.Code
	}
	switch code := s.groupErrorCode(err); {
	case code == kerr.CoordinatorLoadInProgress.Code && version < 2:
		return kerr.CoordinatorNotAvailable.Code
	case code == kerr.TransactionAbortable.Code && version < 4:
		return kerr.InvalidTxnState.Code
	case (code == kerr.GroupIDNotFound.Code || code == kerr.StaleMemberEpoch.Code) && version < 6:
		return kerr.IllegalGeneration.Code
	default:
		return code
	}
}

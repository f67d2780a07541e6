package server

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// AddPartitionsToTxn, versions 0 to 5.
//
// It adds partitions to a transaction, all or none. Under KIP-890 a producer does not send it, since
// Produce adds its own partitions.
//
//   - KIP-98: the request.
//   - KIP-588: PRODUCER_FENCED, from version 2.
//   - KIP-890: from version 4 it is for brokers. It has several transactions, and may only verify.
//     Our brokers use PeerTransactions instead.
var addPartitionsToTxnAPI = api{
	key:        kmsg.AddPartitionsToTxn.Int16(),
	minVersion: 0,
	maxVersion: 5,
	layout:     schema.ParseLayout("s@-3 10@-3 [@-3 s ( 4 ) ] [@4- s 11 [ s ( 4 ) ] ]"),
	items:      schema.Partitions().Since(addPartitionsForBrokers, schema.Single()),
	access:     checkedByHandler,
	serve:      handle((*Server).addPartitionsToTxn),
}

const addPartitionsForBrokers = 4

func (s *Server) addPartitionsToTxn(ctx context.Context, from caller, req *kmsg.AddPartitionsToTxnRequest, resp *kmsg.AddPartitionsToTxnResponse) {
	if req.Version >= addPartitionsForBrokers {
		s.addPartitionsForBroker(ctx, from, req, resp)
		return
	}
	add := txn.AddRequest{ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}}
	for _, t := range req.Topics {
		add.Partitions = appendTopicPartitions(add.Partitions, t.Topic, t.Partitions)
	}
	add.Partitions = sortedSet(add.Partitions)
	codes := s.addPartitionsForProducer(ctx, from, add, req.Version >= 2)
	for _, t := range req.Topics {
		answer := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			code := codes[indexInSet(add.Partitions, t.Topic, p)]
			answer.Partitions = append(answer.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: p, ErrorCode: code})
		}
		resp.Topics = append(resp.Topics, answer)
	}
}

// addPartitionsForProducer returns a code for each partition.
func (s *Server) addPartitionsForProducer(ctx context.Context, from caller, add txn.AddRequest, knowsFenced bool) []int16 {
	err := s.require(ctx, from, brokerkit.OpWrite, transactionalIDResource(add.ID))
	if err == nil {
		refusals := s.refusePartitions(add.Partitions, func(topic string) bool {
			return !topicname.IsInternal(topic) && s.require(ctx, from, brokerkit.OpWrite, topicResource(topic)) == nil
		})
		if refusals != nil {
			return refusals
		}
		err = s.Transactions.Add(ctx, add)
	}
	return slices.Repeat([]int16{s.producerErrorCode(err, knowsFenced)}, len(add.Partitions))
}

// refusePartitions returns nil if all the sorted partitions exist and may be written. Otherwise it
// returns a code for each, which for the good ones says that nothing was done.
func (s *Server) refusePartitions(partitions []brokerkit.TopicPartition, mayWrite func(topic string) bool) []int16 {
	cluster := s.Node.Metadata()
	codes := make([]int16, len(partitions))
	var allowed, refused bool
	for i, tp := range partitions {
		if i == 0 || tp.Topic != partitions[i-1].Topic {
			allowed = mayWrite(tp.Topic)
		}
		_, exists := cluster.Partition(tp)
		switch {
		case !allowed:
			codes[i] = kerr.TopicAuthorizationFailed.Code
		case !exists:
			codes[i] = kerr.UnknownTopicOrPartition.Code
		default:
			codes[i] = kerr.OperationNotAttempted.Code
		}
		refused = refused || !allowed || !exists
	}
	if !refused {
		return nil
	}
	return codes
}

func (s *Server) addPartitionsForBroker(ctx context.Context, from caller, req *kmsg.AddPartitionsToTxnRequest, resp *kmsg.AddPartitionsToTxnResponse) {
	if err := s.require(ctx, from, brokerkit.OpClusterAction, clusterResource); err != nil {
		resp.ErrorCode = s.errorCode(err)
		return
	}
	resp.Transactions = make([]kmsg.AddPartitionsToTxnResponseTransaction, len(req.Transactions))
	inParallel(len(req.Transactions), func(i int) { resp.Transactions[i] = s.addOrVerify(ctx, req.Transactions[i]) })
}

func (s *Server) addOrVerify(ctx context.Context, req kmsg.AddPartitionsToTxnRequestTransaction) kmsg.AddPartitionsToTxnResponseTransaction {
	add := txn.AddRequest{ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, Protocol: txn.V2}
	for _, t := range req.Topics {
		add.Partitions = appendTopicPartitions(add.Partitions, t.Topic, t.Partitions)
	}
	add.Partitions = sortedSet(add.Partitions)
	codes := s.refusePartitions(add.Partitions, func(string) bool { return true })
	switch {
	case codes != nil:
	case req.VerifyOnly:
		codes = s.verifyEach(ctx, add)
	default:
		codes = slices.Repeat([]int16{s.txnErrorCode(s.Transactions.Add(ctx, add))}, len(add.Partitions))
	}
	resp := kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: req.TransactionalID}
	for _, t := range req.Topics {
		answer := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			code := codes[indexInSet(add.Partitions, t.Topic, p)]
			answer.Partitions = append(answer.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: p, ErrorCode: code})
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

// verifyEach returns a code for each partition, which says whether it is in the transaction.
func (s *Server) verifyEach(ctx context.Context, add txn.AddRequest) []int16 {
	err := s.Transactions.Verify(ctx, add)
	codes := slices.Repeat([]int16{s.txnErrorCode(err)}, len(add.Partitions))
	if !errors.Is(err, txn.ErrNotAdded) {
		return codes
	}
	// Some are missing. The description tells which.
	d, err := s.Transactions.Describe(ctx, add.ID)
	if err != nil || d.State != txn.Ongoing || d.Producer != add.Producer {
		return codes
	}
	for i, tp := range add.Partitions {
		if _, found := slices.BinarySearchFunc(d.Partitions, tp, brokerkit.TopicPartition.Compare); found {
			codes[i] = 0
		}
	}
	return codes
}

func appendTopicPartitions(dst []brokerkit.TopicPartition, topic string, partitions []int32) []brokerkit.TopicPartition {
	for _, p := range partitions {
		dst = append(dst, brokerkit.TopicPartition{Topic: topic, Partition: p})
	}
	return dst
}

func sortedSet(partitions []brokerkit.TopicPartition) []brokerkit.TopicPartition {
	slices.SortFunc(partitions, brokerkit.TopicPartition.Compare)
	return slices.Compact(partitions)
}

// indexInSet finds a partition that is in a sortedSet.
func indexInSet(set []brokerkit.TopicPartition, topic string, partition int32) int {
	i, _ := slices.BinarySearchFunc(set, brokerkit.TopicPartition{Topic: topic, Partition: partition}, brokerkit.TopicPartition.Compare)
	return i
}

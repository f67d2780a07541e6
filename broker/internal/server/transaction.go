package server

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/replica"
)

// txnErrorCodes maps the transaction coordinator's errors to Kafka's. The first match counts, and the
// order matters, since a journal's error comes wrapped in the coordinator's.
var txnErrorCodes = []struct {
	err  error
	code *kerr.Error
}{
	{txn.ErrNotCoordinator, kerr.NotCoordinator},
	{replica.ErrNotLeader, kerr.NotCoordinator},
	{replica.ErrFencedEpoch, kerr.NotCoordinator},
	{replica.ErrStorage, kerr.NotCoordinator},
	{context.Canceled, kerr.NotCoordinator},
	{txn.ErrUnavailable, kerr.CoordinatorNotAvailable},
	{context.DeadlineExceeded, kerr.CoordinatorNotAvailable},
	{txn.ErrLoading, kerr.CoordinatorLoadInProgress},
	{txn.ErrConcurrent, kerr.ConcurrentTransactions},
	{txn.ErrFenced, kerr.ProducerFenced},
	{txn.ErrProducerIDMismatch, kerr.InvalidProducerIDMapping},
	{txn.ErrInvalidState, kerr.InvalidTxnState},
	{txn.ErrNotAdded, kerr.TransactionAbortable},
	{txn.ErrInvalidID, kerr.InvalidRequest},
	{txn.ErrInvalidTimeout, kerr.InvalidTransactionTimeout},
	{txn.ErrLimit, kerr.PolicyViolation}, // the coordinator logs which limit it was
	{txn.ErrNotFound, kerr.TransactionalIDNotFound},
	{txn.ErrUnknownPartition, kerr.UnknownTopicOrPartition},
}

// txnErrorCode returns Kafka's code for an error of the transaction coordinator.
func (s *Server) txnErrorCode(err error) int16 {
	if err == nil {
		return 0
	}
	for _, row := range txnErrorCodes {
		if errors.Is(err, row.err) {
			return row.code.Code
		}
	}
	return s.errorCode(err)
}

// producerErrorCode is txnErrorCode for a request whose version may be from before PRODUCER_FENCED (KIP-588).
func (s *Server) producerErrorCode(err error, knowsFenced bool) int16 {
	code := s.txnErrorCode(err)
	if code == kerr.ProducerFenced.Code && !knowsFenced {
		return kerr.InvalidProducerEpoch.Code
	}
	return code
}

func transactionalIDResource(id string) brokerkit.Resource {
	return brokerkit.Resource{Kind: brokerkit.ResourceTransactionalID, Name: id}
}

func onTransactionalID(op brokerkit.Operation) permission {
	return func(s *Server, ctx context.Context, from caller, item schema.Item) error {
		return s.require(ctx, from, op, transactionalIDResource(item.TransactionalID))
	}
}

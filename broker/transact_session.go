package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/log/record"
)

// maxMarkerWait bounds how long [Broker.Transact] waits for the markers of a commit or an abort.
const maxMarkerWait = 10 * time.Second

// A txSession is one transactional id, and the producer that holds it. It runs one transaction at a
// time. It has connections of its own, since a leader serves a connection's requests in order, and
// each transaction's first write waits for the coordinator.
type txSession struct {
	*leaderRouter
	id         string
	index      int // in its pool
	maxTimeout time.Duration

	producer record.Producer
	// timeout is what the coordinator has for the id. It is zero until the session has a producer.
	timeout time.Duration
	// open is set from begin until the id is known to have no transaction that lacks a marker.
	open bool
	// sequences has the transaction's next sequence number for each partition.
	sequences map[topicIDPartition]int32
}

// begin starts a transaction. If the one before it is still open, that is aborted.
func (s *txSession) begin(ctx context.Context, timeout time.Duration) error {
	timeout = min(timeout, s.maxTimeout)
	if s.open || s.timeout != timeout {
		if err := s.initProducer(ctx, timeout); err != nil {
			return err
		}
	}
	s.open = true
	s.sequences = map[topicIDPartition]int32{}
	return nil
}

// initProducer gets a new epoch for the id. That aborts any transaction that is open, and fences its
// requests that are still on their way.
func (s *txSession) initProducer(ctx context.Context, timeout time.Duration) error {
	s.timeout = 0
	s.open = true
	return s.retry(ctx, func() (again bool, err error) {
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionalID = &s.id
		req.TransactionTimeoutMillis = int32(timeout.Milliseconds())
		resp, _, err := s.requestTransactionCoordinator(ctx, s.id, req)
		if err != nil {
			return isTransient(err), err
		}
		result := resp.(*kmsg.InitProducerIDResponse)
		if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
			return isTransient(err), fmt.Errorf("take the id %s: %w", s.id, err)
		}
		s.producer = record.Producer{ID: result.ProducerID, Epoch: result.ProducerEpoch, Transactional: true}
		s.timeout = timeout
		s.open = false
		return false, nil
	})
}

// settle aborts the open transaction unless it has been committed, and waits for its markers. If
// that is refused, the next begin or the coordinator's timeout does it.
func (s *txSession) settle(ctx context.Context) {
	_ = s.initProducer(ctx, min(bufferedTxTimeout, s.maxTimeout))
}

// commitRefusals holds the codes with which a coordinator turns a commit down for certain. After any
// other failure, the transaction may have been committed.
var commitRefusals = map[int16]bool{
	kerr.CoordinatorLoadInProgress.Code: true,
	kerr.InvalidProducerEpoch.Code:      true,
	kerr.InvalidProducerIDMapping.Code:  true,
	kerr.InvalidTxnState.Code:           true,
	kerr.ProducerFenced.Code:            true,
}

// commit ends the transaction, and waits for its markers.
func (s *txSession) commit(ctx context.Context) error {
	next, err := s.requestCommit(ctx)
	if err != nil {
		return err
	}
	// The coordinator answers a repeat only once the markers are written. The commit stands even if
	// that takes too long.
	ctx, cancel := context.WithTimeout(ctx, maxMarkerWait)
	defer cancel()
	_, err = s.requestCommit(ctx)
	s.producer = next
	s.open = err != nil
	return nil
}

// requestCommit returns the producer for the next transaction. Sending the request again is safe,
// since its epoch names this transaction alone.
func (s *txSession) requestCommit(ctx context.Context) (next record.Producer, err error) {
	inDoubt := false
	err = s.retry(ctx, func() (again bool, err error) {
		req := &kmsg.EndTxnRequest{TransactionalID: s.id, ProducerID: s.producer.ID, ProducerEpoch: s.producer.Epoch, Commit: true}
		resp, sent, err := s.requestTransactionCoordinator(ctx, s.id, req)
		if err != nil {
			inDoubt = inDoubt || sent
			return isTransient(err), err
		}
		result := resp.(*kmsg.EndTxnResponse)
		if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
			inDoubt = inDoubt || !commitRefusals[result.ErrorCode]
			return isTransient(err), err
		}
		next = record.Producer{ID: result.ProducerID, Epoch: result.ProducerEpoch, Transactional: true}
		return false, nil
	})
	switch {
	case err == nil:
		return next, nil
	case inDoubt && !errors.Is(err, kerr.InvalidTxnState): // that code says that it has been aborted
		return next, fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return next, fmt.Errorf("commit: %w", err)
}

// transactionState returns Kafka's name for the state of a transactional id.
func (l *leaderRouter) transactionState(ctx context.Context, id string) (state string, err error) {
	err = l.retry(ctx, func() (again bool, err error) {
		resp, _, err := l.requestTransactionCoordinator(ctx, id, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
		if err != nil {
			return isTransient(err), err
		}
		result := resp.(*kmsg.DescribeTransactionsResponse).TransactionStates[0]
		state = result.State
		err = kerr.ErrorForCode(result.ErrorCode)
		return isTransient(err), err
	})
	return state, err
}

func (l *leaderRouter) requestTransactionCoordinator(ctx context.Context, id string, req kmsg.Request) (resp kmsg.Response, sent bool, err error) {
	coordinator, err := l.broker.transactions.Find(ctx, id)
	if err != nil {
		return nil, false, err
	}
	return l.requestBroker(ctx, coordinator, req)
}

// isTransient reports whether a request that failed with err is worth sending again.
func isTransient(err error) bool {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		// kerr calls a corrupt batch retriable, but ours would be the same bytes again.
		return code.Retriable && code != kerr.CorruptMessage || code == kerr.ConcurrentTransactions
	}
	// These come from creating a coordinator's topic. Other errors are those of the network, or of a failover.
	refused := errors.Is(err, controller.ErrInvalidReplicationFactor) || errors.Is(err, controller.ErrNeedsFormat) ||
		errors.Is(err, controller.ErrLimit) || errors.Is(err, controller.ErrUnassignedLogs)
	return err != nil && !refused
}

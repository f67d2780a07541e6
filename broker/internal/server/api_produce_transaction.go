package server

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// A batch that opens a transaction in its partition needs the coordinator's word (KIP-890). From
// version 12 the coordinator adds the partition to the transaction. Before that the client has done
// so, and the coordinator only verifies it.
//
// The connection's reader asks once for all of a request's batches, and waits for the answer before
// it appends any. So they stay in order with those of later requests.

// enrollTimeout bounds that wait.
const enrollTimeout = 5 * time.Second

// An enrollment is the coordinator's answer for one batch, or why it was not asked. The zero value is
// for a batch that needed none.
type enrollment struct {
	verification replica.Verification
	err          error
}

// enrollments holds those of a request. It is nil unless the request has a transactional batch.
type enrollments map[partitionRef]enrollment

func refOf(req *kmsg.ProduceRequest, t *kmsg.ProduceRequestTopic, partition int32) partitionRef {
	return partitionRef{t.Topic, t.TopicID, req.Version >= 13, partition}
}

func usesEpochPerTransaction(req *kmsg.ProduceRequest) bool { return req.Version >= 12 }

// transactionalProducer returns the producer of a transactional batch, going by its header.
func transactionalProducer(data []byte) (from record.Producer, ok bool) {
	if len(data) < record.HeaderSize || !record.Batch(data).Transactional() {
		return record.Producer{}, false
	}
	if _, err := record.CheckHeader(data); err != nil {
		return record.Producer{}, false
	}
	b := record.Batch(data)
	return record.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch(), Sequence: b.BaseSequence(), Transactional: true}, true
}

func isTransactional(req *kmsg.ProduceRequest) bool {
	for i := range req.Topics {
		for _, part := range req.Topics[i].Partitions {
			if _, ok := transactionalProducer(part.Records); ok {
				return true
			}
		}
	}
	return false
}

// enroll asks the coordinator about the batches of a transactional request that need it. An error is
// for the whole request.
func (s *Server) enroll(ctx context.Context, from caller, req *kmsg.ProduceRequest) (enrollments, error) {
	if req.TransactionID == nil {
		return nil, refuse(kerr.TransactionalIDAuthorizationFailed, "a transactional batch came without a transactional id")
	}
	if err := s.require(ctx, from, brokerkit.OpWrite, transactionalIDResource(*req.TransactionID)); err != nil {
		return nil, err
	}
	e := enroller{add: txn.AddRequest{ID: *req.TransactionID}, results: enrollments{}}
	if usesEpochPerTransaction(req) {
		e.add.Protocol = txn.V2
	}
	for i := range req.Topics {
		t := &req.Topics[i]
		for _, part := range t.Partitions {
			ref := refOf(req, t, part.Partition)
			// A batch that is refused for another reason must add nothing. The reason is kept, since it
			// may have passed by the time of the append, and a batch with no token gets a fatal error.
			partition, tp, err := s.partitionFor(ctx, from, brokerkit.OpWrite, ref)
			if err == nil {
				err = s.checkProduce(req, tp.Topic, part.Records)
			}
			if err != nil {
				e.results[ref] = enrollment{err: err}
				continue
			}
			e.include(ref, tp, partition, part.Records)
		}
	}
	if len(e.asked) == 0 {
		return e.results, nil
	}
	ctx, cancel := context.WithTimeout(ctx, enrollTimeout)
	defer cancel()
	if err := s.Transactions.Enroll(ctx, e.add); err != nil {
		e.refuse(ctx, s, req.Version, err)
	}
	return e.results, nil
}

// An enroller gathers the batches of one request that need the coordinator.
type enroller struct {
	add txn.AddRequest
	// asked runs parallel to add.Partitions.
	asked   []partitionRef
	results enrollments
}

func (e *enroller) include(ref partitionRef, tp brokerkit.TopicPartition, partition *replica.Partition, batch []byte) {
	from, ok := transactionalProducer(batch)
	if !ok || from.ID < 0 || from.Sequence < 0 || record.Batch(batch).Control() {
		return
	}
	verification, needed, err := partition.BeginVerification(from)
	producer := txn.Producer{ID: from.ID, Epoch: from.Epoch}
	switch {
	case err != nil:
		e.results[ref] = enrollment{err: err}
	case !needed:
	case len(e.asked) > 0 && producer != e.add.Producer:
		e.results[ref] = enrollment{err: refuse(kerr.InvalidProducerIDMapping, "the request has transactional batches of more than one producer or epoch")}
	default:
		e.add.Producer = producer
		e.add.Partitions = append(e.add.Partitions, tp)
		e.asked = append(e.asked, ref)
		e.results[ref] = enrollment{verification: verification}
	}
}

// refuse takes the coordinator's error for all the partitions together. If that may be the fault of
// only some, it asks about each alone.
func (e *enroller) refuse(ctx context.Context, s *Server, version int16, cause error) {
	askEach := len(e.asked) > 1 && (errors.Is(cause, txn.ErrNotAdded) || errors.Is(cause, txn.ErrUnknownPartition))
	for i, ref := range e.asked {
		err := cause
		if askEach {
			one := e.add
			one.Partitions = e.add.Partitions[i : i+1]
			err = s.Transactions.Enroll(ctx, one)
		}
		if err != nil {
			e.results[ref] = enrollment{err: s.enrollError(version, err)}
		}
	}
}

// enrollError gives the coordinator's error a code that a producer of that version knows. A passing
// failure becomes NOT_ENOUGH_REPLICAS, which every client retries without looking for a new leader.
func (s *Server) enrollError(version int16, err error) error {
	switch code := kerr.TypedErrorForCode(s.txnErrorCode(err)); {
	case txn.Retriable(err) || code == kerr.NotCoordinator || code == kerr.CoordinatorNotAvailable:
		return refuse(kerr.NotEnoughReplicas, "could not ask the transaction's coordinator about this partition: %v", err)
	case code == kerr.ProducerFenced:
		return refuse(kerr.InvalidProducerEpoch, "%v", err)
	case code == kerr.TransactionAbortable && version < 11:
		return refuse(kerr.InvalidTxnState, "%v", err)
	default:
		return refuse(code, "%v", err)
	}
}

package server

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/txn"
)

// InitProducerId, versions 0 to 5.
//
// It gives an idempotent producer a new id. With a transactional id, it fences that id's last producer.
//
//   - KIP-98: the request.
//   - KIP-360: a producer may send the id and epoch that it had, from version 3.
//   - KIP-588: PRODUCER_FENCED, from version 4.
var initProducerIDAPI = api{
	key:        kmsg.InitProducerID.Int16(),
	minVersion: 0,
	maxVersion: 5,
	layout:     schema.ParseLayout("s 4 10@3-"),
	access:     checkedByHandler,
	serve:      handle((*Server).initProducerID),
}

// producerIDTimeout bounds the wait for the controller, since the request has no timeout of its own.
const producerIDTimeout = 10 * time.Second

func (s *Server) initProducerID(ctx context.Context, from caller, req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) {
	resp.ProducerID, resp.ProducerEpoch = -1, -1
	if err := s.mayInitProducer(ctx, from, req.TransactionalID); err != nil {
		resp.ErrorCode = s.errorCode(err)
		return
	}
	switch id := req.TransactionalID; {
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1), id != nil && *id == "":
		resp.ErrorCode = kerr.InvalidRequest.Code
		return
	case id != nil:
		s.initTransactionalProducer(ctx, req, resp)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, producerIDTimeout)
	defer cancel()
	id, err := s.Node.NextProducerID(ctx)
	if err != nil {
		resp.ErrorCode = kerr.CoordinatorLoadInProgress.Code // which clients retry
		return
	}
	resp.ProducerID, resp.ProducerEpoch = id, 0
}

func (s *Server) initTransactionalProducer(ctx context.Context, req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) {
	init := txn.InitRequest{ID: *req.TransactionalID, Timeout: millis(req.TransactionTimeoutMillis)}
	if req.ProducerID != -1 {
		init.Previous = &txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	}
	p, err := s.Transactions.Init(ctx, init)
	if err != nil {
		resp.ErrorCode = s.producerErrorCode(err, req.Version >= 4)
		return
	}
	resp.ProducerID, resp.ProducerEpoch = p.ID, p.Epoch
}

func (s *Server) mayInitProducer(ctx context.Context, from caller, transactionalID *string) error {
	if transactionalID != nil {
		return s.require(ctx, from, brokerkit.OpWrite, transactionalIDResource(*transactionalID))
	}
	return s.mayHaveProducerID(ctx, from)
}

// anyTopic stands for the topics that are yet to be created. None can have its name.
var anyTopic = topicResource("(any)")

// mayHaveProducerID follows Kafka: it is enough to be allowed to write to some topic.
func (s *Server) mayHaveProducerID(ctx context.Context, from caller) error {
	if s.allows(ctx, from, brokerkit.OpWrite, anyTopic) {
		return nil
	}
	md := s.Node.Metadata()
	for _, rule := range md.ACLs() {
		if r := rule.Resource; r.Kind == brokerkit.ResourceTopic && s.allows(ctx, from, brokerkit.OpWrite, r) {
			return nil
		}
	}
	for _, t := range md.Topics() {
		if s.allows(ctx, from, brokerkit.OpWrite, topicResource(t.Name)) {
			return nil
		}
	}
	return s.require(ctx, from, brokerkit.OpIdempotentWrite, clusterResource)
}

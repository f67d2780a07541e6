package server

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// InitProducerId, versions 0 to 5.
//
// It gives an idempotent producer a new id. A transactional id is refused.
//
//   - KIP-98: the request.
//   - KIP-360: a producer may send the id and epoch that it had, from version 3.
var initProducerIDAPI = api{
	key:          kmsg.InitProducerID.Int16(),
	minVersion:   0,
	maxVersion:   5,
	layout:       schema.ParseLayout("s 4 10@3-"),
	requestNeeds: (*Server).mayHaveProducerID,
	serve:        handle((*Server).initProducerID),
}

// producerIDTimeout bounds the wait for the controller, since the request has no timeout of its own.
const producerIDTimeout = 10 * time.Second

func (s *Server) initProducerID(ctx context.Context, _ caller, req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) {
	resp.ProducerID, resp.ProducerEpoch = -1, -1
	switch id := req.TransactionalID; {
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1), id != nil && *id == "":
		resp.ErrorCode = kerr.InvalidRequest.Code
		return
	case id != nil:
		resp.ErrorCode = s.errorCode(errNoTransactions)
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

// anyTopic stands for the topics that are yet to be created. None can have its name.
var anyTopic = topicResource("(any)")

// mayHaveProducerID follows Kafka: it is enough to be allowed to write to some topic.
func (s *Server) mayHaveProducerID(ctx context.Context, from caller, _ schema.Item) error {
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

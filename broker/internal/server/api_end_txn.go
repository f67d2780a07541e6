package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/txn"
)

// EndTxn, versions 0 to 5.
//
// It commits or aborts a transaction, and is answered once the decision is committed.
//
//   - KIP-98: the request.
//   - KIP-588: PRODUCER_FENCED, from version 2.
//   - KIP-890: each end raises the epoch, which the response gives, from version 5.
var endTxnAPI = api{
	key:          kmsg.EndTxn.Int16(),
	minVersion:   0,
	maxVersion:   5,
	layout:       schema.ParseLayout("s 11"),
	requestNeeds: onTransactionalID(brokerkit.OpWrite),
	serve:        handle((*Server).endTxn),
}

func (s *Server) endTxn(ctx context.Context, _ caller, req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) {
	end := txn.EndRequest{ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, Commit: req.Commit}
	if req.Version >= 5 {
		end.Protocol = txn.V2
	}
	next, err := s.Transactions.End(ctx, end)
	if err != nil {
		resp.ErrorCode = s.producerErrorCode(err, req.Version >= 2)
		return
	}
	resp.ProducerID, resp.ProducerEpoch = next.ID, next.Epoch
}

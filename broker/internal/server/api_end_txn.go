package server

import (
	"context"
	"log/slog"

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

// commandLineClientID is the client id of the brokerkit command. An abort from it is an operator's, and is
// logged. Nothing else tells that from a producer's own, which is routine.
const commandLineClientID = "brokerkit-cli"

func (s *Server) endTxn(ctx context.Context, from caller, req *kmsg.EndTxnRequest, resp *kmsg.EndTxnResponse) {
	end := txn.EndRequest{ID: req.TransactionalID, Producer: txn.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, Commit: req.Commit}
	if req.Version >= 5 {
		end.Protocol = txn.V2
	}
	next, err := s.Transactions.End(ctx, end)
	if err != nil {
		resp.ErrorCode = s.producerErrorCode(err, req.Version >= 2)
		return
	}
	if !req.Commit && from.clientID == commandLineClientID {
		s.burstLogger.Log(slog.LevelInfo, "an operator aborted a transaction", "",
			"transactional_id", truncateName(req.TransactionalID), "principal", truncateName(from.principal), "from", from.host)
	}
	resp.ProducerID, resp.ProducerEpoch = next.ID, next.Epoch
}

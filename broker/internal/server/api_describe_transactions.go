package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/txn"
)

// DescribeTransactions, version 0.
//
// It gives the state of transactional ids, with those of their partitions that the client may see.
//
//   - KIP-664: the request.
var describeTransactionsAPI = api{
	key:        kmsg.DescribeTransactions.Int16(),
	minVersion: 0,
	maxVersion: 0,
	layout:     schema.ParseLayout("( s )"),
	items:      schema.Strings("TransactionalIDs", "TransactionStates", "TransactionalID"),
	itemNeeds:  onTransactionalID(brokerkit.OpDescribe),
	serve:      handle((*Server).describeTransactions),
}

func (s *Server) describeTransactions(ctx context.Context, from caller, req *kmsg.DescribeTransactionsRequest, resp *kmsg.DescribeTransactionsResponse) {
	ctx = s.Transactions.ShareConfirmation(ctx)
	for _, id := range req.TransactionalIDs {
		state := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: kerr.InvalidRequest.Code}
		if id != "" {
			d, err := membudget.SpendOnResult(from.memory, func() (txn.Description, error) { return s.Transactions.Describe(ctx, id) }, transactionCost)
			if from.memory.Err() != nil {
				return
			}
			state.ErrorCode = s.txnErrorCode(err)
			if err == nil {
				state = s.transactionState(ctx, from, d)
			}
		}
		resp.TransactionStates = append(resp.TransactionStates, state)
	}
}

func (s *Server) transactionState(ctx context.Context, from caller, d txn.Description) kmsg.DescribeTransactionsResponseTransactionState {
	state := kmsg.DescribeTransactionsResponseTransactionState{
		TransactionalID: d.ID, State: d.State.String(), ProducerID: d.Producer.ID, ProducerEpoch: d.Producer.Epoch,
		TimeoutMillis: int32(d.Timeout.Milliseconds()), StartTimestamp: unixMillis(d.Started),
	}
	visible := false
	for i, tp := range d.Partitions {
		if i == 0 || tp.Topic != d.Partitions[i-1].Topic {
			visible = s.allows(ctx, from, brokerkit.OpDescribe, topicResource(tp.Topic))
			if visible {
				state.Topics = append(state.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: tp.Topic})
			}
		}
		if visible {
			t := &state.Topics[len(state.Topics)-1]
			t.Partitions = append(t.Partitions, tp.Partition)
		}
	}
	return state
}

func transactionCost(d txn.Description) int64 {
	cost := entryCost + textCost(len(d.ID))
	for _, tp := range d.Partitions {
		cost += partitionCost + textCost(len(tp.Topic))
	}
	return cost
}

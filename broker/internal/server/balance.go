package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/balancewire"
)

// This file serves the tagged fields of package balancewire.

// balanceCommand carries out the command in an AlterPartitionReassignments.
func (s *Server) balanceCommand(ctx context.Context, field []byte, answer *kmsg.Tags) error {
	command, err := balancewire.Decode[balancewire.Command](field)
	if err != nil {
		return refuse(kerr.InvalidRequest, "the command cannot be read: %v", err)
	}
	switch command.Action {
	case balancewire.Retire:
		err = s.Node.RetireBroker(ctx, command.Broker, controller.RetireOptions{AcceptLoss: command.AcceptLoss, Throttle: command.Throttle, NoWait: true})
	case balancewire.CancelRetirement:
		err = s.Node.CancelRetirement(ctx, command.Broker)
	case balancewire.Rebalance:
		err = s.Node.Rebalance(ctx, controller.RebalanceOptions{Throttle: command.Throttle, NoWait: true})
	case balancewire.CancelRebalance:
		err = s.Node.CancelRebalance(ctx)
	default:
		err = refuse(kerr.InvalidRequest, "this broker does not know the action %.64q", command.Action)
	}
	if err == nil {
		balancewire.Put(answer, balancewire.Answer{})
	}
	return err
}

// balanceQuery answers the query in a ListPartitionReassignments.
func (s *Server) balanceQuery(ctx context.Context, from caller, field []byte, tags *kmsg.Tags) error {
	query, err := balancewire.Decode[balancewire.Query](field)
	if err != nil {
		return refuse(kerr.InvalidRequest, "the query cannot be read: %v", err)
	}
	var answer balancewire.Answer
	if query.Plan {
		answer.Plan, err = s.Node.PlanRebalance(ctx)
	} else {
		answer.Status, err = s.Node.BalanceStatus(ctx)
	}
	if err == nil {
		from.memory.Spend(textCost(balancewire.Put(tags, answer)))
	}
	return err
}

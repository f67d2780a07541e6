package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/coordinator"
)

const group = "billing"

// bill turns each order into an invoice and an audit entry, until ctx ends or something fails.
//
// The two records and the group's offset are committed together. So after any failure, a crash
// included, bill can be called again on any broker, and no order is billed twice or left out.
// Only one call may run at a time.
func bill(ctx context.Context, b *broker.Broker) error {
	next, err := b.CommittedOffset(ctx, group, "orders", 0)
	if err != nil {
		return err
	}
	for order, err := range b.Follow(ctx, "orders", 0, next) {
		if err != nil {
			return err
		}
		invoice := broker.Record{Value: fmt.Appendf(nil, "invoice for %s", order.Value)}
		entry := broker.Record{Value: fmt.Appendf(nil, "billed order %d", order.Offset)}
		err := b.Transact(ctx, func(tx *broker.Tx) error {
			return errors.Join(
				tx.Produce("invoices", invoice),
				tx.Produce("audit", entry),
				tx.CommitOffset(coordinator.Standalone(group), "orders", 0, order.Offset+1),
			)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit/broker"
)

const group = "billing"

// bill turns each order into an invoice and an audit entry, until ctx ends or the broker stops.
//
// The two records and the group's offset are committed together. So bill can run on any number of
// brokers at once, and whatever fails, no order is billed twice or left out.
func bill(ctx context.Context, b *broker.Broker) error {
	return b.Consume(ctx, broker.Consumer{Group: group, Topics: []string{"orders"}}, func(ctx context.Context, order broker.Message) error {
		invoice := broker.Record{Value: fmt.Appendf(nil, "invoice for %s", order.Value)}
		entry := broker.Record{Value: fmt.Appendf(nil, "billed order %d", order.Offset)}
		return b.Transact(ctx, func(tx *broker.Tx) error {
			return errors.Join(tx.Produce("invoices", invoice), tx.Produce("audit", entry), tx.CommitMessage(order))
		})
	})
}

// Package failovertest is an application with a bug that only a failover shows. Its
// test uses package brokertest to catch the bug, and to confirm the cure.
package failovertest

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Topic holds the orders.
const Topic = "orders"

// Hasty is how the application once set its client up. An acknowledgement then means
// only that the leader has the record.
func Hasty() []kgo.Opt {
	return []kgo.Opt{kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite()}
}

// Careful waits for every in-sync replica.
func Careful() []kgo.Opt { return []kgo.Opt{kgo.RequiredAcks(kgo.AllISRAcks())} }

// Place records an order. Once it returns nil, the customer is told that it is safe.
func Place(ctx context.Context, client *kgo.Client, order string) error {
	return client.ProduceSync(ctx, &kgo.Record{Topic: Topic, Value: []byte(order)}).FirstErr()
}

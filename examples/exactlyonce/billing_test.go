package main

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestACrashJustBeforeACommitBillsEachOrderOnce(t *testing.T) {
	billThroughACrash(t, broker.Verdict{Disconnect: true})
}

func TestACrashJustAfterACommitBillsEachOrderOnce(t *testing.T) {
	billThroughACrash(t, broker.Verdict{LoseResponse: true})
}

// billThroughACrash bills ten orders. Broker 1 begins, and loses power while it waits for its fifth
// commit, which has met the given fault. Broker 2 takes over.
func billThroughACrash(t *testing.T, fault broker.Verdict) {
	synctest.Test(t, func(t *testing.T) {
		reached := make(chan struct{})
		signal := sync.OnceFunc(func() { close(reached) })
		intercept := func(_ context.Context, req broker.Request) broker.Verdict {
			// Each transaction has the next epoch.
			end, ok := req.Body.(*kmsg.EndTxnRequest)
			if !ok || end.TransactionalID != "brokerkit-transact-1-0" || end.ProducerEpoch != 4 {
				return broker.Verdict{}
			}
			signal()
			return fault
		}
		c := brokertest.Start(t, brokertest.Config{Brokers: 3, InMemory: true, Configure: func(cfg *broker.Config) { cfg.Intercept = intercept }})
		var invoices, entries []string
		for i := range 10 {
			c.Seed("orders", broker.Record{Value: fmt.Appendf(nil, "item %d", i)})
			invoices = append(invoices, fmt.Sprintf("invoice for item %d", i))
			entries = append(entries, fmt.Sprintf("billed order %d", i))
		}

		stopped := make(chan error, 2)
		first, second := c.Broker(1), c.Broker(2)
		go func() { stopped <- bill(t.Context(), first) }()
		<-reached
		synctest.Wait()
		c.Crash(1)
		require.ErrorIs(t, <-stopped, broker.ErrClosed)

		go func() { stopped <- bill(t.Context(), second) }()
		c.WaitCommitted(group, "orders", 0, 10)
		synctest.Wait()
		require.Equal(t, invoices, values(c.Read("invoices")[0]))
		require.Equal(t, entries, values(c.Read("audit")[0]))
	})
}

func values(records []broker.Record) (all []string) {
	for _, r := range records {
		all = append(all, string(r.Value))
	}
	return all
}

package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/workload"
)

// ledgerTopic has one committed record from each round, whose value is the round's number. The
// last release creates it, and after the raise it gets transactions.
const ledgerTopic = "ledger"

func (c *cluster) transactionalClient() *kgo.Client {
	return c.Client(kgo.TransactionalID("accountant"), kgo.DefaultProduceTopic(ledgerTopic))
}

// requireTransactionsRefused is for brokers of this release, before the raise.
func (c *cluster) requireTransactionsRefused() {
	c.t.Helper()
	client := c.transactionalClient()
	defer client.Close()
	require.ErrorIs(c.t, client.BeginTransaction(), kerr.UnsupportedVersion)
}

// writeLedger uses a transaction once the format has them. It then leaves another open, which
// must outlive the next move until the next round's producer aborts it.
func (c *cluster) writeLedger(plain *kgo.Client) {
	c.t.Helper()
	ctx, entry := workload.Patient(c.t), &kgo.Record{Topic: ledgerTopic, Value: []byte(strconv.Itoa(c.rounds))}
	if c.format == 1 {
		require.NoError(c.t, plain.ProduceSync(ctx, entry).FirstErr())
		return
	}
	c.awaitTransactions(plain)
	client := c.transactionalClient()
	defer client.Close()
	require.NoError(c.t, client.BeginTransaction())
	require.NoError(c.t, client.ProduceSync(ctx, entry).FirstErr())
	require.NoError(c.t, client.EndTransaction(ctx, kgo.TryCommit))
	require.NoError(c.t, client.BeginTransaction())
	require.NoError(c.t, client.ProduceSync(ctx, kgo.StringRecord("never committed")).FirstErr())
}

// awaitTransactions waits until every broker has heard of the raise.
func (c *cluster) awaitTransactions(client *kgo.Client) {
	c.t.Helper()
	for id := 1; id <= len(c.Brokers); id++ {
		c.eventually("transaction.version", func(ctx context.Context) error {
			req := kmsg.NewPtrApiVersionsRequest()
			req.ClientSoftwareName, req.ClientSoftwareVersion = "upgrade", "1"
			resp, err := req.RequestWith(ctx, client.Broker(id))
			if err != nil {
				return err
			}
			require.NoError(c.t, kerr.ErrorForCode(resp.ErrorCode))
			if !slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return f.Name == "transaction.version" }) {
				return fmt.Errorf("broker %d has the features %v", id, resp.FinalizedFeatures)
			}
			return nil
		})
	}
}

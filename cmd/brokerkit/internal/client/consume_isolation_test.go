package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestConsumePrintsOnlyCommittedTransactionsUnlessAsked(t *testing.T) {
	sh, c := start(t, 1)
	sh.ok("topics create t")
	client := c.Client(kgo.TransactionalID("x"))
	for _, value := range []string{"committed", "aborted", "open"} {
		require.NoError(t, client.BeginTransaction())
		require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte(value)}).FirstErr())
		if value != "open" {
			require.NoError(t, client.EndTransaction(t.Context(), value == "committed"))
		}
	}
	r := sh.run("consume t")
	require.Zero(t, r.Code, r.Stderr)
	require.Equal(t, "committed\n", r.Stdout)
	require.Contains(t, r.Stderr, "offset 4, where a transaction is open")
	require.Equal(t, "committed\naborted\nopen\n", sh.ok("consume t --uncommitted"))
}

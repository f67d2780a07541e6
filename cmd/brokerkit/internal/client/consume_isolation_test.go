package client_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker/brokertest"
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

// transact writes a transaction to topic t for each word, with a record for each letter. It aborts those in capitals.
func transact(t *testing.T, c *brokertest.Cluster, words ...string) {
	client := c.Client(kgo.TransactionalID("x"))
	for _, word := range words {
		require.NoError(t, client.BeginTransaction())
		for letter := range strings.SplitSeq(word, "") {
			require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte(letter)}).FirstErr())
		}
		require.NoError(t, client.EndTransaction(t.Context(), word == strings.ToLower(word)))
	}
	c.Read("t") // which waits for the markers
}

func TestFromCountsOnlyTheRecordsThatArePrinted(t *testing.T) {
	sh, c := start(t, 1)
	transact(t, c, "ab", "CDE", "f", "g", "HI")
	check := func(wants map[string]string) {
		for flags, want := range wants {
			require.Equal(t, want, sh.ok("consume t --raw --from "+flags), flags)
		}
	}
	check(map[string]string{
		"-1": "g", "-2": "fg", "-3": "bfg", "-4": "abfg", "-5": "abfg", "-99": "abfg", "latest": "",
		"-3 --uncommitted": "gHI", "-2 -f -n 2": "fg", "-3 -g new": "bfg", "-3 -g old -n 1": "b",
	})
	check(map[string]string{"-1 -g old": "fg"})
	beginTransaction(t, c, "open")
	check(map[string]string{"-1": "g", "-1 --uncommitted": "open"})
}

func TestAGroupCommitsPastMarkersButNotPastARecordThatItHasNotPrinted(t *testing.T) {
	sh, c := start(t, 1)
	transact(t, c, "ab", "c")
	require.Equal(t, "a", sh.ok("consume t --raw -g g -n 1"))
	require.Equal(t, "bc", sh.ok("consume t --raw -g g"))
	require.Contains(t, sh.ok("groups describe g"), "Lag: 0")

	transact(t, c, "DE")
	require.Empty(t, sh.ok("consume t -g g"))
	require.Contains(t, sh.ok("groups describe g"), "Lag: 0")

	transact(t, c, "f")
	require.Equal(t, "f", sh.ok("consume t --raw -g g -f -n 1"))
	require.Contains(t, sh.ok("groups describe g"), "Lag: 0")
}

func TestConsumeEndsThoughAnotherMemberHasTheLastMarker(t *testing.T) {
	sh, c := start(t, 1)
	transact(t, c, "a")
	other := c.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(), kgo.HeartbeatInterval(100*time.Millisecond))
	require.NoError(t, other.CommitRecords(t.Context(), other.PollFetches(t.Context()).Records()...))
	require.Empty(t, sh.ok("consume t -g g"))
	require.Contains(t, sh.ok("groups describe g"), "Lag: 1")
}

package history

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/txncheck"
)

var (
	transactional = Policy{Protocol: "p", Clients: []string{"c"}}

	// These are the steps of one transaction, which writes a and b.
	staged     = Event{Kind: Staged, Transaction: "x", Log: "t", Client: "c", Records: records(0, "a b")}
	opened     = Event{Kind: Opened, Transaction: "x", Log: "t"}
	consumed   = Event{Kind: Consumed, Transaction: "x", Log: "t", Group: "g", End: 5}
	committing = Event{Kind: Committing, Transaction: "x"}
	committed  = Event{Kind: Ended, Transaction: "x", Commit: true}
	aborted    = Event{Kind: Ended, Transaction: "x"}
)

func readCommitted(values string) Event {
	e := final(0, values)
	e.Kind = ReadCommitted
	return e
}

func finalCommitted(values string, highWatermark int64) Event {
	e := final(0, values)
	e.Kind, e.Offset = FinalCommitted, highWatermark
	return e
}

func TestTransactions(t *testing.T) {
	all, none := finalCommitted("a b -", 3), finalCommitted("- - -", 3)
	finds := func(class txncheck.Class, events ...Event) story {
		return given(transactional, slices.Concat([]Event{staged}, events)...).finds(Class(class))
	}
	checkAll(t, map[string]story{
		"committed":            given(transactional, staged, consumed, committing, committed, all, offset(FinalReached, 5)),
		"unknown, and all":     given(transactional, staged, committing, all),
		"unknown, and nothing": given(transactional, staged, consumed, committing, none, offset(FinalReached, -1)),
		"progress":             given(transactional, healed, staged, committing, readCommitted("a b"), all),

		"never asked to commit":   finds(txncheck.AbortedRead, all),
		"aborted in the end":      finds(txncheck.AbortedRead, committing, aborted, readCommitted("a"), none),
		"unknown, and half":       finds(txncheck.Torn, committing, finalCommitted("a - -", 3)),
		"committed, and gone":     finds(txncheck.LostWrite, committing, committed, none),
		"offsets without output":  finds(txncheck.OffsetsApart, consumed, committing, offset(Reached, 5), none),
		"output without offsets":  finds(txncheck.OffsetsApart, consumed, committing, all, offset(FinalReached, -1)),
		"a stuck offset":          finds(txncheck.Stuck, finalCommitted("", 2)),
		"only an old one is read": given(transactional, staged, healed, committing, readCommitted("a b"), all).finds(Stalled),
		"no last read":            given(transactional, staged).finds(Trouble),
	})
}

func TestAFaultCountsOnlyWhileATransactionIsOpen(t *testing.T) {
	v := given(transactional, staged, fault, opened, fault, fault, committing, fault, committed, finalCommitted("a b -", 3)).verdict(t)
	require.Equal(t, &TransactionCounts{Committed: 1, FaultsWhileOpen: 2}, v.Protocols["p"])
}

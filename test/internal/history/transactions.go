package history

import (
	"github.com/brokerkit/brokerkit/internal/testing/txncheck"
)

// TransactionCounts says what the transactions of one protocol came to.
type TransactionCounts struct {
	Committed, Aborted, Unknown int
	// FaultsWhileOpen counts the faults at which one was certainly open: it had been written to
	// before the fault began, and was committed by a request that was first sent afterwards.
	FaultsWhileOpen int
}

// transactions turns events into a history for package txncheck.
type transactions struct {
	*Verdict
	history   txncheck.History
	protocols map[string]string // by log
	named     map[string]*transaction
	faults    int
}

type transaction struct {
	txncheck.Transaction
	protocol string
	// These are how many faults had begun when a write was first acknowledged, or -1, and when its
	// client asked to commit.
	faultsAtOpen, faultsAtCommit int
}

func newTransactions(v *Verdict) *transactions {
	return &transactions{Verdict: v, protocols: map[string]string{}, named: map[string]*transaction{}}
}

func (ts *transactions) take(e Event) {
	h := &ts.history
	offset := txncheck.Offset{Input: txncheck.Input{Group: e.Group, Log: e.Log}, Offset: max(e.Offset, 0), Unstable: e.Unstable}
	switch {
	case e.Transaction != "":
		ts.update(ts.transaction(e.Transaction), e)
	case e.Kind == Created && e.Policy.Protocol != "":
		ts.protocols[e.Log] = e.Policy.Protocol
		ts.Protocols[e.Policy.Protocol] = &TransactionCounts{}
	case e.Kind == Fault:
		ts.faults++
	case e.Kind == ReadCommitted:
		h.Reads = append(h.Reads, readOf(e, e.Offset))
	case e.Kind == FinalCommitted:
		h.Finals = append(h.Finals, txncheck.Final{Read: readOf(e, 0), HighWatermark: e.Offset})
	case e.Kind == Reached:
		h.Offsets = append(h.Offsets, offset)
	case e.Kind == FinalReached:
		h.FinalOffsets = append(h.FinalOffsets, offset)
	}
}

func readOf(e Event, from int64) txncheck.Read {
	read := txncheck.Read{Client: e.Client, Log: e.Log, From: from, To: e.End}
	for _, r := range e.Records {
		read.Records = append(read.Records, txncheck.Record{Offset: r.Offset, Value: r.Value})
	}
	return read
}

func (ts *transactions) transaction(name string) *transaction {
	t := ts.named[name]
	if t == nil {
		t = &transaction{Transaction: txncheck.Transaction{Name: name}, faultsAtOpen: -1}
		ts.named[name] = t
		ts.history.Transactions = append(ts.history.Transactions, &t.Transaction)
	}
	return t
}

func (ts *transactions) update(t *transaction, e Event) {
	switch {
	case e.Kind == Staged:
		t.protocol = ts.protocols[e.Log]
		for _, r := range e.Records {
			t.Writes = append(t.Writes, txncheck.Write{Log: e.Log, Value: r.Value})
		}
	case e.Kind == Opened && t.faultsAtOpen < 0:
		t.faultsAtOpen = ts.faults
	case e.Kind == Consumed:
		t.Consumed = append(t.Consumed, txncheck.Consumed{Input: txncheck.Input{Group: e.Group, Log: e.Log}, From: e.Offset, To: e.End})
	case e.Kind == Committing:
		t.Outcome = txncheck.Unknown
		t.faultsAtCommit = ts.faults
	case e.Kind == Ended && e.Commit:
		t.Outcome = txncheck.Committed
	case e.Kind == Ended:
		t.Outcome = txncheck.Aborted
	}
}

func (ts *transactions) judge() {
	for protocol, counts := range ts.Protocols {
		ts.count(protocol, counts)
	}
	switch unread := len(ts.protocols) - len(ts.history.Finals); {
	case unread > 0 && ts.cutShort:
	case unread > 0:
		ts.report(Trouble, "the committed records of %d logs were not read at the end", unread)
	default:
		for _, a := range txncheck.Check(ts.history) {
			ts.report(Class(a.Class), "%s", a.Detail)
		}
	}
}

func (ts *transactions) count(protocol string, counts *TransactionCounts) {
	whileOpen := map[int]bool{}
	for _, t := range ts.named {
		switch {
		case t.protocol != protocol:
		case t.Outcome == txncheck.Aborted:
			counts.Aborted++
		case t.Outcome == txncheck.Unknown:
			counts.Unknown++
		default:
			counts.Committed++
			for fault := t.faultsAtOpen; fault >= 0 && fault < t.faultsAtCommit; fault++ {
				whileOpen[fault] = true
			}
		}
	}
	counts.FaultsWhileOpen = len(whileOpen)
}

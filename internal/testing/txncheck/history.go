// Package txncheck checks what clients did and saw against the promises of transactions. It knows
// nothing of brokers, so the simulator and the fault runs share it.
//
// The check starts from each log's final contents, as a reader of committed records sees them once
// all writing has stopped. A transaction is visible if any of its records is there. What its client
// was told must agree with that, and so must every earlier read and every group's offsets. A
// transaction whose client was told nothing may be visible or not, but only as a whole.
package txncheck

// A History is all that the clients of one run did and saw.
type History struct {
	// Transactions are in the order in which they began.
	Transactions []*Transaction
	// Reads were made at any time. Finals has one read of the whole of each log, made after every
	// transaction had ended or outlived its timeout.
	Reads  []Read
	Finals []Final
	// Offsets were fetched at any time. FinalOffsets has one for each input, fetched as late as Finals.
	Offsets, FinalOffsets []Offset
}

// Outcome is what a client knows of its transaction.
type Outcome int

const (
	// Aborted means that the client never asked to commit, had been fenced before it first asked, or
	// had an abort acknowledged.
	Aborted Outcome = iota
	// Unknown means that it asked to commit, and got no acknowledgement.
	Unknown
	// Committed means that the commit was acknowledged.
	Committed
)

// A Transaction must have a write if it has inputs. Its client asks to commit only once all of both
// are acknowledged.
type Transaction struct {
	Name     string
	Outcome  Outcome
	Writes   []Write
	Consumed []Consumed
	// Excused exempts it from the check. It is for one that was hit by a late message of an earlier
	// transaction, which the protocol before KIP-890 cannot tell from its own.
	Excused bool
}

// A Write is a record that was sent. No two have the same log and value.
type Write struct{ Log, Value string }

// An Input is a log as one group consumes it.
type Input struct{ Group, Log string }

// Consumed says that a transaction processed an input from one offset, and commits the offset To.
// A group begins at offset zero.
type Consumed struct {
	Input
	From, To int64
}

// A Read is the committed records that a client found at the offsets from From up to To.
type Read struct {
	Client, Log string
	From, To    int64
	Records     []Record
}

// A Record is a value at an offset.
type Record struct {
	Offset int64
	Value  string
}

// A Final is a read from a log's start to its last stable offset.
type Final struct {
	Read
	HighWatermark int64
}

// An Offset is a group's committed offset, or zero if it had none.
type Offset struct {
	Input
	Offset int64
	// Unstable is set if a transaction was still about to change it.
	Unstable bool
}

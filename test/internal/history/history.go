// Package history records what a cluster's clients did and saw, and checks the record
// against the promises of docs/durability.md. It knows nothing of brokers or faults.
//
// A history is a file with one [Event] on each line, as JSON, in order of time.
package history

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/testing/tablecall"
)

// Kind says what an event is, and so which of its fields are set.
type Kind string

const (
	// Created declares a Log and its Policy, before any other event names it.
	Created Kind = "created"
	// Deleted means that the Log may be gone from now on. A Final before it still counts.
	Deleted Kind = "deleted"

	// Issued means that a Client was given a new Producer id, with an Epoch.
	Issued Kind = "issued"
	// Sent means that a Client is about to write Records to a Log. They have no
	// offsets yet, and no two sent to one log have the same value.
	Sent Kind = "sent"
	// Acked gives the offsets of Records that were acknowledged. It may be repeated.
	Acked Kind = "acked"
	// Read gives the Records that a Client, perhaps in a Group, found from Offset on.
	Read Kind = "read"
	// Garbled means that what a Client was sent from Offset on is not sound batches. Text says why.
	Garbled Kind = "garbled"
	// Final gives all the Records of a Log, from Offset to End, once writing has
	// stopped. Client names the leader that was asked, or the replica whose files they are.
	Final Kind = "final"

	// Committed means that a Group's commit of Offset in a Log, which Began earlier in
	// some Generation, was acknowledged.
	Committed Kind = "committed"
	// Doubted is a commit that may have taken effect, or may at any later time.
	Doubted Kind = "doubted"
	// Fetched gives a Group's committed Offset, or -1, as it was at some time since Began.
	// Client names the broker that was asked, which is held to that even if it is deposed.
	Fetched Kind = "fetched"

	// Staged means that a Client is about to write Records to a Log in a Transaction.
	Staged Kind = "staged"
	// Opened means that a Log has acknowledged a write of a Transaction.
	Opened Kind = "opened"
	// Consumed means that a Transaction processes a Log from Offset to End, and commits End for a Group.
	Consumed Kind = "consumed"
	// Committing means that a Transaction's client is about to ask to commit it.
	Committing Kind = "committing"
	// Ended means that the client was told of a Transaction's end: a Commit, or else an abort.
	Ended Kind = "ended"
	// ReadCommitted gives the committed Records that a Client found in a Log, from Offset to End.
	ReadCommitted Kind = "read committed"
	// FinalCommitted gives all the committed Records of a Log once writing has stopped. End is its
	// last stable offset, and Offset its high watermark.
	FinalCommitted Kind = "final committed"
	// Reached gives the Offset in a Log, or -1, of a Group that commits in transactions.
	Reached Kind = "reached"
	// FinalReached gives that Offset once writing has stopped, unless it is still Unstable.
	FinalReached Kind = "final reached"

	// Owned means that a Client's heartbeat, which Began earlier, was accepted, and that the Log was
	// in the answer's assignment, or else was still reported as owned and is Revoking. A Client that
	// joins again takes a new name.
	Owned Kind = "owned"
	// Revoked means that a Client is about to report that it no longer owns a Log.
	Revoked Kind = "revoked"

	// Delivered gives Records that a Client of a share group acquired, with their Deliveries. Its
	// request Began earlier, at a time that is zero if it is unknown.
	Delivered Kind = "delivered"
	// Accepting means that a Client is about to ask to accept Records of its latest delivery.
	Accepting Kind = "accepting"
	// Accepted means that the request, which Began earlier, was confirmed.
	Accepted Kind = "accepted"
	// Released is like Accepted, for Records that are to be delivered again.
	Released Kind = "released"
	// Rejected is like Accepted, for Records that belong in the dead-letter topic.
	Rejected Kind = "rejected"
	// DeadLettered gives Records of a Log that the dead-letter topic names at the end. A record has
	// no value if it was not copied.
	DeadLettered Kind = "dead-lettered"
	// ShareStart gives the share group's start Offset in a Log. Each is asked for after the one before.
	ShareStart Kind = "share start"

	// Called gives a Call of the table, which a Client Began earlier, and its Result. No two have the
	// same value.
	Called Kind = "called"

	// Fault means that the fault in Text begins.
	Fault Kind = "fault"
	// Healed means that every fault has ended. The next waits for progress.
	Healed Kind = "healed"
	// Failed is trouble that the run saw for itself, such as a broker that crashed.
	Failed Kind = "failed"
	// Note is for people.
	Note Kind = "note"
)

// An Event is one line of a history. Its times count from the start of the run.
type Event struct {
	At         time.Duration `json:"at"`
	Kind       Kind          `json:"kind"`
	Log        string        `json:"log,omitzero"` // one partition of one topic id
	Client     string        `json:"client,omitzero"`
	Group      string        `json:"group,omitzero"`
	Began      time.Duration `json:"began,omitzero"`
	Generation int32         `json:"generation,omitzero"`
	Producer   int64         `json:"producer,omitzero"`
	Epoch      int16         `json:"epoch,omitzero"`
	Offset     int64         `json:"offset,omitzero"`
	End        int64         `json:"end,omitzero"`
	Records    []Record      `json:"records,omitzero"`
	Policy     Policy        `json:"policy,omitzero"`
	Text       string        `json:"text,omitzero"`

	Transaction string `json:"transaction,omitzero"`
	Commit      bool   `json:"commit,omitzero"`
	Unstable    bool   `json:"unstable,omitzero"`

	Revoking bool `json:"revoking,omitzero"`

	Call   tablecall.Call   `json:"call,omitzero"`
	Result tablecall.Result `json:"result,omitzero"`
}

// Policy says what may become of a log's records.
type Policy struct {
	// Retention, unless zero, is the age at which they may be deleted.
	Retention time.Duration `json:"retention,omitzero"`
	// Compacted lets a record go once a later one has its key.
	Compacted bool `json:"compacted,omitzero"`
	// Internal means that the brokers write them, so that only copies can be compared.
	Internal bool `json:"internal,omitzero"`
	// Groups must each read them all.
	Groups []string `json:"groups,omitzero"`
	// Protocol, if set, names the protocol of the transactions in which all of them are written.
	Protocol string `json:"protocol,omitzero"`
	// Clients must each write some in transactions.
	Clients []string `json:"clients,omitzero"`
	// Owned means that the consumer group whose members report what they own subscribes to the log.
	Owned bool `json:"owned,omitzero"`
	// Table means that the log belongs to the table. Only the brokers write it.
	Table bool `json:"table,omitzero"`
	// Share, unless zero, describes the share group that consumes the log.
	Share SharePolicy `json:"share,omitzero"`
}

// SharePolicy describes a share group. It starts at a log's first record, reads only committed
// ones, and has a dead-letter topic. A history has at most one.
type SharePolicy struct {
	// DeliveryLimit is how often a record may be delivered.
	DeliveryLimit int16 `json:"limit"`
	// Clients must each accept records, of any log.
	Clients []string `json:"clients,omitzero"`
}

// Shared reports whether the share group consumes the log.
func (p Policy) Shared() bool { return p.Share.DeliveryLimit > 0 }

// Plain reports whether clients write the log, and not in transactions.
func (p Policy) Plain() bool { return !p.Internal && p.Protocol == "" }

// A Record is a record of a log.
type Record struct {
	Offset int64  `json:"o,omitzero"`
	Key    string `json:"k,omitzero"`
	Value  string `json:"v"`
	// Batch, if set, is a digest of the record's batch, which all copies must share.
	Batch string `json:"b,omitzero"`
	// Deliveries is the delivery count with which a share group's client acquired the record.
	Deliveries int16 `json:"d,omitzero"`
}

// A Recorder writes a history. It is safe for concurrent use.
type Recorder struct {
	start time.Time

	mu   sync.Mutex
	file *os.File
	buf  *bufio.Writer // keeps its first error for Close
}

// Create begins a history.
func Create(path string) (*Recorder, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	return &Recorder{start: time.Now(), file: file, buf: bufio.NewWriter(file)}, nil
}

// Now returns the history's time.
func (r *Recorder) Now() time.Duration { return time.Since(r.start) }

// Add stamps an event with the time, writes it, and returns that time.
func (r *Recorder) Add(e Event) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	e.At = r.Now()
	_ = json.NewEncoder(r.buf).Encode(e)
	return e.At
}

// Close ends the history, and reports any failure to write it.
func (r *Recorder) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.buf.Flush(), r.file.Close())
}

package history

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/testing/tablecall"
)

// Class is a kind of anomaly.
type Class string

// The classes, besides those of package txncheck.
const (
	Lost       Class = "an acknowledged record is lost"
	Truncated  Class = "a record was read and later truncated"
	Duplicated Class = "a record is duplicated"
	Reordered  Class = "records are reordered"
	TwoValues  Class = "an offset has two values"
	Invented   Class = "something was read that nobody wrote"
	Corrupt    Class = "a client was sent damaged bytes"
	Reissued   Class = "a producer id was issued twice"
	Skipped    Class = "a reader skipped a record"
	Diverged   Class = "replicas differ"
	WentBack   Class = "a commit went back"
	Stalled    Class = "no progress after healing"
	Trouble    Class = "the run failed"

	NotLinearizable Class = "a table is not linearizable"

	TwoOwners Class = "a partition has two owners"
	Unowned   Class = "a partition has no owner after healing"

	Redelivered      Class = "a record came again after it was accepted or rejected"
	Dropped          Class = "a record was neither accepted nor dead-lettered"
	PastLimit        Class = "a record was delivered past the limit"
	Uncounted        Class = "a delivery was not counted"
	StartWentBack    Class = "a share group's start offset went back"
	AbortedDelivered Class = "an aborted record was delivered"
	NoDeadLetter     Class = "a rejected record is not in the dead-letter topic"
)

// An Anomaly is one broken promise.
type Anomaly struct {
	Class  Class
	Detail string
}

func (a Anomaly) String() string { return string(a.Class) + ": " + a.Detail }

// examples is how many anomalies of one class a verdict gives. One bug makes thousands.
const examples = 5

// A Verdict is what [Check] found.
type Verdict struct {
	// Anomalies has the first few of each class, and Found counts them all.
	Anomalies []Anomaly
	Found     map[Class]int
	// Counts has the number of events of each kind, or of records if they carry any.
	Counts map[Kind]int
	// Protocols has an entry for each protocol of transactions that a log was declared with.
	Protocols map[string]*TransactionCounts
	// Outcomes counts the calls of the table.
	Outcomes map[tablecall.Outcome]int
	// FaultsWhileOwned counts the faults at which a member certainly owned a partition, and
	// FaultsWhileLocked those at which a client of the share group certainly held a record's lock.
	FaultsWhileOwned, FaultsWhileLocked int

	// faults has the time at which each began.
	faults []time.Duration
	// cutShort is set if the run failed, which explains why its end is missing.
	cutShort bool
}

func (v *Verdict) report(class Class, format string, args ...any) {
	if v.Found[class]++; v.Found[class] <= examples {
		v.Anomalies = append(v.Anomalies, Anomaly{class, fmt.Sprintf(format, args...)})
	}
}

// A span is the time between two events.
type span struct{ from, to time.Duration }

// faultsDuring counts the faults that began in any of the spans.
func (v *Verdict) faultsDuring(spans []span) (n int) {
	for _, at := range v.faults {
		if slices.ContainsFunc(spans, func(s span) bool { return s.from < at && at < s.to }) {
			n++
		}
	}
	return n
}

// Check reads a history and judges it. An error means that it is malformed.
func Check(history io.Reader) (*Verdict, error) {
	v := &Verdict{Found: map[Class]int{}, Counts: map[Kind]int{}, Protocols: map[string]*TransactionCounts{}, Outcomes: map[tablecall.Outcome]int{}}
	logs := map[string]*log{}
	commits, progress, issued := newCommits(v), NewProgress(), producers{}
	transactions, owners, shares := newTransactions(v), newOwners(v), NewShares()
	tables := newTables(v)
	for line, decoder := 1, json.NewDecoder(history); ; line++ {
		var e Event
		if err := decoder.Decode(&e); err == io.EOF {
			break
		} else if err != nil {
			return nil, fmt.Errorf("line %d of the history: %w", line, err)
		}
		v.Counts[e.Kind] += max(len(e.Records), 1)
		switch l := logs[e.Log]; {
		case e.Kind == Created:
			logs[e.Log] = newLog(v, e)
		case l != nil:
			l.take(e)
			commits.take(e)
		case e.Log != "":
			return nil, fmt.Errorf("line %d of the history names %s before it is created", line, e.Log)
		case e.Kind == Issued:
			issued.take(v, e)
		case e.Kind == Failed:
			v.report(Trouble, "at %v, %s", e.At, e.Text)
		case e.Kind == Fault:
			v.faults = append(v.faults, e.At)
			progress.judge(v)
		}
		progress.Take(e)
		transactions.take(e)
		owners.take(e)
		shares.Take(e)
		tables.take(e)
	}
	if v.cutShort = v.Found[Trouble] > 0; !v.cutShort {
		progress.judge(v)
	}
	if len(logs) == 0 {
		v.report(Trouble, "the history has no log")
	}
	for _, name := range slices.Sorted(maps.Keys(logs)) {
		logs[name].judge()
	}
	commits.judge()
	transactions.judge()
	owners.judge()
	shares.judge(v)
	tables.judge()
	return v, nil
}

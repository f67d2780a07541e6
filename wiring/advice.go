package wiring

import (
	"errors"
	"fmt"
	"slices"
)

// Advice is what a client should do about the outcome of its request. Later releases may add values.
type Advice int8

// Before sending a request again, a client should pause, and for longer each time.
const (
	// Succeeded is for no error.
	Succeeded Advice = iota
	// Retry means that it is safe to send the request to the same broker again.
	Retry
	// Reroute means that it is safe to send it again, after looking up the leader or the coordinator anew.
	Reroute
	// OutcomeUnknown means that the request may have taken effect, or may yet. Treat it as [Reroute] if
	// doing it twice does no harm, as with a read, a commit of offsets or an idempotent producer's batch.
	OutcomeUnknown
	// Reread means that the request rests on something that is no longer so, such as an offset that the log
	// does not have or a condition that does not hold. Read the present state, and make a new request.
	Reread
	// Rejoin means that the member must join its group again.
	Rejoin
	// RestartProducer means that the producer's sequence or transaction cannot go on. Get a new producer id,
	// or call [Transactions.Init], which aborts what is open.
	RestartProducer
	// GiveUp means that the same request will fail again, until a person changes something.
	GiveUp
)

var adviceNames = []string{"succeeded", "retry", "reroute", "outcome unknown", "reread", "rejoin", "restart producer", "give up"}

// String returns the advice in lower-case words, such as "outcome unknown".
func (a Advice) String() string {
	if a < 0 || int(a) >= len(adviceNames) {
		return fmt.Sprintf("advice %d", int8(a))
	}
	return adviceNames[a]
}

// Advise says what a client should do about an error of this package, or of log, replica, controller,
// the coordinators or a package beneath those. The error may be wrapped. For several that are joined, it gives the
// advice that comes first of [OutcomeUnknown], [Retry], [Reroute], [Rejoin], [Reread], [RestartProducer]
// and [GiveUp].
//
// The end of a context, and any error that it does not know, give [OutcomeUnknown].
func Advise(err error) Advice {
	if err == nil {
		return Succeeded
	}
	for _, row := range adviceTable {
		if slices.ContainsFunc(row.errors, func(known error) bool { return errors.Is(err, known) }) {
			return row.advice
		}
	}
	return OutcomeUnknown
}

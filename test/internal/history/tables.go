package history

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/brokerkit/brokerkit/internal/testing/tablecall"
)

const (
	// searchTimeout bounds Porcupine's search for one key. A history that takes longer is not let pass.
	searchTimeout = time.Minute
	// shownCalls is how many of a key's calls an anomaly lists.
	shownCalls = 12
)

// tables has Porcupine check that the calls on each key of a table are linearizable.
type tables struct {
	*Verdict
	calls map[string][]Event // by key
}

func newTables(v *Verdict) *tables { return &tables{v, map[string][]Event{}} }

func (ts *tables) take(e Event) {
	if e.Kind != Called {
		return
	}
	ts.Outcomes[e.Result.Outcome]++
	if e.Result.Outcome != tablecall.NoEffect { // if such a write shows, no call explains it
		ts.calls[e.Call.Key] = append(ts.calls[e.Call.Key], e)
	}
}

func (ts *tables) judge() {
	for _, key := range slices.Sorted(maps.Keys(ts.calls)) {
		calls := ts.calls[key]
		switch result, info := porcupine.CheckOperationsVerbose(keyModel, operationsOf(calls), searchTimeout); result {
		case porcupine.Ok:
		case porcupine.Illegal:
			ts.report(NotLinearizable, "key %s, around its first call that fits no order:\n%s", key, describeFailure(calls, info))
		case porcupine.Unknown:
			ts.report(Trouble, "Porcupine did not decide on the %d calls of key %s in %v", len(calls), key, searchTimeout)
		}
	}
}

func operationsOf(calls []Event) []porcupine.Operation {
	operations := make([]porcupine.Operation, len(calls))
	for i, e := range calls {
		returned := int64(e.At)
		if e.Result.Outcome == tablecall.Unknown {
			returned = math.MaxInt64 // so it can also come after every other call, which is the same as never
		}
		operations[i] = porcupine.Operation{Input: e.Call, Call: int64(e.Began), Output: e.Result, Return: returned}
	}
	return operations
}

// describeFailure lists the calls up to the first that is not in the longest order found.
func describeFailure(calls []Event, info porcupine.LinearizationInfo) string {
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	end := 0
	for end < len(calls)-1 && (slices.Contains(longest, end) || calls[end].Result.Outcome == tablecall.Unknown) {
		end++
	}
	var text strings.Builder
	for _, e := range calls[max(0, end+1-shownCalls) : end+1] {
		fmt.Fprintf(&text, "%v to %v, %s: %+v gave %+v\n", e.Began, e.At, e.Client, e.Call, e.Result)
	}
	return text.String()
}

// A register is the state of one key.
type register struct {
	// value is empty if the key is absent.
	value string
	// offset is that of the last write, or -1. If unseen is set, nobody has learnt that yet, and offset is
	// that of an earlier one.
	offset int64
	unseen bool
}

// keyModel says what a key may answer in each state.
var keyModel = porcupine.Model{
	Init: func() any { return register{offset: -1} },
	Step: func(state, input, output any) (bool, any) {
		return state.(register).step(input.(tablecall.Call), output.(tablecall.Result))
	},
}

func (r register) step(call tablecall.Call, result tablecall.Result) (legal bool, next register) {
	switch {
	case call.Op.IsRead():
		legal, next = r.isAt(result.Offset)
		return legal && r.value == result.Value, next
	case result.Outcome == tablecall.Conflict:
		legal, next = r.isAt(result.Offset)
		return legal && call.Op.IsConditional() && result.Offset != call.IfOffset, next
	}
	holds := true
	if call.Op.IsConditional() {
		holds, next = r.isAt(call.IfOffset)
	} else {
		next = r
	}
	switch {
	case result.Outcome == tablecall.Done:
		return holds && result.Offset > next.offset, register{value: call.Value, offset: result.Offset}
	case holds:
		return true, register{value: call.Value, offset: next.offset, unseen: true}
	}
	return true, r
}

// isAt reports whether the key's record can be at an offset, which is -1 for none. It returns the state
// once that is known.
func (r register) isAt(offset int64) (bool, register) {
	switch {
	case r.value == "":
		return offset == -1, r
	case r.unseen:
		return offset > r.offset, register{value: r.value, offset: offset}
	}
	return offset == r.offset, r
}

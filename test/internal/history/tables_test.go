package history

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/tablecall"
)

func TestTablesMustBeLinearizable(t *testing.T) {
	call := func(op tablecall.Op, value string, ifOffset int64, result tablecall.Result) Event {
		return Event{Kind: Called, Call: tablecall.Call{Op: op, Key: "k", Value: value, IfOffset: ifOffset}, Result: result}
	}
	done := func(offset int64) tablecall.Result { return tablecall.Result{Outcome: tablecall.Done, Offset: offset} }
	conflict := func(actual int64) tablecall.Result {
		return tablecall.Result{Outcome: tablecall.Conflict, Offset: actual}
	}
	unknown, refused := tablecall.Result{Outcome: tablecall.Unknown}, tablecall.Result{Outcome: tablecall.NoEffect}
	put := func(value string, result tablecall.Result) Event { return call(tablecall.Put, value, 0, result) }
	putIf := func(value string, at int64, result tablecall.Result) Event {
		return call(tablecall.PutIf, value, at, result)
	}
	got := func(value string, offset int64) Event {
		return call(tablecall.Get, "", 0, tablecall.Result{Outcome: tablecall.Done, Offset: offset, Value: value})
	}
	deleted := call(tablecall.Delete, "", 0, done(5))

	// Each call begins after the one before has returned, unless it says when it began.
	for name, c := range map[string]struct {
		calls []Event
		legal bool
	}{
		"every kind of call":               {[]Event{got("", -1), putIf("a", -1, done(0)), putIf("b", -1, conflict(0)), got("a", 0), deleted, putIf("c", -1, done(6))}, true},
		"an old value during a write":      {[]Event{put("a", done(0)), put("b", done(1)), began(time.Millisecond, got("a", 0))}, true},
		"an unknown write that comes late": {[]Event{put("a", unknown), put("b", done(0)), got("b", 0), got("a", 1)}, true},
		"an unknown write that never does": {[]Event{putIf("a", -1, unknown), got("", -1)}, true},

		"a stale read":                       {calls: []Event{put("a", done(0)), put("b", done(1)), got("a", 0)}},
		"a lost write":                       {calls: []Event{put("a", done(0)), got("", -1)}},
		"a lost deletion":                    {calls: []Event{put("a", done(0)), deleted, got("a", 0)}},
		"a read that is undone":              {calls: []Event{put("a", unknown), got("a", 0), got("", -1)}},
		"two winners":                        {calls: []Event{put("a", done(0)), putIf("b", 0, done(1)), putIf("c", 0, done(2))}},
		"a conflict with itself":             {calls: []Event{putIf("a", -1, conflict(0))}},
		"a stale conflict":                   {calls: []Event{put("a", done(0)), put("b", done(1)), putIf("c", 1, conflict(0))}},
		"a conflict that is written":         {calls: []Event{put("a", done(0)), putIf("b", -1, conflict(0)), deleted, got("b", 6)}},
		"a refusal that is written":          {calls: []Event{put("a", refused), got("a", 0)}},
		"an unknown write that cannot pass":  {calls: []Event{put("a", done(3)), putIf("b", 2, unknown), got("b", 4)}},
		"an unknown write that is duplicate": {calls: []Event{put("a", unknown), got("a", 0), got("a", 1)}},
	} {
		v := &Verdict{Found: map[Class]int{}, Outcomes: map[tablecall.Outcome]int{}}
		checker := newTables(v)
		for i, e := range c.calls {
			e.At = time.Duration(i+1) * time.Second
			if e.Began == 0 {
				e.Began = e.At - time.Millisecond
			}
			checker.take(e)
		}
		checker.judge()
		if c.legal {
			require.Empty(t, v.Anomalies, name)
		} else {
			require.Equal(t, map[Class]int{NotLinearizable: 1}, v.Found, name)
		}
	}
}

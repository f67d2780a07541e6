package txncheck

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var input = Input{"g", "in"}

// transaction writes its name to the logs x and y.
func transaction(name string, outcome Outcome, from, to int64) *Transaction {
	return &Transaction{Name: name, Outcome: outcome, Writes: []Write{{"x", name}, {"y", name}}, Consumed: []Consumed{{input, from, to}}}
}

// read reads "a - b" as value a at offset 0, and b at 2.
func read(log, values string) Read {
	r := Read{Client: "reader", Log: log}
	for _, value := range strings.Fields(values) {
		if value != "-" {
			r.Records = append(r.Records, Record{r.To, value})
		}
		r.To++
	}
	return r
}

// ending returns a history in which a is committed, b is aborted and the outcome of c is unknown.
func ending(x, y string, offset int64) History {
	h := History{
		Transactions: []*Transaction{transaction("a", Committed, 0, 10), transaction("b", Aborted, 10, 15), transaction("c", Unknown, 10, 20)},
		FinalOffsets: []Offset{{Input: input, Offset: offset}},
	}
	for _, r := range []Read{read("x", x), read("y", y)} {
		h.Finals = append(h.Finals, Final{r, r.To})
	}
	return h
}

// changed returns a sound history in which c was committed, after a change.
func changed(change func(*History)) History {
	h := ending("a - c", "a - c", 20)
	change(&h)
	return h
}

func TestSoundHistoriesPass(t *testing.T) {
	for name, h := range map[string]History{
		"all of an unknown outcome":     ending("a - c", "a - c", 20),
		"nothing of an unknown outcome": ending("a - -", "a - -", 10),
		"earlier reads and offsets": changed(func(h *History) {
			h.Reads = []Read{read("x", "a -"), {Log: "y", From: 1, To: 3, Records: []Record{{2, "c"}}}}
			h.Offsets = []Offset{{Input: input}, {Input: input, Offset: 10, Unstable: true}}
		}),
	} {
		require.Empty(t, Check(h), name)
	}
}

func TestEachAnomalyIsFound(t *testing.T) {
	withoutInputs := func(h History) History {
		for _, t := range h.Transactions {
			t.Consumed = nil
		}
		return h
	}
	for want, histories := range map[Class]map[string]History{
		AbortedRead: {
			"in the end":                withoutInputs(ending("a b c", "a b c", 0)),
			"by an earlier reader":      changed(func(h *History) { h.Reads = []Read{read("x", "a b")} }),
			"of an unknown outcome too": {Transactions: []*Transaction{transaction("c", Unknown, 0, 1)}, Reads: []Read{read("x", "c")}},
		},
		Torn: {
			"with a known outcome":    ending("a - c", "- - c", 20),
			"with an unknown outcome": ending("a - c", "a - -", 20),
		},
		LostWrite: {
			"for everyone":   withoutInputs(ending("- - c", "- - c", 0)),
			"for one reader": changed(func(h *History) { h.Reads = []Read{read("x", "a - -")} }),
		},
		OffsetsApart: {
			"output without its offset": ending("a - c", "a - c", 10),
			"an offset without output":  ending("a - -", "a - -", 20),
			"an aborted offset shown":   changed(func(h *History) { h.Offsets = []Offset{{Input: input, Offset: 15}} }),
			"input processed twice":     changed(func(h *History) { h.Transactions[2].Consumed[0].From = 5 }),
			"input skipped":             changed(func(h *History) { h.Transactions[2].Consumed[0].From = 15 }),
		},
		Stuck: {
			"in a log":   changed(func(h *History) { h.Finals[1].Read = read("y", "a") }),
			"in a group": changed(func(h *History) { h.FinalOffsets[0].Unstable = true }),
		},
		Misplaced: {
			"twice":     ending("a - c c", "a - c", 20),
			"unwritten": ending("a z c", "a - c", 20),
		},
	} {
		for name, h := range histories {
			var classes []Class
			for _, a := range Check(h) {
				classes = append(classes, a.Class)
			}
			require.Equal(t, []Class{want}, slices.Compact(classes), "%s: %s", want, name)
		}
	}
}

func TestAnExcuseCoversOneTransaction(t *testing.T) {
	h := ending("a - c", "a - -", 10)
	h.Transactions[2].Excused = true
	require.Empty(t, Check(h))

	h.Finals[0].Read = read("x", "- - c")
	require.Equal(t, Torn, Check(h)[0].Class)
}

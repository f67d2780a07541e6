package history

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// records reads "a - b" as value a at the first offset and b two later. A value's key is
// its first letter.
func records(first int64, values string) (all []Record) {
	for i, value := range strings.Fields(values) {
		if value != "-" {
			all = append(all, Record{Offset: first + int64(i), Key: value[:1], Value: value})
		}
	}
	return all
}

func sent(client, values string) Event {
	return Event{Kind: Sent, Log: "t", Client: client, Records: records(0, values)}
}

func acked(first int64, values string) Event {
	return Event{Kind: Acked, Log: "t", Records: records(first, values)}
}

func read(group string, from int64, values string) Event {
	return Event{Kind: Read, Log: "t", Group: group, Offset: from, Records: records(from, values)}
}

func final(start int64, values string) Event {
	return Event{Kind: Final, Log: "t", Offset: start, End: start + int64(len(strings.Fields(values))), Records: records(start, values)}
}

func inBatch(digest string, e Event) Event {
	e.Records[0].Batch = digest
	return e
}

func offset(kind Kind, offset int64) Event {
	return Event{Kind: kind, Log: "t", Group: "g", Offset: offset}
}

func began(at time.Duration, e Event) Event {
	e.Began = at
	return e
}

func inGeneration(n int32, e Event) Event {
	e.Generation = n
	return e
}

var (
	fault, healed = Event{Kind: Fault}, Event{Kind: Healed}
	aMinute       = Event{Kind: Note, At: time.Minute}
	empty         = final(0, "")

	plain     = Policy{}
	aged      = Policy{Retention: time.Minute}
	compacted = Policy{Compacted: true}
	grouped   = Policy{Groups: []string{"g"}}
	agedGroup = Policy{Retention: time.Minute, Groups: []string{"g"}}
)

type story struct {
	policy Policy
	events []Event
	want   []Class
}

func given(policy Policy, events ...Event) story { return story{policy: policy, events: events} }

func (s story) finds(classes ...Class) story {
	s.want = classes
	return s
}

// verdict plays the events a second apart. One with a time takes that much longer.
func (s story) verdict(t *testing.T) *Verdict {
	var file bytes.Buffer
	var now time.Duration
	for _, e := range slices.Concat([]Event{{Kind: Created, Log: "t", Policy: s.policy}}, s.events) {
		if e.At += now; e.Began == 0 {
			e.Began = e.At
		}
		now = e.At + time.Second
		require.NoError(t, json.NewEncoder(&file).Encode(e))
	}
	v, err := Check(&file)
	require.NoError(t, err)
	return v
}

func (s story) check(t *testing.T) {
	v := s.verdict(t)
	require.ElementsMatch(t, s.want, slices.Collect(maps.Keys(v.Found)), "%v", v.Anomalies)
}

func checkAll(t *testing.T, stories map[string]story) {
	for name, s := range stories {
		t.Run(name, s.check)
	}
}

func TestRecords(t *testing.T) {
	ab, both := sent("p", "a b"), acked(0, "a b")
	checkAll(t, map[string]story{
		"all is well":             given(plain, ab, both, read("", 0, "a b"), final(0, "a b"), final(0, "a b")),
		"unanswered and stored":   given(plain, ab, final(0, "a b")),
		"unanswered and dropped":  given(plain, ab, final(0, "a")),
		"a repeated answer":       given(plain, ab, both, both, final(0, "a b")),
		"lost from the end":       given(plain, ab, both, final(0, "a")).finds(Lost),
		"lost from the start":     given(plain, ab, both, final(1, "b")).finds(Lost),
		"lost from one replica":   given(plain, ab, both, final(0, "a b"), final(0, "- b")).finds(Lost),
		"overwritten":             given(plain, ab, acked(0, "a"), final(0, "b")).finds(Lost, TwoValues),
		"read and truncated":      given(plain, ab, read("", 0, "a b"), final(0, "a")).finds(Truncated),
		"two readers disagree":    given(plain, ab, read("", 0, "a"), read("", 0, "b"), final(0, "a")).finds(TwoValues),
		"stored twice":            given(plain, ab, final(0, "a b b")).finds(Duplicated),
		"a client's order":        given(plain, ab, final(0, "b a")).finds(Reordered),
		"clients side by side":    given(plain, sent("p", "a"), sent("q", "b"), final(0, "b a")),
		"one client then another": given(plain, sent("p", "a"), acked(1, "a"), sent("q", "b"), final(0, "b a")).finds(Reordered),
		"garbled":                 given(plain, ab, final(0, "a bb")).finds(Invented),
		"a read with a hole":      given(plain, ab, read("", 0, "- b"), final(0, "a b")).finds(Skipped),
		"a replica is longer":     given(plain, ab, final(0, "a"), final(0, "a b")).finds(Diverged),
		"batches differ":          given(plain, ab, inBatch("1", final(0, "a")), inBatch("2", final(0, "a"))).finds(Diverged),
		"no final read":           given(plain, ab, both).finds(Trouble),
		"a broker crashed":        given(plain, Event{Kind: Failed}, empty).finds(Trouble),
		"deleted":                 given(plain, ab, both, Event{Kind: Deleted, Log: "t"}),
		"lost, and then deleted":  given(plain, ab, both, final(0, "a"), Event{Kind: Deleted, Log: "t"}).finds(Lost),
		"the brokers' own":        given(Policy{Internal: true}, final(0, "a b"), final(0, "- b")),
		"the brokers' own differ": given(Policy{Internal: true}, final(0, "a"), final(0, "b")).finds(TwoValues),
		"a read that goes backwards": given(plain, ab, final(0, "a b"),
			Event{Kind: Read, Log: "t", Records: slices.Concat(records(0, "a b"), records(0, "a"))}).finds(Reordered),
	})
}

func TestWhatAClientThatChecksNothingIsSent(t *testing.T) {
	ab, both, end := sent("p", "a b"), acked(0, "a b"), final(0, "a b")
	wrongKey := read("", 0, "a b")
	wrongKey.Records[1].Key = "c"
	checkAll(t, map[string]story{
		"a wrong value":           given(plain, ab, both, read("", 0, "a bc"), end).finds(Invented, TwoValues),
		"a wrong key":             given(plain, ab, both, wrongKey, end).finds(Invented),
		"a wrong header":          given(plain, ab, both, inBatch("1", read("", 0, "a")), inBatch("2", final(0, "a b"))).finds(Diverged),
		"another record's offset": given(plain, ab, both, read("", 1, "a"), end).finds(TwoValues),
		"offsets past the end":    given(plain, ab, both, read("", 8192, "a b"), end).finds(Duplicated, Truncated),
		"an unsound batch":        given(plain, ab, both, Event{Kind: Garbled, Log: "t"}, end).finds(Corrupt),
		"one of the brokers' own": given(Policy{Internal: true}, Event{Kind: Garbled, Log: "t"}).finds(Corrupt),
	})
}

func TestProducerIDs(t *testing.T) {
	issued := func(id int64, epoch int16) Event { return Event{Kind: Issued, Producer: id, Epoch: epoch} }
	checkAll(t, map[string]story{
		"each once, in any order": given(plain, issued(1000, 0), issued(0, 0), issued(1, 0), empty),
		"a new epoch":             given(plain, issued(0, 0), issued(0, 1), empty),
		"twice, though unused":    given(plain, issued(0, 0), issued(1, 0), issued(0, 0), empty).finds(Reissued),
		"an epoch twice":          given(plain, issued(7, 1), issued(7, 1), empty).finds(Reissued),
	})
}

func TestADeposedCoordinator(t *testing.T) {
	at := func(broker string, kind Kind, n int64) Event {
		e := offset(kind, n)
		e.Client = broker
		return e
	}
	checkAll(t, map[string]story{
		"answers before it is replaced": given(plain, at("old", Committed, 5), at("old", Fetched, 5), at("new", Committed, 9), empty),
		"gives its last offset":         given(plain, at("old", Committed, 5), at("new", Committed, 9), at("old", Fetched, 5), empty).finds(WentBack),
		"knows nothing of a new group":  given(plain, at("new", Committed, 9), at("old", Fetched, -1), empty).finds(WentBack),
		"is behind what another showed": given(plain, at("old", Committed, 5), at("new", Doubted, 9), at("new", Fetched, 9),
			at("old", Fetched, 5), empty).finds(WentBack),
	})
}

func TestCleanup(t *testing.T) {
	ab, both := sent("p", "a b"), acked(0, "a b")
	keys, all := sent("p", "a1 b1 a2"), acked(0, "a1 b1 a2")
	checkAll(t, map[string]story{
		"expired":                  given(aged, ab, both, aMinute, final(1, "b")),
		"deleted too young":        given(aged, ab, both, final(1, "b")).finds(Lost),
		"old, but past the start":  given(aged, ab, both, aMinute, final(0, "a")).finds(Lost),
		"a retry after retention":  given(aged, ab, both, aMinute, acked(2, "a b"), final(2, "a b")).finds(Duplicated),
		"a retry before retention": given(aged, ab, both, acked(2, "a b"), aMinute, final(2, "a b")).finds(Duplicated),
		"replaced":                 given(compacted, keys, all, read("", 0, "- b1 a2"), final(0, "- b1 a2")),
		"a key's only record":      given(compacted, keys, all, final(0, "- - a2")).finds(Lost),
		"a key's latest record":    given(compacted, keys, all, final(0, "a1 b1 -")).finds(Lost),
	})
}

func TestGroups(t *testing.T) {
	ab, both, end := sent("p", "a b"), acked(0, "a b"), final(0, "a b")
	commit := func(n int64) Event { return offset(Committed, n) }
	fetch := func(n int64) Event { return offset(Fetched, n) }
	checkAll(t, map[string]story{
		"read again":             given(grouped, ab, both, read("g", 0, "a b"), read("g", 1, "b"), end),
		"passed over":            given(grouped, ab, both, read("g", 1, "b"), end).finds(Skipped),
		"passed over once old":   given(agedGroup, ab, both, aMinute, read("g", 1, "b"), end),
		"passed over when young": given(agedGroup, ab, both, read("g", 1, "b"), aMinute, end).finds(Skipped),

		"commits advance":         given(plain, fetch(-1), commit(1), fetch(1), commit(2), fetch(2), empty),
		"a commit is undone":      given(plain, commit(1), commit(2), fetch(1), empty).finds(WentBack),
		"all commits are undone":  given(plain, commit(1), fetch(-1), empty).finds(WentBack),
		"a fetch is undone":       given(plain, commit(1), offset(Doubted, 2), fetch(2), fetch(1), empty).finds(WentBack),
		"a slow fetch":            given(plain, commit(1), commit(2), began(2*time.Second, fetch(1)), empty),
		"a commit in doubt fails": given(plain, commit(1), offset(Doubted, 2), fetch(1), empty),
		"or lands late":           given(plain, offset(Doubted, 1), commit(2), fetch(1), empty),
		"the client went back":    given(plain, commit(2), commit(1), fetch(1), empty),
		"never committed":         given(plain, fetch(1), commit(1), empty).finds(Invented),
		"a deposed member":        given(plain, inGeneration(2, commit(2)), inGeneration(1, commit(1)), empty).finds(WentBack),
	})
}

func TestProgress(t *testing.T) {
	a, ack, reads, commits, end := sent("p", "a"), acked(0, "a"), read("g", 0, "a"), offset(Committed, 1), final(0, "a")
	checkAll(t, map[string]story{
		"recovers":              given(grouped, fault, healed, a, ack, reads, commits, fault, end),
		"takes no writes":       given(plain, fault, healed, a, end).finds(Stalled),
		"only answers old ones": given(plain, fault, a, healed, ack, end).finds(Stalled),
		"too late":              given(plain, fault, healed, a, fault, healed, ack, sent("p", "b"), acked(1, "b"), final(0, "a b")).finds(Stalled),
		"a group stops":         given(grouped, fault, healed, a, ack, reads, end).finds(Stalled),
	})
}

func TestCheckReadsWhatARecorderWrote(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history")
	r, err := Create(path)
	require.NoError(t, err)
	for _, e := range []Event{{Kind: Created, Log: "t"}, sent("p", "a b"), acked(0, "a b"), final(0, "a")} {
		r.Add(e)
	}
	require.NoError(t, r.Close())
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	v, err := Check(bytes.NewReader(text))
	require.NoError(t, err)
	require.Equal(t, map[Class]int{Lost: 1}, v.Found)
	require.Equal(t, 2, v.Counts[Acked])

	_, err = Check(bytes.NewReader(text[:len(text)-5]))
	require.ErrorContains(t, err, "line 4")
}

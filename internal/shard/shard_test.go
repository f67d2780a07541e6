package shard_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

const commitTimeout = time.Second

var (
	errNoCounter = errors.New("no such counter")
	errWaiting   = errors.New("no reply yet")
	errRefused   = errors.New("too few replicas")
)

type counter struct {
	shard.LastAppend
	name  string
	value int
}

// counters is a state machine of named counters, with a journal that commits only when told to.
// A change is a counter's new value, and zero deletes it.
type counters struct {
	*shard.Runtime[*counter, int]
	byName map[string]*counter

	now     time.Time
	appends [][]record.Record
	// refusals are the journal's next answers.
	refusals []error
}

func newCounters() *counters {
	cs := &counters{byName: map[string]*counter{}, now: time.Unix(1_700_000_000, 0)}
	cs.Runtime = shard.New(shard.Config[*counter, int]{
		Encode: func(c *counter, value int) record.Record {
			return record.Record{Key: []byte(c.name), Value: []byte(strconv.Itoa(value))}
		},
		Apply: func(c *counter, value int) {
			c.value = value
			cs.byName[c.name] = c
			if value == 0 {
				delete(cs.byName, c.name)
				cs.EntityDeleted()
			}
		},
		CommitTimeout: commitTimeout,
	})
	return cs
}

func (cs *counters) run(event func()) {
	cs.Begin(cs.now)
	event()
	for b := cs.NextWrite(); b != nil; b = cs.NextWrite() {
		var err error
		if len(cs.refusals) > 0 {
			err, cs.refusals = cs.refusals[0], cs.refusals[1:]
		} else {
			cs.appends = append(cs.appends, b.Records)
		}
		cs.Appended(err)
	}
}

func (cs *counters) commit() { cs.run(cs.Committed) }

func (cs *counters) advance(d time.Duration) {
	cs.now = cs.now.Add(d)
	for fired := true; fired; {
		cs.run(func() { fired = cs.Tick() })
	}
}

type outcome struct {
	value int
	err   error
}

var waiting = outcome{err: errWaiting}

func newOutcome() *outcome { return new(waiting) }

func (o *outcome) reply(value int, err error) {
	if *o != waiting {
		panic("a request was answered twice")
	}
	*o = outcome{value, err}
}

func (cs *counters) set(name string, value int) *outcome {
	c, o := cs.byName[name], newOutcome()
	if c == nil {
		c = &counter{name: name}
	}
	cs.run(func() {
		cs.Submit(&shard.Write[*counter, int]{Entity: c, Changes: []int{value}, Done: shard.ReplyWith(o.reply, value)})
	})
	return o
}

func (cs *counters) get(name string) *outcome {
	c, o := cs.byName[name], newOutcome()
	done := shard.RefuseWith(o.reply, errNoCounter)
	if c != nil {
		done = shard.ReplyWith(o.reply, c.value)
	}
	cs.run(func() { cs.Submit(&shard.Write[*counter, int]{Entity: c, Done: done}) })
	return o
}

func TestWritesAreAppliedWhenAppendedAndAnsweredInOrderOfCommit(t *testing.T) {
	cs := newCounters()
	first, second := cs.set("a", 1), cs.set("a", 2)
	require.Equal(t, 2, cs.byName["a"].value)
	require.Equal(t, []record.Record{{Key: []byte("a"), Value: []byte("1"), Time: cs.now}}, cs.appends[0])
	require.Equal(t, waiting, *first)

	cs.commit()
	require.Equal(t, outcome{value: 1}, *first)
	require.Equal(t, waiting, *second)
	cs.commit()
	require.Equal(t, outcome{value: 2}, *second)
	_, running := cs.Deadline()
	require.False(t, running)
}

func TestAReadWaitsOnlyIfItsOwnEntityIsUncommitted(t *testing.T) {
	cs := newCounters()
	cs.set("a", 1)
	cs.commit()
	cs.set("b", 2)
	require.Equal(t, outcome{value: 1}, *cs.get("a"))
	require.Equal(t, outcome{err: errNoCounter}, *cs.get("c"))
	read := cs.get("b")
	require.Equal(t, waiting, *read)
	cs.commit()
	require.Equal(t, outcome{value: 2}, *read)
}

func TestAnAbsenceIsNotShownUntilTheDeletionIsCommitted(t *testing.T) {
	cs := newCounters()
	cs.set("a", 1)
	cs.commit()
	cs.set("a", 0)
	read := cs.get("a")
	require.Equal(t, waiting, *read)
	require.False(t, cs.IsCommitted(&counter{name: "a"}), "nor is a new entity of that name known to be new")
	cs.commit()
	require.Equal(t, outcome{err: errNoCounter}, *read)
}

func TestARefusedWriteChangesNothing(t *testing.T) {
	cs := newCounters()
	cs.refusals = []error{errRefused, record.ErrTooLarge}
	refused := cs.set("a", 1)
	require.ErrorIs(t, refused.err, shard.ErrUnavailable)
	require.ErrorIs(t, refused.err, errRefused)
	require.Zero(t, refused.value)
	require.ErrorIs(t, cs.set("a", 1).err, shard.ErrTooLarge)
	require.Empty(t, cs.byName)
}

func TestAReplyTimesOutAndItsAppendStillCommits(t *testing.T) {
	cs := newCounters()
	early := cs.set("a", 1)
	cs.advance(commitTimeout / 2)
	late := cs.get("a")
	cs.advance(commitTimeout / 2)
	require.ErrorIs(t, early.err, shard.ErrUnavailable)
	require.Equal(t, waiting, *late)
	require.Zero(t, cs.RunningTimers())
	cs.commit()
	require.Equal(t, outcome{value: 1}, *late)
}

func TestAbandonFailsTheWaitingReplies(t *testing.T) {
	cs := newCounters()
	write, read := cs.set("a", 1), cs.get("a")
	cs.Abandon(errRefused)
	require.Equal(t, outcome{err: errRefused}, *write)
	require.Equal(t, outcome{err: errRefused}, *read)
}

func TestWhatWaitsForTheJournalIsBounded(t *testing.T) {
	cs := newCounters()
	for range 1 << 16 {
		cs.set("a", 1)
	}
	require.ErrorIs(t, cs.set("a", 2).err, shard.ErrUnavailable)
	cs.commit()
	require.Equal(t, waiting, *cs.set("a", 2))
}

func TestOnlyADivisibleWriteIsSplitAndItWaitsForEveryPart(t *testing.T) {
	for divisible, parts := range map[bool]int{false: 1, true: 2} {
		cs, o := newCounters(), newOutcome()
		c := &counter{name: strings.Repeat("x", 40<<10)}
		cs.run(func() {
			cs.Submit(&shard.Write[*counter, int]{Entity: c, Changes: []int{1, 2, 3}, Divisible: divisible, Done: shard.ReplyWith(o.reply, 3)})
		})
		require.Len(t, cs.appends, parts)
		require.Equal(t, 3, c.value)
		for range parts {
			require.Equal(t, waiting, *o)
			cs.commit()
		}
		require.Equal(t, outcome{value: 3}, *o)
	}
}

func TestNoWriteOvertakesARewrite(t *testing.T) {
	cs := newCounters()
	cs.refusals = []error{errRefused, errRefused}
	cs.run(func() { cs.Rewrite([]record.Record{{Key: []byte("old")}}) })
	require.Equal(t, outcome{err: errNoCounter}, *cs.get("a"), "reads go on")
	require.ErrorIs(t, cs.set("a", 1).err, errRefused)

	write := cs.set("a", 1)
	require.Len(t, cs.appends, 2)
	require.Equal(t, "old", string(cs.appends[0][0].Key))
	cs.commit()
	require.Equal(t, waiting, *write)
	cs.commit()
	require.Equal(t, outcome{value: 1}, *write)
}

func TestARewriteThatCanNeverFitIsSkipped(t *testing.T) {
	cs := newCounters()
	cs.refusals = []error{record.ErrTooLarge}
	cs.run(func() { cs.Rewrite([]record.Record{{Key: []byte("old")}}) })
	cs.set("a", 1)
	require.Len(t, cs.appends, 1)
	require.Equal(t, "a", string(cs.appends[0][0].Key))
}

func TestTimersFireByDeadlineAndThenInTheOrderSet(t *testing.T) {
	cs := newCounters()
	var fired string
	timer := func(name string) *shard.Timer { return &shard.Timer{Fire: func() { fired += name }} }
	a, b, c, stopped := timer("a"), timer("b"), timer("c"), timer("!")
	cs.run(func() {
		cs.SetTimer(a, time.Second)
		cs.SetTimer(stopped, time.Second)
		cs.SetTimer(b, 2*time.Second)
		cs.SetTimer(c, time.Second)
		cs.SetTimer(a, 2*time.Second)
		cs.StopTimer(stopped)
	})
	require.Equal(t, 3, cs.RunningTimers())
	at, _ := cs.Deadline()
	require.Equal(t, cs.now.Add(time.Second), at)

	cs.advance(time.Second)
	require.Equal(t, "c", fired)
	require.True(t, a.Running())
	cs.advance(time.Second)
	require.Equal(t, "cba", fired)
	require.False(t, a.Running())
}

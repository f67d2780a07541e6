package coordinator_test

import (
	"context"
	"iter"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log/record"
)

// A trap panics once, at the place that it is set for.
type trap struct{ place atomic.Value }

func (tr *trap) pass(place string) {
	if tr.place.CompareAndSwap(place, "") {
		panic("boom in " + place)
	}
}

type trappedJournal struct {
	memory
	trap
}

func (j *trappedJournal) Append(recs ...record.Record) (func(context.Context) error, error) {
	j.pass("Append")
	wait, err := j.memory.Append(recs...)
	j.pass("the end of Append")
	return func(ctx context.Context) error { j.pass("wait"); return wait(ctx) }, err
}

func (j *trappedJournal) Replay(ctx context.Context) iter.Seq2[record.Record, error] {
	j.pass("Replay")
	return func(yield func(record.Record, error) bool) {
		j.pass("the iterator")
		j.memory.Replay(ctx)(yield)
	}
}

func TestAJournalThatPanicsFailsTheRequestAndIsReplayed(t *testing.T) {
	for place, stored := range map[string][]int64{"Replay": nil, "the iterator": nil, "Append": nil, "the end of Append": {1}, "wait": {1}} {
		withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
			journal := new(trappedJournal)
			journal.place.Store(place)
			c.Load(0, 0, journal)
			err := commit(t.Context(), c, "g", at(0, 1))
			require.ErrorIs(t, err, coordinator.ErrNotCoordinator)
			require.ErrorContains(t, err, "boom in "+place)

			time.Sleep(time.Second)
			requireOffsets(t, c, stored...)
			require.NoError(t, commit(t.Context(), c, "g", at(0, 2)))
		})
	}
}

func TestAJournalMayPanicUnderATimer(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		journal := new(trappedJournal)
		c.Load(0, 0, journal)
		joinAlone(t, c, "g")
		journal.place.Store("Append")
		time.Sleep(time.Minute)
		require.Empty(t, journal.place.Load())
		d, err := c.Describe(t.Context(), "g")
		require.NoError(t, err)
		require.Equal(t, coordinator.Empty, d.State)
	})
}

type panickingWriter struct{}

func (panickingWriter) Write([]byte) (int, error) { panic("boom") }

func TestTheFunctionsOfOptionsMayPanic(t *testing.T) {
	var tr trap
	opts := coordinator.Options{
		Partitions: func() int32 { tr.pass("Partitions"); return 1 },
		Logger:     slog.New(slog.NewTextHandler(panickingWriter{}, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	withCoordinator(t, opts, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		tr.place.Store("Partitions")
		err := commit(t.Context(), c, "g", at(0, 1))
		require.ErrorIs(t, err, coordinator.ErrUnavailable)
		require.ErrorContains(t, err, "boom in Partitions")
		joinAlone(t, c, "g")
	})
}

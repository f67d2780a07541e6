package log_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// spoiledLog writes a script, spoils the batches from one to just below another, and removes the files
// with some extensions. It returns those batches as they were.
func spoiledLog(t *testing.T, script string, from, to int, spoil func([]byte), remove ...string) (log.Options, [][]byte) {
	opts := log.Options{FS: vfs.NewMem()}
	l := open(t, dir, opts)
	transact(t, l, script)
	var batches [][]byte
	for _, b := range storedBatches(t, l) {
		batches = append(batches, b)
	}
	require.NoError(t, l.Close())
	editFile(t, opts.FS, segmentFile(0, ".log"), func(data []byte) []byte {
		spoil(data[len(slices.Concat(batches[:from]...)):len(slices.Concat(batches[:to]...))])
		return data
	})
	if len(remove) > 0 {
		removeFiles(t, opts.FS, remove...)
	}
	return opts, batches[from:to]
}

func zeroOut(data []byte) { clear(data) }

var allEvidence = []string{".txnindex", ".summary", ".snapshot"}

func TestRepairRestoresAMarkerWithAnyOneByteWrong(t *testing.T) {
	for script, want := range map[string]string{
		"a=0 1:b=1 1:abort 1:c=3 1:commit |": "a=0 c=3",
		"a=0 1:b=1 1:commit 1:c=3 1:abort |": "a=0 b=1",
	} {
		for i := range 78 {
			if 12 <= i && i < 16 {
				continue // the leader epoch, which has tests of its own
			}
			opts, sound := spoiledLog(t, script, 2, 3, func(b []byte) { b[i] ^= 1 }, allEvidence...)
			repaired, err := log.Repair(dir, opts)
			require.NoError(t, err, i)
			require.Len(t, repaired.Kept, 1, i)
			require.Empty(t, repaired.Lost, i)
			require.Empty(t, repaired.Unknown, i)
			l := open(t, dir, opts)
			require.Equal(t, want, pairs(t, l), i)
			require.True(t, bytes.Equal(sound[0], storedBatches(t, l)[2]), i)
		}
	}
}

func TestRepairSettlesTheTransactionsThatWereOpenAtDamage(t *testing.T) {
	unknown := func(producer, offset int64, aborted bool) log.UnknownOutcome {
		return log.UnknownOutcome{ProducerID: producer, Offsets: log.Span{From: offset, To: offset + 1}, Aborted: aborted}
	}
	for name, c := range map[string]struct {
		script   string
		from, to int
		remove   []string
		want     string
		unknown  []log.UnknownOutcome
	}{
		"an abort in the index":      {"1:a=0 1:abort 1:b=2 1:commit |", 1, 2, nil, "b=2", nil},
		"a commit before an abort":   {"1:a=0 1:commit 1:b=2 1:abort c=4 |", 1, 2, []string{".snapshot"}, "a=0 c=4", nil},
		"a commit and then nothing":  {"1:a=0 1:commit b=2 |", 1, 2, nil, "a=0 b=2", nil},
		"a commit and an abort":      {"1:a=0 1:commit 1:b=2 1:abort c=4 |", 1, 4, nil, "a=0 c=4", nil},
		"a count that lacks nothing": {"1:a=0 1:commit 2:b=2 2:abort c=4 |", 1, 2, []string{".txnindex"}, "a=0 c=4", nil},
		"others that go on":          {"1:a=0 2:b=1 3:c=2 3:commit 1:commit 2:abort |", 3, 4, nil, "a=0 c=2", nil},
		"a batch of another size":    {"1:a=0 b=1 1:commit |", 1, 2, allEvidence, "a=0", nil},
		"an abort in no index": {
			"1:a=0 1:abort 1:b=2 1:commit |", 1, 2, []string{".txnindex"}, "b=2", []log.UnknownOutcome{unknown(1, 0, true)},
		},
		"no abort, and no snapshot": {
			"a=0 1:b=1 1:commit c=3 |", 2, 3, []string{".snapshot"}, "a=0", []log.UnknownOutcome{unknown(1, 1, false)},
		},
		"more transactions than offsets": {
			"1:a=0 2:b=1 2:abort 2:c=3 2:commit 1:commit |", 2, 3, allEvidence, "c=3",
			[]log.UnknownOutcome{unknown(1, 0, true), unknown(2, 1, true)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts, _ := spoiledLog(t, c.script, c.from, c.to, zeroOut, c.remove...)
			repaired, err := log.Repair(dir, opts)
			require.NoError(t, err)
			require.Equal(t, c.unknown, repaired.Unknown)
			require.Equal(t, c.want, pairs(t, open(t, dir, opts)))
		})
	}
}

func TestAnotherReplicaOverrulesTheAbortThatRepairAssumed(t *testing.T) {
	for copied, want := range []string{"c=3", "b=1 c=3", "a=0 b=1 c=3"} {
		opts, sound := spoiledLog(t, "1:a=0 b=1 1:commit 1:c=3 1:commit |", 1, 3, zeroOut, allEvidence...)
		repaired, err := log.Repair(dir, opts)
		require.NoError(t, err)
		require.Equal(t, []log.Span{{From: 1, To: 3}}, repaired.Lost)

		opts.OnDamage = func() {}
		l := open(t, dir, opts)
		recs, err := collect(l, 0)
		require.ErrorIs(t, err, log.ErrCorrupt)
		require.Empty(t, recs)
		require.NoError(t, l.Replace(t.Context(), repaired.Lost[0], slices.Concat(sound[:copied]...)))
		require.Equal(t, want, pairs(t, l))
		require.Equal(t, want, pairs(t, reopen(t, l, opts)))
	}
}

func TestRepairDistrustsWhatWasSavedWhileAMarkerWasDamaged(t *testing.T) {
	const magic = 16
	opts, _ := spoiledLog(t, "1:a=0 1:commit b=2 |", 1, 2, func(b []byte) { b[magic] ^= 1 }, allEvidence...)
	l := open(t, dir, log.Options{FS: opts.FS, OnDamage: func() {}})
	transact(t, l, "2:c=3 2:commit |")
	require.NotZero(t, l.OldestTransaction(), "the marker was read")
	require.NoError(t, l.Close())

	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Empty(t, repaired.Lost)
	require.Equal(t, "a=0 b=2 c=3", pairs(t, open(t, dir, opts)))
}

// randomTransactions returns a script of two segments, and each record's producer and outcome by offset.
func randomTransactions(rng *rand.Rand) (script string, producers map[int64]int64, committed map[int64]bool) {
	producers, committed = map[int64]int64{}, map[int64]bool{}
	open := map[int64][]int64{}
	for offset := range int64(33) {
		id, ends := 1+rng.Int64N(3), rng.IntN(3) == 0
		if offset >= 30 {
			id, ends = offset-29, true
		}
		if offset == 20 {
			script += "| "
		}
		if !ends {
			script += fmt.Sprintf("%d:k=%s ", id, strings.Repeat("v", 7+rng.IntN(4))) // some have a marker's size
			open[id] = append(open[id], offset)
			producers[offset] = id
			continue
		}
		outcome := []string{"commit", "abort"}[rng.IntN(2)]
		script += fmt.Sprintf("%d:%s ", id, outcome)
		for _, o := range open[id] {
			committed[o] = outcome == "commit"
		}
		delete(open, id)
	}
	return script, producers, committed
}

func TestRepairShowsNothingAbortedAndHidesNothingUnreported(t *testing.T) {
	for seed := range uint64(400) {
		rng := rand.New(rand.NewPCG(seed, 18))
		script, producers, committed := randomTransactions(rng)
		remove := slices.DeleteFunc(slices.Clone(allEvidence), func(string) bool { return rng.IntN(3) > 0 })
		opts, _ := spoiledLog(t, script, 0, 20, func(data []byte) {
			for range 1 + rng.IntN(3) {
				at := rng.IntN(len(data))
				clear(data[at:min(len(data), at+1+rng.IntN(1<<rng.IntN(9)))])
			}
		}, remove...)
		repaired, err := log.Repair(dir, opts)
		require.NoError(t, err, seed)
		l := open(t, dir, opts)
		shown := offsetsOf(readAll(t, l))
		// A transaction that stays open stops readers, and must have been reported.
		stable := l.Stable(l.EndOffset()).To
		for offset, isCommitted := range committed {
			reported := slices.ContainsFunc(repaired.Lost, func(s log.Span) bool { return s.From <= offset && offset < s.To }) ||
				slices.ContainsFunc(repaired.Unknown, func(u log.UnknownOutcome) bool {
					return u.ProducerID == producers[offset] && u.Offsets.From <= offset && offset < u.Offsets.To
				})
			if slices.Contains(shown, offset) {
				require.True(t, isCommitted, "seed %d, offset %d", seed, offset)
			} else if isCommitted && offset < stable || offset == stable {
				require.True(t, reported, "seed %d, offset %d: %s %v %+v", seed, offset, script, remove, repaired)
			}
		}
		require.NoError(t, l.Close())
	}
}

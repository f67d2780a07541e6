package log_test

import (
	"errors"
	"flag"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

var workloads = flag.Uint64("workloads", 5, "how many random workloads meet a fault at each of their calls")

const workloadSteps = 42

// atEachCall runs a seeded trial once for each call that it makes to its disk. The
// trial reports whether it got as far as call n.
func atEachCall(t *testing.T, seeds uint64, trial func(t *testing.T, seed uint64, n int) (reached bool)) {
	t.Parallel()
	stride := 1
	if testing.Short() { // as under the race detector, which needs each path once
		stride = 11
	}
	for seed := range seeds {
		n := 0
		for reached := true; reached; n += stride {
			synctest.Test(t, func(t *testing.T) {
				defer func() {
					if t.Failed() {
						t.Logf("workload %d, call %d", seed, n)
					}
				}()
				reached = trial(t, seed, n)
			})
		}
		require.Greater(t, n, 150, "the workload hardly touched the disk")
	}
}

// interrupt calls stop just before a disk's nth call from now, and reports whether it has.
func interrupt(disk *vfs.Mem, n int, stop func()) (reached func() bool) {
	var calls atomic.Int64
	disk.Intercept(func(vfs.Call) error {
		if calls.Add(1) == int64(n)+1 {
			stop()
		}
		return nil
	})
	return func() bool { return calls.Load() > int64(n) }
}

// runUntilError returns the models that the log may match: one, or two if a step failed.
func runUntilError(rng *rand.Rand, opts log.Options, m model, steps int) []model {
	l, err := log.Open(dir, opts)
	if err != nil {
		return []model{m}
	}
	defer l.Close()
	for range steps {
		s := randomStep(rng, m)
		if s.run(l) != nil {
			return []model{m, s.after}
		}
		synctest.Wait()
		if strings.HasPrefix(s.name, "clean") {
			// What a later truncation leaves depends on what compaction has removed.
			recs, err := collect(l, m.start)
			if err != nil {
				return []model{m}
			}
			s.after.records = recs
		}
		m = s.after
	}
	return []model{m}
}

// requireSurvivor recovers a disk, checks it, writes more and cuts the power again.
func requireSurvivor(t *testing.T, rng *rand.Rand, disk *vfs.Mem, opts log.Options, models []model) {
	t.Helper()
	opts.FS, opts.ReadOnly = disk, true
	if l, err := log.Open(dir, opts); err == nil {
		readAll(t, l)
		require.NoError(t, l.Close())
	} else {
		require.NotErrorIs(t, err, log.ErrCorrupt, "opening read-only")
	}
	opts.ReadOnly = false
	l := open(t, dir, opts)
	m := requireOneOf(t, l, opts, models...)
	requireLookups(t, rng, l, m)
	more := []log.Record{{Key: []byte("later"), Value: []byte("v"), Time: epoch}}
	_, err := l.Append(more...) // which must stay ahead of every bookmark that was pulled back
	require.NoError(t, err)
	opts.FS = disk.PowerLoss(rng)
	_ = l.Close()
	requireOneOf(t, open(t, dir, opts), opts, m.appended(more))
}

func TestCuttingThePowerAtEachCallLosesNothingAcknowledged(t *testing.T) {
	atEachCall(t, *workloads, func(t *testing.T, seed uint64, n int) bool {
		rng, disk := rand.New(rand.NewPCG(seed, 2)), vfs.NewMem()
		opts := randomOptions(rng, disk)
		opts.Compact = seed%2 == 0
		reached := interrupt(disk, n, func() { disk.PowerLoss(nil) })
		models := runUntilError(rng, opts, model{}, workloadSteps)
		luck := rand.New(rand.NewPCG(seed, uint64(n)))
		requireSurvivor(t, luck, disk.PowerLoss(nil), opts, models)
		requireSurvivor(t, luck, disk.PowerLoss(luck), opts, models)
		return reached()
	})
}

func TestKillingAtEachCallAndCuttingThePowerDuringRecoveryLosesNothingAcknowledged(t *testing.T) {
	atEachCall(t, *workloads, func(t *testing.T, seed uint64, n int) bool {
		rng, disk := rand.New(rand.NewPCG(seed, 3)), vfs.NewMem()
		opts := randomOptions(rng, disk)
		opts.Compact = seed%2 == 0
		reached := interrupt(disk, n, func() { disk.Crash() })
		models := runUntilError(rng, opts, model{}, workloadSteps)
		luck := rand.New(rand.NewPCG(seed, uint64(n)))
		requireSurvivor(t, luck, disk.Crash(), opts, models)

		second := disk.Crash()
		interrupt(second, luck.IntN(70), func() { second.PowerLoss(nil) })
		opts.FS = second
		runUntilError(luck, opts, model{}, 0)
		requireSurvivor(t, luck, second.PowerLoss(luck), opts, models)
		return reached()
	})
}

func TestFailingEachCallInTurnLosesNothingAcknowledged(t *testing.T) {
	atEachCall(t, *workloads, failingTrial(func() error { return vfs.ErrInjected }, vfs.ErrInjected))
}

func TestADiskThatPanicsAtEachCallInTurnLosesNothingAcknowledged(t *testing.T) {
	atEachCall(t, 1, failingTrial(func() error { panic("a bug in the disk") }, guard.ErrPanic))
}

// failingTrial has a fault at call n, which any error must match, and goes on.
func failingTrial(fault func() error, want error) func(*testing.T, uint64, int) bool {
	return func(t *testing.T, seed uint64, n int) bool {
		rng, disk := rand.New(rand.NewPCG(seed, 4)), vfs.NewMem()
		var calls atomic.Int64
		var checking atomic.Bool
		disk.Intercept(func(vfs.Call) error {
			if !checking.Load() && calls.Add(1) == int64(n)+1 {
				return fault()
			}
			return nil
		})
		opts := randomOptions(rng, disk)
		opts.Compact = seed%2 == 0
		openAgain := func() *log.Log {
			l, err := log.Open(dir, opts)
			if err != nil {
				require.ErrorIs(t, err, want)
				l = open(t, dir, opts)
			}
			return l
		}
		l, m := openAgain(), model{}
		defer func() { _ = l.Close() }()
		for i := range workloadSteps {
			s := randomStep(rng, m)
			models := []model{s.after}
			if err := s.run(l); err != nil {
				require.ErrorIs(t, err, want, s.name)
				if models = []model{m}; errors.Is(err, log.ErrFailed) || !strings.HasPrefix(s.name, "append") {
					models = append(models, s.after)
				}
			}
			synctest.Wait()
			if l.Err() != nil || i == workloadSteps/2 {
				_ = l.Close()
				l = openAgain()
			}
			if m = models[0]; len(models) > 1 || s.name == "clean" {
				checking.Store(true)
				m = requireOneOf(t, l, opts, models...)
				checking.Store(false)
			}
		}
		reached := calls.Load() > int64(n)
		after := disk.PowerLoss(rng)
		_ = l.Close()
		requireSurvivor(t, rng, after, opts, []model{m})
		return reached
	}
}

func TestALazyLogKeepsAPrefixOfWholeAppendsThatCoversWhatWasSynced(t *testing.T) {
	for seed := range uint64(150) {
		synctest.Test(t, func(t *testing.T) {
			rng, disk, gate := rand.New(rand.NewPCG(seed, 5)), vfs.NewMem(), make(chan struct{})
			opts := log.Options{FS: disk, SegmentBytes: 8 * filledBatch, SyncRecords: log.SyncNever}
			l := open(t, dir, opts)
			defer close(gate)
			fill(t, l, rng.IntN(20))
			require.NoError(t, l.Sync())
			synctest.Wait()
			disk.Intercept(func(c vfs.Call) error {
				if c.Op == vfs.OpSync && strings.HasSuffix(c.Name, ".log") {
					<-gate // so that several segments are unsynced at once
				}
				return nil
			})
			fill(t, l, 40)
			synctest.Wait()

			opts.FS = disk.PowerLoss(rng)
			survivor := open(t, dir, opts)
			require.GreaterOrEqual(t, survivor.EndOffset(), l.SyncedOffset())
			fill(t, survivor, 10)
			requireFilled(t, reopen(t, survivor, opts), 0, survivor.EndOffset())
		})
	}
}

// The random workloads seldom merge segments, and draw few outcomes of each failure.
func TestCuttingThePowerAtEachCallOfACompactionKeepsTheLatestOfEachKey(t *testing.T) {
	t.Parallel()
	for n, reached := 0, true; reached; n++ {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			opts := log.Options{FS: disk, Compact: true}
			l := open(t, dir, opts)
			for _, segment := range [][]string{{"a=1", "b=1"}, {"a=2", "c=1"}, {"b=2", "c=2"}} {
				put(t, l, segment...)
				require.NoError(t, l.Roll())
				synctest.Wait()
			}
			m := modelOf(t, l)
			require.NoError(t, l.Close())
			l = open(t, dir, opts)
			interrupted := interrupt(disk, n, func() { disk.PowerLoss(nil) })
			models := []model{m}
			if l.Clean(t.Context()) == nil {
				// Nothing that compaction left undone may come back after a deletion.
				if models = append(models, m.within(6, 6)); l.DeleteBefore(6) == nil {
					models = models[1:]
				}
			}
			reached = interrupted()
			for draw := range uint64(48) {
				opts.FS = disk.PowerLoss(rand.New(rand.NewPCG(draw, uint64(n))))
				if len(filesWith(t, opts.FS, ".log.swap")) > 0 {
					require.NotContains(t, filesWith(t, opts.FS, ".summary"), segmentFile(0, ".summary"), "it would outlive a swap that Kafka finished")
				}
				survivor := open(t, dir, opts)
				requireOneOf(t, survivor, opts, models...)
				require.NoError(t, survivor.Close())
			}
		})
	}
}

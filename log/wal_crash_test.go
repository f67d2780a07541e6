package log_test

import (
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// These are the trials of crash_test.go for a log in a pool. Beside its random steps, the log is now
// and then removed and created again, or left idle, and a neighbour appends to the same WAL.

// pooledRun is one process's use of a pool.
type pooledRun struct {
	rng      *rand.Rand
	poolOpts log.PoolOptions
	opts     log.Options
	pool     *log.Pool
	// orders follows the model. neighbour has been acknowledged up to neighbourEnd.
	orders, neighbour *log.Log
	neighbourEnd      int64
}

func newPooledRun(seed uint64, disk *vfs.Mem) *pooledRun {
	r := &pooledRun{rng: rand.New(rand.NewPCG(seed, 6)), poolOpts: log.PoolOptions{FS: disk}}
	r.opts = randomOptions(r.rng, disk)
	r.opts.Compact = seed%2 == 0
	if seed%3 < 2 {
		r.poolOpts.MaxWALBytes = 2 * smallestWAL
	}
	if seed%3 == 1 {
		r.poolOpts.MaxOpenFiles = 1
	}
	return r
}

// open opens whatever is not open.
func (r *pooledRun) open() (err error) {
	if r.pool == nil {
		if r.pool, err = log.OpenPool(poolDir, r.poolOpts); err != nil {
			return err
		}
	}
	if r.orders == nil {
		if r.orders, err = r.pool.Open("orders", r.opts); err != nil {
			return err
		}
	}
	if r.neighbour == nil {
		r.neighbour, err = r.pool.Open("neighbour", log.Options{})
	}
	return err
}

func (r *pooledRun) close() {
	if r.pool != nil {
		_ = r.pool.Close()
	}
	r.pool, r.orders, r.neighbour = nil, nil, nil
}

func (r *pooledRun) nextStep(m model) step {
	switch r.rng.IntN(24) {
	case 0:
		return step{"create again", r.createAgain, model{}}
	case 1:
		return step{"idle", func(*log.Log) error {
			time.Sleep(time.Minute + time.Second) // on synctest's clock, to let it detach
			return nil
		}, m}
	case 2, 3, 4:
		return step{"neighbour", r.appendToNeighbour, m}
	}
	return randomStep(r.rng, m)
}

func (r *pooledRun) createAgain(l *log.Log) error {
	r.orders = nil
	if err := errors.Join(l.Close(), r.pool.Remove("orders")); err != nil {
		return err
	}
	return r.open()
}

func (r *pooledRun) appendToNeighbour(*log.Log) error {
	first, err := r.neighbour.Append(log.Record{Value: []byte(valueAt(r.neighbour.EndOffset()))})
	if err == nil {
		r.neighbourEnd = first + 1
	}
	return err
}

// runUntilError is like the function of that name.
func (r *pooledRun) runUntilError(steps int) []model {
	defer r.close()
	var m model
	if r.open() != nil {
		return []model{m}
	}
	for range steps {
		s := r.nextStep(m)
		if s.run(r.orders) != nil {
			return []model{m, s.after}
		}
		synctest.Wait()
		if strings.HasPrefix(s.name, "clean") || s.name == "idle" {
			recs, err := collect(r.orders, m.start)
			if err != nil {
				return []model{m}
			}
			s.after.records = recs
		}
		m = s.after
	}
	return []model{m}
}

// requireSurvivors checks both logs. They are recovered by their pool, or else each by its own Open.
func (r *pooledRun) requireSurvivors(t *testing.T, luck *rand.Rand, disk *vfs.Mem, models []model) {
	t.Helper()
	if l, err := log.Open(poolDir+"/neighbour", log.Options{FS: disk, ReadOnly: true}); err == nil {
		require.GreaterOrEqual(t, l.EndOffset(), r.neighbourEnd, "a read-only log is short")
		require.NoError(t, l.Close())
	} else if r.neighbourEnd > 0 {
		require.ErrorIs(t, err, log.ErrNeedsRecovery)
	}
	if luck.IntN(2) == 0 {
		require.NoError(t, newPool(t, log.PoolOptions{FS: disk}).Close())
	}
	neighbour := open(t, poolDir+"/neighbour", log.Options{FS: disk})
	require.GreaterOrEqual(t, neighbour.EndOffset(), r.neighbourEnd)
	requireFilled(t, neighbour, 0, neighbour.EndOffset())
	require.NoError(t, neighbour.Close())
	requireSurvivor(t, luck, disk, r.opts, models)
}

func TestCuttingThePowerAtEachCallOfAPoolLosesNothingAcknowledged(t *testing.T) {
	var replays atomic.Int64
	t.Cleanup(func() { require.Positive(t, replays.Load(), "no segment ever lacked what the WAL had") })
	atEachCall(t, *workloads*3/5, func(t *testing.T, seed uint64, n int) bool {
		disk := vfs.NewMem()
		r := newPooledRun(seed, disk)
		reached := interrupt(disk, n, func() { disk.PowerLoss(nil) })
		models := r.runUntilError(workloadSteps)
		l, err := log.Open(dir, log.Options{FS: disk.PowerLoss(nil), ReadOnly: true})
		if errors.Is(err, log.ErrNeedsRecovery) {
			replays.Add(1)
		} else if err == nil {
			require.NoError(t, l.Close())
		}
		luck := rand.New(rand.NewPCG(seed, uint64(n)))
		r.requireSurvivors(t, luck, disk.PowerLoss(nil), models)
		r.requireSurvivors(t, luck, disk.PowerLoss(luck), models)
		return reached()
	})
}

func TestKillingAPoolAtEachCallAndCuttingThePowerDuringRecoveryLosesNothingAcknowledged(t *testing.T) {
	atEachCall(t, *workloads*3/5, func(t *testing.T, seed uint64, n int) bool {
		disk := vfs.NewMem()
		r := newPooledRun(seed+3, disk)
		reached := interrupt(disk, n, func() { disk.Crash() })
		models := r.runUntilError(workloadSteps)
		luck := rand.New(rand.NewPCG(seed, uint64(n)))
		second := disk.Crash()
		if luck.IntN(2) == 0 {
			second = disk.PowerLoss(luck)
		}
		interrupt(second, luck.IntN(120), func() { second.PowerLoss(nil) })
		r.poolOpts.FS = second
		r.runUntilError(0)
		r.requireSurvivors(t, luck, second.PowerLoss(luck), models)
		return reached()
	})
}

func TestFailingEachCallOfAPoolInTurnLosesNothingAcknowledged(t *testing.T) {
	atEachCall(t, *workloads*3/5, failingPoolTrial(func() error { return vfs.ErrInjected }, vfs.ErrInjected))
}

func TestAPoolsDiskThatPanicsAtEachCallInTurnLosesNothingAcknowledged(t *testing.T) {
	atEachCall(t, 1, failingPoolTrial(func() error { panic("a bug in the disk") }, guard.ErrPanic))
}

// failingPoolTrial is failingTrial for a pool. A log that fails is opened again in the same pool.
func failingPoolTrial(fault func() error, want error) func(*testing.T, uint64, int) bool {
	return func(t *testing.T, seed uint64, n int) bool {
		disk := vfs.NewMem()
		var calls atomic.Int64
		var checking atomic.Bool
		disk.Intercept(func(vfs.Call) error {
			if !checking.Load() && calls.Add(1) == int64(n)+1 {
				return fault()
			}
			return nil
		})
		r := newPooledRun(seed+6, disk)
		defer r.close()
		var m model
		r.reopenFailed(t, want)
		for i := range workloadSteps {
			s := r.nextStep(m)
			models := []model{s.after}
			if err := s.run(r.orders); err != nil {
				require.ErrorIs(t, err, want, s.name)
				models = []model{m}
				if errors.Is(err, log.ErrFailed) || !strings.HasPrefix(s.name, "append") {
					models = append(models, s.after)
				}
			}
			synctest.Wait()
			if i == workloadSteps/2 {
				r.close()
			}
			r.reopenFailed(t, want)
			m = models[0]
			if len(models) > 1 || s.name == "clean" || s.name == "idle" {
				checking.Store(true)
				m = requireOneOf(t, r.orders, r.opts, models...)
				checking.Store(false)
			}
		}
		reached := calls.Load() > int64(n)
		after := disk.PowerLoss(r.rng)
		r.close()
		r.requireSurvivors(t, r.rng, after, []model{m})
		return reached
	}
}

// reopenFailed leaves both logs open and working, in spite of one fault.
func (r *pooledRun) reopenFailed(t *testing.T, fault error) {
	t.Helper()
	for _, l := range []**log.Log{&r.orders, &r.neighbour} {
		if *l != nil && (*l).Err() != nil {
			_ = (*l).Close()
			*l = nil
		}
	}
	if err := r.open(); err != nil {
		require.ErrorIs(t, err, fault)
		require.NoError(t, r.open())
	}
}

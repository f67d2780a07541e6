package server

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// A tenant is a connection with one claim, which it gives up if it is evicted.
type tenant struct {
	claim
	evicted atomic.Bool
}

func newTenant(t *testing.T, b *budget, holding int64) *tenant {
	ctx, cancel := context.WithCancel(t.Context())
	h := new(tenant)
	h.account = b.open(ctx, func() {
		if !h.evicted.Swap(true) {
			cancel()
			h.account.close()
		}
	}, nil)
	require.NoError(t, h.grow(holding, false))
	return h
}

func TestClaimsInStepsNeitherDeadlockNorPassTheLimitTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, steps, step = 4 << 20, 3, 3 << 20
		b := newBudget(limit)
		var held atomic.Int64
		var all sync.WaitGroup
		for seed := range uint64(50) {
			h, random := newTenant(t, b, 0), rand.New(rand.NewPCG(seed, 0))
			all.Go(func() {
				for range 20 {
					for range steps {
						n := random.Int64N(step >> random.IntN(10))
						if err := h.grow(n, true); err != nil {
							t.Error(err)
						}
						if now := held.Add(n); now > limit+steps*step+50*ownBytes {
							t.Errorf("%d bytes are held", now)
						}
						time.Sleep(time.Microsecond)
					}
					held.Add(-h.size())
					h.shrink(0)
				}
			})
		}
		all.Wait()
		require.Zero(t, b.used)
		require.Nil(t, b.beyond)
		require.Nil(t, b.sweeper)
	})
}

func TestOnlyAHolderThatMakesNoHeadwayIsEvictedAndOnlyForAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(4 << 20)
		stalled, moving, working := newTenant(t, b, 1<<20), newTenant(t, b, 1<<20), newTenant(t, b, 1<<20)
		small, beyond := newTenant(t, b, ownBytes), newTenant(t, b, 50<<20)
		working.account.work()
		beyond.account.work()
		time.Sleep(time.Hour)
		require.False(t, stalled.evicted.Load())

		go func() {
			for range 10 {
				moving.account.moved.Add(paceBytes)
				time.Sleep(2 * sweepInterval)
			}
		}()
		began := time.Now()
		require.NoError(t, newTenant(t, b, 0).grow(1<<20, true))
		require.Equal(t, evictionSweeps*sweepInterval, time.Since(began))
		require.True(t, stalled.evicted.Load())
		require.Len(t, stalled.account.nudge, 1)
		for _, h := range []*tenant{moving, working, small, beyond} {
			require.False(t, h.evicted.Load())
		}
		time.Sleep(time.Minute)
	})
}

func TestALargeRequestEvictsNoOrdinaryOneAndIsRefusedInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(4 << 20)
		ordinary, beyond := newTenant(t, b, ordinaryBytes), newTenant(t, b, 50<<20)
		beyond.account.work()
		began := time.Now()
		require.ErrorIs(t, newTenant(t, b, 0).grow(50<<20, true), errNoMemory)
		require.Equal(t, 30*time.Second, time.Since(began).Truncate(time.Second))
		require.False(t, ordinary.evicted.Load())

		ordinary.account.work()
		began = time.Now()
		require.ErrorIs(t, newTenant(t, b, 0).grow(ordinaryBytes, true), errNoMemory)
		require.Equal(t, 5*time.Second, time.Since(began).Truncate(time.Second), "an ordinary one is refused sooner")
	})
}

func TestNewcomersLeaveRoomForAConnectionThatHasCompletedARequest(t *testing.T) {
	b := newBudget(4 << 20)
	regular := newTenant(t, b, 1<<20)
	regular.shrink(0)
	for range 4 { // the last goes past the limit
		newTenant(t, b, 1<<20)
	}
	require.Error(t, newTenant(t, b, 0).grow(1<<20, false))
	require.NoError(t, regular.grow(1<<20, false))
}

func TestLargeRequestsCannotKeepAnOrdinaryOneFromItsTurnPastTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(1 << 20)
		var served atomic.Bool
		var regulars sync.WaitGroup
		for range 3 {
			h := newTenant(t, b, 0)
			regulars.Go(func() {
				for !served.Load() && h.grow(50<<20, true) == nil {
					time.Sleep(time.Millisecond)
					h.shrink(0)
				}
			})
		}
		time.Sleep(time.Second)
		newcomer := newTenant(t, b, 0)
		err := newcomer.grow(1<<20, true)
		served.Store(true)
		newcomer.shrink(0)
		regulars.Wait()
		require.NoError(t, err)
	})
}

func TestAPanicOfOneOfACrewReachesTheRequestAfterTheOthersEnd(t *testing.T) {
	var done atomic.Int32
	c := newCrew()
	for i := range 3 * crewSize {
		c.start(func() {
			if i%2 == 0 {
				panic("bug")
			}
			done.Add(1)
		})
	}
	require.Panics(t, c.wait)
	require.EqualValues(t, 3*crewSize/2, done.Load())
}

func TestAClaimForNothingDoesNotTakeThePlacePastTheLimit(t *testing.T) {
	b := newBudget(4 << 20)
	full, h := newTenant(t, b, 2<<20), newTenant(t, b, 0)
	require.NoError(t, (&claim{account: full.account}).grow(2<<20, false))
	h.account.own.Add(2 * ownBytes) // as for an instant, while its other goroutine tries for too much
	require.NoError(t, h.grow(0, false))
	require.Nil(t, b.beyond)
}

func TestWhoeverGoesPastTheLimitLeavesTheRoomThatABegunRequestAwaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const unit = 256 << 10
		b := newBudget(8 * unit)
		begun, first, second := newTenant(t, b, 4*unit), newTenant(t, b, unit), newTenant(t, b, unit)
		beyond := newTenant(t, b, unit)
		for range 3 {
			idler := newTenant(t, b, 0)
			go idler.grow(unit, true) //nolint:errcheck // it only stands in the queue
			synctest.Wait()
		}
		go begun.grow(4*unit, true) //nolint:errcheck // its size shows how it went
		synctest.Wait()

		for _, h := range []*tenant{first, beyond, second} {
			h.shrink(0)
		}
		synctest.Wait()
		require.EqualValues(t, 8*unit, begun.size())
	})
}

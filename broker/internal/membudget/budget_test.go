package membudget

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

// A holder is a connection with one claim, which it gives up if it is evicted.
type holder struct {
	Claim
	evicted atomic.Bool
}

func newHolder(t *testing.T, b *Budget, holding int64) *holder {
	ctx, cancel := context.WithCancel(t.Context())
	h := new(holder)
	h.account = b.Open(ctx, func() {
		if !h.evicted.Swap(true) {
			cancel()
			h.account.Close()
		}
	}, nil)
	require.NoError(t, h.Grow(holding, false))
	return h
}

func TestClaimsInStepsNeitherDeadlockNorPassTheLimitTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, steps, step = 4 << 20, 3, 3 << 20
		b := New(limit)
		var held atomic.Int64
		var all sync.WaitGroup
		for seed := range uint64(50) {
			h, random := newHolder(t, b, 0), rand.New(rand.NewPCG(seed, 0))
			all.Go(func() {
				for range 20 {
					for range steps {
						n := random.Int64N(step >> random.IntN(10))
						if err := h.Grow(n, true); err != nil {
							t.Error(err)
						}
						if now := held.Add(n); now > limit+steps*step+50*reservedBytes {
							t.Errorf("%d bytes are held", now)
						}
						time.Sleep(time.Microsecond)
					}
					held.Add(-h.Size())
					h.ShrinkTo(0)
				}
			})
		}
		all.Wait()
		require.Zero(t, b.used)
		require.Nil(t, b.overLimitHolder)
		require.Nil(t, b.sweeper)
	})
}

func TestOnlyAHolderThatMakesNoProgressIsEvictedAndOnlyForAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(4 << 20)
		stalled, moving, working := newHolder(t, b, 1<<20), newHolder(t, b, 1<<20), newHolder(t, b, 1<<20)
		small, beyond := newHolder(t, b, reservedBytes), newHolder(t, b, 50<<20)
		working.account.BeginWork()
		beyond.account.BeginWork()
		time.Sleep(time.Hour)
		require.False(t, stalled.evicted.Load())

		go func() {
			for range 10 {
				moving.account.progress.Add(MinProgressBytes)
				time.Sleep(2 * SweepInterval)
			}
		}()
		began := time.Now()
		require.NoError(t, newHolder(t, b, 0).Grow(1<<20, true))
		require.Equal(t, EvictionSweeps*SweepInterval, time.Since(began))
		require.True(t, stalled.evicted.Load())
		require.Len(t, stalled.account.yield, 1)
		for _, h := range []*holder{moving, working, small, beyond} {
			require.False(t, h.evicted.Load())
		}
		time.Sleep(time.Minute)
	})
}

func TestALargeRequestEvictsNoOrdinaryOneAndIsRefusedInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(4 << 20)
		ordinary, beyond := newHolder(t, b, OrdinaryBytes), newHolder(t, b, 50<<20)
		beyond.account.BeginWork()
		began := time.Now()
		require.ErrorIs(t, newHolder(t, b, 0).Grow(50<<20, true), errNoMemory)
		require.Equal(t, 30*time.Second, time.Since(began).Truncate(time.Second))
		require.False(t, ordinary.evicted.Load())

		ordinary.account.BeginWork()
		began = time.Now()
		require.ErrorIs(t, newHolder(t, b, 0).Grow(OrdinaryBytes, true), errNoMemory)
		require.Equal(t, 5*time.Second, time.Since(began).Truncate(time.Second), "an ordinary one is refused sooner")
	})
}

func TestNewcomersLeaveRoomForAConnectionThatHasCompletedARequest(t *testing.T) {
	b := New(4 << 20)
	regular := newHolder(t, b, 1<<20)
	regular.ShrinkTo(0)
	for range 4 { // the last goes past the limit
		newHolder(t, b, 1<<20)
	}
	require.Error(t, newHolder(t, b, 0).Grow(1<<20, false))
	require.NoError(t, regular.Grow(1<<20, false))
}

func TestLargeRequestsCannotKeepAnOrdinaryOneFromItsTurnPastTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1 << 20)
		var served atomic.Bool
		var regulars sync.WaitGroup
		for range 3 {
			h := newHolder(t, b, 0)
			regulars.Go(func() {
				for !served.Load() && h.Grow(50<<20, true) == nil {
					time.Sleep(time.Millisecond)
					h.ShrinkTo(0)
				}
			})
		}
		time.Sleep(time.Second)
		newcomer := newHolder(t, b, 0)
		err := newcomer.Grow(1<<20, true)
		served.Store(true)
		newcomer.ShrinkTo(0)
		regulars.Wait()
		require.NoError(t, err)
	})
}

func TestAClaimForNothingDoesNotTakeThePlacePastTheLimit(t *testing.T) {
	b := New(4 << 20)
	full, h := newHolder(t, b, 2<<20), newHolder(t, b, 0)
	require.NoError(t, (&Claim{account: full.account}).Grow(2<<20, false))
	h.account.reserved.Add(2 * reservedBytes) // as for an instant, while its other goroutine tries for too much
	require.NoError(t, h.Grow(0, false))
	require.Nil(t, b.overLimitHolder)
}

func TestWhoeverGoesPastTheLimitLeavesTheRoomThatABegunRequestAwaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const unit = 256 << 10
		b := New(8 * unit)
		begun, first, second := newHolder(t, b, 4*unit), newHolder(t, b, unit), newHolder(t, b, unit)
		beyond := newHolder(t, b, unit)
		for range 3 {
			idler := newHolder(t, b, 0)
			go idler.Grow(unit, true) //nolint:errcheck // it only stands in the queue
			synctest.Wait()
		}
		go begun.Grow(4*unit, true) //nolint:errcheck // its size shows how it went
		synctest.Wait()

		for _, h := range []*holder{first, beyond, second} {
			h.ShrinkTo(0)
		}
		synctest.Wait()
		require.EqualValues(t, 8*unit, begun.Size())
	})
}

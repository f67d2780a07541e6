package zookeeper

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAPipelineOverlapsABoundedNumberOfRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		start := time.Now()
		require.NoError(t, pipeline(t.Context(), 2*maxRequestsInFlight+1, func(int) error {
			calls.Add(1)
			time.Sleep(time.Second)
			return nil
		}))
		require.EqualValues(t, 2*maxRequestsInFlight+1, calls.Load())
		require.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestAPipelineStopsAtAnErrorOrTheEndOfItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		fail := func(int) error {
			calls.Add(1)
			time.Sleep(time.Second)
			return io.EOF
		}
		require.ErrorIs(t, pipeline(t.Context(), 3*maxRequestsInFlight, fail), io.EOF)
		require.EqualValues(t, maxRequestsInFlight, calls.Load())

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, pipeline(ctx, 1, fail), context.DeadlineExceeded)
		require.ErrorIs(t, pipeline(ctx, 1, fail), context.DeadlineExceeded)
		require.EqualValues(t, maxRequestsInFlight+1, calls.Load())
	})
}

package syncx_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

func TestSignalsCountAsOneUntilReceived(t *testing.T) {
	ch := make(chan struct{}, 1)
	syncx.Signal(ch)
	syncx.Signal(ch)
	require.Len(t, ch, 1)
	syncx.ClearSignal(ch)
	syncx.ClearSignal(ch)
	require.Empty(t, ch)
}

func TestBackoffDoublesUpToItsMaximum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := syncx.Backoff{Min: time.Second, Max: 3 * time.Second}
		start := time.Now()
		for range 4 {
			require.True(t, b.Wait(t.Context(), nil))
		}
		require.Equal(t, (1+2+3+3)*time.Second, time.Since(start))
		b.Reset()
		require.Equal(t, time.Second, b.Next())
	})
}

func TestAJoinedContextEndsWithTheOthersCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other, end := context.WithCancelCause(t.Context())
		early, cancel := syncx.JoinContext(t.Context(), other)
		defer cancel()
		end(io.EOF)
		late, cancel := syncx.JoinContext(t.Context(), other)
		defer cancel()
		require.Equal(t, io.EOF, context.Cause(late))
		require.False(t, syncx.Sleep(early, time.Hour))
		require.Equal(t, io.EOF, context.Cause(early))
	})
}

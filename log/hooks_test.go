package log_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

type panickingWriter struct{}

func (panickingWriter) Write([]byte) (int, error) { panic("a bug in the writer") }

type panickingHandler struct{ slog.Handler }

func (panickingHandler) Handle(context.Context, slog.Record) error { panic("a bug in the handler") }

func TestCallbacksThatPanicHarmNoAppend(t *testing.T) {
	var logged bytes.Buffer
	for _, handler := range []slog.Handler{slog.NewTextHandler(&logged, nil), panickingHandler{slog.NewTextHandler(io.Discard, nil)}} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			pool, err := log.OpenPool("/data", log.PoolOptions{
				FS: disk, Logger: slog.New(handler), ObserveSync: func(log.SyncStats) { panic("a bug in the observer") },
			})
			require.NoError(t, err)
			defer pool.Close()
			l, err := pool.Open("orders", log.Options{OnSync: func() { panic("a bug in the callback") }})
			require.NoError(t, err)
			fill(t, l, 3)                  // whose syncs run on this goroutine
			requireSent(t, l, 0, 3, false) // and this one's on a worker
			synctest.Wait()
			require.EqualValues(t, 5, l.SafeOffset())
			require.NoError(t, l.Err())
			require.EqualValues(t, 5, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}).EndOffset())
		})
	}
	require.Contains(t, logged.String(), "panic in Options.OnSync: a bug in the callback")
	require.Contains(t, logged.String(), "panic in PoolOptions.ObserveSync: a bug in the observer")
}

func TestASyncThatPanicsAcknowledgesNoneOfItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		fill(t, l, 2)
		gate, errs := make(chan struct{}), make(chan error)
		disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpSync && strings.HasSuffix(c.Name, ".log") {
				<-gate
				panic("a bug in the disk")
			}
			return nil
		})
		for range 8 {
			go func() {
				_, err := l.Append(log.Record{})
				errs <- err
			}()
		}
		synctest.Wait()
		close(gate)
		for range 8 {
			require.ErrorIs(t, <-errs, log.ErrFailed)
		}
		require.ErrorContains(t, l.Close(), "panic in File.Sync: a bug in the disk")
		requireFilled(t, open(t, dir, log.Options{FS: disk.Intercept(nil)}), 0, 2)
	})
}

func TestCleanersOutliveADiskThatPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk, Compact: true, RetentionAge: time.Hour})
		put(t, l, "a=1", "a=2")
		require.NoError(t, l.Roll())
		for _, c := range []struct {
			wait time.Duration
			want string
		}{{time.Minute, "a=2"}, {2 * time.Hour, ""}} {
			synctest.Wait()
			disk.Intercept(func(vfs.Call) error { panic("a bug in the disk") })
			compactionPass(c.wait)
			disk.Intercept(nil)
			require.NotEqual(t, c.want, pairs(t, l))
			compactionPass(time.Minute)
			require.Equal(t, c.want, pairs(t, l))
		}
	})
}

func TestAReadersOwnPanicReachesItAndHoldsNothing(t *testing.T) {
	opts := threeSegments(t)
	l := open(t, dir, opts)
	require.PanicsWithValue(t, "a bug in the loop", func() {
		for _, err := range l.Follow(t.Context(), 3) {
			require.NoError(t, err)
			panic("a bug in the loop")
		}
	})
	require.PanicsWithValue(t, "a bug in the writer", func() {
		region, _, err := l.Read(12, 25, 1<<20, true)
		require.NoError(t, err)
		defer region.Close()
		_, _ = region.Send(panickingWriter{})
	})
	require.NoError(t, l.TruncateEnd(15))
	fill(t, l, 1)
	requireFilled(t, l, 0, 16)
	require.NoError(t, l.Close())
	require.Zero(t, opts.FS.(*vfs.Mem).OpenFiles())
}

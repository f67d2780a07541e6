package guard

import (
	"bytes"
	"io"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPanicBecomesAnErrorThatNamesTheHook(t *testing.T) {
	err := Call("Store.Get", func() error { panic("boom") })
	require.ErrorIs(t, err, ErrPanic)
	require.ErrorContains(t, err, "panic in Store.Get: boom")
	require.ErrorContains(t, err, "guard_test.go")

	require.Equal(t, io.EOF, Call("Store.Get", func() error { return io.EOF }))
}

func TestALoggerThatPanicsLosesOnlyItsLines(t *testing.T) {
	type broken struct{ slog.Handler } // every method dereferences nil
	require.NotPanics(t, func() { Logger(slog.New(broken{})).With("a", 1).WithGroup("g").Error("lost") })

	var out bytes.Buffer
	logger := Logger(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == "bad" {
				panic("boom")
			}
			return a
		},
	}))).With("a", 1)
	logger.Info("lost", "bad", 1)
	logger.Info("kept")
	require.NotContains(t, out.String(), "lost")
	require.Contains(t, out.String(), "msg=kept a=1")
	require.Same(t, logger, Logger(logger))
}

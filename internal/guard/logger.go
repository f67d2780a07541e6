package guard

import (
	"context"
	"log/slog"
)

// Logger returns a logger that drops a line if the user's handler panics on it, since
// there is nowhere left to report it. For nil it returns one that drops them all.
func Logger(logger *slog.Logger) *slog.Logger {
	if logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	if _, guarded := logger.Handler().(handler); guarded {
		return logger
	}
	return slog.New(handler{logger.Handler()})
}

type handler struct{ next slog.Handler }

func ignorePanic() { _ = recover() }

func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	defer ignorePanic()
	return h.next.Enabled(ctx, level)
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	defer ignorePanic()
	return h.next.Handle(ctx, r)
}

func (h handler) WithAttrs(attrs []slog.Attr) (derived slog.Handler) {
	derived = h //nolint:wastedassign // it is the result after a panic
	defer ignorePanic()
	return handler{h.next.WithAttrs(attrs)}
}

func (h handler) WithGroup(name string) (derived slog.Handler) {
	derived = h //nolint:wastedassign // it is the result after a panic
	defer ignorePanic()
	return handler{h.next.WithGroup(name)}
}

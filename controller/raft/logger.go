package raft

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// repeatAfter is how long a warning is kept to the debug level once it has been given.
const repeatAfter = time.Minute

// A throttledLogger warns of a lasting trouble without filling the log.
type throttledLogger struct {
	log *slog.Logger

	mu       sync.Mutex
	warnedAt map[string]time.Time // by message, of which the program has few
}

func newThrottledLogger(log *slog.Logger) *throttledLogger {
	return &throttledLogger{log: log, warnedAt: map[string]time.Time{}}
}

func (n *throttledLogger) warn(msg string, args ...any) {
	level := slog.LevelDebug
	n.mu.Lock()
	if last, ok := n.warnedAt[msg]; !ok || time.Since(last) >= repeatAfter {
		level = slog.LevelWarn
		n.warnedAt[msg] = time.Now()
	}
	n.mu.Unlock()
	n.log.Log(context.Background(), level, msg, args...)
}

// libraryLogger passes hashicorp/raft's log to slog. What it calls errors are mostly
// a peer that is down, and what it calls warnings are the steps of an election.
type libraryLogger struct {
	hclog.Logger // discards, for the methods that the library does not call
	to           *throttledLogger
	args         []any
}

func newLibraryLogger(log *slog.Logger) hclog.Logger {
	return libraryLogger{Logger: hclog.NewNullLogger(), to: newThrottledLogger(log)}
}

func (l libraryLogger) Debug(msg string, args ...any) {
	if l.to.log.Enabled(context.Background(), slog.LevelDebug) {
		l.to.log.Debug("raft: "+msg, l.attrs(args)...)
	}
}

func (l libraryLogger) Info(msg string, args ...any) { l.Debug(msg, args...) }

func (l libraryLogger) Warn(msg string, args ...any) { l.Debug(msg, args...) }

func (l libraryLogger) Error(msg string, args ...any) { l.to.warn("raft: "+msg, l.attrs(args)...) }

func (l libraryLogger) With(args ...any) hclog.Logger {
	l.args = l.attrs(args)
	return l
}

// attrs makes text of each argument, since some are live objects.
func (l libraryLogger) attrs(args []any) []any {
	attrs := append([]any(nil), l.args...)
	for _, arg := range args {
		if format, ok := arg.(hclog.Format); ok && len(format) > 0 {
			arg = fmt.Sprintf(fmt.Sprint(format[0]), format[1:]...)
		}
		attrs = append(attrs, fmt.Sprint(arg))
	}
	return attrs
}

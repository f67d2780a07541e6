// Package burst keeps an event that affects thousands of partitions at once from flooding the
// program's log. Of each kind of line, the first few in a time window are logged at their own
// level, and the rest at debug level. One more line then says how many were demoted.
package burst

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Of each kind of line, the first maxLines in a window keep their level.
const (
	maxLines = 20
	window   = 10 * time.Second
)

// Logger logs the excess lines of a burst at debug level, and reports their number when the window
// ends. It is safe for concurrent use.
type Logger struct {
	out *slog.Logger

	mu     sync.Mutex
	bursts map[lineKind]*burst // nil once closed
}

// A lineKind is what lines must have in common to count towards one burst.
type lineKind struct {
	level       slog.Level
	msg, reason string
}

type burst struct {
	count int
	ends  time.Time
	// timer is set once there is an excess to report.
	timer *time.Timer
}

// New returns a logger that writes to out.
func New(out *slog.Logger) *Logger { return &Logger{out: out, bursts: map[lineKind]*burst{}} }

// Log writes one line. Both msg and reason must be constants; reason may be empty.
func (l *Logger) Log(level slog.Level, msg, reason string, attrs ...any) {
	if l.countLine(lineKind{level, msg, reason}) {
		level = slog.LevelDebug
	}
	if reason != "" {
		attrs = append([]any{"reason", reason}, attrs...)
	}
	l.out.Log(context.Background(), level, msg, attrs...)
}

// countLine counts a line, and reports whether it is over the limit of its window.
func (l *Logger) countLine(k lineKind) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bursts == nil {
		return false
	}
	b := l.bursts[k]
	now := time.Now()
	if b == nil || b.timer == nil && now.After(b.ends) {
		b = &burst{ends: now.Add(window)}
		l.bursts[k] = b
	}
	b.count++
	if b.count == maxLines+1 {
		b.timer = time.AfterFunc(b.ends.Sub(now), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.endLocked(k)
		})
	}
	return b.count > maxLines
}

func (l *Logger) endLocked(k lineKind) {
	if b := l.bursts[k]; b != nil && b.timer != nil {
		b.timer.Stop()
		l.out.Log(context.Background(), k.level, "more lines of one kind are at debug level", "kind", k.msg, "reason", k.reason, "count", b.count-maxLines)
	}
	delete(l.bursts, k)
}

// Close reports the bursts that are under way, and leaves no timer running.
func (l *Logger) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for k := range l.bursts {
		l.endLocked(k)
	}
	l.bursts = nil
}

// Package burst keeps an event that befalls thousands of partitions at once from
// flooding a log.
package burst

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Of each kind of line, the first [lines] in a [window] keep their level.
const (
	lines  = 20
	window = 10 * time.Second
)

// Logger lowers the excess of a burst to debug level, and counts it in one line when
// the window ends. It is safe for concurrent use.
type Logger struct {
	out *slog.Logger

	mu     sync.Mutex
	bursts map[kind]*burst // nil once closed
}

type kind struct {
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
func New(out *slog.Logger) *Logger { return &Logger{out: out, bursts: map[kind]*burst{}} }

// Log writes one line. Both msg and reason must be constants; reason may be empty.
func (l *Logger) Log(level slog.Level, msg, reason string, attrs ...any) {
	if l.excess(kind{level, msg, reason}) {
		level = slog.LevelDebug
	}
	if reason != "" {
		attrs = append([]any{"reason", reason}, attrs...)
	}
	l.out.Log(context.Background(), level, msg, attrs...)
}

func (l *Logger) excess(k kind) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bursts == nil {
		return false
	}
	b, now := l.bursts[k], time.Now()
	if b == nil || b.timer == nil && now.After(b.ends) {
		b = &burst{ends: now.Add(window)}
		l.bursts[k] = b
	}
	if b.count++; b.count == lines+1 {
		b.timer = time.AfterFunc(b.ends.Sub(now), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.endLocked(k)
		})
	}
	return b.count > lines
}

func (l *Logger) endLocked(k kind) {
	if b := l.bursts[k]; b != nil && b.timer != nil {
		b.timer.Stop()
		l.out.Log(context.Background(), k.level, "more lines of one kind are at debug level", "kind", k.msg, "reason", k.reason, "count", b.count-lines)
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

package server

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A broker has one logger, named root, whose level an administrator can change until it restarts
// (KIP-412).

const rootLogger = "root"

// A namedLevel is one of log4j's levels, which Kafka's tools use.
type namedLevel struct {
	name  string
	level slog.Level
}

// logLevels is in rising order.
var logLevels = []namedLevel{
	{"TRACE", slog.LevelDebug - 4},
	{"DEBUG", slog.LevelDebug},
	{"INFO", slog.LevelInfo},
	{"WARN", slog.LevelWarn},
	{"ERROR", slog.LevelError},
	{"FATAL", slog.LevelError + 4},
	{"OFF", slog.LevelError + 8},
}

// LogLevel can override the level of a logger. The zero value does not.
type LogLevel struct {
	override atomic.Pointer[namedLevel]
}

// Wrap returns a logger that obeys the override.
func (l *LogLevel) Wrap(logger *slog.Logger) *slog.Logger {
	return slog.New(levelHandler{logger.Handler(), l})
}

type levelHandler struct {
	slog.Handler
	level *LogLevel
}

func (h levelHandler) Enabled(ctx context.Context, level slog.Level) bool {
	if override := h.level.override.Load(); override != nil {
		return level >= override.level
	}
	return h.Handler.Enabled(ctx, level)
}

func (h levelHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelHandler{h.Handler.WithAttrs(attrs), h.level}
}

func (h levelHandler) WithGroup(name string) slog.Handler {
	return levelHandler{h.Handler.WithGroup(name), h.level}
}

func (s *Server) loggerConfigs(ctx context.Context, broker string) ([]configEntry, error) {
	if broker != strconv.Itoa(int(s.ID)) {
		return nil, s.errOtherBroker(broker)
	}
	if s.LogLevel == nil {
		return nil, nil
	}
	name := "OFF"
	if i := slices.IndexFunc(logLevels, func(l namedLevel) bool { return s.Logger.Enabled(ctx, l.level) }); i >= 0 {
		name = logLevels[i].name
	}
	return []configEntry{{Name: rootLogger, Value: &name, Source: kmsg.ConfigSourceDynamicBrokerLoggerConfig}}, nil
}

func (s *Server) alterLogger(r kmsg.IncrementalAlterConfigsRequestResource, validateOnly bool) error {
	if r.ResourceName != strconv.Itoa(int(s.ID)) {
		return s.errOtherBroker(r.ResourceName)
	}
	var chosen *namedLevel
	for _, c := range r.Configs {
		i := slices.IndexFunc(logLevels, func(l namedLevel) bool { return l.name == textOf(c.Value) })
		switch {
		case s.LogLevel == nil:
			return refuse(kerr.InvalidConfig, "this broker was started with no logger")
		case c.Name != rootLogger:
			return refuse(kerr.InvalidConfig, "logger %q does not exist: the only one is %s", c.Name, rootLogger)
		case c.Op != kmsg.IncrementalAlterConfigOpSet:
			return refuse(kerr.InvalidRequest, "the level of %s can only be set", rootLogger)
		case i < 0:
			return refuse(kerr.InvalidConfig, "level %q is not one of TRACE, DEBUG, INFO, WARN, ERROR, FATAL and OFF", textOf(c.Value))
		}
		chosen = &logLevels[i]
	}
	if chosen != nil && !validateOnly {
		s.Logger.Warn("a client is changing the level of this log", "level_name", chosen.name)
		s.LogLevel.override.Store(chosen)
	}
	return nil
}

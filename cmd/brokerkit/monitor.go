package main

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/metrics"
)

// A monitor serves metrics and health checks. It starts before the broker, whose recovery
// may take long, and until then says that the program is alive but not ready.
type monitor struct {
	server  http.Server
	handler atomic.Pointer[http.Handler]
}

// startMonitor opens no port if addr is empty.
func startMonitor(ctx context.Context, addr string, logger *slog.Logger) (*monitor, error) {
	m := new(monitor)
	if addr == "" {
		return m, nil
	}
	listener, err := listen(ctx, addr)
	if err != nil {
		return nil, err
	}
	m.server.Handler = m
	m.server.ErrorLog = slog.NewLogLogger(logger.Handler(), slog.LevelWarn)
	m.server.ReadTimeout = 10 * time.Second
	m.server.WriteTimeout = time.Minute
	go func() { _ = m.server.Serve(listener) }() // Serve retries temporary errors, and returns at close
	logger.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	return m, nil
}

// listen opens a TCP port. An address with no host means loopback, as it does for a broker.
func listen(ctx context.Context, addr string) (net.Listener, error) {
	if strings.HasPrefix(addr, ":") {
		addr = "127.0.0.1" + addr
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", addr)
}

// attach starts to serve the metrics and health of a broker that has started.
func (m *monitor) attach(b *broker.Broker, withNames bool) {
	handler := metrics.Handler(b)
	if withNames {
		handler = metrics.HandlerWithNames(b)
	}
	handler = withFaultRoutes(b, handler)
	m.handler.Store(&handler)
}

func (m *monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if handler := m.handler.Load(); handler != nil {
		(*handler).ServeHTTP(w, r)
	} else if r.URL.Path != "/healthz" {
		http.Error(w, "the broker is starting", http.StatusServiceUnavailable)
	}
}

func (m *monitor) close() { _ = m.server.Close() }

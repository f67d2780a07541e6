package metrics

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/brokerkit/brokerkit/broker"
)

// maxScrapes bounds the scrapes in progress, each of which asks other brokers.
const maxScrapes = 4

// Handler serves three paths, to anyone who can reach it:
//
//   - /metrics has the broker's metrics, and those of the Go runtime and the process.
//   - /healthz answers 200 until the broker has stopped, and then 503.
//   - /readyz answers 200 while the broker is in its cluster, has room on its disk and is not shutting down.
//
// If the broker has an authorizer or any authentication, the metrics name no topic or group.
func Handler(b *broker.Broker) http.Handler {
	return handler(collector{broker: b, hideNames: b.Stats().Restricted})
}

// HandlerWithNames is a [Handler] that always names topics and groups. Serve it only to those who
// may know them all.
func HandlerWithNames(b *broker.Broker) http.Handler { return handler(collector{broker: b}) }

func handler(c collector) http.Handler {
	b := c.broker
	registry := prometheus.NewRegistry()
	registry.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-b.Done():
			http.Error(w, "stopped", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch s := b.Stats(); {
		case s.DiskFull:
			http.Error(w, "the disk is full", http.StatusServiceUnavailable)
		case !s.Ready:
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "ok")
		}
	})
	return mux
}

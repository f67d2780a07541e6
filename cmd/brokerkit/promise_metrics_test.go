package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/metrics"
	"github.com/brokerkit/brokerkit/coordinator"
)

// metricNames lists each metric with its type and its labels.
func metricNames(t *testing.T) (names []string) {
	// Some metrics appear only once there is a topic, a request and a group.
	c := startCluster(t, 1)
	c.Seed("orders", broker.Record{})
	b := c.Broker(1)
	_, err := b.Groups().Commit(t.Context(), coordinator.Standalone("billing"), coordinator.Offset{TopicPartition: brokerkit.TopicPartition{Topic: "orders"}})
	require.NoError(t, err)
	c.WaitCommitted("billing", "orders", 0, 0)

	collector := metrics.NewCollector(b)
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		words := []string{"metric", family.GetName(), strings.ToLower(family.GetType().String())}
		for _, label := range family.GetMetric()[0].GetLabel() {
			words = append(words, label.GetName())
		}
		names = append(names, strings.Join(words, " "))
	}

	described := make(chan *prometheus.Desc, 1000)
	collector.Describe(described)
	require.Len(t, names, len(described), "a metric has no value in this test, so it would go unrecorded")
	return names
}

// routeNames lists the HTTP routes. A ServeMux cannot list its patterns, so they are found in the
// source, and then each is requested.
func routeNames(t *testing.T) (names []string) {
	source, err := os.ReadFile("../../broker/metrics/handler.go")
	require.NoError(t, err)
	handler := metrics.Handler(startCluster(t, 1).Broker(1))
	for _, route := range regexp.MustCompile(`\.Handle(?:Func)?\("(\w+) ([^"]+)"`).FindAllStringSubmatch(string(source), -1) {
		method, path := route[1], route[2]
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), method, path, nil))
		require.Equal(t, http.StatusOK, response.Code, path)
		names = append(names, fmt.Sprintf("route %s %s", method, path))
	}
	return names
}

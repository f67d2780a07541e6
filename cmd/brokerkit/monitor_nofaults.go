//go:build !faults

package main

import (
	"net/http"

	"github.com/brokerkit/brokerkit/broker"
)

// withFaultRoutes adds routes only in the build that test/faults runs.
func withFaultRoutes(_ *broker.Broker, next http.Handler) http.Handler { return next }

package main

import (
	"os"
	"runtime"
)

// ballastBytes is roughly the least garbage that may gather between two collections.
const ballastBytes = 16 << 20

// holdBallast makes garbage collection less frequent, until end is called. A broker's live heap is so
// small that Go would collect every few hundred requests, which shows in the 99th percentile. The ballast
// is memory that is never touched: it raises the collector's goal, but is not resident. Whoever sets GOGC
// or GOMEMLIMIT gets no ballast.
func holdBallast() (end func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	ballast := make([]byte, ballastBytes)
	return func() { runtime.KeepAlive(ballast) }
}

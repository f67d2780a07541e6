package main

import (
	"os"
	"runtime"
)

// ballastBytes is about how much garbage may gather between collections, at the least.
const ballastBytes = 16 << 20

// collectLessOften lasts until its result is called. A broker's live heap is so small that
// Go would collect every few hundred requests, which shows in the 99th percentile. Memory
// that is never touched counts towards the collector's goal, but is not resident.
func collectLessOften() (end func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	ballast := make([]byte, ballastBytes)
	return func() { runtime.KeepAlive(ballast) }
}

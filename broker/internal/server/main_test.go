package server

import (
	"flag"
	"testing"
)

// TestMain fixes the seed of the property tests. Pass -rapid.seed=0 to explore.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

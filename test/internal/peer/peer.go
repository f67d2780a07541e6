// Package peer finds what test/run installed.
package peer

import (
	"fmt"
	"os"
	"path/filepath"
)

// Cache returns the directory that test/run downloads into.
func Cache() string {
	if dir := os.Getenv("BROKERKIT_TEST_CACHE"); dir != "" {
		return dir
	}
	base := os.Getenv("XDG_CACHE_HOME")
	if base == "" {
		base = filepath.Join(os.Getenv("HOME"), ".cache")
	}
	return filepath.Join(base, "brokerkit-test")
}

// Path returns the path of something in the cache, or an error that says how
// to install it.
func Path(elem ...string) (string, error) {
	path := filepath.Join(Cache(), filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("a peer is missing; run test/run --install: %w", err)
	}
	return path, nil
}

//go:build !linux

package proc

import "os/exec"

// Only Linux ties a child's life to its parent's. Elsewhere the test's cleanup
// is all that ends it.
func dieWithParent(*exec.Cmd) {}

// Package clitest runs commands inside a test, as the program would.
package clitest

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// Result is what a run left behind.
type Result struct {
	Code           cli.Code
	Stdout, Stderr string
}

// Run executes root with the arguments and the standard input.
func Run(ctx context.Context, root *cobra.Command, stdin string, args ...string) Result {
	var stdout, stderr strings.Builder
	root.SetArgs(append([]string{}, args...)) // nil would select the test's own
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	code := cli.Execute(ctx, root)
	return Result{code, stdout.String(), stderr.String()}
}

// OK requires success, and returns the standard output.
func (r Result) OK(t *testing.T) string {
	t.Helper()
	require.Equal(t, cli.OK, r.Code, r.Stderr)
	return r.Stdout
}

// Fails requires an exit code, and one line of error that has the words.
func (r Result) Fails(t *testing.T, code cli.Code, words string) {
	t.Helper()
	require.Contains(t, r.Stderr, words)
	require.Equal(t, 1, strings.Count(r.Stderr, "\n"), r.Stderr)
	require.Equal(t, code, r.Code, r.Stderr)
}

// Decode parses what a command printed under --json.
func Decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &v), text)
	return v
}

package kafka

import (
	_ "embed"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

//go:embed Tools.java
var toolsSource []byte

// Tools runs Kafka's tools one after another in one JVM, which saves seconds for each.
type Tools struct {
	t       testing.TB
	process *proc.Process
	in      io.Writer
	runs    int
}

// Outcome is how a tool ended, and what it printed.
type Outcome struct {
	Status         string
	Stdout, Stderr string
}

// StartTools starts the JVM, for the length of the test.
func StartTools(t testing.TB) *Tools {
	t.Helper()
	source := filepath.Join(t.TempDir(), "Tools.java")
	require.NoError(t, os.WriteFile(source, toolsSource, 0o600))
	cmd := Command(t, source)
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	return &Tools{t: t, process: proc.Background(t, cmd), in: in}
}

// Try runs a tool's main class to its end.
func (tools *Tools) Try(main string, args ...string) Outcome {
	tools.t.Helper()
	_, err := fmt.Fprintln(tools.in, strings.Join(append([]string{main}, args...), "\t"))
	require.NoError(tools.t, err)
	tools.runs++
	require.NoError(tools.t, tools.process.Await(func() error {
		if strings.Count(tools.process.Stdout(), "\n") < tools.runs {
			return fmt.Errorf("%s %v has not ended", main, args)
		}
		return nil
	}))
	answer := strings.Split(tools.process.Stdout(), "\n")[tools.runs-1]
	fields := strings.Split(answer, " ")
	require.Len(tools.t, fields, 3, answer)
	decode := func(field string) string {
		text, err := base64.StdEncoding.DecodeString(field)
		require.NoError(tools.t, err)
		return string(text)
	}
	return Outcome{Status: fields[0], Stdout: decode(fields[1]), Stderr: decode(fields[2])}
}

// Run is [Tools.Try] for a tool that must succeed, and returns its standard output.
func (tools *Tools) Run(main string, args ...string) string {
	tools.t.Helper()
	outcome := tools.Try(main, args...)
	require.Equal(tools.t, "0", outcome.Status, "%s %v\n%s\n%s", main, args, outcome.Stdout, outcome.Stderr)
	return outcome.Stdout
}

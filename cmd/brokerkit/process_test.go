//go:build unix

package main

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// program returns brokerkit as a process.
//
// A test that starts one must not be parallel: from fork to exec, the child holds every
// listener of this process, so a port that another test has just closed is still in use.
func program(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), beMain+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// startAndAwait starts cmd, and returns the match of the first line of its log that has one.
// The function that it returns sends a signal, and gives the exit code and the rest of the log.
func startAndAwait(t *testing.T, cmd *exec.Cmd, pattern string) (match []string, end func(os.Signal) (int, string)) {
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewScanner(stderr)
	for match == nil {
		require.True(t, lines.Scan(), "it ended before logging %s", pattern)
		t.Log(lines.Text())
		match = regexp.MustCompile(pattern).FindStringSubmatch(lines.Text())
	}
	return match, func(signal os.Signal) (code int, rest string) {
		require.NoError(t, cmd.Process.Signal(signal))
		for lines.Scan() {
			rest += lines.Text() + "\n"
		}
		_ = cmd.Wait() // the code says it all
		return cmd.ProcessState.ExitCode(), rest
	}
}

func exitCode(t *testing.T, args ...string) int {
	cmd := program(t, args...)
	_ = cmd.Run()
	return cmd.ProcessState.ExitCode()
}

func TestAKafka4FileServesUntilSIGTERM(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "données")
	path := filepath.Join(t.TempDir(), "server.properties")
	text := strings.NewReplacer("/var/lib/kafka/données", dir, "localhost:9092", "127.0.0.1:0", ":9092", "127.0.0.1:0", "\n", "\r\n").Replace(sample(t, "kafka4"))
	require.NoError(t, os.WriteFile(path, []byte("\uFEFF"+text), 0o600))

	for _, want := range []string{"v\n", "v\nv\n"} {
		match, end := startAndAwait(t, program(t, "serve", path), `msg=serving .*addr=(\S+)`)
		produce := program(t, "produce", "t:1", "-b", match[1])
		produce.Stdin = strings.NewReader("v")
		require.NoError(t, produce.Run())
		out, err := program(t, "consume", "t", "--bootstrap-server", match[1]).Output()
		require.NoError(t, err)
		require.Equal(t, want, string(out))
		require.Equal(t, 1, exitCode(t, "topics", "describe", "missing", "-b", match[1]))
		require.Equal(t, 1, exitCode(t, "serve", path), "the directory is in use")

		code, log := end(syscall.SIGTERM)
		require.Zero(t, code, log)
		require.Contains(t, log, "shutting down")
	}
	require.Zero(t, exitCode(t, "log", "verify", dir))
	require.NoError(t, os.Truncate(filepath.Join(dir, "t-1", "00000000000000000000.log"), 80))
	require.Equal(t, 5, exitCode(t, "log", "verify", dir))
}

func TestExitCodesWhileNothingAnswers(t *testing.T) {
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	addr := silent.Addr().String()

	waiting := program(t, "topics", "list", "-b", addr)
	require.NoError(t, waiting.Start())
	conn, err := silent.Accept()
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, waiting.Process.Signal(os.Interrupt))
	require.EqualError(t, waiting.Wait(), "exit status 130")

	require.Equal(t, 3, exitCode(t, "topics", "list", "-b", addr, "--timeout", "100ms"))
	require.Equal(t, 2, exitCode(t, "topics", "lsit"))

	_, end := startAndAwait(t, program(t, "serve", "--dir", t.TempDir(), "--listen", "127.0.0.1:0", "--store", "etcd://"+addr), "connecting to the store")
	code, log := end(syscall.SIGTERM)
	require.Zero(t, code, log)
}

package client_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/client"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
)

func newRoot() *cobra.Command {
	root := &cobra.Command{Use: "brokerkit"}
	root.AddCommand(client.Commands()...)
	return root
}

// A shell runs commands against one cluster.
type shell struct {
	t       *testing.T
	brokers string
}

func start(t *testing.T, brokers int) (shell, *brokertest.Cluster) {
	t.Parallel()
	c := brokertest.Start(t, brokertest.Config{Brokers: brokers, LogLevel: slog.LevelError, Settings: map[string]string{
		"auto.leader.rebalance.enable": "false", "offsets.topic.num.partitions": "1",
	}})
	return shell{t, strings.Join(c.Addrs(), ",")}, c
}

// within splits line at spaces, and adds the further arguments as they are.
func (s shell) within(ctx context.Context, stdin, line string, more ...string) clitest.Result {
	return clitest.Run(ctx, newRoot(), stdin, slices.Concat(strings.Fields(line), more, []string{"-b", s.brokers})...)
}

func (s shell) feed(stdin, line string, more ...string) clitest.Result {
	return s.within(s.t.Context(), stdin, line, more...)
}

func (s shell) run(line string, more ...string) clitest.Result { return s.feed("", line, more...) }

func (s shell) ok(line string, more ...string) string {
	s.t.Helper()
	return s.run(line, more...).OK(s.t)
}

// await waits until the output matches, since each broker hears of a change in its own time.
func (s shell) await(line, pattern string) {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		r := s.run(line)
		assert.Regexp(t, pattern, r.Stdout, r.Stderr)
	}, 30*time.Second, 20*time.Millisecond)
}

func file(t *testing.T, contents string) string {
	path := filepath.Join(t.TempDir(), "fichier é")
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

package offline_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/log"
)

// afterPowerCut returns the directory of a log of ten records, the last five of which are only in
// the write-ahead log.
func afterPowerCut(t *testing.T) (dir string) {
	live, data := t.TempDir(), t.TempDir()
	pool, err := log.OpenPool(live, log.PoolOptions{})
	require.NoError(t, err)
	defer pool.Close()
	l, err := pool.Open("a-0", log.Options{})
	require.NoError(t, err)
	var synced int64
	for i := range 10 {
		_, err := l.Append(log.Record{Value: fmt.Appendf(nil, "value-%d", i)})
		if require.NoError(t, err); i == 4 {
			synced = l.Size()
		}
	}
	require.NoError(t, os.CopyFS(data, os.DirFS(live)))
	dir = filepath.Join(data, "a-0")
	require.NoError(t, os.Truncate(filepath.Join(dir, fmt.Sprintf("%020d.log", 0)), synced))
	return dir
}

func TestAfterAPowerCutNoCommandShowsAShorterLogAndRepairPutsItBack(t *testing.T) {
	dir := afterPowerCut(t)
	run(t, "verify", dir).Fails(t, cli.Failed, "the log needs recovery")
	require.Contains(t, run(t, "verify", dir, "--json").Stdout, `"state":"needs_recovery"`)
	other := afterPowerCut(t)
	both := run(t, "verify", dir, other)
	both.Fails(t, cli.Failed, "2 logs need recovery")
	require.Contains(t, both.Stderr, "start the broker, or run brokerkit log repair")
	require.Equal(t, dir+": needs recovery\n"+other+": needs recovery\n", both.Stdout)
	for _, path := range []string{dir, filepath.Join(dir, fmt.Sprintf("%020d.log", 0))} {
		dumped := run(t, "dump", path)
		dumped.Fails(t, cli.Failed, "the log needs recovery")
		require.Contains(t, dumped.Stderr, "start the broker, or run brokerkit log repair")
		require.Equal(t, 5, strings.Count(dumped.Stdout, "value-"))
	}
	require.Equal(t, dir+`: repaired, start offset 0, end offset 10
  put back offsets 5 to 9 from the write-ahead log
  detached from the write-ahead log: the directory is now complete by itself
`, run(t, "repair", dir).OK(t))
	require.Equal(t, dir+": sound, start offset 0, end offset 10\n", run(t, "repair", dir).OK(t))
	require.Equal(t, 10, strings.Count(run(t, "dump", copyOf(t, dir)).OK(t), "value-"))
}

func TestEachCommandSaysThatALogLacksItsWAL(t *testing.T) {
	dir := afterPowerCut(t)
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "..", "pool.wal")))
	run(t, "verify", dir).Fails(t, cli.Damaged, "0.wal is missing")
	run(t, "dump", dir).Fails(t, cli.Damaged, "0.wal is missing")
	for _, readOnly := range []bool{true, false} {
		_, err := log.Open(dir, log.Options{ReadOnly: readOnly})
		require.ErrorContains(t, err, "from offset 5 on may be missing. Copy the pool.wal")
	}
	require.Contains(t, run(t, "repair", dir, "--json").OK(t), `"lacked_wal":true`)
	require.Equal(t, 5, strings.Count(run(t, "dump", dir).OK(t), "value-"))
}

func TestVerifyReportsInOrderBesideALivePoolAndRepairRefuses(t *testing.T) {
	const logs = 150
	data := t.TempDir()
	pool, err := log.OpenPool(data, log.PoolOptions{})
	require.NoError(t, err)
	defer pool.Close()
	var want strings.Builder
	for i := range logs {
		name := fmt.Sprintf("t-%03d", i)
		l, err := pool.Open(name, log.Options{SyncRecords: log.SyncNever})
		require.NoError(t, err)
		_, err = l.Append(make([]log.Record, i+1)...)
		require.NoError(t, err)
		fmt.Fprintf(&want, "%s: sound, start offset 0, end offset %d\n", filepath.Join(data, name), i+1)
	}
	require.Equal(t, want.String(), run(t, "verify", data).OK(t))
	refused := run(t, "repair", data)
	refused.Fails(t, cli.Failed, "150 logs are in use: stop the broker first")
	require.Empty(t, refused.Stdout)
}

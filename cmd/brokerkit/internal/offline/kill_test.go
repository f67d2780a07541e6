package offline_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/log"
)

const (
	// victimEnv makes the test binary append to the logs of the pool that it names.
	victimEnv  = "BROKERKIT_POOL_VICTIM"
	victimLogs = 24
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimEnv); dir != "" {
		appendUntilKilled(dir)
	}
	m.Run()
}

func victimName(i int) string { return fmt.Sprint("orders-", i) }

func victimValue(name string, offset int64) string {
	return fmt.Sprintf("%s/%0200d", name, offset)
}

// appendUntilKilled prints the log and the new end of each append that returns. Its logs roll, its
// write-ahead log is reused, and it has fewer descriptors than logs.
func appendUntilKilled(dir string) {
	pool, err := log.OpenPool(dir, log.PoolOptions{MaxWALBytes: 256 << 10, MaxOpenFiles: 16})
	if err != nil {
		panic(err)
	}
	for i := range victimLogs {
		name := victimName(i)
		l, err := pool.Open(name, log.Options{SegmentBytes: 16 << 10})
		if err != nil {
			panic(err)
		}
		go func() {
			for {
				first, err := l.Append(log.Record{Value: []byte(victimValue(name, l.EndOffset()))})
				if err != nil {
					panic(err)
				}
				fmt.Println(name, first+1)
			}
		}()
	}
	_, _ = os.Stdin.Read(make([]byte, 1)) // so that it cannot outlive the test
	os.Exit(1)
}

// killUnderLoad runs the victim until each log has had some appends, and returns where the
// acknowledged records of each end.
func killUnderLoad(t *testing.T, data string, appends int) map[string]int64 {
	victim := exec.Command(os.Args[0])
	victim.Env = append(os.Environ(), victimEnv+"="+data)
	victim.Stderr = os.Stderr
	_, err := victim.StdinPipe()
	require.NoError(t, err)
	out, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())

	ends, counts, busy := map[string]int64{}, map[string]int{}, 0
	for lines := bufio.NewScanner(out); lines.Scan(); {
		var name string
		var end int64
		_, err := fmt.Sscan(lines.Text(), &name, &end)
		require.NoError(t, err)
		ends[name] = end
		counts[name]++
		if counts[name] != appends {
			continue
		}
		busy++
		if busy == victimLogs {
			l, err := log.Open(filepath.Join(data, name), log.Options{ReadOnly: true})
			require.NoError(t, err)
			requireAcknowledged(t, l, name, end)
			require.NoError(t, victim.Process.Kill())
		}
	}
	require.Error(t, victim.Wait())
	require.Equal(t, victimLogs, busy, "the victim ended by itself")
	require.FileExists(t, filepath.Join(data, "pool.wal", "0.wal"))
	return ends
}

// requireAcknowledged checks that a log has the right records, at least up to end, and closes it.
func requireAcknowledged(t *testing.T, l *log.Log, name string, end int64) {
	t.Helper()
	var next int64
	for rec, err := range l.Records(0) {
		require.NoError(t, err)
		require.Equal(t, victimValue(name, next), string(rec.Value))
		next++
	}
	require.GreaterOrEqual(t, next, end, name)
	require.NoError(t, l.Close())
}

func copyOf(t *testing.T, dir string) string {
	to := filepath.Join(t.TempDir(), filepath.Base(dir))
	require.NoError(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

// openers check one log of a killed pool, each in a copy of its own.
var openers = map[string]func(t *testing.T, dir string, end int64){
	"Open": func(t *testing.T, dir string, end int64) {
		l, err := log.Open(dir, log.Options{})
		require.NoError(t, err)
		requireAcknowledged(t, l, filepath.Base(dir), end)
	},
	"OpenPool": func(t *testing.T, dir string, end int64) {
		pool, err := log.OpenPool(filepath.Dir(dir), log.PoolOptions{})
		require.NoError(t, err)
		defer pool.Close()
		l, err := pool.Open(filepath.Base(dir), log.Options{})
		require.NoError(t, err)
		requireAcknowledged(t, l, filepath.Base(dir), end)
	},
	"ReadOnly and Backup": func(t *testing.T, dir string, end int64) {
		l, err := log.Open(dir, log.Options{ReadOnly: true})
		require.NoError(t, err)
		backup := filepath.Join(t.TempDir(), "backup")
		_, err = l.Backup(t.Context(), backup)
		require.NoError(t, err)
		requireAcknowledged(t, l, filepath.Base(dir), end)
		l, err = log.Open(backup, log.Options{})
		require.NoError(t, err)
		requireAcknowledged(t, l, filepath.Base(dir), end)
	},
	"the commands": func(t *testing.T, dir string, end int64) {
		for _, command := range []string{"verify", "repair"} {
			var reports []struct {
				State string
				End   int64 `json:"end_offset"`
			}
			require.NoError(t, json.Unmarshal([]byte(run(t, command, dir, "--json").OK(t)), &reports))
			require.Equal(t, "sound", reports[0].State)
			require.GreaterOrEqual(t, reports[0].End, end)
		}
		require.Contains(t, run(t, "dump", dir).OK(t), victimValue(filepath.Base(dir), end-1))
		alone, err := log.Open(copyOf(t, dir), log.Options{})
		require.NoError(t, err)
		requireAcknowledged(t, alone, filepath.Base(dir), end)
	},
}

func requireRefusedWithoutWAL(t *testing.T, dir string) {
	t.Helper()
	alone := copyOf(t, dir)
	for _, readOnly := range []bool{true, false} {
		_, err := log.Open(alone, log.Options{ReadOnly: readOnly})
		require.ErrorIs(t, err, log.ErrCorrupt)
		require.ErrorContains(t, err, "write-ahead log")
	}
	for _, command := range []string{"verify", "dump"} {
		run(t, command, alone).Fails(t, cli.Damaged, "write-ahead log")
	}
}

func TestAfterAPoolIsKilledEveryOpenerSeesAllThatWasAcknowledgedOrRefuses(t *testing.T) {
	data := t.TempDir()
	for _, appends := range []int{5, 70} { // The second victim begins by recovering the first.
		ends := killUnderLoad(t, data, appends)
		for name, check := range openers {
			t.Run(fmt.Sprint(name, " after ", appends), func(t *testing.T) {
				copied := copyOf(t, data)
				for name, end := range ends {
					check(t, filepath.Join(copied, name), end)
				}
			})
		}
		repaired := copyOf(t, data)
		require.Contains(t, run(t, "repair", repaired).OK(t), "complete by itself")
		require.NoError(t, os.RemoveAll(filepath.Join(repaired, "pool.wal")))
		for name, end := range ends {
			openers["Open"](t, filepath.Join(repaired, name), end)
		}
		requireRefusedWithoutWAL(t, filepath.Join(data, victimName(0)))
		require.Equal(t, victimLogs, strings.Count(run(t, "verify", data).OK(t), "sound"))
	}
}

package log_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
)

// victimEnv makes the test binary append to the log that it names.
const victimEnv = "BROKERKIT_LOG_VICTIM"

var victimOptions = log.Options{SegmentBytes: 32 << 10}

// appendUntilKilled prints the offset and value of each append that returns.
func appendUntilKilled(dir string) {
	l, err := log.Open(dir, victimOptions)
	if err != nil {
		panic(err)
	}
	var serial atomic.Int64
	for range 16 {
		go func() {
			for {
				value := fmt.Sprintf("%d-%0200d", os.Getpid(), serial.Add(1))
				first, err := l.Append(log.Record{Value: []byte(value)}, log.Record{Value: []byte(value)})
				if err != nil {
					panic(err)
				}
				fmt.Println(first, value)
			}
		}()
	}
	_, _ = os.Stdin.Read(make([]byte, 1)) // so that it cannot outlive the test
	os.Exit(1)
}

func TestKillUnderLoadLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	dir, acknowledged := t.TempDir(), map[int64]string{}
	for round := range 6 {
		victim := exec.Command(os.Args[0])
		victim.Env, victim.Stderr = append(os.Environ(), victimEnv+"="+dir), os.Stderr
		_, err := victim.StdinPipe()
		require.NoError(t, err)
		out, err := victim.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, victim.Start())
		lines, seen := bufio.NewScanner(out), 0
		for ; lines.Scan(); seen++ {
			var offset int64
			var value string
			_, err := fmt.Sscan(lines.Text(), &offset, &value)
			require.NoError(t, err)
			require.NotContains(t, acknowledged, offset)
			if acknowledged[offset] = value; seen == 100+77*round {
				_, err := log.Open(dir, victimOptions)
				require.ErrorIs(t, err, log.ErrLocked, "another process has the log")
				require.NoError(t, victim.Process.Kill())
			}
		}
		require.Error(t, victim.Wait())
		require.Greater(t, seen, 100)
	}
	recs := readAll(t, open(t, dir, victimOptions))
	require.Zero(t, len(recs)%2, "an append survived in part")
	for offset, value := range acknowledged {
		require.Equal(t, []string{value, value}, []string{string(recs[offset].Value), string(recs[offset+1].Value)})
	}
}

package log_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

var replayMiB = flag.Int("replay-mib", 32, "the size of the write-ahead log that BenchmarkReplayOfAFullWAL fills")

// failingLogFS is the real disk, on which the log "failing" can no longer be synced once failing is set.
type failingLogFS struct {
	vfs.FS
	failing *atomic.Bool
}

type failingLogFile struct {
	vfs.File
	failing *atomic.Bool
}

func (d failingLogFS) Open(name string, flag int) (vfs.File, error) {
	f, err := d.FS.Open(name, flag)
	if err == nil && filepath.Base(filepath.Dir(name)) == "failing" {
		f = failingLogFile{f, d.failing}
	}
	return f, err
}

func (f failingLogFile) Sync() error {
	if f.failing.Load() {
		return syscall.EIO
	}
	return f.File.Sync()
}

// crashWithFullWAL returns a pool's directory in which nearly all records are only in the WAL, the
// length of that, and the end of each log. A log that has failed keeps both files from being reused.
func crashWithFullWAL(b *testing.B) (crashed string, size, end int64) {
	count, limit := min(*replayMiB*2, 2000), int64(*replayMiB)<<20
	full := limit - limit/64
	live, crashed := b.TempDir(), b.TempDir()
	disk := failingLogFS{vfs.OS(), new(atomic.Bool)}
	p, err := log.OpenPool(live, log.PoolOptions{FS: disk, MaxWALBytes: limit})
	require.NoError(b, err)
	logs := make([]*log.Log, count)
	for i := range logs {
		logs[i], err = p.Open(fmt.Sprint("log-", i), log.Options{})
		require.NoError(b, err)
	}
	appendToAll := func() {
		var appends sync.WaitGroup
		for _, l := range logs {
			appends.Go(func() {
				_, err := l.Append(log.Record{Value: make([]byte, 1<<10)})
				assert.NoError(b, err)
			})
		}
		appends.Wait()
		end++
	}
	appendToAll()
	appendToAll()
	require.NoError(b, os.CopyFS(crashed, os.DirFS(live)))
	require.NoError(b, os.RemoveAll(filepath.Join(crashed, "pool.wal")))

	failing, err := p.Open("failing", log.Options{})
	require.NoError(b, err)
	fill(b, failing, 3)
	disk.failing.Store(true)
	for size < full {
		require.Less(b, end*int64(count)<<10, full, "a file was left before it was full")
		appendToAll()
		size = 0
		for _, name := range []string{"0.wal", "1.wal"} {
			info, err := os.Stat(filepath.Join(live, "pool.wal", name))
			require.NoError(b, err)
			size += info.Size()
		}
	}
	require.ErrorIs(b, p.Close(), log.ErrFailed)
	require.NoError(b, os.Rename(filepath.Join(live, "pool.wal"), filepath.Join(crashed, "pool.wal")))
	require.NoError(b, os.RemoveAll(live))
	return crashed, size, end
}

func BenchmarkReplayOfAFullWAL(b *testing.B) {
	for range b.N {
		b.StopTimer()
		crashed, size, end := crashWithFullWAL(b)
		b.StartTimer()
		p, err := log.OpenPool(crashed, log.PoolOptions{})
		b.StopTimer()
		require.NoError(b, err)
		b.ReportMetric(float64(size>>20), "MiB")
		l, err := p.Open("log-0", log.Options{})
		require.NoError(b, err)
		require.Len(b, readAll(b, l), int(end))
		require.NoError(b, p.Close())
	}
}

package log_test

import (
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	poolDir = "/data"
	walDir  = "/data/pool.wal"
	// smallestWAL holds two frames in each file.
	smallestWAL = 32 << 10
	walBlock    = 4096
)

func newPool(t *testing.T, opts log.PoolOptions) *log.Pool {
	t.Helper()
	return openPool(t, poolDir, opts)
}

func openIn(t *testing.T, p *log.Pool, name string) *log.Log {
	t.Helper()
	l, err := p.Open(name, log.Options{})
	require.NoError(t, err)
	return l
}

// attached returns a log with one record, whose next appends go through the WAL.
func attached(t *testing.T, p *log.Pool, name string) *log.Log {
	t.Helper()
	l := openIn(t, p, name)
	fill(t, l, 1)
	synctest.Wait()
	return l
}

func isWALFile(c vfs.Call) bool {
	return filepath.Ext(c.Name) == ".wal" && filepath.Dir(c.Name) == walDir
}

func isWALSync(c vfs.Call) bool { return c.Op == vfs.OpSync && isWALFile(c) }

// syncCounts is how many syncs a disk has had since [countSyncs].
type syncCounts struct{ wal, segments atomic.Int64 }

func countSyncs(disk *vfs.Mem) *syncCounts {
	counts := new(syncCounts)
	disk.Intercept(func(c vfs.Call) error {
		if isWALSync(c) {
			counts.wal.Add(1)
		} else if isSegmentSync(c) {
			counts.segments.Add(1)
		}
		return nil
	})
	return counts
}

// failCalls fails the calls that match, and counts them.
func failCalls(disk *vfs.Mem, err error, matches func(vfs.Call) bool) *atomic.Int64 {
	failed := new(atomic.Int64)
	disk.Intercept(func(c vfs.Call) error {
		if !matches(c) {
			return nil
		}
		failed.Add(1)
		return err
	})
	return failed
}

// walBytes returns the length of the WAL's two files together.
func walBytes(t *testing.T, disk vfs.FS) (total int64) {
	t.Helper()
	for _, name := range []string{"0.wal", "1.wal"} {
		info, err := disk.Stat(filepath.Join(walDir, name))
		require.NoError(t, err)
		total += info.Size()
	}
	return total
}

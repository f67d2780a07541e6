package log_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// openLargePool returns a pool that defers saves, and its log "orders".
func openLargePool(t *testing.T, disk *vfs.Mem) (*log.Pool, *log.Log) {
	t.Helper()
	p := newPool(t, log.PoolOptions{FS: disk})
	for i := range 256 {
		openIn(t, p, fmt.Sprint("idle-", i))
	}
	return p, openIn(t, p, "orders")
}

func hasSummary(t *testing.T, disk *vfs.Mem) bool {
	t.Helper()
	_, err := disk.Stat(segmentFile(0, ".summary"))
	return err == nil
}

func appendInEpoch(t *testing.T, l *log.Log, batch record.Batch, leaderEpoch int32) log.Appended {
	t.Helper()
	appended, err := l.AppendAsLeader(batch, leaderEpoch)
	require.NoError(t, err)
	synctest.Wait()
	return appended
}

func TestALargePoolClosesAShortLogWithOneSyncBesidesItsSegments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p, l := openLargePool(t, disk)
		producer := &record.Producer{ID: 7}
		appendInEpoch(t, l, batchOf(t, nil, 1), 3)
		appendInEpoch(t, l, batchOf(t, producer, 2), 3)
		syncs := failCalls(disk, nil, func(c vfs.Call) bool { return c.Op == vfs.OpSync || c.Op == vfs.OpSyncDir })
		require.NoError(t, p.Close())
		require.EqualValues(t, 2, syncs.Load())
		require.False(t, hasSummary(t, disk))

		_, l = openLargePool(t, disk.PowerLoss(nil))
		require.Zero(t, l.Recovery())
		require.EqualValues(t, 3, l.EndOffset())
		require.EqualValues(t, 3, l.EpochAt(0))
		require.True(t, appendInEpoch(t, l, batchOf(t, producer, 2), 4).Duplicate)
	})
}

func TestAnyFlippedBitIsCorruptionAfterADeferredSave(t *testing.T) {
	for _, opts := range []log.Options{{}, {SyncRecords: 1000}} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			p, l := openLargePool(t, disk)
			require.NoError(t, l.SetOptions(opts))
			for range 3 {
				appendInEpoch(t, l, batchOf(t, nil, 1), 2)
			}
			size := int(l.Size())
			require.NoError(t, p.Close())
			require.False(t, hasSummary(t, disk))
			after := disk.PowerLoss(nil)
			for position := range size {
				editFile(t, after, segmentFile(0, ".log"), flipBit(position))
				_, err := log.Open(dir, log.Options{FS: after, ReadOnly: true})
				require.ErrorIs(t, err, log.ErrCorrupt, "byte %d", position)
				editFile(t, after, segmentFile(0, ".log"), flipBit(position))
			}
		})
	}
}

func TestASaveIsNotDeferredIfItSavesMuchReadingOrIsTheOnlyEvidence(t *testing.T) {
	for name, write := range map[string]func(*testing.T, *log.Log){
		"long": func(t *testing.T, l *log.Log) {
			_, err := l.Append(log.Record{Value: make([]byte, 256<<10)})
			require.NoError(t, err)
		},
		"two epochs": func(t *testing.T, l *log.Log) {
			appendInEpoch(t, l, batchOf(t, nil, 1), 1)
			appendInEpoch(t, l, batchOf(t, nil, 1), 2)
		},
		"a gap": func(t *testing.T, l *log.Log) {
			require.NoError(t, l.AppendAsFollower(append(placed(t, 0, 1, 1), placed(t, 5, 1, 1)...)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				p, l := openLargePool(t, disk)
				write(t, l)
				require.NoError(t, p.Close())
				require.True(t, hasSummary(t, disk))
			})
		})
	}
}

func TestADeferredSaveIsMadeUpForAfterTheNextWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		for leaderEpoch := range int32(4) {
			p, l := openLargePool(t, disk)
			appendInEpoch(t, l, batchOf(t, nil, 1), leaderEpoch)
			require.NoError(t, p.Close())
			require.False(t, hasSummary(t, disk), "each stop is quick")
		}
		text := readFile(t, disk, filepath.Join(dir, "leader-epoch-checkpoint"))
		require.Equal(t, "0\n3\n0 0\n1 1\n2 2\n", string(text))
	})
}

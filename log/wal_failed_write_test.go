package log_test

import (
	"os"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestReplayBringsBackNothingOfAFailedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders")
		fill(t, l, 1)
		segment, err := disk.Open(segmentFile(0, ".log"), os.O_RDWR)
		require.NoError(t, err)
		var writtenBack bool
		disk.Intercept(func(c vfs.Call) error {
			if c.Op != vfs.OpTruncate {
				return nil
			}
			writtenBack = true
			return segment.Sync() // The kernel writes the failed batches out just before they are removed.
		})
		first := placed(t, 2, 0, 1)
		disk.SetCapacity(disk.Used() + int64(2*len(first)))
		err = l.AppendAsFollower(slices.Concat(first, placed(t, 3, 0, 1), placed(t, 4, 0, 1)))
		require.True(t, vfs.IsFull(err), "%v", err)
		require.True(t, writtenBack)

		disk.Intercept(nil)
		disk.SetCapacity(-1)
		require.NoError(t, l.AppendAsFollower(first))
		synctest.Wait()
		require.EqualValues(t, 3, l.SyncedOffset())
		require.EqualValues(t, 3, afterPowerLoss(t, disk).EndOffset())
	})
}

package log_test

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// reserved returns how much room a disk's files take beyond their lengths.
func reserved(t *testing.T, disk *vfs.Mem) int64 {
	t.Helper()
	n := disk.Used()
	for _, data := range image(t, disk) {
		n -= int64(len(data))
	}
	return n
}

const bulkValue = 32 << 10

func appendBulk(t *testing.T, l *log.Log, n int) {
	t.Helper()
	for range n {
		_, err := l.Append(log.Record{Value: make([]byte, bulkValue)})
		require.NoError(t, err)
	}
}

func TestAReservationIsGivenBack(t *testing.T) {
	for name, end := range map[string]func(*log.Log) error{
		"by a pause":      func(*log.Log) error { time.Sleep(2 * time.Second); return nil },
		"by a roll":       (*log.Log).Roll,
		"by closing":      (*log.Log).Close,
		"by a truncation": func(l *log.Log) error { return l.TruncateEnd(10) },
	} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			l := open(t, dir, log.Options{FS: disk, SyncRecords: log.SyncNever})
			appendBulk(t, l, 20)
			require.Positive(t, reserved(t, disk))
			require.LessOrEqual(t, reserved(t, disk), l.Size())
			require.NoError(t, end(l))
			synctest.Wait()
			require.Zero(t, reserved(t, disk), name)
			require.Equal(t, name == "by a pause", l.SyncedOffset() == 0, name)
		})
	}
}

func TestAReservationCostsAFullDiskNoAppendAndOutlivesNoRecovery(t *testing.T) {
	for draw := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			l := open(t, dir, log.Options{FS: disk, SyncRecords: log.SyncNever})
			disk.SetCapacity(int64(20+3*draw)*bulkValue + bulkValue/2)
			appendBulk(t, l, 18)
			require.NoError(t, l.Sync())
			if appendBulk(t, l, 2); draw == 0 {
				require.Zero(t, reserved(t, disk), "it did not fit")
				_, err := l.Append(log.Record{Value: make([]byte, bulkValue)})
				require.ErrorIs(t, err, syscall.ENOSPC)
			}

			disk = disk.PowerLoss(rand.New(rand.NewPCG(draw, 7)))
			l = open(t, dir, log.Options{FS: disk})
			require.GreaterOrEqual(t, len(readAll(t, l)), 18)
			fill(t, l, 1)
			require.Zero(t, reserved(t, disk))
		})
	}
}

func TestBusyLogsLeaveMostOfTheFreeSpaceToRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const free = 2 << 20
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk, MaxWALBytes: 64 << 10})
		var logs []*log.Log
		for i := range 20 {
			logs = append(logs, attached(t, p, fmt.Sprint("log-", i)))
		}
		disk.SetCapacity(disk.Used() + free)
		batch, err := record.AppendBatch(nil, record.BatchOptions{}, log.Record{Value: make([]byte, 2<<10)})
		require.NoError(t, err)
		for _, l := range logs {
			for range 20 {
				_, err := l.AppendAsLeader(batch, 0)
				require.NoError(t, err, "the records take under half of the room")
				synctest.Wait()
			}
		}
		busy := disk.Used()
		time.Sleep(20 * time.Second)
		synctest.Wait()
		require.Greater(t, busy, disk.Used(), "nothing was preallocated")
		require.LessOrEqual(t, busy-disk.Used(), int64(free/4))
	})
}

func TestRecoveryFreesTheBlocksOfAWriteBuffer(t *testing.T) {
	for _, synced := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			l := buffering(t, newPool(t, log.PoolOptions{FS: disk}))
			if synced {
				require.NoError(t, l.Sync())
				time.Sleep(2 * time.Second) // for the recovery point to pass the WAL's entries
			}
			disk = disk.Crash()
			require.Positive(t, reserved(t, disk))
			newPool(t, log.PoolOptions{FS: disk})
			require.Zero(t, reserved(t, disk))
		})
	}
}

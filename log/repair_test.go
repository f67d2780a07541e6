package log_test

import (
	"encoding/binary"
	"hash/crc32"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestRepairCreatesNoLog(t *testing.T) {
	disk := vfs.NewMem()
	_, err := log.Repair(dir, log.Options{FS: disk})
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = disk.Stat(dir)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestRepairTakesNoRecordsValueForABatch(t *testing.T) {
	for _, after := range []int{0, 4} {
		opts := log.Options{FS: vfs.NewMem()}
		l := open(t, dir, opts)
		_, err := l.Append(log.Record{Value: placed(t, 0, 0, 1+after)})
		require.NoError(t, err)
		fill(t, l, after)
		require.NoError(t, l.Close())
		editFile(t, opts.FS, segmentFile(0, ".log"), flipBit(30)) // in its time

		repaired, err := log.Repair(dir, opts)
		require.NoError(t, err)
		require.Equal(t, []log.Span{{From: 0, To: 1}}, repaired.Lost)
		l = open(t, dir, opts)
		require.NoError(t, l.DeleteBefore(1))
		requireFilled(t, l, 1, int64(1+after))
	}
}

func TestRepairTakesNoRecordsValueForABatchBeforePadding(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem()}
	l := open(t, dir, opts)
	_, err := l.Append(log.Record{Value: placed(t, 0, 0, 1)})
	require.NoError(t, err)
	require.NoError(t, l.Close())
	editFile(t, opts.FS, segmentFile(0, ".log"), func(data []byte) []byte {
		return append(flipBit(30)(data), make([]byte, 4<<10)...)
	})

	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Equal(t, []log.Span{{From: 0, To: 1}}, repaired.Lost)
	require.Empty(t, readAll(t, open(t, dir, opts)))
}

func TestRepairNoticesADamagedOffsetBeforePadding(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem()}
	l := open(t, dir, opts)
	fill(t, l, 3)
	require.NoError(t, l.Close())
	editFile(t, opts.FS, segmentFile(0, ".log"), func(data []byte) []byte {
		return append(flipBit(2*filledBatch+7)(data), make([]byte, 4<<10)...)
	})

	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Equal(t, []log.Span{{From: 2, To: 3}}, repaired.Lost)
	require.Equal(t, []int64{0, 1}, offsetsOf(readAll(t, open(t, dir, opts))))
}

func TestRepairGetsPastABadRecordUnderAGoodChecksum(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem()}
	l := open(t, dir, opts)
	bad := batchOf(t, nil, 1)
	bad[record.HeaderSize] += 2 // the record's length
	binary.BigEndian.PutUint32(bad[17:], crc32.Checksum(bad[21:], crc32.MakeTable(crc32.Castagnoli)))
	_, err := l.AppendAsLeader(bad, 0)
	require.NoError(t, err)
	fill(t, l, 2)
	require.NoError(t, l.Close())
	requireCorrupt(t, opts, segmentFile(0, ".log"), 0)

	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Equal(t, []log.Span{{From: 0, To: 1}}, repaired.Lost)
	require.Equal(t, []int64{1, 2}, offsetsOf(readAll(t, open(t, dir, opts))))
}

func repairOn(disk *vfs.Mem) error {
	_, err := log.Repair(dir, log.Options{FS: disk})
	return err
}

func TestABatchLostToAnInterruptedRepairIsNoDuplicate(t *testing.T) {
	base := vfs.NewMem()
	l := open(t, dir, log.Options{FS: base})
	requireSent(t, l, 0, 0, false)
	require.NoError(t, l.Close())
	editFile(t, base, segmentFile(0, ".log"), flipBit(70))
	require.NoError(t, base.SyncDir(dir))
	atEachSync(base, repairOn, func(disk *vfs.Mem, _ error) {
		eachOutcome(disk, 100, func(disk *vfs.Mem) {
			require.NoError(t, repairOn(disk))
			l = open(t, dir, log.Options{FS: disk})
			requireSent(t, l, 0, 2, false)
			require.NoError(t, l.Close())
		})
	})
}

// No filler can reach that far, so only the name of an empty segment keeps the end.
func TestARepairKeepsAnEndThatLiesFarPastTheLastBatch(t *testing.T) {
	const far = 1 << 32
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk})
	require.NoError(t, l.AppendAsFollower(append(placed(t, 0, 0, 1), placed(t, far, 0, 1)...)))
	require.NoError(t, l.Close())
	require.NoError(t, disk.Remove(segmentFile(far, ".log")))
	require.NoError(t, repairOn(disk))
	require.EqualValues(t, far+1, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}).EndOffset())
}

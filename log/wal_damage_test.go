package log_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

const firstWALFile = walDir + "/0.wal"

// threeFrames returns the disk of a pool whose log has four records, the last three in a frame each.
// The last of those frames is a second old.
func threeFrames(t *testing.T) *vfs.Mem {
	t.Helper()
	disk := vfs.NewMem()
	fill(t, attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders"), 3)
	time.Sleep(time.Second)
	synctest.Wait()
	return disk
}

// recoverOrders opens the pool and its log, and closes them again.
func recoverOrders(t *testing.T, disk *vfs.Mem, check func(*log.Log)) error {
	t.Helper()
	p := newPool(t, log.PoolOptions{FS: disk})
	defer p.Close()
	l, err := p.Open("orders", log.Options{})
	if err == nil {
		check(l)
	}
	return err
}

func TestAFlippedBitAnywhereInTheWALNeverShortensALog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := threeFrames(t)
		whole := func(l *log.Log) { requireFilled(t, l, 0, 4) }
		refused := 0
		for position := range len(readFile(t, disk, firstWALFile)) {
			if inBlock := position % walBlock; 200 < inBlock && inBlock < walBlock-100 { // padding
				continue
			}
			if testing.Short() && position > walBlock { // as under the race detector
				return
			}
			killed := disk.Crash()
			editFile(t, killed, firstWALFile, flipBit(position))
			require.NoError(t, recoverOrders(t, killed, whole), "byte %d, and the segment has everything", position)

			lost := disk.PowerLoss(nil)
			editFile(t, lost, firstWALFile, flipBit(position))
			if err := recoverOrders(t, lost, whole); err != nil {
				require.ErrorIs(t, err, log.ErrCorrupt, "byte %d", position)
				refused++
			}
		}
		require.Equal(t, 3*filledBatch, refused, "only a flip in a batch itself costs anything")
	})
}

func TestADamagedEntryIsAHoleThatAnotherReplicaCanFill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := threeFrames(t).PowerLoss(nil)
		editFile(t, disk, firstWALFile, flipBit(2*walBlock+100))
		l, err := newPool(t, log.PoolOptions{FS: disk}).Open("orders", log.Options{OnDamage: func() {}})
		require.NoError(t, err)
		require.EqualValues(t, 4, l.EndOffset())
		require.Len(t, l.Damage(), 1)
		require.Equal(t, log.Span{From: 2, To: 3}, l.Damage()[0].Offsets)
	})
}

func TestALogWithoutItsWholeWALSaysSoUntilItIsRepaired(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*testing.T, *vfs.Mem)
		says  string
		kept  int
	}{
		"copied alone": {func(t *testing.T, disk *vfs.Mem) {
			require.NoError(t, vfs.RemoveAll(disk, walDir))
		}, "0.wal is missing", 1},
		"one file is missing": {func(t *testing.T, disk *vfs.Mem) {
			require.NoError(t, disk.Remove(walDir+"/1.wal"))
		}, "1.wal is missing", 4},
		"beside another pool's": {func(t *testing.T, disk *vfs.Mem) {
			other := threeFrames(t)
			for _, name := range []string{firstWALFile, walDir + "/1.wal"} {
				require.NoError(t, vfs.ReplaceFile(disk, name, readFile(t, other, name)))
			}
		}, "belongs to another directory", 1},
		"the last frame with entries is wiped": {func(t *testing.T, disk *vfs.Mem) {
			editFile(t, disk, firstWALFile, func(data []byte) []byte {
				clear(data[3*walBlock : 4*walBlock])
				return data
			})
		}, "0.wal is damaged at byte 12288", 3},
		"a file is cut short": {func(t *testing.T, disk *vfs.Mem) {
			editFile(t, disk, firstWALFile, func(data []byte) []byte { return data[:3*walBlock] })
		}, "0.wal has been cut from 16384 bytes to 12288", 3},
		"the last frames cannot be read": {func(t *testing.T, disk *vfs.Mem) {
			require.NoError(t, disk.FailSector(firstWALFile, 3*walBlock))
			require.NoError(t, disk.FailSector(firstWALFile, 4*walBlock))
		}, "0.wal cannot be read at byte 12288", 3},
		"its checkpoint is missing": {func(t *testing.T, disk *vfs.Mem) {
			require.NoError(t, disk.Remove(dir+"/log-checkpoint"))
		}, "log-checkpoint is missing or damaged", 1},
		"its checkpoint is wiped": {func(t *testing.T, disk *vfs.Mem) {
			editFile(t, disk, dir+"/log-checkpoint", func(data []byte) []byte { return make([]byte, len(data)) })
		}, "log-checkpoint is missing or damaged", 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := threeFrames(t).PowerLoss(nil)
				c.spoil(t, disk)
				for _, readOnly := range []bool{true, false} {
					_, err := log.Open(dir, log.Options{FS: disk, ReadOnly: readOnly})
					require.ErrorIs(t, err, log.ErrCorrupt)
					require.ErrorContains(t, err, c.says)
					require.ErrorContains(t, err, fmt.Sprintf("from offset %d on", c.kept))
					require.NotContains(t, err.Error(), "is corrupt")
				}
				err := recoverOrders(t, disk, func(*log.Log) {})
				require.ErrorIs(t, err, log.ErrCorrupt)
				require.ErrorContains(t, err, "write-ahead log")
				if name != "copied alone" {
					_, err := disk.Stat(walDir + ".damaged/0.wal")
					require.NoError(t, err, "what may be the only copy of some records is gone")
				}

				repaired, err := log.Repair(dir, log.Options{FS: disk})
				require.NoError(t, err)
				require.True(t, repaired.LackedWAL)
				requireFilled(t, open(t, dir, log.Options{FS: disk}), 0, int64(c.kept))
			})
		})
	}
}

func TestARepairReplaysTheWALFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := threeFrames(t).PowerLoss(nil)
		repaired, err := log.Repair(dir, log.Options{FS: disk})
		require.NoError(t, err)
		require.Zero(t, repaired)
		requireFilled(t, open(t, dir, log.Options{FS: disk}), 0, 4)
	})
}

func TestAWALOfALaterFormatIsRefusedAndLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := threeFrames(t).PowerLoss(nil)
		editFile(t, disk, firstWALFile, func([]byte) []byte { return framed(3, []byte("new")) })
		before := image(t, disk)
		_, err := log.OpenPool(poolDir, log.PoolOptions{FS: disk})
		require.ErrorIs(t, err, log.ErrFormat)
		require.Equal(t, before, image(t, disk))
		_, err = disk.Stat(firstWALFile)
		require.NoError(t, err)
	})
}

func TestAReadOnlyLogSeesAllThatADeadPoolAcknowledgedOrRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := threeFrames(t)
		requireFilled(t, open(t, dir, log.Options{FS: disk.Crash(), ReadOnly: true}), 0, 4)

		lost := disk.PowerLoss(nil)
		_, err := log.Open(dir, log.Options{FS: lost, ReadOnly: true})
		require.ErrorIs(t, err, log.ErrNeedsRecovery)
		require.False(t, errors.Is(err, log.ErrCorrupt))
		require.NoError(t, open(t, dir, log.Options{FS: lost}).Close())
		requireFilled(t, open(t, dir, log.Options{FS: lost, ReadOnly: true}), 0, 4)
	})
}

func TestBesideALivePoolAReadOnlyLogAndItsBackupHaveExactlyWhatIsAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk})
		l := attached(t, p, "orders")
		follower := open(t, dir, log.Options{FS: disk, ReadOnly: true})
		fill(t, l, 2)
		requireFilled(t, follower, 0, 3)

		gate := make(chan struct{})
		disk.Intercept(func(c vfs.Call) error {
			if isWALSync(c) {
				<-gate
			}
			return nil
		})
		go fill(t, l, 1)
		synctest.Wait()
		require.EqualValues(t, 4, l.EndOffset())
		requireFilled(t, follower, 0, 3)
		_, err := open(t, dir, log.Options{FS: disk, ReadOnly: true}).Backup(t.Context(), backupDir)
		require.NoError(t, err)
		requireFilled(t, open(t, backupDir, log.Options{FS: disk}), 0, 3)

		close(gate)
		synctest.Wait()
		requireFilled(t, follower, 0, 4)
		time.Sleep(2 * time.Minute) // in which the log detaches
		requireFilled(t, open(t, dir, log.Options{FS: disk, ReadOnly: true}), 0, 4)
	})
}

func TestAReadOnlyLogLagsALargePoolByAtMostTwentyMilliseconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk})
		first := attached(t, p, "orders")
		var last *log.Log
		for i := range 520 {
			last = attached(t, p, valueAt(int64(i)))
		}
		follower := open(t, dir, log.Options{FS: disk, ReadOnly: true})
		gate := make(chan struct{})
		disk.Intercept(func(c vfs.Call) error {
			if isWALSync(c) {
				<-gate
			}
			return nil
		})
		for _, l := range []*log.Log{attached(t, p, "ahead"), first, last} { // The second frame has both.
			go fill(t, l, 1)
			synctest.Wait()
		}
		close(gate)
		synctest.Wait()
		requireFilled(t, follower, 0, 1)
		time.Sleep(20 * time.Millisecond)
		synctest.Wait()
		requireFilled(t, follower, 0, 2)
	})
}

package log_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestBesideALivePoolAReadOnlyLogRefusesSegmentsThatLackWhatWasAcknowledged(t *testing.T) {
	for name, spoil := range map[string]func(*testing.T, *vfs.Mem, *log.Log){
		"a flipped bit": func(t *testing.T, disk *vfs.Mem, _ *log.Log) {
			editFile(t, disk, segmentFile(0, ".log"), flipBit(3*filledBatch-1))
		},
		"a failed sync that could not be noted": func(t *testing.T, disk *vfs.Mem, l *log.Log) {
			failCalls(disk, syscall.EIO, func(c vfs.Call) bool {
				return isSegmentSync(c) || c.Op == vfs.OpWrite && filepath.Base(c.Name) == "log-checkpoint"
			})
			require.ErrorIs(t, l.Sync(), log.ErrFailed)
			disk.Intercept(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				l := attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders")
				fill(t, l, 3)
				spoil(t, disk, l)
				_, err := log.Open(dir, log.Options{FS: disk, ReadOnly: true})
				require.ErrorIs(t, err, log.ErrCorrupt)
				require.ErrorContains(t, err, "acknowledged up to 4")
				requireFilled(t, afterPowerLoss(t, disk), 0, 4)
			})
		})
	}
}

func TestAReadOnlyLogWaitsForWhatABusyWriterHasBuffered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders")
		var stop atomic.Bool
		var writer sync.WaitGroup
		defer writer.Wait()
		defer stop.Store(true)
		writer.Go(func() {
			for !stop.Load() {
				assert.NoError(t, l.AppendAsFollower(placed(t, l.EndOffset(), 0, 1)))
				time.Sleep(700 * time.Microsecond)
			}
		})
		time.Sleep(time.Second)
		synctest.Wait()
		acknowledged := l.SyncedOffset()
		require.Less(t, int64(len(readFile(t, disk, segmentFile(0, ".log")))), l.Size(), "nothing is buffered")

		require.GreaterOrEqual(t, open(t, dir, log.Options{FS: disk, ReadOnly: true}).EndOffset(), acknowledged)
	})
}

func TestAReadOnlyLogSeesAllOfALogThatItsPoolHasRecoveredAndNotOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk, MaxWALBytes: 4 * smallestWAL})
		fill(t, attached(t, p, "orders"), 3)
		busy := attached(t, p, "busy")
		for range 40 { // which empties the WAL of the other log's entries, and leaves its recovery point behind
			fill(t, busy, 1)
			synctest.Wait()
		}
		killed := disk.Crash()
		for _, after := range []*vfs.Mem{killed.Crash(), killed.PowerLoss(nil)} {
			p := newPool(t, log.PoolOptions{FS: after})
			follower := open(t, dir, log.Options{FS: after, ReadOnly: true})
			requireFilled(t, follower, 0, 4)

			l := openIn(t, p, "orders")
			gate := make(chan struct{})
			after.Intercept(func(c vfs.Call) error {
				if isSegmentSync(c) {
					<-gate
				}
				return nil
			})
			go fill(t, l, 1)
			synctest.Wait()
			seen := follower.EndOffset()
			close(gate)
			synctest.Wait()
			require.EqualValues(t, 4, seen, "before the sync")
		}
	})
}

func TestAReadOnlyLogMissesNothingOfALogThatDetachesWhileItLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk})
		l := attached(t, p, "orders")
		follower := open(t, dir, log.Options{FS: disk, ReadOnly: true})
		fill(t, l, 3)
		var detached atomic.Bool
		disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpOpen && c.Name == filepath.Join(walDir, "acknowledged") && !detached.Swap(true) {
				require.NoError(t, l.Close())
				fill(t, attached(t, p, "next"), 1) // which takes over its slot
			}
			return nil
		})
		require.EqualValues(t, 4, follower.EndOffset())
		require.True(t, detached.Load())
	})
}

func TestALinkIntoAPoolLeadsToItsWriter(t *testing.T) {
	data, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	fill(t, openIn(t, openPool(t, data, log.PoolOptions{}), "orders"), 3)
	require.NoError(t, os.Symlink(filepath.Join(data, "orders"), link))
	l, err := log.Open(link, log.Options{})
	if err == nil {
		require.NoError(t, l.Close())
	}
	require.ErrorIs(t, err, log.ErrLocked)

	segment, err := os.OpenFile(filepath.Join(link, filepath.Base(segmentFile(0, ".log"))), os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = segment.WriteAt(placed(t, 3, 0, 1), 3*filledBatch) // as an append that waits for its sync
	require.NoError(t, errors.Join(err, segment.Close()))
	requireFilled(t, open(t, link, log.Options{ReadOnly: true}), 0, 3)
}

func TestACopyOfALivePoolHasAllThatWasAcknowledgedBeforeItOrIsRefused(t *testing.T) {
	files := []string{segmentFile(0, ".log"), dir + "/log-checkpoint", firstWALFile, walDir + "/1.wal"}
	var opened, refused int
	for _, order := range permutations(files) {
		for _, between := range []int{0, 1, 5, 12} { // appends, of which a checkpoint follows every sixth
			synctest.Test(t, func(t *testing.T) {
				disk, copied := vfs.NewMem(), vfs.NewMem()
				l := attached(t, newPool(t, log.PoolOptions{FS: disk, MaxWALBytes: 2 * smallestWAL}), "orders")
				fill(t, l, 4)
				for _, name := range order {
					require.NoError(t, vfs.MkdirAll(copied, filepath.Dir(name)))
					require.NoError(t, vfs.ReplaceFile(copied, name, readFile(t, disk, name)))
					for range between {
						fill(t, l, 1)
						time.Sleep(300 * time.Millisecond)
						synctest.Wait()
					}
				}
				err := recoverOrders(t, copied, func(l *log.Log) {
					opened++
					requireFilled(t, l, 0, max(l.EndOffset(), 5))
				})
				if err != nil {
					refused++
					require.ErrorIs(t, err, log.ErrCorrupt, fmt.Sprint(order, between))
					require.Positive(t, between)
					_, err := log.Repair(dir, log.Options{FS: copied})
					require.NoError(t, err)
					recs := readAll(t, open(t, dir, log.Options{FS: copied}))
					require.Equal(t, []int64{0, 1, 2, 3, 4}, offsetsOf(recs[:5]))
				}
			})
		}
	}
	require.Positive(t, opened)
	require.Positive(t, refused)
}

func permutations(items []string) (all [][]string) {
	if len(items) == 0 {
		return [][]string{nil}
	}
	for i, last := range items {
		for _, rest := range permutations(slices.Concat(items[:i], items[i+1:])) {
			all = append(all, append(rest, last))
		}
	}
	return all
}

func TestALogThatHasLeftTheWALCanDoWithoutItsCheckpoint(t *testing.T) {
	for name, leave := range map[string]func(*testing.T, *vfs.Mem, *log.Log) *vfs.Mem{
		"closed": func(t *testing.T, disk *vfs.Mem, l *log.Log) *vfs.Mem {
			require.NoError(t, l.Close())
			return disk.Crash()
		},
		"recovered": func(t *testing.T, disk *vfs.Mem, _ *log.Log) *vfs.Mem {
			after := disk.PowerLoss(nil)
			require.NoError(t, open(t, dir, log.Options{FS: after}).Close())
			return after
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				l := attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders")
				fill(t, l, 3)
				after := leave(t, disk, l)
				_, err := after.Stat(dir + "/log-attached")
				require.ErrorIs(t, err, fs.ErrNotExist)
				require.NoError(t, after.Remove(dir+"/log-checkpoint"))
				requireFilled(t, open(t, dir, log.Options{FS: after}), 0, 4)
			})
		})
	}
}

package log_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

const page = 4096

// ofZeros returns a log whose batches' values are zeros, and together take five pages.
func ofZeros(t *testing.T, valueSize int) (*log.Log, *vfs.Mem) {
	disk := vfs.NewMem()
	l := open(t, dir, repairing(log.Options{FS: disk}))
	for l.Size() <= 4*page {
		_, err := l.Append(log.Record{Value: make([]byte, valueSize), Time: epoch})
		require.NoError(t, err)
	}
	return l, disk
}

func TestAnUnreadableSectorCostsOnlyItsBatchesUntilTheyAreReplaced(t *testing.T) {
	for _, valueSize := range []int{300, 9000} {
		for _, how := range []string{"open", "closed", "sealed", "no overwriting"} {
			for bad := int64(0); bad <= 4*page; bad += page {
				t.Run(fmt.Sprint(valueSize, " ", how, " ", bad), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { replaceUnreadable(t, valueSize, how, bad) })
				})
			}
		}
	}
}

func replaceUnreadable(t *testing.T, valueSize int, how string, bad int64) {
	sound, _ := ofZeros(t, valueSize)
	whole, name := copyOf(t, sound, wholeOf(sound)), segmentFile(0, ".log")
	l, disk := ofZeros(t, valueSize)
	if how == "sealed" || how == "no overwriting" {
		require.NoError(t, l.Roll())
	}
	time.Sleep(time.Minute)
	if how == "closed" {
		require.NoError(t, l.Close())
	}
	require.NoError(t, disk.FailSector(name, bad))
	if how == "closed" {
		l = open(t, dir, repairing(log.Options{FS: disk}))
	}

	var want []byte
	var position int64
	for b, err := range record.Split(whole) {
		require.NoError(t, err)
		end := position + int64(len(b))
		if end <= bad || position >= bad+page {
			want = append(want, b...)
		}
		position = end
	}
	got, unreadable := fetchAround(t, l, wholeOf(l), 1<<20)
	require.Len(t, unreadable, 1)
	require.True(t, bytes.Equal(want, got), "read %d bytes of %d", len(got), len(want))
	require.ErrorContains(t, l.Damage()[0], fmt.Sprintf("cannot read bytes %d to", bad))

	refused := false
	disk.Intercept(func(c vfs.Call) error {
		if how != "no overwriting" || c.Op != vfs.OpWrite || c.Name != name {
			return nil
		}
		refused = true
		return syscall.EIO
	})
	replaceAll(t, l, sound)
	require.Equal(t, how == "no overwriting", refused)
	scrubAll(t, l)
	require.Empty(t, l.Damage())
	require.Equal(t, whole, copyOf(t, l, wholeOf(l)))
	require.Equal(t, whole, readFile(t, disk, name)[:len(whole)])
}

func TestAFileThatCannotBeReadAnywhereIsAFailedDiskAndNoDamage(t *testing.T) {
	l, disk := ofZeros(t, 300)
	require.NoError(t, l.Roll())
	for at := int64(0); at <= 4*page; at += page {
		require.NoError(t, disk.FailSector(segmentFile(0, ".log"), at))
	}
	_, err := collect(l, 0)
	require.ErrorIs(t, err, syscall.EIO)
	require.Empty(t, l.Damage())
}

func TestAnUnreadableSectorIsNeverCutAsATornTail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, disk := ofZeros(t, 300)
		end, name := l.EndOffset(), segmentFile(0, ".log")
		disk = disk.Crash()
		require.NoError(t, disk.FailSector(name, 2*page))
		_, err := log.Open(dir, repairing(log.Options{FS: disk}))
		require.ErrorIs(t, err, log.ErrCorrupt)
		require.ErrorContains(t, err, "cannot read bytes 8192")

		_, err = log.Repair(dir, log.Options{FS: disk})
		require.NoError(t, err)
		offsets := offsetsOf(readAll(t, open(t, dir, log.Options{FS: disk})))
		require.Equal(t, end-1, offsets[len(offsets)-1])
		require.Len(t, offsets, int(end)-12)
	})
}

func TestAnUnreadableDerivedFileIsRebuilt(t *testing.T) {
	for _, kind := range []string{".summary", ".index", ".timeindex", ".snapshot", ".producers", "leader-epoch-checkpoint"} {
		t.Run(kind, func(t *testing.T) {
			disk := vfs.NewMem()
			opts := log.Options{FS: disk, IndexIntervalBytes: 1}
			l := open(t, dir, opts)
			for id := range int64(retryingProducers) {
				_, err := l.AppendAsLeader(batchOf(t, &record.Producer{ID: id}, 1), int32(id))
				require.NoError(t, err)
				if id == 0 || id == 2 {
					require.NoError(t, errors.Join(l.Roll(), l.Sync()))
				}
			}
			require.NoError(t, l.DeleteBefore(1))
			want := answersOf(t, l)
			require.NoError(t, l.Close())

			failed := 0
			for name, data := range image(t, disk) {
				if strings.HasSuffix(name, kind) && data != "" {
					require.NoError(t, disk.FailSector(name, 0))
					failed++
				}
			}
			require.Positive(t, failed)
			require.Equal(t, want, answersOf(t, open(t, dir, opts)))
		})
	}
}

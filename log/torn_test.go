package log_test

import (
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// killedAndFlipped returns a disk whose log was killed just after 50 appends, the first of
// which then got a flipped bit, and the bytes of its segment.
func killedAndFlipped(t *testing.T) (disk *vfs.Mem, segment []byte) {
	synctest.Test(t, func(t *testing.T) {
		before := vfs.NewMem()
		fill(t, open(t, dir, log.Options{FS: before}), 50)
		disk = before.Crash()
	})
	editFile(t, disk, segmentFile(0, ".log"), flipBit(filledBatch-2))
	return disk, readFile(t, disk, segmentFile(0, ".log"))
}

func TestWhatRecoveryCutsIsKeptAndReported(t *testing.T) {
	for name, full := range map[string]bool{"with room": false, "on a full disk": true} {
		t.Run(name, func(t *testing.T) {
			disk, segment := killedAndFlipped(t)
			if full {
				disk.SetCapacity(disk.Used())
			}
			var lines strings.Builder
			l := open(t, dir, log.Options{FS: disk, Logger: slog.New(slog.NewTextHandler(&lines, nil))})
			kept, size := segmentFile(0, ".1.torn"), int64(len(segment))
			require.Equal(t, log.Recovery{TornBytes: size, TornFile: segmentFile(0, ".log"), TornCopy: kept, TornCopyBytes: size}, l.Recovery())
			require.Zero(t, l.EndOffset())
			require.Equal(t, segment, readFile(t, disk.PowerLoss(nil), kept))
			require.Contains(t, lines.String(), kept)
		})
	}
}

func TestALogOpensOnADiskWithNoRoomForTheCopyEvenAfterTheCut(t *testing.T) {
	for _, room := range []int64{0, 100} {
		disk, segment := killedAndFlipped(t)
		disk.SetCapacity(disk.Used() - int64(len(segment)) + room)
		r := open(t, dir, log.Options{FS: disk}).Recovery()
		require.Equal(t, []int64{int64(len(segment)), room}, []int64{r.TornBytes, r.TornCopyBytes})
		require.Equal(t, room > 0, r.TornCopy != "")
		require.Len(t, filesWith(t, disk, ".torn"), int(min(room, 1)))
	}
}

func TestNoFailureOrPowerCutDuringRecoveryLosesWhatItCuts(t *testing.T) {
	damaged, segment := killedAndFlipped(t)
	for n, failed := 0, true; failed; n++ {
		for _, cutPower := range []bool{false, true} {
			disk := damaged.Crash()
			if cutPower {
				interrupt(disk, n, func() { disk.Crash() })
			} else {
				disk.FailAt(n)
			}
			if l, err := log.Open(dir, log.Options{FS: disk}); err == nil {
				_ = l.Close()
			}
			failed = disk.Calls() > n
			disk = disk.PowerLoss(nil)
			open(t, dir, log.Options{FS: disk})
			copies := filesWith(t, disk, ".torn")
			require.NotEmpty(t, copies, "call %d", n)
			require.Equal(t, segment, readFile(t, disk, copies[len(copies)-1]), "call %d", n)
		}
	}
}

func TestTheCopyHasTheLaterSegmentsThatWereCutToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := vfs.NewMem()
		open(t, dir, log.Options{FS: before})
		disk := before.Crash()
		later := placed(t, 3, 0, 1)
		require.NoError(t, vfs.ReplaceFile(disk, segmentFile(0, ".log"), []byte("torn")))
		require.NoError(t, vfs.ReplaceFile(disk, segmentFile(3, ".log"), later))
		r := open(t, dir, log.Options{FS: disk}).Recovery()
		require.Equal(t, "torn"+string(later), string(readFile(t, disk, r.TornCopy)))
	})
}

func TestCopiesOfTornTailsAreBounded(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem()}
	require.NoError(t, open(t, dir, opts).Close())
	tear := func(tail []byte) string {
		editFile(t, opts.FS, segmentFile(0, ".log"), func([]byte) []byte { return tail })
		l := open(t, dir, opts)
		require.NoError(t, l.Close())
		return l.Recovery().TornCopy
	}
	var all []string
	for range 12 {
		all = append(all, tear([]byte("torn")))
	}
	require.ElementsMatch(t, all[4:], filesWith(t, opts.FS, ".torn"))
	require.Empty(t, tear(make([]byte, 2<<20)), "zeros are not kept")

	large := segmentFile(0, ".13.torn")
	f, err := opts.FS.Open(large, os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	require.NoError(t, errors.Join(f.Truncate(64<<20), f.Close()))
	require.Equal(t, []string{tear([]byte("torn"))}, filesWith(t, opts.FS, ".torn"))
}

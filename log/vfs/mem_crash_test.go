package vfs_test

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// outcomes returns every different thing that look sees over many power losses.
func outcomes(disk *vfs.Mem, look func(*vfs.Mem) string) []string {
	seen := map[string]bool{}
	for seed := range uint64(400) {
		seen[look(disk.PowerLoss(rand.New(rand.NewPCG(seed, 0))))] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestSyncedFileVanishesUnlessItsDirectoryIsSynced(t *testing.T) {
	disk := vfs.NewMem()
	require.NoError(t, create(t, disk, "named", "a").Sync())
	require.NoError(t, disk.SyncDir("."))
	require.NoError(t, create(t, disk, "nameless", "b").Sync())
	after := disk.PowerLoss(nil)
	require.Equal(t, []string{"named"}, list(t, after, "."))
	require.Equal(t, "a", contents(t, after, "named"))
}

func TestSyncDirDoesNoWorkForTheChangesOfOtherDirectories(t *testing.T) {
	allocationsBeside := func(files int) float64 {
		disk := vfs.NewMem()
		require.NoError(t, errors.Join(disk.Mkdir("synced"), disk.Mkdir("other")))
		for i := range files {
			create(t, disk, "other/"+strconv.Itoa(i), "")
		}
		var err error
		allocations := testing.AllocsPerRun(10, func() { err = disk.SyncDir("synced") })
		require.NoError(t, err)
		return allocations
	}
	require.InDelta(t, allocationsBeside(1), allocationsBeside(1000), 0)
}

func TestUnsyncedSectorsSurviveInAnyCombination(t *testing.T) {
	disk := vfs.NewMem()
	sector := func(s string) string { return strings.Repeat(s, 512) }
	f := create(t, disk, "f", sector("s"))
	require.NoError(t, errors.Join(f.Sync(), disk.SyncDir(".")))
	write(t, f, 512, sector("a")+sector("b"))
	shorten := strings.NewReplacer(sector("s"), "s", sector("a"), "a", sector("b"), "b", sector("\x00"), "0")
	require.Equal(t, []string{"s", "s00", "s0b", "sa", "sa0", "sab"},
		outcomes(disk, func(d *vfs.Mem) string { return shorten.Replace(contents(t, d, "f")) }))
}

func TestUnsyncedTruncationCanBeLostUnderALaterWrite(t *testing.T) {
	disk := vfs.NewMem()
	f := create(t, disk, "f", "abc")
	require.NoError(t, errors.Join(f.Sync(), disk.SyncDir("."), f.Truncate(0)))
	write(t, f, 0, "X")
	require.Subset(t, outcomes(disk, func(d *vfs.Mem) string { return contents(t, d, "f") }), []string{"", "X", "Xbc", "abc"})
}

func TestRenamesAreAtomicButUnrelatedOnesAreUnordered(t *testing.T) {
	disk := vfs.NewMem()
	create(t, disk, "a", "")
	create(t, disk, "x", "")
	require.NoError(t, errors.Join(disk.SyncDir("."), disk.Rename("a", "b"), disk.Rename("b", "c"), disk.Remove("x")))
	require.Equal(t, []string{"a", "ax", "b", "bx", "c", "cx"},
		outcomes(disk, func(d *vfs.Mem) string { return strings.Join(list(t, d, "."), "") }))
}

func TestSyncingADirectoryCoversOnlyWhatItNeeds(t *testing.T) {
	disk := vfs.NewMem()
	require.NoError(t, errors.Join(vfs.MkdirAll(disk, "from"), vfs.MkdirAll(disk, "to")))
	create(t, disk, "from/moved", "")
	create(t, disk, "from/other", "")
	require.NoError(t, errors.Join(disk.Rename("from/moved", "to/moved"), disk.SyncDir("to")))
	after := disk.PowerLoss(nil)
	require.Empty(t, list(t, after, "from"))
	require.Equal(t, []string{"moved"}, list(t, after, "to"))
}

func TestCrashKeepsTheCacheAndFreesLocks(t *testing.T) {
	disk := vfs.NewMem()
	_, err := disk.Lock("lock")
	require.NoError(t, err)
	f := create(t, disk, "f", "cached")

	next := disk.Crash()
	require.ErrorIs(t, f.Sync(), vfs.ErrCrashed)
	require.ErrorIs(t, disk.Mkdir("d"), vfs.ErrCrashed)
	require.Equal(t, "cached", contents(t, next, "f"))
	_, err = next.Lock("lock")
	require.NoError(t, err)

	require.NoError(t, next.SyncDir("."))
	require.Empty(t, contents(t, next.PowerLoss(nil), "f"), "what was unsynced still is")
}

func TestOneSeedGivesOneOutcome(t *testing.T) {
	disk := vfs.NewMem()
	for _, name := range strings.Split("abcdefgh", "") {
		create(t, disk, name, strings.Repeat(name, 2000))
	}
	draw := func(seed uint64) map[string]string {
		after, files := disk.PowerLoss(rand.New(rand.NewPCG(seed, 0))), map[string]string{}
		for _, name := range list(t, after, ".") {
			files[name] = contents(t, after, name)
		}
		return files
	}
	for seed := range uint64(20) {
		first := draw(seed)
		require.Equal(t, first, draw(seed))
	}
}

func TestReplaceFileIsAllOrNothingWhicheverCallFails(t *testing.T) {
	for n := 0; ; n++ {
		disk := vfs.NewMem()
		require.NoError(t, vfs.ReplaceFile(disk, "f", []byte("old")))
		err := vfs.ReplaceFile(disk.FailAt(n), "f", []byte("newer"))
		require.Zero(t, disk.OpenFiles())
		seen := outcomes(disk, func(d *vfs.Mem) string { return contents(t, d, "f") })
		if err == nil {
			require.Equal(t, []string{"newer"}, seen)
			return
		}
		require.Subset(t, []string{"old", "newer"}, seen)
	}
}

func TestMkdirAllIsDurableAfterAnInterruptedAttempt(t *testing.T) {
	for n, done := 0, false; !done; n++ {
		disk := vfs.NewMem().FailAt(n)
		done = vfs.MkdirAll(disk, "a/b/c") == nil
		require.NoError(t, vfs.MkdirAll(disk.FailAt(-1), "a/b/c"))
		info, err := disk.PowerLoss(nil).Stat("a/b/c")
		require.NoError(t, err, "failing call %d", n)
		require.Equal(t, fs.ModeDir, info.Mode().Type())
	}
}

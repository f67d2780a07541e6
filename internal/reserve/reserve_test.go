package reserve

import (
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	testDisk  = 16 << 20
	testPiece = 256 << 10
)

func filled(t *testing.T) (*vfs.Mem, *Reserve) {
	t.Helper()
	disk := vfs.NewMem().SetCapacity(testDisk)
	r := New(disk, ".", nil)
	require.NoError(t, r.Refill(0))
	require.EqualValues(t, Pieces*testPiece, disk.Used())
	require.NoError(t, r.Exhausted())
	takeTheRest(t, disk)
	require.True(t, vfs.IsFull(r.Exhausted()))
	return disk, r
}

// takeTheRest plays another program.
func takeTheRest(t *testing.T, disk *vfs.Mem) {
	t.Helper()
	f, err := disk.Open("other", os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	require.ErrorIs(t, f.(vfs.Reserver).Reserve(0, testDisk), syscall.ENOSPC)
	require.NoError(t, f.Close())
}

func TestEachWriteGetsRoomThoughAnotherProgramTakesWhatIsLeft(t *testing.T) {
	disk, r := filled(t)
	write := func() error { return vfs.ReplaceFile(disk, "small", []byte("text")) }
	writes := 0
	for ; r.Do(write) == nil; writes++ {
		require.True(t, vfs.IsFull(r.Refill(0)))
		takeTheRest(t, disk)
	}
	require.Zero(t, r.Held())
	require.GreaterOrEqual(t, writes, 7*Pieces)

	require.NoError(t, disk.Remove("other"))
	require.NoError(t, r.Refill(0))
	require.EqualValues(t, Pieces*testPiece+len("text"), disk.Used())
}

func TestWritesThatFailTogetherShareOnePiece(t *testing.T) {
	disk, r := filled(t)
	var failed, done sync.WaitGroup
	failed.Add(Pieces)
	for i := range Pieces {
		together := sync.OnceFunc(func() { failed.Done(); failed.Wait() })
		done.Go(func() {
			if err := r.Do(func() error {
				defer together()
				return vfs.ReplaceFile(disk, string(rune('a'+i)), []byte("text"))
			}); err != nil {
				t.Error(err)
			}
		})
	}
	done.Wait()
	require.Equal(t, Pieces-1, r.Held())
}

func TestAWriteLeavesThePiecesThatAreNotItsOwnAndTheRestAreTakenBack(t *testing.T) {
	disk, r := filled(t)
	require.ErrorIs(t, r.DoAbove(10, func() error { return vfs.ReplaceFile(disk, "large", make([]byte, 7*testPiece)) }), syscall.ENOSPC)
	require.Equal(t, 10, r.Held())
	require.True(t, vfs.IsFull(r.Refill(0)))
	require.Equal(t, Pieces-1, r.Held())
}

func TestADiskHasRoomOnlyOnceTheWriteThatFailedWouldFit(t *testing.T) {
	disk, r := filled(t)
	r.Release(0)
	disk.SetCapacity(testDisk + 3*testPiece)
	require.True(t, vfs.IsFull(r.Refill(1<<20)))
	require.Equal(t, Pieces-1, r.Held(), "which tells the next start that the disk was full")
	require.NoError(t, r.Refill(100))
}

func TestAReserveThatWasRemovedIsMadeAgain(t *testing.T) {
	disk := vfs.NewMem().SetCapacity(testDisk)
	r := New(disk, ".", nil)
	require.NoError(t, r.Refill(0))
	require.NoError(t, vfs.RemoveAll(disk, Name))
	require.NoError(t, r.Refill(0))
	takeTheRest(t, disk)
	require.NoError(t, r.Do(func() error { return vfs.ReplaceFile(disk, "small", []byte("text")) }))
}

func TestAnotherProgramsFilesOfTheSameNamesAreLeftAlone(t *testing.T) {
	disk := vfs.NewMem()
	require.NoError(t, disk.Mkdir(Name))
	require.NoError(t, vfs.ReplaceFile(disk, Name+"/1", []byte("theirs")))
	require.ErrorIs(t, New(disk, ".", nil).Do(func() error { return syscall.ENOSPC }), syscall.ENOSPC)
	require.EqualValues(t, len("theirs"), disk.Used())
}

// quotaDisk is large, and refuses to hold more than its Mem does.
type quotaDisk struct{ *vfs.Mem }

func (quotaDisk) Space(string) (vfs.Space, error) {
	return vfs.Space{Total: 1 << 40, Free: 1 << 39}, nil
}

func (d quotaDisk) Open(name string, flag int) (vfs.File, error) {
	f, err := d.Mem.Open(name, flag)
	return quotaFile{f}, err
}

// quotaFile cannot preallocate.
type quotaFile struct{ vfs.File }

func (f quotaFile) WriteAt(p []byte, off int64) (int, error) {
	n, err := f.File.WriteAt(p, off)
	if err != nil {
		err = syscall.EDQUOT
	}
	return n, err
}

func TestAQuotaSmallerThanTheUsualReserveIsLeftMostlyToTheLogs(t *testing.T) {
	disk := quotaDisk{vfs.NewMem().SetCapacity(8 << 20)}
	for range 2 {
		r := New(disk, ".", nil)
		require.NoError(t, r.Refill(0))
		require.Equal(t, Pieces, r.Held())
		require.Positive(t, disk.Used())
		require.LessOrEqual(t, disk.Used(), int64(1<<20))
	}
}

func TestPiecesOnTheRealDiskAreAllocatedAgainInACopy(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, New(vfs.OS(), dir, nil).Refill(0))
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))
	r := New(vfs.OS(), copied, nil)
	require.NoError(t, r.Refill(0))
	require.Equal(t, Pieces, r.Held())
	if runtime.GOOS == "linux" {
		info, err := os.Stat(filepath.Join(copied, Name, "0"))
		require.NoError(t, err)
		require.Zero(t, info.Size())
	}
}

// Package reserve keeps some of a disk back, so that a broker whose disk is full can
// still make the small writes that it needs to start and to delete.
//
// The reserve is a directory of [Pieces] files. A write that must succeed goes through
// [Reserve.Do], which deletes a piece whenever the write finds no room, and tries again.
// Most of what the write leaves of the piece is taken back at once, so that little is lost
// to anyone else: the logs, until they have been stopped, and other programs.
// [Reserve.Refill] takes whole pieces back.
//
// Where the file system allows, a piece has blocks and a length of zero. It then costs no
// writing, and a copy of the directory does not carry it.
//
// The files are the only state. So a broker and its store, which share a directory and
// know nothing of each other, each have a Reserve of their own over the same pieces.
package reserve

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	// Name is the reserve's directory, in the data directory.
	Name = "reserve"
	// Pieces is how many files a whole reserve has.
	Pieces = 16

	// probeName is a file that exists only while Refill tests for room.
	probeName = "probe"
	// remainderName is a file that holds what is left of the last piece to be released.
	remainderName = "rest"
	// sizePrefix begins the name of an empty file, and the size of a piece ends it.
	sizePrefix = "size-"
)

// Size returns the bytes kept back on a disk of that size: a sixteenth, within bounds.
func Size(total int64) int64 {
	const least, most, unknown = 4 << 20, 32 << 20, 256 << 10
	if total == math.MaxInt64 {
		return unknown
	}
	return min(max(total/16, least), most, total/4)
}

// A Reserve is safe for concurrent use, except that calls of Refill must not overlap.
type Reserve struct {
	disk vfs.FS
	// parent is the data directory.
	parent, dir string
	onFull      func(error)

	// releaseMu is a lock. It is a channel so that testing/synctest sees the wait.
	releaseMu chan struct{}
	// releases counts the pieces released so far, and held those that are left.
	releases atomic.Int64
	held     atomic.Int32
	// recordedPieceSize is the size of a piece as the directory last gave it, or zero.
	recordedPieceSize atomic.Int64

	// allocated is set once the pieces that were found are known to have their blocks.
	// Those in a copy of the directory have none.
	allocated bool
	// quota estimates the limit of a quota that has been met, and is otherwise zero.
	quota atomic.Int64
}

// New returns the reserve of a data directory. It does no I/O. Unless onFull is nil, it
// hears of each write of Do's that found no room.
func New(disk vfs.FS, dataDir string, onFull func(error)) *Reserve {
	return &Reserve{disk: disk, parent: dataDir, dir: filepath.Join(dataDir, Name), onFull: onFull, releaseMu: make(chan struct{}, 1)}
}

// Held returns how many pieces there were when the reserve last looked.
func (r *Reserve) Held() int { return int(r.held.Load()) }

// Do calls write. While that fails for lack of room, it releases a piece and calls it again.
func (r *Reserve) Do(write func() error) error { return r.DoAbove(0, write) }

// DoAbove is [Reserve.Do] for a write that must leave that many pieces to others.
func (r *Reserve) DoAbove(keep int, write func() error) (err error) {
	released := false
	for range 2 * Pieces { // a bound, since Refill may be taking them back
		seen := r.releases.Load()
		err = write()
		if !vfs.IsFull(err) {
			break
		}
		if r.onFull != nil {
			r.onFull(err)
		}
		if !r.release(keep, seen) {
			break
		}
		released = true
	}
	if released && err == nil {
		r.reclaimRemainder()
	}
	return err
}

// reclaimRemainder takes back what a write left free of a released piece, except for an eighth of a
// piece for the next few writes.
func (r *Reserve) reclaimRemainder() {
	r.releaseMu <- struct{}{}
	defer func() { <-r.releaseMu }()
	space := r.Space()
	size := r.pieceSize(space)
	if rest := space.Free - size/8; rest > 0 && rest < size {
		_ = r.allocate(remainderName, rest) // whatever it got is of use
	}
}

// Release gives up one piece, or the rest of one, unless that would leave fewer than keep.
func (r *Reserve) Release(keep int) { r.release(keep, r.releases.Load()) }

// release frees a piece or the remainder of one, and reports whether it is worth writing again.
// seen is the count of releases from before the write. If another has happened since, it frees
// nothing more, so that writes which fail together share one piece.
func (r *Reserve) release(keep int, seen int64) bool {
	r.releaseMu <- struct{}{}
	defer func() { <-r.releaseMu }()
	if r.releases.Load() != seen {
		return true
	}
	pieces, _ := r.listPieces()                                // with no directory there are none
	if len(pieces) < keep || r.recordedPieceSize.Load() == 0 { // without the size, the files may be anyone's
		return false
	}
	if r.disk.Remove(filepath.Join(r.dir, remainderName)) != nil {
		if len(pieces) == keep {
			return false
		}
		err := r.disk.Remove(filepath.Join(r.dir, pieces[len(pieces)-1]))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false
		}
		r.held.Add(-1)
	}
	// A journalling file system hands the blocks out again only once the removal is durable.
	_ = r.disk.SyncDir(r.dir)
	r.releases.Add(1)
	return true
}

// listPieces returns the names of the pieces, and refreshes held and recordedPieceSize.
func (r *Reserve) listPieces() ([]string, error) {
	names, err := r.disk.List(r.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var recorded int64
	for _, name := range names {
		if digits, ok := strings.CutPrefix(name, sizePrefix); ok {
			recorded, _ = strconv.ParseInt(digits, 10, 64)
		}
	}
	r.recordedPieceSize.Store(recorded)
	names = slices.DeleteFunc(names, func(name string) bool {
		i, err := strconv.Atoi(name)
		return err != nil || i < 0 || i >= Pieces || name != strconv.Itoa(i)
	})
	r.held.Store(int32(len(names)))
	return names, err
}

// Space returns the disk's size and free bytes. A disk that does not report them counts as
// unlimited.
func (r *Reserve) Space() vfs.Space {
	space := vfs.Space{Total: math.MaxInt64, Free: math.MaxInt64}
	if reporter, ok := r.disk.(vfs.SpaceReporter); ok {
		if reported, err := reporter.Space(r.parent); err == nil {
			space = reported
		}
	}
	if quota := r.quota.Load(); quota > 0 {
		space.Total = min(space.Total, quota)
	}
	return space
}

// pieceSize returns the size of one piece. It keeps the recorded size when the disk shrinks, which
// is how tests fill one: replacing released pieces with smaller ones would make the disk seem to
// have room.
func (r *Reserve) pieceSize(space vfs.Space) int64 {
	size := Size(space.Total) / Pieces
	if recorded := r.recordedPieceSize.Load(); recorded > size && recorded <= space.Total/int64(max(r.Held(), 1)) {
		return recorded
	}
	return size
}

// recordSize renames the file that says how large the pieces are.
func (r *Reserve) recordSize(size int64) error {
	old := r.recordedPieceSize.Load()
	if old == size {
		return nil
	}
	path := func(size int64) string { return filepath.Join(r.dir, fmt.Sprint(sizePrefix, size)) }
	_ = r.disk.Remove(path(old)) // there may be none
	f, err := r.disk.Open(path(size), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	r.recordedPieceSize.Store(size)
	return f.Close()
}

// Exhausted returns an error that satisfies [vfs.IsFull] if the disk says that it has next
// to nothing left. It touches no file.
func (r *Reserve) Exhausted() error {
	if space := r.Space(); space.Free <= r.pieceSize(space)/8 {
		return r.noRoom(space)
	}
	return nil
}

// Low reports whether the disk has so little left that a piece may just have been released.
func (r *Reserve) Low() bool {
	space := r.Space()
	return space.Free < 2*r.pieceSize(space)
}

func (r *Reserve) noRoom(space vfs.Space) error {
	return fmt.Errorf("%s has %d bytes free: %w", r.parent, space.Free, syscall.ENOSPC)
}

// Refill takes back the missing pieces that fit, and leaves a piece's worth of the disk free.
// It returns nil once the reserve is whole. If a piece was missing or spare is positive,
// that also takes room for two more pieces and spare bytes, so that a disk which is nearly
// full does not pass for one with room. Otherwise the error satisfies [vfs.IsFull], unless
// the disk failed.
func (r *Reserve) Refill(spare int64) error {
	err := r.refill(spare)
	if !errors.Is(err, syscall.EDQUOT) || r.quota.Load() > 0 {
		return err
	}
	// A quota was hit. The disk's size says nothing of it, and a reserve sized for the disk might
	// exceed it alone. So take what the directory holds, which is known to fit, as the quota, and
	// rebuild the reserve if that makes its pieces much smaller.
	large := r.pieceSize(r.Space())
	r.quota.Store(max(treeSize(r.disk, r.parent), 4<<20))
	if Size(r.Space().Total)/Pieces > large/2 {
		return err
	}
	if err := vfs.RemoveAll(r.disk, r.dir); err != nil {
		return err
	}
	return r.refill(spare)
}

func (r *Reserve) refill(spare int64) error {
	found, err := r.listPieces()
	if errors.Is(err, fs.ErrNotExist) {
		err = r.disk.Mkdir(r.dir)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	size := r.pieceSize(r.Space())
	if err := r.recordSize(size); err != nil {
		return err
	}
	if !r.allocated {
		_ = r.disk.Remove(filepath.Join(r.dir, probeName)) // a crash may have left one
		for _, name := range found {
			if err := r.allocate(name, size); err != nil {
				return err
			}
		}
		r.allocated = true
	}
	if len(found) == Pieces && spare == 0 {
		return nil
	}

	last, err := r.allocateMissing(found, size)
	if err == nil {
		_ = r.disk.Remove(filepath.Join(r.dir, remainderName)) // there may be none
		err = r.probe(min(2*size+spare, r.Space().Total/4))
	}
	if err != nil && last != "" && r.disk.Remove(filepath.Join(r.dir, last)) == nil {
		r.held.Add(-1)
	}
	return err
}

// allocateMissing creates the pieces that are not among found. It returns the name of the last that
// it created, if any.
func (r *Reserve) allocateMissing(found []string, size int64) (last string, err error) {
	for i := range Pieces {
		name := strconv.Itoa(i)
		if slices.Contains(found, name) {
			continue
		}
		if space := r.Space(); space.Free < 2*size {
			return "", r.noRoom(space)
		}
		if err := r.allocate(name, size); err != nil {
			_ = r.disk.Remove(filepath.Join(r.dir, name)) // it may not have been created
			return last, err
		}
		last = name
		r.held.Add(1)
	}
	return last, nil
}

// probe tests for room by allocating it for a moment, since only that reveals a quota.
func (r *Reserve) probe(size int64) error {
	if space := r.Space(); space.Free < size {
		return r.noRoom(space)
	}
	name := filepath.Join(r.dir, probeName)
	defer func() { _ = r.disk.Remove(name) }() // it may not have been created
	if err := r.allocate(probeName, size); err != nil {
		return err
	}
	f, err := r.disk.Open(name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = f.WriteAt([]byte{1}, 0)
	return errors.Join(err, f.Close())
}

// allocate sees that a file has room for size bytes. It never makes one smaller.
func (r *Reserve) allocate(name string, size int64) error {
	f, err := r.disk.Open(filepath.Join(r.dir, name), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	err = preallocate(f, max(size, 1))
	if errors.Is(err, errors.ErrUnsupported) {
		err = fillRandom(f, size)
	}
	return errors.Join(err, f.Close())
}

// treeSize returns the length of all files under a directory, leaving out the reserve and
// any that cannot be read.
func treeSize(disk vfs.FS, dir string) (size int64) {
	names, _ := disk.List(dir)
	for _, name := range names {
		path := filepath.Join(dir, name)
		switch info, err := disk.Stat(path); {
		case err != nil || name == Name:
		case info.IsDir():
			size += treeSize(disk, path)
		default:
			size += info.Size()
		}
	}
	return size
}

package keyindex

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"syscall"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// A run's file is a row of blocks. Each has nine entries and a checksum, and the last is filled up
// with zeros. So a search can verify just what it reads.
const (
	blockEntries = 9
	blockSumAt   = blockEntries * entrySize
	blockSize    = blockSumAt + 4

	// bufferSize is how much of a run is read or written at once, when it is gone through in order.
	bufferSize = 256 * blockSize
)

// syncedEntries is the size from which an index's files are synced. A smaller one is as quick to
// build again after a power failure.
const syncedEntries = 4 * MaxMemtableEntries

// Run describes a file of entries. Its fields, in this order, are part of the manifest's format.
type Run struct {
	// The span may be narrowed. Entries that lie outside it are then ignored.
	Extent
	// ID names the file. There is none if the run has no entries.
	ID uint64
}

// Name returns the name of the run's file.
func (r Run) Name() string { return fmt.Sprintf("%s.%016x", ManifestName, r.ID) }

func (r Run) fileSize() int64 { return (r.Entries + blockEntries - 1) / blockEntries * blockSize }

// blockSum depends on the run and the block's number, so that a block is valid in no other place.
func (r Run) blockSum(number int64, block []byte) uint32 {
	return segment.ExtendChecksum(uint32(r.ID)+uint32(number), block[:blockSumAt])
}

func (r Run) verifyBlock(number int64, block []byte) error {
	if be.Uint32(block[blockSumAt:]) != r.blockSum(number, block) {
		return &DamageError{r, fmt.Errorf("block %d has the wrong checksum", number)}
	}
	return nil
}

// DamageError means that a run's file is lost, damaged or unreadable.
type DamageError struct {
	Run   Run
	cause error
}

// Error names the file and the cause.
func (e *DamageError) Error() string { return fmt.Sprintf("%s: %v", e.Run.Name(), e.cause) }

var errShortFile = errors.New("the file is cut short")

// classify returns a [DamageError] if an error shows that the run is of no more use.
func (r Run) classify(err error) error {
	for _, damage := range []error{fs.ErrNotExist, syscall.EIO, zerocopy.ErrFault, errShortFile} {
		if errors.Is(err, damage) {
			return &DamageError{r, err}
		}
	}
	return err
}

// runWriter writes entries that are in order.
type runWriter struct {
	run  Run
	dir  segment.Dir
	file vfs.File
	// pending holds the bytes that follow the first written.
	pending []byte
	written int64
}

// writeRun makes a run of the entries that fill adds. After an error, no file is left.
func writeRun(dir segment.Dir, extent Extent, fill func(*runWriter) error) (Run, error) {
	extent.Entries = 0
	w := &runWriter{run: Run{Extent: extent, ID: rand.Uint64()}, dir: dir}
	err := fill(w)
	if err == nil {
		err = w.finish()
	}
	if w.file != nil {
		err = errors.Join(err, w.file.Close())
	}
	if err != nil {
		_ = dir.RemoveFile(dir.Join(w.run.Name())) // If it stays, RemoveOthers will have it.
		return Run{}, err
	}
	return w.run, nil
}

func (w *runWriter) add(e Entry) error {
	w.pending = e.appendTo(w.pending)
	w.run.Entries++
	if w.run.Entries%blockEntries != 0 {
		return nil
	}
	w.endBlock()
	if len(w.pending) < bufferSize {
		return nil
	}
	return w.flush()
}

func (w *runWriter) endBlock() {
	number := (w.run.Entries - 1) / blockEntries
	w.pending = be.AppendUint32(w.pending, w.run.blockSum(number, w.pending[len(w.pending)-blockSumAt:]))
}

func (w *runWriter) flush() (err error) {
	if len(w.pending) == 0 {
		return nil
	}
	if w.file == nil {
		file, err := w.dir.FS.Open(w.dir.Join(w.run.Name()), os.O_RDWR|os.O_CREATE|os.O_EXCL)
		if err != nil {
			return err
		}
		w.file = file
	}
	_, err = w.file.WriteAt(w.pending, w.written)
	w.written += int64(len(w.pending))
	w.pending = w.pending[:0]
	return err
}

func (w *runWriter) finish() error {
	if used := w.run.Entries % blockEntries; used > 0 {
		w.pending = append(w.pending, make([]byte, (blockEntries-used)*entrySize)...)
		w.endBlock()
	}
	if err := w.flush(); err != nil || w.run.Entries < syncedEntries {
		return err
	}
	return w.file.Sync()
}

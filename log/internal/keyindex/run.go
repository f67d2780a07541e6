package keyindex

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// After its directory, a run's file is a row of blocks. Each has nine entries and a checksum, and the
// last is filled up with zeros. So a search can verify just what it reads.
const (
	blockEntries = 9
	blockSumAt   = blockEntries * entrySize
	blockSize    = blockSumAt + 4

	// bufferSize is how much of a run is read or written at once, when it is gone through in order.
	bufferSize = 256 * blockSize
)

// Run describes a file of entries. Its fields, in this order, are part of the manifest's format.
type Run struct {
	// The span may be narrowed. Entries that lie outside it are then ignored.
	Extent
	// ID names the file. A run with no entries need have none.
	ID uint64
	// Buckets is the size of its directory.
	Buckets int64
}

// Name returns the name of the run's file.
func (r Run) Name() string { return fmt.Sprintf("%s.%016x", ManifestName, r.ID) }

func (r Run) blockPosition(number int64) int64 { return r.Buckets*bucketSize + number*blockSize }

// blockBytes returns the length of all the blocks.
func (r Run) blockBytes() int64 { return (r.Entries + blockEntries - 1) / blockEntries * blockSize }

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

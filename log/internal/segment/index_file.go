package segment

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/filecache"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// IndexFile is one index of a sealed segment. It is mapped into memory, or copied if the disk is
// not the operating system's.
type IndexFile struct {
	mapping *zerocopy.Mapping
	copied  []byte
	// sum is the checksum that it must have. checkedAt is when that was last verified, in Unix
	// nanoseconds.
	sum       uint32
	checkedAt *atomic.Int64
}

// IndexFiles is the index files of a sealed segment. Each is opened when it is first searched.
type IndexFiles struct {
	Offsets, Times, Aborted filecache.Entry[IndexFile]
}

// OpenIndexFile opens an index for searching. It gives [ErrBadIndex] if the file is missing or
// lacks that checksum.
func (d Dir) OpenIndexFile(name string, sum uint32) (IndexFile, error) {
	x, err := d.mapOrCopy(name)
	if errors.Is(err, fs.ErrNotExist) {
		return x, ErrBadIndex
	} else if err != nil {
		return x, err
	}
	x.sum = sum
	x.checkedAt = new(atomic.Int64)
	if err := x.Verify(0); err != nil {
		return x, errors.Join(err, x.Close())
	}
	return x, nil
}

func (d Dir) mapOrCopy(name string) (x IndexFile, err error) {
	f, err := d.FS.Open(name, os.O_RDONLY)
	if err != nil {
		return x, err
	}
	defer f.Close()
	if file := vfs.OSFile(f); file != nil {
		x.mapping, err = zerocopy.Map(file)
	} else {
		x.copied, err = vfs.ReadFile(d.FS, name)
	}
	return x, err
}

// Verify checks the checksum again, unless it has been checked within a period. A mapping shows
// whatever becomes of its file, so checking once is not enough.
func (x IndexFile) Verify(period time.Duration) error {
	now := time.Now().UnixNano()
	if age := now - x.checkedAt.Load(); 0 <= age && age < int64(period) {
		return nil
	}
	var matches bool
	if err := x.View(func(data []byte) { matches = Checksum(data) == x.sum }); err != nil || !matches {
		x.checkedAt.Store(0)
		return ErrBadIndex
	}
	x.checkedAt.Store(now)
	return nil
}

// View calls read with the index's bytes, which are valid only during the call.
func (x IndexFile) View(read func([]byte)) error {
	if x.mapping != nil {
		return x.mapping.View(read)
	}
	read(x.copied)
	return nil
}

// Close frees the mapping, if there is one.
func (x IndexFile) Close() error {
	if x.mapping != nil {
		return x.mapping.Close()
	}
	return nil
}

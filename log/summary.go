package log

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// summary describes a segment, or the start of one that has grown since. It is
// written only after those bytes are synced. It lets a log open without reading the
// segment, and vouches for Kafka's index files, which have no checksums.
type summary struct {
	Extent extent
	// Successor is the base of the next segment, or -1 if there was none.
	Successor int64
	Sums      indexSums
}

func (s summary) plausible() bool { return s.Extent.Size >= 0 && s.Successor >= -1 }

type indexSums struct{ Offsets, Times uint32 }

var errBadIndex = errors.New("the index is missing or does not match its checksum")

// readSummary reports false if there is none or it is damaged.
func (d directory) readSummary(base int64) (summary, bool, error) {
	data, err := d.readDerived(d.file(base, extSummary))
	if err != nil {
		return summary{}, false, err
	}
	s, ok, err := unframe[summary](data)
	return s, ok && s.Extent.Next >= base && s.Extent.Next-base <= maxRelative+1, err
}

// describes reports whether a summary is that of an outline.
func (s summary) describes(o outline) bool {
	return s.Extent == o.extent && s.Sums == o.finished().sums()
}

func (x index) sums() indexSums { return indexSums{checksum(x.offsets), checksum(x.times)} }

// saveIndex writes a synced segment's indexes and summary.
func (d directory) saveIndex(o outline, successor int64) (indexSums, error) {
	x := o.finished()
	sums := x.sums()
	if err := d.writeDisposable(o.base, extIndex, x.offsets); err != nil {
		return sums, err
	}
	if err := d.writeDisposable(o.base, extTimeIndex, x.times); err != nil {
		return sums, err
	}
	return sums, d.writeDisposable(o.base, extSummary, frame(summary{o.extent, successor, sums}))
}

// readIndex reads a segment's indexes into memory, so that they can grow.
func (d directory) readIndex(base int64, sums indexSums) (x index, err error) {
	if x.offsets, err = d.readDerived(d.file(base, extIndex)); err != nil {
		return index{}, err
	}
	if x.times, err = d.readDerived(d.file(base, extTimeIndex)); err != nil {
		return index{}, err
	}
	if sums != x.sums() {
		return index{}, errBadIndex
	}
	return x, nil
}

// indexFile is one index of a sealed segment: mapped, or on a disk that is not the
// operating system's, copied.
type indexFile struct {
	mapping *zerocopy.Mapping
	copied  []byte
	// sum is what it had as its checksum at checkedAt, which is in Unix nanoseconds.
	sum       uint32
	checkedAt *atomic.Int64
}

func (d directory) openIndexFile(name string, sum uint32) (indexFile, error) {
	x, err := d.mapOrCopy(name)
	if errors.Is(err, fs.ErrNotExist) {
		return x, errBadIndex
	} else if err != nil {
		return x, err
	}
	x.sum, x.checkedAt = sum, new(atomic.Int64)
	if err := x.check(0); err != nil {
		return x, errors.Join(err, x.Close())
	}
	return x, nil
}

func (d directory) mapOrCopy(name string) (x indexFile, err error) {
	f, err := d.fs.Open(name, os.O_RDONLY)
	if err != nil {
		return x, err
	}
	defer f.Close()
	if file := vfs.OSFile(f); file != nil {
		x.mapping, err = zerocopy.Map(file)
	} else {
		x.copied, err = vfs.ReadFile(d.fs, name)
	}
	return x, err
}

func (x indexFile) view(read func([]byte)) error {
	if x.mapping != nil {
		return x.mapping.View(read)
	}
	read(x.copied)
	return nil
}

func (x indexFile) Close() error {
	if x.mapping != nil {
		return x.mapping.Close()
	}
	return nil
}

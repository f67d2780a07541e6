package log

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// A segment's files are named by its base offset, in 20 digits, and one of these.
const (
	extLog       = ".log"
	extIndex     = ".index"
	extTimeIndex = ".timeindex"
	extSummary   = ".summary"
	extTxnIndex  = ".txnindex" // only Kafka writes these
	// A snapshot is named by the offset that it was taken at.
	extSnapshot = ".snapshot"
	// extProducers is a snapshot of the deleted batches alone, named by the first segment.
	extProducers = ".producers"

	// Compaction's output is .cleaned while it is written, and .swap from the moment
	// that it counts in place of the segments that it covers.
	extCleaned = ".log.cleaned"
	extSwap    = ".log.swap"
	// extTail holds the surviving part of a batch that a truncation divides.
	extTail = ".log.tail"
)

const (
	epochsName     = "leader-epoch-checkpoint"
	checkpointName = "log-checkpoint"
	offsetDigits   = 20
)

// directory is where one log's files are.
type directory struct {
	fs   vfs.FS
	path string
}

func (d directory) join(name string) string { return filepath.Join(d.path, name) }

func (d directory) file(offset int64, ext string) string {
	return d.join(fmt.Sprintf("%0*d%s", offsetDigits, offset, ext))
}

func (d directory) sync() error { return d.fs.SyncDir(d.path) }

// listing holds the offsets in a directory's file names, in order, by extension.
type listing map[string][]int64

func (l listing) has(offset int64, ext string) bool {
	_, found := slices.BinarySearch(l[ext], offset)
	return found
}

func (d directory) list() (listing, error) {
	names, err := d.fs.List(d.path)
	return sortNames(names), err
}

func sortNames(names []string) listing {
	files := listing{}
	for _, name := range names {
		digits, _, _ := strings.Cut(name, ".")
		if offset, err := strconv.ParseUint(digits, 10, 63); err == nil && len(digits) == offsetDigits {
			ext := name[offsetDigits:]
			files[ext] = append(files[ext], int64(offset))
		}
	}
	return files
}

// remove deletes those of an offset's files that exist.
func (d directory) remove(offset int64, exts ...string) error {
	for _, ext := range exts {
		if err := d.removeFile(d.file(offset, ext)); err != nil {
			return err
		}
	}
	return nil
}

// removeIndexes deletes all that is derived from a segment. That must be durable
// before the segment changes in any way but growing.
func (d directory) removeIndexes(base int64) error {
	return d.remove(base, extSummary, extIndex, extTimeIndex, extTxnIndex)
}

func (d directory) removeSegment(base int64) error {
	if err := d.removeIndexes(base); err != nil {
		return err
	}
	return d.remove(base, extLog)
}

// create makes an empty file, and syncs nothing.
func (d directory) create(name string) error {
	f, err := d.fs.Open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	return f.Close()
}

// writeDisposable writes a file whose checksum will show it up if a crash spoils
// it. It makes a new file, because another process may have the old one mapped.
func (d directory) writeDisposable(offset int64, ext string, data []byte) error {
	if err := d.remove(offset, ext); err != nil {
		return err
	}
	f, err := d.fs.Open(d.file(offset, ext), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		_, err = f.WriteAt(data, 0)
	}
	return errors.Join(err, f.Close())
}

// overwrite writes data over the start of a file, which takes no room if the file is as
// long already. It does not sync the file's name.
func (d directory) overwrite(name string, data []byte, sync bool) error {
	f, err := d.fs.Open(name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// shorten durably cuts a file to a size.
func (d directory) shorten(name string, size int64) error {
	f, err := d.fs.Open(name, os.O_RDWR)
	if err != nil {
		return err
	}
	if err = f.Truncate(size); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// readOptional returns nil for a file that does not exist.
func (d directory) readOptional(name string) ([]byte, error) {
	data, err := vfs.ReadFile(d.fs, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

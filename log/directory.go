package log

import (
	"errors"
	"os"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// These files belong to the log as a whole. Package segment names those that belong to an offset.
const (
	epochsName     = "leader-epoch-checkpoint"
	checkpointName = "log-checkpoint"
)

// directory is where one log's files are. It adds the files that belong to the log as a whole,
// such as the checkpoint and the bookmarks, to those of the segments.
type directory struct{ segment.Dir }

func newDirectory(disk vfs.FS, path string) directory {
	return directory{segment.Dir{FS: disk, Path: path}}
}

// scanFile opens a file of batches about which nothing is known.
func (d directory) scanFile(base int64, ext string) (segment.Scanner, vfs.File, error) {
	name := d.File(base, ext)
	f, err := d.FS.Open(name, os.O_RDONLY)
	if err != nil {
		return segment.Scanner{}, nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return segment.Scanner{}, nil, errors.Join(err, f.Close())
	}
	return segment.Scanner{File: segment.FillBadPages(f), Name: name, NewError: scanError, Window: segment.ScanWindow, Size: info.Size(), Next: base, Limit: segment.NoBound, AtFirstBatch: true}, f, nil
}

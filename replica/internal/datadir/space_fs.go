package datadir

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/brokerkit/brokerkit/internal/reserve"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// reservingFS is the disk as the data directory and its logs see it. When a change of names or a
// write to a small file finds no room, it releases part of the reserve and tries again, so that
// callers need not know of the reserve.
type reservingFS struct {
	vfs.FS
	space *Space
}

var (
	// bulkFile matches the files of a log, or of the write-ahead log, that hold records or can be
	// done without. There may be
	// any number of them, so writes to them do not draw on the reserve.
	bulkFile = regexp.MustCompile(`^(\d{20}\.|leader-epoch-checkpoint|log-acknowledged|log-attached|[01]\.wal$|acknowledged$)`)
	// logDirectory matches the directory of a partition.
	logDirectory = regexp.MustCompile(`-\d+$`)
)

func (d reservingFS) do(change func() error) error { return d.space.reserve.Do(change) }

func (d reservingFS) Open(name string, flag int) (f vfs.File, err error) {
	bulk := filepath.Dir(name) != filepath.Clean(d.space.dir) && bulkFile.MatchString(filepath.Base(name))
	if flag == os.O_RDONLY || bulk && filepath.Ext(name) != ".log" {
		return d.FS.Open(name, flag)
	}
	err = d.do(func() (err error) { // deleting a log's last records takes a new, empty segment
		f, err = d.FS.Open(name, flag)
		return err
	})
	if err != nil || bulk {
		return f, err
	}
	return reservingFile{f, d.space.reserve}, nil
}

// Mkdir refuses to create a log's directory whenever the log's records would be refused.
func (d reservingFS) Mkdir(name string) error {
	if base := filepath.Base(name); logDirectory.MatchString(base) && filepath.Dir(name) == filepath.Clean(d.space.dir) {
		keep := KeptFromRecords
		if topicname.IsInternal(base[:strings.LastIndexByte(base, '-')]) {
			keep = KeptFromJournal
		}
		if full := d.space.Admit(keep); full != nil {
			if _, err := d.Stat(name); err == nil {
				return &fs.PathError{Op: "mkdir", Path: name, Err: fs.ErrExist}
			}
			return full
		}
	}
	return d.do(func() error { return d.FS.Mkdir(name) })
}

func (d reservingFS) Rename(from, to string) error {
	return d.do(func() error { return d.FS.Rename(from, to) })
}

func (d reservingFS) Remove(name string) error {
	return d.do(func() error { return d.FS.Remove(name) })
}

func (d reservingFS) Lock(name string) (held io.Closer, err error) {
	err = d.do(func() (err error) {
		held, err = d.FS.Lock(name)
		return err
	})
	return held, err
}

// Space implements [vfs.SpaceReporter], by which the write-ahead log keeps to its share.
func (d reservingFS) Space(string) (vfs.Space, error) { return d.space.reserve.Space(), nil }

type reservingFile struct {
	vfs.File
	reserve *reserve.Reserve
}

func (f reservingFile) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.reserve.Do(func() (err error) {
		n, err = f.File.WriteAt(p, off)
		return err
	})
	return n, err
}

// Sync cannot be tried again, since a failure may have dropped the bytes. It makes room for
// the caller's next attempt.
func (f reservingFile) Sync() error {
	err := f.File.Sync()
	if vfs.IsFull(err) {
		f.reserve.Release(0)
	}
	return err
}

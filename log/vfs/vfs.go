// Package vfs is the disk as a small interface.
//
// A disk makes two separate promises. A file's bytes are durable once
// [File.Sync] returns; its name is durable once [FS.SyncDir] returns for the
// directory that holds it. Code that forgets either one works until the power
// fails.
//
// [OS] is the real disk. [Mem] is one in memory that keeps exactly those two
// promises and no others: it can fail any call, fill up and lose power, so a
// test can crash a program after each of its steps.
//
// [FS] and [File] will gain no methods. Anything new is an optional interface, such as [Reserver],
// and callers work without it where it is missing.
package vfs

import (
	"errors"
	"io"
	"io/fs"
)

// ErrLocked means that a lock is already held, by this process or another.
var ErrLocked = errors.New("already locked")

// FS is a file system. It is safe for concurrent use. Names are paths in the host's syntax, and
// errors match [fs.ErrNotExist] and [fs.ErrExist] as those of package os do. If one of its methods
// or its files' methods panics, a log treats that as an error from the call.
type FS interface {
	// Open opens a file. The flag is os.O_RDONLY or os.O_RDWR, with any of
	// os.O_CREATE, os.O_EXCL and os.O_TRUNC. An open file stays usable after
	// it is renamed or removed.
	Open(name string, flag int) (File, error)
	// Stat describes a file or directory.
	Stat(name string) (fs.FileInfo, error)
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	// Mkdir creates one directory.
	Mkdir(name string) error
	// Rename moves a file or directory atomically, replacing any file at to.
	Rename(from, to string) error
	// Remove deletes a file or an empty directory.
	Remove(name string) error
	// SyncDir makes every creation, rename and removal in dir durable.
	SyncDir(dir string) error
	// Lock creates the named file if need be and locks it until the result is
	// closed or the process ends. It never waits: it fails with [ErrLocked].
	// The holder may remove the file before it lets go, so a lock must never be
	// given on a file that has lost the name.
	Lock(name string) (io.Closer, error)
}

// File is an open file. It has no position, so it is safe for concurrent use.
//
// One that implements [syscall.Conn] can be sent with sendfile. A struct that embeds a
// File hides that, and [Reserver] too; it stays correct, and its bytes are copied.
type File interface {
	io.ReaderAt
	io.WriterAt
	// Close releases the file. It does not sync.
	io.Closer
	// Sync makes the file's bytes and length durable, but not its name. After
	// a failure the unsynced bytes may be lost even if a later Sync succeeds.
	Sync() error
	// Truncate sets the file's length.
	Truncate(size int64) error
	// Stat describes the file.
	Stat() (fs.FileInfo, error)
}

// Reserver is an optional interface of a [File] that can preallocate disk space, which may make
// writes faster.
type Reserver interface {
	// Reserve allocates space for n bytes at off, and changes neither the file's length nor its
	// bytes. Any Truncate frees the space that lies past the end. A failed Reserve may have
	// allocated some space too, and needs the same Truncate, unless its error matches
	// [errors.ErrUnsupported].
	Reserve(off, n int64) error
}

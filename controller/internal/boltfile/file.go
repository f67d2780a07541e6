package boltfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"go.etcd.io/bbolt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/reserve"
)

// A File guards the transactions of an open bbolt file, whose pages can decay at any time.
// It has no Close: bbolt owns the descriptor.
type File struct {
	file     *os.File
	pageSize int64
	// Repaired is set if opening had to restore a header page.
	Repaired bool
	// CommitsFound is what Commits was before the file was opened.
	CommitsFound uint64
	// Reserve, unless nil, makes room for a commit that finds the disk full.
	Reserve *reserve.Reserve

	commits atomic.Uint64

	mu     sync.RWMutex // held across each transaction, so that the pages stand still
	header header
	// freelistHead is the page header of the freelist, which a commit reads in order to free it.
	freelistHead [pageHeaderSize]byte
}

// Open checks the whole file at path, passing its contents to visit, and then calls open
// with the options to give bbolt. If anything fails or panics, the file is left closed
// and unlocked.
func Open[DB io.Closer](path string, visit Visitor, open func(*bbolt.Options) (DB, error)) (db DB, _ *File, err error) {
	f := &File{}
	if err := f.inspect(path, visit); err != nil {
		return db, nil, err
	}
	f.file, err = openGuarded(func(opts *bbolt.Options) (err error) {
		db, err = open(opts)
		return err
	})
	if err != nil {
		return db, nil, err
	}
	if _, err := f.load(f.file); err != nil { // opening may have committed
		return db, nil, errors.Join(err, db.Close())
	}
	return db, f, nil
}

// inspect holds bbolt's shared lock, so that no other process is writing.
func (f *File) inspect(path string, visit Visitor) error {
	var db *bbolt.DB
	file, err := openGuarded(func(opts *bbolt.Options) (err error) {
		opts.ReadOnly = true // which reads only the headers
		db, err = bbolt.Open(path, 0o600, opts)
		return err
	})
	if err != nil {
		return classify(err)
	}
	defer db.Close()
	f.pageSize = int64(db.Info().PageSize)
	sound, err := f.load(file)
	if err != nil {
		return err
	}
	f.CommitsFound = f.Commits()
	w := walk{file: file, pageSize: f.pageSize, header: f.header, visit: visit}
	if err := w.all(); err != nil || sound {
		return err
	}
	f.Repaired = true
	return f.restoreHeaders(path)
}

// classify takes for damage what bbolt finds wrong without naming it, such as a file of one page.
func classify(err error) error {
	if errors.As(err, new(*fs.PathError)) || errors.As(err, new(syscall.Errno)) ||
		errors.Is(err, errInUse) || errors.Is(err, brokerkit.ErrFormat) || errors.Is(err, ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// load notes the last commit, and reports whether both headers were valid.
func (f *File) load(file *os.File) (sound bool, err error) {
	newest, sound, err := newestHeader(file, f.pageSize)
	if err != nil {
		return false, err
	}
	f.header = newest
	f.commits.Store(newest.txid())
	f.freelistHead, err = f.readFreelistHead(file)
	return sound, err
}

func (f *File) readFreelistHead(file *os.File) (head [pageHeaderSize]byte, err error) {
	if id := f.header.freelist(); id != noFreelist {
		_, err = file.ReadAt(head[:], int64(id)*f.pageSize)
	}
	return head, readError(err)
}

func (f *File) restoreHeaders(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("restore a damaged header page: %w", err)
	}
	return errors.Join(f.header.writeToBoth(file, f.pageSize), file.Sync(), file.Close())
}

// Commits returns the number of transactions that the file has ever committed.
func (f *File) Commits() uint64 { return f.commits.Load() }

// Verify checks the whole file again.
func (f *File) Verify(visit Visitor) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	w := walk{file: f.file, pageSize: f.pageSize, header: f.header, visit: visit}
	return w.all()
}

// VerifyBucket checks the whole of one bucket.
func (f *File) VerifyBucket(name string, visit Visitor) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	w := walk{file: f.file, pageSize: f.pageSize, header: f.header, visit: visit, keys: Keys{Bucket: name}}
	return w.tree()
}

// Read runs a transaction that reads only keys, once the pages on the way are found sound.
func (f *File) Read(keys Keys, read func() error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	w := walk{file: f.file, pageSize: f.pageSize, header: f.header, keys: keys}
	if err := w.tree(); err != nil {
		return err
	}
	return Guard(read)
}

// Write is Read for a transaction that commits.
//
// bbolt writes its two headers in turn, and takes a damaged one for a commit that a power
// cut tore: it goes back to the other and says nothing. So after each commit the new
// header is copied over the old one, and going back loses nothing. The next commit
// overwrites the copy, so the copy needs no sync, and a torn commit still leaves the original.
//
// It may call commit again, so that must be safe to repeat.
func (f *File) Write(keys Keys, commit func() error) error {
	if f.Reserve == nil {
		return f.write(keys, commit)
	}
	return f.Reserve.Do(func() error { return f.write(keys, commit) })
}

func (f *File) write(keys Keys, commit func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := walk{file: f.file, pageSize: f.pageSize, header: f.header, keys: keys, neighbours: true}
	if err := w.tree(); err != nil {
		return err
	}
	head, err := f.readFreelistHead(f.file)
	if err != nil {
		return err
	}
	if head != f.freelistHead {
		return fmt.Errorf("%w: the header of the freelist has changed", ErrDamaged)
	}
	f.copyHeader() // in case either has decayed
	if err := Guard(commit); err != nil {
		_, _ = f.load(f.file) // it may have been committed even so
		return err
	}
	if _, err := f.load(f.file); err != nil {
		return err
	}
	f.copyHeader()
	return nil
}

// copyHeader may fail, as on a full disk that copies on write. The commit stands without it.
func (f *File) copyHeader() { _ = f.header.writeToBoth(f.file, f.pageSize) }

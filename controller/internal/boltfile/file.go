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

// A File verifies the pages of an open bbolt file before each transaction, since they can be
// damaged at any time. It has no Close: bbolt owns the descriptor.
type File struct {
	file     *os.File
	pageSize int64
	// Repaired is set if opening had to restore a meta page.
	Repaired bool
	// CommitsFound is what Commits was before the file was opened.
	CommitsFound uint64
	// Reserve, unless nil, makes room for a commit that finds the disk full.
	Reserve *reserve.Reserve

	commits atomic.Uint64

	mu   sync.RWMutex // held across each transaction, so that no page changes meanwhile
	meta meta         // of the last commit
	// freelistHeader is the freelist's page header as of the last commit. The next commit trusts
	// that header when it frees the old freelist, so a write first checks that it has not changed.
	freelistHeader [pageHeaderSize]byte
}

// Open checks the whole file at path, passing its contents to visit, and then calls open
// with the options to give bbolt. If anything fails or panics, the file is left closed
// and unlocked.
func Open[DB io.Closer](path string, visit Visitor, open func(*bbolt.Options) (DB, error)) (db DB, _ *File, err error) {
	f := &File{}
	if err := f.verifyBeforeOpen(path, visit); err != nil {
		return db, nil, err
	}
	f.file, err = openGuarded(func(opts *bbolt.Options) (err error) {
		db, err = open(opts)
		return err
	})
	if err != nil {
		return db, nil, err
	}
	if _, err := f.loadMeta(f.file); err != nil { // opening may have committed
		return db, nil, errors.Join(err, db.Close())
	}
	return db, f, nil
}

// verifyBeforeOpen verifies the whole file, and restores a damaged meta page. It holds bbolt's
// shared lock meanwhile, so that no other process is writing.
func (f *File) verifyBeforeOpen(path string, visit Visitor) error {
	var db *bbolt.DB
	file, err := openGuarded(func(opts *bbolt.Options) (err error) {
		opts.ReadOnly = true // then bbolt reads only the meta pages
		db, err = bbolt.Open(path, 0o600, opts)
		return err
	})
	if err != nil {
		return classifyOpenError(err)
	}
	defer db.Close()
	f.pageSize = int64(db.Info().PageSize)
	bothValid, err := f.loadMeta(file)
	if err != nil {
		return err
	}
	f.CommitsFound = f.Commits()
	v := verifier{file: file, pageSize: f.pageSize, meta: f.meta, visit: visit}
	if err := v.checkFile(); err != nil || bothValid {
		return err
	}
	f.Repaired = true
	return f.restoreMeta(path)
}

// classifyOpenError wraps in ErrDamaged the errors for which bbolt has no sentinel, such as that
// for a file of only one page. Errors of the operating system, and those already classified, pass.
func classifyOpenError(err error) error {
	if errors.As(err, new(*fs.PathError)) || errors.As(err, new(syscall.Errno)) ||
		errors.Is(err, errInUse) || errors.Is(err, brokerkit.ErrFormat) || errors.Is(err, ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// loadMeta reads the state of the last commit into f, and reports whether both meta pages were
// valid.
func (f *File) loadMeta(file *os.File) (bothValid bool, err error) {
	newest, bothValid, err := newestMeta(file, f.pageSize)
	if err != nil {
		return false, err
	}
	f.meta = newest
	f.commits.Store(newest.txid())
	f.freelistHeader, err = f.readFreelistHeader(file)
	return bothValid, err
}

func (f *File) readFreelistHeader(file *os.File) (head [pageHeaderSize]byte, err error) {
	if id := f.meta.freelist(); id != noFreelist {
		_, err = file.ReadAt(head[:], int64(id)*f.pageSize)
	}
	return head, readError(err)
}

func (f *File) restoreMeta(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("restore a damaged header page: %w", err)
	}
	return errors.Join(f.meta.writeToBoth(file, f.pageSize), file.Sync(), file.Close())
}

// Commits returns the number of transactions that the file has ever committed.
func (f *File) Commits() uint64 { return f.commits.Load() }

// Verify checks the whole file again.
func (f *File) Verify(visit Visitor) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	v := verifier{file: f.file, pageSize: f.pageSize, meta: f.meta, visit: visit}
	return v.checkFile()
}

// VerifyBucket checks the whole of one bucket.
func (f *File) VerifyBucket(name string, visit Visitor) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	v := verifier{file: f.file, pageSize: f.pageSize, meta: f.meta, visit: visit, keys: Keys{Bucket: name}}
	return v.checkTree()
}

// Read verifies the pages that lead to keys, and then calls read, which must read no other keys.
func (f *File) Read(keys Keys, read func() error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	v := verifier{file: f.file, pageSize: f.pageSize, meta: f.meta, keys: keys}
	if err := v.checkTree(); err != nil {
		return err
	}
	return Guard(read)
}

// Write is Read for a transaction that commits.
//
// bbolt writes its two meta pages in turn. If the newer is damaged, it assumes that a power cut
// tore that commit, and silently falls back to the older. So after each commit the new meta page is
// copied over the old one, and falling back loses nothing. The copy needs no sync. The next commit
// overwrites the copy, so if that commit is torn the original is still there.
//
// commit is called again after a full disk, so it must be safe to repeat.
func (f *File) Write(keys Keys, commit func() error) error {
	if f.Reserve == nil {
		return f.write(keys, commit)
	}
	return f.Reserve.Do(func() error { return f.write(keys, commit) })
}

func (f *File) write(keys Keys, commit func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	v := verifier{file: f.file, pageSize: f.pageSize, meta: f.meta, keys: keys, neighbours: true}
	if err := v.checkTree(); err != nil {
		return err
	}
	head, err := f.readFreelistHeader(f.file)
	if err != nil {
		return err
	}
	if head != f.freelistHeader {
		return fmt.Errorf("%w: the header of the freelist has changed", ErrDamaged)
	}
	f.mirrorMeta() // in case either meta page has been damaged since the last commit
	if err := Guard(commit); err != nil {
		_, _ = f.loadMeta(f.file) // it may have been committed even so
		return err
	}
	if _, err := f.loadMeta(f.file); err != nil {
		return err
	}
	f.mirrorMeta()
	return nil
}

// mirrorMeta writes the last commit's meta page to both places. That may fail, as on a full
// copy-on-write file system; the commit is valid without it.
func (f *File) mirrorMeta() { _ = f.meta.writeToBoth(f.file, f.pageSize) }

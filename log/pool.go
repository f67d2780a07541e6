package log

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/filecache"
	"github.com/brokerkit/brokerkit/log/internal/keyindex"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/internal/wal"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Pool is a directory of logs, each in a subdirectory. They share one lock, a budget
// of descriptors, a write-ahead log by which one sync serves them all, a few goroutines
// that sync, and two that clean. It is safe for concurrent use.
type Pool struct {
	dir  string
	opts PoolOptions
	// lock is nil in the private pool of a read-only log.
	lock        io.Closer
	ignoresCase bool

	files     *filecache.Cache[vfs.File]
	indexes   *filecache.Cache[segment.IndexFile]
	syncer    poolSyncer
	wal       poolWAL
	heldFiles heldFiles
	flusher   flusher
	ahead     atomic.Pointer[aheadLimit]
	// workers run the syncs and the saves of all logs.
	workers workers
	// keyWorkers maintain the key indexes, which keyIndexes counts, and keyFiles has their runs.
	keyWorkers workers
	keyIndexes atomic.Int64
	keyFiles   *filecache.Cache[keyindex.File]
	producers  producerBudget
	// large is set once the pool has had more than largePoolLogs.
	large atomic.Bool
	// extraCompactors is how many logs may be compacted beside the first.
	extraCompactors atomic.Int32

	stop       context.CancelFunc
	background sync.WaitGroup
	closeOnce  func() error

	mu sync.Mutex
	// logs holds nil for a directory that is being opened, repaired, renamed or removed.
	logs   map[string]*Log
	claims sync.WaitGroup
	closed bool
}

// maxMappedIndexes keeps several pools well below the 65,530 mappings that Linux allows a process.
const maxMappedIndexes = 4096

// removedLogName matches the directory of a log that [Pool.Remove] has begun to delete.
var removedLogName = regexp.MustCompile(`\.[0-9a-f]{32}-delete$`)

// OpenPool locks a directory, creating it if need be. After a crash it brings the logs'
// segments up to date from the write-ahead log. It opens no log, and leaves alone whatever
// else is there.
func OpenPool(dir string, opts PoolOptions) (*Pool, error) {
	p, err := newPool(dir, opts)
	if err == nil {
		p.lock, err = lockDirectory(p.opts.FS, p.dir, poolLockName)
	}
	if err != nil {
		return nil, wrap(dir, err)
	}
	if p.ignoresCase, err = ignoresCase(p.opts.FS, p.dir); err != nil {
		return nil, wrap(dir, errors.Join(err, p.lock.Close()))
	}
	if err := p.wal.recoverAll(); err != nil {
		return nil, wrap(dir, errors.Join(err, p.lock.Close()))
	}
	p.wal.enabled.Store(!opts.DisableWAL)
	if err := p.finishRemovals(); err != nil {
		p.opts.Logger.Warn("could not finish removing logs", "dir", dir, "err", err)
	}
	p.startCleaning()
	return p, nil
}

// finishRemovals deletes what [Pool.Remove] had renamed when its process ended.
func (p *Pool) finishRemovals() error {
	names, err := p.opts.FS.List(p.dir)
	names = slices.DeleteFunc(names, func(name string) bool { return !removedLogName.MatchString(name) })
	if err != nil || len(names) == 0 {
		return err
	}
	// A rename may not be durable yet, and a power failure would then bring back part of the log.
	if err := p.opts.FS.SyncDir(p.dir); err != nil {
		return err
	}
	for _, name := range names {
		err = errors.Join(err, vfs.RemoveAll(p.opts.FS, filepath.Join(p.dir, name)))
	}
	return err
}

// openPrivatePool returns the pool of a log that is opened alone.
func openPrivatePool(dir string, opts Options) (*Pool, error) {
	p, err := newPool(dir, PoolOptions{FS: opts.FS, Logger: opts.Logger})
	if err != nil {
		return nil, err
	}
	if _, err := opts.resolve(); err != nil || opts.ReadOnly {
		return p, err
	}
	if p.lock, err = lockDirectory(p.opts.FS, p.dir, logLockName); err != nil {
		return nil, err
	}
	if err := checkUnlocked(p.opts.FS, poolFile(p.opts.FS, p.dir, poolLockName)); err != nil {
		return nil, errors.Join(err, p.lock.Close())
	}
	p.startCleaning()
	return p, nil
}

func newPool(dir string, opts PoolOptions) (*Pool, error) {
	if dir == "" {
		return nil, fmt.Errorf("the directory's name is empty: %w", fs.ErrInvalid)
	}
	opts, err := opts.resolve()
	if err != nil {
		return nil, err
	}
	p := &Pool{
		dir: filepath.Clean(dir), opts: opts, stop: func() {}, logs: map[string]*Log{},
		files: filecache.New[vfs.File](opts.MaxOpenFiles), indexes: filecache.New[segment.IndexFile](min(max(opts.MaxOpenFiles, 2), maxMappedIndexes)),
	}
	p.keyFiles = filecache.New[keyindex.File](maxMappedIndexes)
	p.syncer = poolSyncer{pool: p}
	p.opts.FS = filecache.NewRetryFS(opts.FS, p.files)
	p.wal.init(p, filepath.Join(p.dir, wal.DirName))
	p.closeOnce = sync.OnceValue(p.close)
	return p, nil
}

// Open is like the package's [Open], for the log in the named subdirectory.
func (p *Pool) Open(name string, opts Options) (*Log, error) {
	dir, err := p.path(name)
	if err != nil {
		return nil, wrap(p.dir, err)
	}
	l, err := p.open(dir, opts, false)
	return l, wrap(dir, err)
}

func (p *Pool) path(name string) (string, error) {
	if !filepath.IsLocal(name) || name == "." || isPoolFile(name) || strings.ContainsAny(name, `/\`) || removedLogName.MatchString(name) {
		return "", fmt.Errorf("%q cannot be the name of a log's directory: %w", name, fs.ErrInvalid)
	}
	return filepath.Join(p.dir, name), nil
}

func isPoolFile(name string) bool {
	return name == poolLockName || strings.EqualFold(name, wal.DirName) || strings.EqualFold(name, damagedWALName)
}

func (p *Pool) open(dir string, opts Options, alone bool) (*Log, error) {
	l, err := p.newLog(filepath.Clean(dir), opts)
	if err != nil {
		return nil, err
	}
	l.ownsPool = alone
	err = p.claim(l.dir.Path, func() (*Log, error) {
		if !alone && !opts.ReadOnly {
			if err := p.opts.FS.Mkdir(l.dir.Path); err != nil && !errors.Is(err, fs.ErrExist) {
				return nil, err
			}
		}
		return l, l.open()
	})
	if err != nil {
		return nil, err
	}
	if opts.IndexKeys {
		l.startKeyIndex()
	}
	return l, nil
}

func (l *Log) open() (err error) {
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	if l.recovery, err = l.load(); err != nil {
		l.mu.Lock()
		l.mu.closed = true
		l.mu.Unlock()
		return err
	}
	if r := l.recovery; r != (Recovery{}) && !l.readOnly {
		l.pool.opts.Logger.Warn("recovered a log", "dir", l.dir.Path, "end", l.EndOffset(),
			"torn_bytes", r.TornBytes, "torn_file", r.TornFile, "torn_position", r.TornPosition,
			"torn_copy", r.TornCopy, "torn_copy_bytes", r.TornCopyBytes, "rebuilt_indexes", r.RebuiltIndexes,
			"pulled_back_bookmarks", r.PulledBackBookmarks, "damaged_bookmarks", r.DamagedBookmarks)
	}
	return nil
}

// claim does some work on a directory that nobody else may use meanwhile. If that
// returns a log, the directory is the log's until it closes.
func (p *Pool) claim(dir string, work func() (*Log, error)) error {
	p.mu.Lock()
	key := p.key(dir)
	_, taken := p.logs[key]
	switch {
	case p.closed:
		p.mu.Unlock()
		return ErrClosed
	case taken:
		p.mu.Unlock()
		return fmt.Errorf("the log is open: %w", ErrLocked)
	}
	p.logs[key] = nil
	if len(p.logs) > largePoolLogs {
		p.large.Store(true)
	}
	p.claims.Add(1)
	defer p.claims.Done()
	p.mu.Unlock()

	var l *Log
	var err error
	if dir != p.dir {
		err = checkUnlocked(p.opts.FS, filepath.Join(dir, logLockName))
	}
	if err == nil {
		l, err = work()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.logs[key] = l
	if l == nil || err != nil {
		delete(p.logs, key)
	}
	return err
}

func (p *Pool) unregister(dir string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.logs, p.key(dir))
}

func (p *Pool) openLogs() []*Log {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(p.logs)), func(l *Log) bool { return l == nil })
}

// Sync makes the directories of all logs opened so far durable, with one call to the
// disk. Otherwise each becomes so with its first records.
func (p *Pool) Sync() error {
	logs := p.openLogs()
	if err := p.opts.FS.SyncDir(p.dir); err != nil {
		return wrap(p.dir, err)
	}
	for _, l := range logs {
		l.mu.Lock()
		l.mu.unsyncedDirectory = false
		l.mu.Unlock()
	}
	return nil
}

// Rename durably renames a log that is not open.
func (p *Pool) Rename(from, to string) error {
	target, err := p.path(to)
	if err != nil {
		return wrap(p.dir, err)
	}
	return p.withClosed(from, func(dir string) error {
		if _, err := p.opts.FS.Stat(target); err == nil {
			return fmt.Errorf("%s: %w", target, fs.ErrExist)
		}
		if p.wal.isStranded(dir) {
			p.wal.setStranded(target, true)
		}
		return p.rename(dir, target)
	})
}

// Remove deletes a log that is not open. A crash leaves all of it or none.
func (p *Pool) Remove(name string) error {
	return p.withClosed(name, func(dir string) error {
		const longestName = 255
		var unique [16]byte
		_, _ = rand.Read(unique[:]) // documented never to fail
		suffix := fmt.Sprintf(".%x-delete", unique)
		renamed := filepath.Join(p.dir, name[:min(len(name), longestName-len(suffix))]+suffix)
		if err := p.rename(dir, renamed); err != nil {
			return err
		}
		return vfs.RemoveAll(p.opts.FS, renamed)
	})
}

func (p *Pool) rename(from, to string) error {
	if err := renameDirectory(p.opts.FS, from, to); err != nil {
		return err
	}
	if err := p.opts.FS.SyncDir(p.dir); err != nil {
		return err
	}
	p.wal.setStranded(from, false)
	return nil
}

func (p *Pool) withClosed(name string, work func(dir string) error) error {
	dir, err := p.path(name)
	if err != nil {
		return wrap(p.dir, err)
	}
	return wrap(dir, p.claim(dir, func() (*Log, error) { return nil, work(dir) }))
}

// Close closes the logs that are still open, and unlocks the directory. Closing again
// returns the same result.
func (p *Pool) Close() error { return p.closeOnce() }

func (p *Pool) close() error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.stop()
	p.claims.Wait()

	logs := p.openLogs()
	errs := make([]error, len(logs))
	forEachIndex(len(logs), func(i int) { errs[i] = logs[i].Close() })
	return errors.Join(append(errs, wrap(p.dir, p.shutDown()))...)
}

// shutDown ends a pool whose logs are closed.
func (p *Pool) shutDown() error {
	p.stop()
	p.background.Wait()
	p.flusher.stop()
	err := p.wal.close()
	p.workers.done.Wait()
	p.keyWorkers.done.Wait()
	if p.lock == nil {
		return err
	}
	return errors.Join(err, p.lock.Close())
}

// renameDirectory waits a little for regions that are being sent, since Windows renames no
// directory that has an open file.
func renameDirectory(disk vfs.FS, from, to string) error {
	for pause := time.Millisecond; ; pause *= 2 {
		err := disk.Rename(from, to)
		if !errors.Is(err, fs.ErrPermission) || pause > time.Second {
			return err
		}
		time.Sleep(pause)
	}
}

// ignoresCase reports whether a pool's directory treats names that differ only in case as the same.
// Its lock file must exist.
func ignoresCase(disk vfs.FS, dir string) (bool, error) {
	_, err := disk.Stat(filepath.Join(dir, strings.ToUpper(poolLockName)))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// key returns the name under which the pool lists a log's directory, so that an open log cannot be
// opened, renamed or removed under another spelling.
func (p *Pool) key(dir string) string {
	if p.ignoresCase {
		return strings.ToLower(dir)
	}
	return dir
}

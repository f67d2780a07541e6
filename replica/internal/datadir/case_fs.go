package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// caseFS tells apart the names in the data directory that differ only in case, on a disk that
// does not, as on macOS and Windows. The first such name is stored as it is, and each other as
// NAME+N: beside orders-0, Orders-0 is Orders-0+1. No topic's name has a '+'. Such a directory
// is understood on any disk, so that it can be moved.
//
// A name keeps its name on disk from its first use until it is removed or renamed, so two logs that
// are created at once never collide.
type caseFS struct {
	vfs.FS
	dir    string
	logger *slog.Logger

	mu sync.Mutex
	// stored maps each name to the one on disk. It is nil if no name can need another.
	stored map[string]string
	// taken holds the names on disk, in lower case if the disk ignores it.
	taken       map[string]bool
	ignoresCase bool
	scanned     bool
}

var numberedName = regexp.MustCompile(`^(.+-\d+)\+\d+$`)

// Lock scans the directory's names when the pool first locks it, after which nobody else changes
// it.
func (c *caseFS) Lock(name string) (io.Closer, error) {
	held, err := c.FS.Lock(c.translate(name))
	c.mu.Lock()
	first := err == nil && !c.scanned
	c.scanned = c.scanned || first
	c.mu.Unlock()
	if !first {
		return held, err
	}
	if err := c.scanNames(filepath.Base(name)); err != nil {
		return nil, errors.Join(err, held.Close())
	}
	return held, nil
}

// scanNames learns the names in use, and whether the disk ignores case: if it does, the lock file
// can be found under its name in upper case.
func (c *caseFS) scanNames(lockName string) error {
	names, err := c.FS.List(c.dir)
	if err != nil {
		return err
	}
	_, err = c.FS.Stat(filepath.Join(c.dir, strings.ToUpper(lockName)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ignoresCase = err == nil
	if !c.ignoresCase && !slices.ContainsFunc(names, numberedName.MatchString) {
		return nil
	}
	c.stored = map[string]string{}
	c.taken = map[string]bool{}
	for _, stored := range names { // in order, so a plain name comes before its numbered ones
		name := numberedName.ReplaceAllString(stored, "$1")
		if c.stored[name] != "" {
			name = stored
		}
		c.stored[name] = stored
		c.taken[c.fold(stored)] = true
	}
	return nil
}

func (c *caseFS) fold(name string) string {
	if c.ignoresCase {
		return strings.ToLower(name)
	}
	return name
}

// split returns the name in the data directory that a path leads through, or "", and the rest.
func (c *caseFS) split(path string) (name, rest string) {
	relative, err := filepath.Rel(c.dir, path)
	if err != nil || relative == "." || !filepath.IsLocal(relative) {
		return "", ""
	}
	name, rest, _ = strings.Cut(relative, string(filepath.Separator))
	return name, rest
}

// translate returns the path on disk.
func (c *caseFS) translate(path string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stored == nil {
		return path
	}
	name, rest := c.split(path)
	if name == "" {
		return path
	}
	if c.stored[name] == "" {
		stored := name
		for n := 1; c.taken[c.fold(stored)]; n++ {
			stored = fmt.Sprintf("%s+%d", name, n)
		}
		c.stored[name] = stored
		c.taken[c.fold(stored)] = true
	}
	return filepath.Join(c.dir, c.stored[name], rest)
}

// release frees the name on disk of a path that is gone, if it was directly in the data directory.
func (c *caseFS) release(path string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name, rest := c.split(path); rest == "" {
		delete(c.taken, c.fold(c.stored[name]))
		delete(c.stored, name)
	}
}

func (c *caseFS) Open(name string, flag int) (vfs.File, error) {
	return c.FS.Open(c.translate(name), flag)
}

func (c *caseFS) Stat(name string) (fs.FileInfo, error) { return c.FS.Stat(c.translate(name)) }

func (c *caseFS) SyncDir(dir string) error { return c.FS.SyncDir(c.translate(dir)) }

func (c *caseFS) List(dir string) ([]string, error) {
	names, err := c.FS.List(c.translate(dir))
	if filepath.Clean(dir) != c.dir {
		return names, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, stored := range names {
		if name := numberedName.ReplaceAllString(stored, "$1"); c.stored[name] == stored {
			names[i] = name
		}
	}
	slices.Sort(names)
	return names, err
}

func (c *caseFS) Mkdir(name string) error {
	stored := c.translate(name)
	err := c.FS.Mkdir(stored)
	if err == nil && filepath.Base(stored) != filepath.Base(name) {
		c.logger.Info("gave a log's directory a number, since the disk ignores case and another has its name", "partition", filepath.Base(name), "dir", stored)
	}
	return err
}

func (c *caseFS) Rename(from, to string) error {
	err := c.FS.Rename(c.translate(from), c.translate(to))
	if err == nil {
		c.release(from)
	}
	return err
}

func (c *caseFS) Remove(name string) error {
	err := c.FS.Remove(c.translate(name))
	if err == nil {
		c.release(name)
	}
	return err
}

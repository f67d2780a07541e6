package log

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Each bookmark has a file, which is made whole by a rename and from then on is
// overwritten in place, as the checkpoint is.
const (
	bookmarkPrefix  = "bookmark-"
	maxBookmarkName = 100
)

type savedBookmark struct {
	Offset int64
	Loose  bool
}

func (b savedBookmark) Plausible() bool { return b.Offset >= 0 }

// validBookmarkName allows no capitals, which some file systems do not tell apart, and
// no dots, so that no name looks like another kind of file.
func validBookmarkName(name string) bool {
	return name != "" && len(name) <= maxBookmarkName && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_") == ""
}

func (d directory) bookmarkFile(name string) string { return d.Join(bookmarkPrefix + name) }

// writeBookmark syncs the file, and not its name.
func (d directory) writeBookmark(name string, saved savedBookmark) error {
	return d.Overwrite(d.bookmarkFile(name), segment.EncodeFrameTwice(saved), true)
}

func (b *Bookmark) createFile() error {
	return vfs.ReplaceFile(b.log.dir.FS, b.log.dir.bookmarkFile(b.name), segment.EncodeFrameTwice(b.saved))
}

func (b *Bookmark) removeFile() error {
	d := b.log.dir
	if err := d.FS.Remove(d.bookmarkFile(b.name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.Sync()
}

// readBookmarks reads the bookmark files among a directory's names. A damaged bookmark is put at
// start and is not loose, so its reader sees records twice and misses none.
func (d directory) readBookmarks(names []string, start int64) (all map[string]savedBookmark, damaged int, err error) {
	all = map[string]savedBookmark{}
	for _, file := range names {
		name, ok := strings.CutPrefix(file, bookmarkPrefix)
		if !ok || !validBookmarkName(name) {
			continue
		}
		data, err := vfs.ReadFile(d.FS, d.Join(file))
		if errors.Is(err, fs.ErrNotExist) { // a writer elsewhere has deleted it
			continue
		} else if err != nil {
			return nil, 0, err
		}
		if all[name], ok, err = segment.DecodeEitherFrame[savedBookmark](data); err != nil {
			return nil, 0, err
		} else if !ok {
			all[name] = savedBookmark{Offset: start}
			damaged++
		}
	}
	return all, damaged, nil
}

// recoverBookmarks pulls bookmarks back to the end of the log, before anything can be appended. It
// writes even those that look right: an earlier process may have pulled one back and died before
// that was on disk.
func (ld *loader) recoverBookmarks() error {
	for _, file := range ld.names {
		if strings.HasPrefix(file, bookmarkPrefix) && strings.HasSuffix(file, vfs.TempSuffix) {
			if err := ld.dir.FS.Remove(ld.dir.Join(file)); err != nil {
				return err
			}
		}
	}
	if len(ld.bookmarks) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(ld.bookmarks)) {
		b := ld.bookmarks[name]
		if end := ld.active().Next; b.Offset > end {
			b.Offset = end
			ld.bookmarks[name] = b
			ld.recovery.PulledBackBookmarks++
		}
		if err := ld.dir.writeBookmark(name, b); err != nil {
			return err
		}
	}
	return ld.dir.Sync()
}

// adoptBookmarksLocked takes the bookmarks that a loader found, and must come before the log takes
// the loader's contents. The bookmarks that callers hold stay valid.
func (l *Log) adoptBookmarksLocked(ld *loader) {
	earlier := l.mu.bookmarks
	end := ld.active().Next
	l.mu.bookmarks = make(map[string]*Bookmark, len(ld.bookmarks))
	for name, saved := range ld.bookmarks {
		b := earlier[name]
		if b == nil {
			b = &Bookmark{log: l, name: name, truncatedAt: segment.NoBound}
		} else if end < l.mu.active().Next {
			b.truncatedAt = min(b.truncatedAt, end)
		}
		b.saved = saved
		l.mu.bookmarks[name] = b
	}
}

// savedBookmarks returns the bookmarks as an Open now would leave them. files.mu must be held.
func (l *Log) savedBookmarks() (map[string]savedBookmark, error) {
	if err := l.lockToRead(); err != nil {
		return nil, err
	}
	all := map[string]savedBookmark{}
	start := l.mu.start
	end := l.mu.active().Next
	for name, b := range l.mu.bookmarks {
		all[name] = b.saved
	}
	l.mu.Unlock()
	if !l.readOnly {
		return all, nil
	}
	names, err := l.dir.FS.List(l.dir.Path)
	if err != nil {
		return nil, err
	}
	all, _, err = l.dir.readBookmarks(names, start)
	for name, b := range all {
		all[name] = savedBookmark{min(b.Offset, end), b.Loose}
	}
	return all, err
}

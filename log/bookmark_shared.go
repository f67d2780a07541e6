package log

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Bookmarks between processes.
//
// A bookmark's reader may be the log's writer, or a read-only log in another process. Neither ever
// waits for the other:
//
//   - Whoever opens a bookmark holds its lock until Close, and has the truth about it in memory.
//   - The writer reads the files of the other bookmarks again before it deletes or compacts.
//   - A file says how many truncations its offset has allowed for. So a bookmark is pulled back even
//     if it was moved during a truncation, or its reader died without noticing one.
//   - After a recovery or a truncation, the writer brings up to date each bookmark that no other
//     process has open.

func (d directory) bookmarkLock(name string) string { return d.bookmarkFile(name) + ".lock" }

// rereadBookmarks takes the bookmarks that this log has not opened from the disk again. files.mu
// must be held.
func (l *Log) rereadBookmarks() error {
	saved, err := l.readBookmarksNow()
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.adoptUnopenedLocked(saved)
	return nil
}

// readBookmarksNow returns what the bookmarks' files say, pulled back as this log's contents require.
func (l *Log) readBookmarksNow() (map[string]savedBookmark, error) {
	names, err := l.dir.FS.List(l.dir.Path)
	if err != nil {
		return nil, err
	}
	point := l.checkpoint.get()
	l.mu.Lock()
	start := l.mu.start
	end := l.mu.active().Next
	l.mu.Unlock()
	all, _, err := l.dir.readBookmarks(names, start)
	for name, b := range all {
		all[name] = b.pulledBack(point, end)
	}
	return all, err
}

// adoptUnopenedLocked replaces the bookmarks that this log has not opened.
func (l *Log) adoptUnopenedLocked(saved map[string]savedBookmark) {
	maps.DeleteFunc(l.mu.bookmarks, func(_ string, b *Bookmark) bool { return b.lock == nil })
	if l.mu.bookmarks == nil {
		l.mu.bookmarks = map[string]*Bookmark{}
	}
	for name, s := range saved {
		if l.mu.bookmarks[name] == nil {
			l.mu.bookmarks[name] = &Bookmark{log: l, name: name, saved: s, truncatedAt: segment.NoBound}
		}
	}
}

// adoptBookmarksLocked takes the bookmarks that a loader found, and pulls back those that callers
// hold. It must come before the log takes the loader's contents.
func (l *Log) adoptBookmarksLocked(ld *loader) {
	end := ld.active().Next
	for _, b := range l.mu.bookmarks {
		if b.lock == nil {
			continue
		}
		earlier := checkpoint{Truncations: l.mu.loadedTruncations}
		earlierEnd := l.mu.active().Next
		if at := max(ld.point.truncatedSince(earlier, earlierEnd, end), ld.start); at < earlierEnd {
			b.truncatedAt = min(b.truncatedAt, at)
		}
		b.saved = b.saved.pulledBack(ld.point, end)
	}
	l.adoptUnopenedLocked(ld.bookmarks)
}

// saveOpenedBookmarks stores the bookmarks of a read-only log that has seen a truncation. Otherwise
// a second truncation, after this process has gone, would send them back to the start.
func (l *Log) saveOpenedBookmarks() error {
	var errs []error
	for _, b := range l.openedBookmarks() {
		errs = append(errs, l.dir.writeBookmark(b.name, b.saved))
	}
	return errors.Join(errs...)
}

// closeBookmarks lets other processes open this log's bookmarks. files.mu must be held.
func (l *Log) closeBookmarks() error {
	var errs []error
	for _, b := range l.openedBookmarks() {
		errs = append(errs, b.lock.Close())
	}
	return errors.Join(errs...)
}

func (l *Log) openedBookmarks() (opened []*Bookmark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range l.mu.bookmarks {
		if b.lock != nil {
			opened = append(opened, b)
		}
	}
	return opened
}

// recoverBookmarks pulls bookmarks back to the end of the log, before anything can be appended. It
// writes even those that look right: an earlier process may have pulled one back and died before
// that was on disk.
func (ld *loader) recoverBookmarks() error {
	ld.bookmarks = map[string]savedBookmark{}
	for _, name := range bookmarkNames(ld.names) {
		if err := ld.recoverBookmark(name); err != nil {
			return err
		}
	}
	if len(ld.bookmarks) == 0 {
		return nil
	}
	return ld.dir.Sync()
}

// bookmarkNames returns the names of the bookmarks that have a file among these, whole or not.
func bookmarkNames(files []string) (names []string) {
	for _, file := range files {
		name, ok := strings.CutPrefix(strings.TrimSuffix(file, vfs.TempSuffix), bookmarkPrefix)
		if ok && validBookmarkName(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (ld *loader) recoverBookmark(name string) error {
	held, err := ld.lockUnlessOpened(name)
	openElsewhere := errors.Is(err, ErrLocked)
	if err != nil && !openElsewhere {
		return err
	}
	if held != nil {
		defer held.Close()
	}
	if temp := bookmarkPrefix + name + vfs.TempSuffix; !openElsewhere && slices.Contains(ld.names, temp) {
		if err := ld.dir.FS.Remove(ld.dir.Join(temp)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	stored, _, err := ld.dir.readBookmark(name, ld.point.Start)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if !ld.found { // the count of truncations was lost with the checkpoint
		stored.Generation = 0
	}
	end := ld.active().Next
	b := stored.pulledBack(ld.point, end)
	ld.bookmarks[name] = b
	if b.Offset < stored.Offset {
		ld.recovery.PulledBackBookmarks++
	}
	// Its reader will notice a truncation, but may not notice that recovery has cut a torn tail.
	if openElsewhere && stored.Offset <= end {
		return nil
	}
	return ld.dir.writeBookmark(name, b)
}

// lockUnlessOpened takes a bookmark's lock. It returns nil if this log holds it, or nobody ever has.
func (ld *loader) lockUnlessOpened(name string) (io.Closer, error) {
	isOpened := slices.ContainsFunc(ld.log.openedBookmarks(), func(b *Bookmark) bool { return b.name == name })
	if isOpened || !slices.Contains(ld.names, bookmarkPrefix+name+".lock") {
		return nil, nil
	}
	return ld.dir.FS.Lock(ld.dir.bookmarkLock(name))
}

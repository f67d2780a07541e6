package log

import (
	"errors"
	"io/fs"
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
	// Generation is one more than the checkpoint's count of truncations when Offset was right. Zero
	// means that it is right now, as in a file from an earlier release, whose frame ends before it.
	Generation int64
}

// AddedBytes is the size of Generation.
func (savedBookmark) AddedBytes() int { return 8 }

// pulledBack returns the bookmark as it must be in a log with this checkpoint and end. If it has
// missed more than one truncation, it returns to the start.
func (b savedBookmark) pulledBack(point checkpoint, end int64) savedBookmark {
	if b.Generation != 0 {
		earlier := checkpoint{Truncations: b.Generation - 1}
		b.Offset = min(b.Offset, max(point.truncatedSince(earlier, end, end), point.Start))
	}
	b.Offset = min(b.Offset, end)
	b.Generation = point.Truncations + 1
	return b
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

// readBookmarks reads the bookmark files among a directory's names.
func (d directory) readBookmarks(files []string, start int64) (all map[string]savedBookmark, damaged int, err error) {
	all = map[string]savedBookmark{}
	for _, name := range bookmarkNames(files) {
		b, sound, err := d.readBookmark(name, start)
		if errors.Is(err, fs.ErrNotExist) { // another process has deleted it, or has yet to create it
			continue
		} else if err != nil {
			return nil, 0, err
		}
		all[name] = b
		if !sound {
			damaged++
		}
	}
	return all, damaged, nil
}

// readBookmark reads one bookmark's file. A damaged bookmark is put at start and is not loose, so its
// reader sees records twice and misses none.
func (d directory) readBookmark(name string, start int64) (b savedBookmark, sound bool, err error) {
	data, err := vfs.ReadFile(d.FS, d.bookmarkFile(name))
	if err != nil {
		return b, false, err
	}
	b, sound, err = segment.DecodeEitherFrame[savedBookmark](data)
	if !sound {
		b = savedBookmark{Offset: start}
	}
	return b, sound, err
}

// savedBookmarks returns the bookmarks as an Open now would leave them, with no generation. files.mu
// must be held.
func (l *Log) savedBookmarks() (map[string]savedBookmark, error) {
	if err := l.lockToRead(); err != nil {
		return nil, err
	}
	l.mu.Unlock()
	if err := l.rereadBookmarks(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	all := map[string]savedBookmark{}
	for name, b := range l.mu.bookmarks {
		all[name] = savedBookmark{Offset: b.saved.Offset, Loose: b.saved.Loose}
	}
	return all, nil
}

package log

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// BookmarkOptions configures a [Bookmark]. The zero value loses no record.
type BookmarkOptions struct {
	// Loose lets retention, compaction and [Options.MaxBytes] take records that the
	// bookmark has not passed. Otherwise it holds them back, even in later processes
	// that never open it.
	Loose bool
}

// Bookmark is a named read position that is kept with its log: the offset of the next
// record that one reader is to handle. Its methods are safe for concurrent use.
//
// It is never past the end of the log. When truncation or recovery removes records that it
// had passed, it is pulled back, so that it misses none that take their offsets. It is
// never pushed forward: if deletion overtakes it, reading from it gives a [RangeError].
type Bookmark struct {
	log  *Log
	name string

	// Log.mu guards the rest. To change saved, files.mu is held too.
	saved savedBookmark
	// truncatedAt is the lowest truncation since the reader last asked for the offset, or NoBound.
	truncatedAt int64
}

// Bookmark returns the bookmark of that name, and durably gives it these options. A new
// one is at the start of the log, and takes room on the disk. A name is 1 to 100 of
// a-z, 0-9, '-' and '_'.
func (l *Log) Bookmark(name string, opts BookmarkOptions) (*Bookmark, error) {
	if !validBookmarkName(name) {
		return nil, l.wrap(fmt.Errorf("a bookmark's name is 1 to %d of a-z, 0-9, '-' and '_', and %q is not: %w", maxBookmarkName, name, fs.ErrInvalid))
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	l.mu.Lock()
	b := l.mu.bookmarks[name]
	start := l.mu.start
	err := l.writableLocked()
	l.mu.Unlock()
	switch {
	case err != nil:
	case b == nil:
		b = &Bookmark{log: l, name: name, saved: savedBookmark{start, opts.Loose}, truncatedAt: segment.NoBound}
		err = b.create()
	case b.saved.Loose != opts.Loose:
		err = b.save(savedBookmark{b.saved.Offset, opts.Loose})
	}
	if err != nil {
		return nil, l.wrap(err)
	}
	return b, nil
}

// Bookmarks returns the offset of each bookmark, by name. A read-only log reads them
// from the disk again.
func (l *Log) Bookmarks() (map[string]int64, error) {
	if err := l.refresh(); err != nil {
		return nil, l.wrap(err)
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	saved, err := l.savedBookmarks()
	if err != nil {
		return nil, l.wrap(err)
	}
	offsets := make(map[string]int64, len(saved))
	for name, b := range saved {
		offsets[name] = b.Offset
	}
	return offsets, nil
}

// Offset returns where the bookmark's reader is to begin. Leave it to that reader,
// since it also tells [Bookmark.Move] that reading begins again: others can call
// [Log.Bookmarks].
func (b *Bookmark) Offset() int64 {
	b.log.mu.Lock()
	defer b.log.mu.Unlock()
	b.truncatedAt = segment.NoBound
	return b.saved.Offset
}

// Move durably puts the bookmark at any offset from the start of the log to its end.
// It needs no room on the disk. After an error it has not moved, though if the disk
// cannot undo the write either, the next Open may find it at the new offset.
//
// If the log has been truncated below the offset since [Bookmark.Offset] was last
// called, the reader has not seen the records that are there now, and gets [ErrTruncated].
func (b *Bookmark) Move(offset int64) error {
	return b.change(func() error {
		b.log.mu.Lock()
		err := b.log.mu.checkRange(offset)
		if offset > b.truncatedAt {
			err = fmt.Errorf("%w: at offset %d, and the reader was at %d", ErrTruncated, b.truncatedAt, offset)
		}
		b.log.mu.Unlock()
		if err != nil {
			return err
		}
		return b.save(savedBookmark{offset, b.saved.Loose})
	})
}

// Delete durably removes the bookmark, and with it its hold on the records. Afterwards
// Move and Delete give [fs.ErrNotExist].
func (b *Bookmark) Delete() error {
	l := b.log
	return b.change(func() error {
		if err := b.removeFile(); err != nil {
			return errors.Join(err, b.createFile()) // which puts it back
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.mu.bookmarks, b.name)
		return nil
	})
}

// change runs a change to the bookmark with files.mu held, which keeps truncations and deletions
// out.
func (b *Bookmark) change(run func() error) error {
	l := b.log
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	l.mu.Lock()
	err := l.writableLocked()
	if err == nil && l.mu.bookmarks[b.name] != b {
		err = fs.ErrNotExist
	}
	l.mu.Unlock()
	if err == nil {
		err = run()
	}
	if err != nil {
		return l.wrap(fmt.Errorf("bookmark %s: %w", b.name, err))
	}
	return nil
}

func (b *Bookmark) create() error {
	l := b.log
	// Until the log has records, its directory's own name may not be durable.
	if err := l.dir.FS.SyncDir(filepath.Dir(l.dir.Path)); err != nil {
		return err
	}
	if err := b.createFile(); err != nil {
		return errors.Join(err, b.removeFile())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.bookmarks[b.name] = b
	return nil
}

func (b *Bookmark) save(next savedBookmark) error {
	if err := b.log.dir.writeBookmark(b.name, next); err != nil {
		return errors.Join(err, b.log.dir.writeBookmark(b.name, b.saved)) // which puts it back
	}
	b.log.mu.Lock()
	defer b.log.mu.Unlock()
	b.saved = next
	return nil
}

// heldFromLocked returns the lowest offset that a bookmark holds back from cleanup, or NoBound if
// there is no such bookmark.
func (l *Log) heldFromLocked() int64 {
	held := int64(segment.NoBound)
	for _, b := range l.mu.bookmarks {
		if !b.saved.Loose {
			held = min(held, max(b.saved.Offset, l.mu.start))
		}
	}
	return held
}

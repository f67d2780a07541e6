package log

import (
	"errors"
	"fmt"
	"io"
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
	// lock is nil unless this log has opened the bookmark. It is set under Log.mu.
	lock io.Closer

	// Log.mu guards the rest. To change saved, files.mu is held too.
	saved savedBookmark
	// truncatedAt is the lowest truncation since the reader last asked for the offset, or NoBound.
	truncatedAt int64
}

// Bookmark returns the bookmark of that name, and durably gives it these options. A new
// one is at the start of the log, and takes room on the disk. A name is 1 to 100 of
// a-z, 0-9, '-' and '_'.
//
// A read-only log can keep bookmarks too, and its writer honours them. Until the log closes,
// another that asks for the same name gets [ErrLocked].
func (l *Log) Bookmark(name string, opts BookmarkOptions) (*Bookmark, error) {
	if !validBookmarkName(name) {
		return nil, l.wrap(fmt.Errorf("a bookmark's name is 1 to %d of a-z, 0-9, '-' and '_', and %q is not: %w", maxBookmarkName, name, fs.ErrInvalid))
	}
	if err := l.refresh(); err != nil {
		return nil, l.wrap(err)
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	l.mu.Lock()
	b := l.mu.bookmarks[name]
	err := l.canChangeBookmarksLocked()
	l.mu.Unlock()
	switch {
	case err != nil:
	case b == nil || b.lock == nil:
		b, err = l.openBookmark(name, opts)
	case b.saved.Loose != opts.Loose:
		next := b.saved
		next.Loose = opts.Loose
		err = b.save(next)
	}
	if err != nil {
		return nil, l.wrap(fmt.Errorf("bookmark %s: %w", name, err))
	}
	return b, nil
}

// canChangeBookmarksLocked is writableLocked, except that a read-only log may.
func (l *Log) canChangeBookmarksLocked() error {
	if l.readOnly && !l.mu.closed {
		return l.mu.failure
	}
	return l.writableLocked()
}

// openBookmark locks a bookmark, and reads or creates it. files.mu must be held.
func (l *Log) openBookmark(name string, opts BookmarkOptions) (*Bookmark, error) {
	held, err := lock(l.dir.FS, l.dir.bookmarkLock(name))
	if err != nil {
		return nil, err
	}
	b := &Bookmark{log: l, name: name, lock: held, truncatedAt: segment.NoBound}
	if err := b.readOrCreate(opts); err != nil {
		return nil, errors.Join(err, held.Close())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.bookmarks[name] = b
	return b, nil
}

func (b *Bookmark) readOrCreate(opts BookmarkOptions) error {
	l := b.log
	l.mu.Lock()
	start := l.mu.start
	end := l.mu.active().Next
	l.mu.Unlock()
	stored, _, err := l.dir.readBookmark(b.name, start)
	isNew := errors.Is(err, fs.ErrNotExist)
	if isNew {
		stored = savedBookmark{Offset: start}
	} else if err != nil {
		return err
	}
	next := stored.pulledBack(l.checkpoint.get(), end)
	next.Loose = opts.Loose
	if isNew {
		b.saved = next
		return b.create()
	}
	b.saved = stored
	if next == stored {
		return nil
	}
	return b.save(next)
}

// Bookmarks returns the offset of each bookmark, by name, including those of other processes.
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
	b.log.tryRefresh()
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
		next := b.saved
		next.Offset = offset
		return b.save(next)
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
		delete(l.mu.bookmarks, b.name)
		l.mu.Unlock()
		// Once the lock is released, its file may be another log's.
		err := l.dir.FS.Remove(l.dir.bookmarkLock(b.name))
		l.warn("could not remove a bookmark's lock", errors.Join(err, b.lock.Close()))
		return nil
	})
}

// change runs a change to the bookmark with files.mu held, which keeps truncations and deletions
// out.
func (b *Bookmark) change(run func() error) error {
	l := b.log
	if err := l.refresh(); err != nil {
		return l.wrap(err)
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	l.mu.Lock()
	err := l.canChangeBookmarksLocked()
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

package log

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Backup copies the log, as it is at one moment during the call, to a new directory
// that [Open] takes. The copy has the bookmarks, producers and leader epochs of that
// moment, and each batch is verified on the way. It returns the offsets that it spans.
//
// Appends, retention and compaction go on meanwhile, though the space of a deleted
// segment is not freed until it has been copied. A truncation into what is being
// copied gives [ErrTruncated]. The directory appears whole and durable, or not at all.
// A read-only log can back up one that another process is writing.
func (l *Log) Backup(ctx context.Context, dir string) (Span, error) {
	span, err := l.backUp(ctx, dir)
	if err != nil {
		return Span{}, l.wrap(fmt.Errorf("back up to %q: %w", dir, l.examined(err)))
	}
	return span, nil
}

func (l *Log) backUp(ctx context.Context, dir string) (Span, error) {
	if dir == "" {
		return Span{}, fs.ErrInvalid
	}
	disk, dir := l.dir.fs, filepath.Clean(dir)
	if _, err := disk.Stat(dir); err == nil {
		return Span{}, fs.ErrExist
	} else if !errors.Is(err, fs.ErrNotExist) {
		return Span{}, err
	}
	m, err := l.capture()
	if err != nil {
		return Span{}, err
	}
	defer m.close()

	partial := directory{disk, dir + "." + rand.Text()[:8] + ".partial"}
	err = m.writeTo(ctx, partial)
	if cut := m.checkUncut(); cut != nil {
		err = cut // which explains a segment that ended early, too
	}
	if err == nil {
		err = disk.Rename(partial.path, dir)
	}
	if err != nil {
		return Span{}, errors.Join(err, vfs.RemoveAll(disk, partial.path))
	}
	return Span{m.point.Start, m.point.Synced.Offset}, disk.SyncDir(filepath.Dir(dir))
}

// moment is all that a log held at one time. Its segments are pinned.
type moment struct {
	log       *Log
	segments  []view
	point     checkpoint
	state     *state
	bookmarks map[string]savedBookmark
	seen      *upset
}

func (l *Log) capture() (*moment, error) {
	if err := l.refresh(); err != nil {
		return nil, err
	}
	l.filing.take()
	defer l.filing.give()
	bookmarks, err := l.savedBookmarks()
	if err != nil {
		return nil, err
	}
	point := l.checkpoint.get()
	if err := l.lockToRead(); err != nil {
		return nil, err
	}
	defer l.mu.Unlock()
	m := &moment{log: l, state: l.stateLocked(), bookmarks: bookmarks, seen: l.latest.Load()}
	m.point = checkpoint{
		Start: l.start, Synced: l.active().end(), EpochsSum: checksum(m.state.epochs),
		Compacted: min(point.Compacted, l.active().Next), Horizon: point.Horizon,
	}
	for i := range l.segments {
		m.segments = append(m.segments, l.pinLocked(i))
	}
	return m, nil
}

func (m *moment) close() {
	for i := range m.segments {
		m.segments[i].close()
	}
}

func (m *moment) checkUncut() error {
	if err := m.log.refresh(); err != nil {
		return err
	}
	if _, cutAt := m.seen.since(); cutAt < m.point.Synced.Offset {
		return fmt.Errorf("%w: at offset %d, and the backup was to reach %d", ErrTruncated, cutAt, m.point.Synced.Offset)
	}
	return nil
}

func (m *moment) writeTo(ctx context.Context, to directory) error {
	if !m.log.readOnly {
		// Otherwise a crash could leave the log with other records at the copy's offsets.
		if err := m.log.syncNow(); err != nil {
			return err
		}
	}
	if err := vfs.MkdirAll(to.fs, to.path); err != nil {
		return err
	}
	for i := range m.segments {
		v, successor := &m.segments[i], int64(-1)
		if i+1 < len(m.segments) {
			successor = v.limit
		}
		if err := v.copyTo(ctx, to, successor); err != nil {
			return err
		}
		v.close()
	}
	for name, b := range m.bookmarks {
		if err := to.writeBookmark(name, b); err != nil {
			return err
		}
	}
	return errors.Join(
		to.overwrite(to.join(epochsName), m.state.epochs, true),
		to.overwrite(to.file(m.state.offset, extSnapshot), m.state.snapshot, true),
		to.overwrite(to.join(checkpointName), twice(m.point), true),
		to.sync(), ctx.Err(),
	)
}

// copyTo writes the segment and its indexes in another directory.
func (v *view) copyTo(ctx context.Context, to directory, successor int64) (err error) {
	f, err := to.fs.Open(to.file(v.base, extLog), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	out := replacement{outline: newOutline(v.base), dir: to, file: f, interval: v.log.options().IndexIntervalBytes}
	scan := v.scanner(entry{}, scanWindow)
	err = scan.each(func(b record.Batch) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return out.append(b)
	})
	if err == nil {
		err = out.sync()
	}
	if err == nil {
		_, err = to.saveIndex(out.outline, successor)
	}
	return err
}

package log

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/brokerkit/brokerkit/log/internal/segment"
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
		return Span{}, l.wrap(fmt.Errorf("back up to %q: %w", dir, l.withDamageLocated(err)))
	}
	return span, nil
}

func (l *Log) backUp(ctx context.Context, dir string) (Span, error) {
	if dir == "" {
		return Span{}, fs.ErrInvalid
	}
	disk := l.dir.FS
	dir = filepath.Clean(dir)
	if _, err := disk.Stat(dir); err == nil {
		return Span{}, fs.ErrExist
	} else if !errors.Is(err, fs.ErrNotExist) {
		return Span{}, err
	}
	m, err := l.pinSnapshot()
	if err != nil {
		return Span{}, err
	}
	defer m.close()

	partial := newDirectory(disk, dir+"."+rand.Text()[:8]+".partial")
	err = m.writeTo(ctx, partial)
	if truncated := m.checkNotTruncated(); truncated != nil {
		err = truncated // which explains a segment that ended early, too
	}
	if err == nil {
		err = disk.Rename(partial.Path, dir)
	}
	if err != nil {
		return Span{}, errors.Join(err, vfs.RemoveAll(disk, partial.Path))
	}
	return Span{m.point.Start, m.point.RecoveryPoint.Offset}, disk.SyncDir(filepath.Dir(dir))
}

// pinnedSnapshot is all that a log held at one moment. Its segments are pinned, so they stay
// readable even if they are deleted.
type pinnedSnapshot struct {
	log       *Log
	segments  []segmentView
	point     checkpoint
	state     *encodedState
	bookmarks map[string]savedBookmark
	seen      *invalidation
}

func (l *Log) pinSnapshot() (*pinnedSnapshot, error) {
	if err := l.refresh(); err != nil {
		return nil, err
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	bookmarks, err := l.savedBookmarks()
	if err != nil {
		return nil, err
	}
	point := l.checkpoint.get()
	if err := l.lockToRead(); err != nil {
		return nil, err
	}
	defer l.mu.Unlock()
	m := &pinnedSnapshot{log: l, state: l.stateLocked(), bookmarks: bookmarks, seen: l.lastInvalidation.Load()}
	m.point = checkpoint{
		Start: l.mu.start, RecoveryPoint: l.mu.active().End(), EpochsSum: segment.Checksum(m.state.epochs),
		Compacted: min(point.Compacted, l.mu.active().Next), DeleteHorizon: point.DeleteHorizon,
	}
	for i := range l.mu.segments {
		m.segments = append(m.segments, l.pinLocked(i))
	}
	return m, nil
}

func (m *pinnedSnapshot) close() {
	for i := range m.segments {
		m.segments[i].close()
	}
}

// checkNotTruncated returns [ErrTruncated] if a truncation has since reached into the snapshot.
func (m *pinnedSnapshot) checkNotTruncated() error {
	if err := m.log.refresh(); err != nil {
		return err
	}
	if _, truncatedAt := m.seen.since(); truncatedAt < m.point.RecoveryPoint.Offset {
		return fmt.Errorf("%w: at offset %d, and the backup was to reach %d", ErrTruncated, truncatedAt, m.point.RecoveryPoint.Offset)
	}
	return nil
}

func (m *pinnedSnapshot) writeTo(ctx context.Context, to directory) error {
	if !m.log.readOnly {
		// Otherwise a crash could leave the log with other records at the copy's offsets.
		if err := m.log.syncer.syncSegments(); err != nil {
			return err
		}
	}
	if err := vfs.MkdirAll(to.FS, to.Path); err != nil {
		return err
	}
	for i := range m.segments {
		v := &m.segments[i]
		successor := int64(-1)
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
		to.Overwrite(to.Join(epochsName), m.state.epochs, true),
		to.Overwrite(to.File(m.state.offset, segment.ExtSnapshot), m.state.snapshot, true),
		to.Overwrite(to.Join(checkpointName), segment.EncodeFrameTwice(m.point), true),
		to.Sync(), ctx.Err(),
	)
}

// copyTo writes the segment and its indexes in another directory.
func (v *segmentView) copyTo(ctx context.Context, to directory, successor int64) (err error) {
	f, err := to.FS.Open(to.File(v.Base, segment.ExtLog), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	out := replacement{Meta: segment.NewMeta(v.Base), dir: to, file: f, interval: v.log.options().IndexIntervalBytes}
	scan := v.scanner(segment.IndexEntry{}, segment.ScanWindow)
	err = scan.Each(func(b record.Batch) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return out.append(b)
	})
	if err == nil {
		err = out.sync()
	}
	if err == nil {
		v.copyTxnIndexTo(&out.Meta)
		_, err = to.SaveIndex(out.Meta, successor)
	}
	return err
}

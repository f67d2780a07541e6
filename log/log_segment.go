package log

import (
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/filecache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// logSegment is a segment of an open log, with its files. Log.mu guards its Meta and its flags.
type logSegment struct {
	segment.Meta
	// indexInMemory is set while Meta has the index. Otherwise the index is in its files, whose
	// checksums are sums.
	indexInMemory bool
	sums          segment.IndexSums
	// indexUnsaved is set while the files of the index are missing or out of date.
	indexUnsaved bool
	// savedSize is how much of the active segment those files covered when they were last read or written
	// whole. files.mu guards it.
	savedSize int64
	// gapsSaved is LastGap as of the index in the files. files.mu guards it.
	gapsSaved int64
	// opened stands in for the time of the first batch, if none has one.
	opened time.Time

	log *Log
	// serial tells the segment from all others that its log has had.
	serial     uint64
	name       string
	file       filecache.Entry[vfs.File]
	buffer     writeBuffer
	indexFiles segment.IndexFiles
	unreadable segment.UnreadablePages

	// pins counts the log's own reference and those of readers.
	pins atomic.Int32
	// heldOpen is set while the file is acquired on behalf of the pins. The last pin releases it.
	heldOpen atomic.Bool
	// releaseFile and unpinFunc are made once, so that a read allocates neither.
	releaseFile, unpinFunc func()
}

func (l *Log) newSegment(meta segment.Meta) *logSegment {
	s := &logSegment{Meta: meta, log: l, indexInMemory: true, opened: time.Now(), name: l.dir.File(meta.Base, segment.ExtLog)}
	s.serial = l.lastSerial.Add(1)
	flag := os.O_RDWR
	if l.readOnly {
		flag = os.O_RDONLY
	}
	s.file.Init(l.pool.files, func() (vfs.File, error) { return l.dir.FS.Open(s.name, flag) })
	s.indexFiles.Offsets.Init(l.pool.indexes, func() (segment.IndexFile, error) {
		return l.dir.OpenIndexFile(l.dir.File(s.Base, segment.ExtIndex), l.indexSums(s).Offsets)
	})
	s.indexFiles.Times.Init(l.pool.indexes, func() (segment.IndexFile, error) {
		return l.dir.OpenIndexFile(l.dir.File(s.Base, segment.ExtTimeIndex), l.indexSums(s).Times)
	})
	s.indexFiles.Aborted.Init(l.pool.indexes, func() (segment.IndexFile, error) { return l.openTxnIndex(s) })
	s.releaseFile = s.file.Release
	s.unpinFunc = s.unpin
	s.pins.Store(1)
	return s
}

func (l *Log) indexSums(s *logSegment) segment.IndexSums {
	l.mu.Lock()
	defer l.mu.Unlock()
	return s.sums
}

// acquireFlushed acquires the file, which then has all that was appended.
func (s *logSegment) acquireFlushed() (vfs.File, error) {
	f, err := s.file.Acquire()
	if err != nil {
		return nil, err
	}
	if err := s.buffer.flush(f); err != nil {
		s.file.Release()
		return nil, err
	}
	return f, nil
}

// Acquire implements [zerocopy.Source].
func (s *logSegment) Acquire() (io.ReaderAt, func(), error) {
	f, err := s.acquireFlushed()
	return f, s.releaseFile, err
}

// ReadAt implements [io.ReaderAt]. It fills in the pages that the disk cannot read.
func (s *logSegment) ReadAt(p []byte, off int64) (int, error) {
	return s.readThroughBuffer(p, off, func(f vfs.File, part []byte) (int, error) { return s.unreadable.ReadAt(f, part, off) })
}

// region returns some of the segment, whose pin it takes over.
func (s *logSegment) region(position, size int64) zerocopy.Region {
	var source zerocopy.Source = s
	if size < zerocopy.MinSendfile && s.buffer.inUse.Load() {
		source = (*bufferedSource)(s)
	}
	return zerocopy.NewRegion(source, position, size, s.unpinFunc)
}

// holdOpen keeps the file open until the last pin goes, so that it can be read after it is renamed
// or removed.
func (s *logSegment) holdOpen() error {
	if s.heldOpen.Load() {
		return nil
	}
	_, err := s.file.Acquire()
	s.heldOpen.Store(err == nil)
	return err
}

// retire gives up the log's reference to a segment that has left its list. It must
// come before the file is removed or replaced.
func (s *logSegment) retire() {
	s.buffer.retire()
	if s.pins.Load() > 1 && s.holdOpen() != nil {
		s.file.Drop() // better that its readers fail than open some other file
	}
	s.unpin()
}

func (s *logSegment) unpin() {
	if s.pins.Add(-1) > 0 {
		return
	}
	s.freeBuffer()
	s.file.Drop()
	s.indexFiles.Offsets.Drop()
	s.indexFiles.Times.Drop()
	s.indexFiles.Aborted.Drop()
	if s.heldOpen.Load() {
		s.file.Release()
	}
}

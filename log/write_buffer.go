package log

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// Write buffers.
//
// A write to a file costs much the same for 1 KiB as for 16. The WAL makes a small append durable
// without its segment, so in a burst such appends are gathered in memory and written together.
//
// A buffer is flushed when it is full, before a sync, a sendfile or another write, and otherwise within
// flushDelay. Reads take their bytes from it, so only another process can see the file lag. It keeps
// the last bytes that it has flushed too, since that is where a follower's next read begins.
//
// Invariants:
//
//   - Only appends that must be synced before they are acknowledged are buffered. If the process dies,
//     the WAL has those that were.
//   - A buffer's blocks are preallocated. A full disk therefore refuses an append, and not its flush.
//   - A flush that fails keeps its bytes, for the next one. If that is a sync's, the log fails.
const (
	writeBufferBytes = 24 << 10
	// keptBytes is what a full buffer keeps: a read begins at an index entry, and those are 4 KiB apart.
	keptBytes = 6 << 10
	// maxBufferedAppend leaves out the appends that would gain little.
	maxBufferedAppend = 8 << 10
	// maxWriteBuffers bounds a pool's memory for them. Past it, appends go straight to their files.
	maxWriteBuffers = 2048
	flushDelay      = 200 * time.Millisecond
)

// writeBuffer holds the last bytes of a segment.
type writeBuffer struct {
	// inUse is set while it has memory.
	inUse atomic.Bool

	// mu is held through a flush, and guards the rest.
	mu     sync.Mutex
	memory *[writeBufferBytes]byte
	// position is that of the first byte in the file. Of length bytes, the first flushed are there too.
	position        int64
	flushed, length int
	// queued is set while the pool's [flusher] has the segment, and appended if the buffer has grown
	// since the flusher last looked.
	queued, appended bool
	// retired is set once the segment has left its log.
	retired bool
}

// bufferAppend takes batches for the end of the active segment, and reports whether it could.
func (a *appender) bufferAppend(to activeFile, batches []byte) bool {
	s := to.segment
	small := 0 < len(batches) && len(batches) <= maxBufferedAppend
	hasBlocks := s.Size+int64(len(batches)) <= a.preallocatedTo && !a.needsTrim
	// Those who wait for their own append may expect another process to see it next.
	if !small || !hasBlocks || a.awaited || a.log.options().lazy() {
		return false
	}
	flusher := &a.log.pool.flusher
	b := &s.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.memory == nil {
		if b.memory = flusher.allocate(); b.memory == nil {
			return false
		}
		b.position = s.Size
		b.inUse.Store(true)
	}
	if b.length+len(batches) > writeBufferBytes {
		if b.flushLocked(to.file) != nil {
			return false
		}
		b.position += int64(b.length - keptBytes)
		b.length = copy(b.memory[:], b.memory[b.length-keptBytes:b.length])
		b.flushed = b.length
	}
	b.length += copy(b.memory[b.length:], batches)
	b.appended = true
	if !b.queued {
		b.queued = true
		flusher.enqueue(s)
	}
	return true
}

// flush writes what the file lacks.
func (b *writeBuffer) flush(file vfs.File) error {
	if !b.inUse.Load() {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.flushLocked(file)
}

func (b *writeBuffer) flushLocked(file vfs.File) error {
	if b.flushed == b.length {
		return nil
	}
	if b.retired {
		return ErrClosed
	}
	_, err := file.WriteAt(b.memory[b.flushed:b.length], b.position+int64(b.flushed))
	if err == nil {
		b.flushed = b.length
	}
	return err
}

// retire ends all flushes. A reader may keep a failed log's segment, and so its buffer, until the file
// belongs to another open log.
func (b *writeBuffer) retire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retired = true
}

// read copies what the buffer has of the bytes from position off on. It returns the part of p that
// must come from the file, which is its beginning, and how many bytes it has copied after that.
func (b *writeBuffer) read(p []byte, off int64) (fromFile []byte, copied int) {
	if !b.inUse.Load() {
		return p, 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	before := max(b.position-off, 0)
	skipped := max(off-b.position, 0)
	if before >= int64(len(p)) || skipped >= int64(b.length) {
		return p, 0
	}
	return p[:before], copy(p[before:], b.memory[skipped:b.length])
}

// readThroughBuffer is [io.ReaderAt.ReadAt], in which readFile gives what the buffer does not have.
func (s *logSegment) readThroughBuffer(p []byte, off int64, readFile func(vfs.File, []byte) (int, error)) (n int, err error) {
	fromFile, copied := s.buffer.read(p, off)
	if len(fromFile) > 0 {
		f, err := s.file.Acquire()
		if err != nil {
			return 0, err
		}
		defer s.file.Release()
		if n, err = readFile(f, fromFile); n < len(fromFile) {
			return n, err
		}
	}
	if n += copied; n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// bufferedSource is a segment as the source of a region that is too small for sendfile.
type bufferedSource logSegment

// Acquire implements [zerocopy.Source].
func (s *bufferedSource) Acquire() (io.ReaderAt, func(), error) { return s, func() {}, nil }

// ReadAt implements [io.ReaderAt].
func (s *bufferedSource) ReadAt(p []byte, off int64) (int, error) {
	return (*logSegment)(s).readThroughBuffer(p, off, func(f vfs.File, part []byte) (int, error) { return f.ReadAt(part, off) })
}

// freeBuffer gives up the buffer. It must have been flushed, unless the log has failed.
func (s *logSegment) freeBuffer() {
	if s.buffer.inUse.Load() {
		s.buffer.mu.Lock()
		defer s.buffer.mu.Unlock()
		s.freeBufferLocked()
	}
}

// freeBufferIfIdle reports whether the flusher is done with the segment.
func (s *logSegment) freeBufferIfIdle() (idle bool) {
	b := &s.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	idle = !b.appended && b.flushed == b.length
	b.appended = false
	if idle {
		b.queued = false
		s.freeBufferLocked()
	}
	return idle
}

func (s *logSegment) freeBufferLocked() {
	b := &s.buffer
	if b.memory != nil {
		s.log.pool.flusher.free(b.memory)
	}
	b.memory = nil
	b.flushed = 0
	b.appended = false
	b.length = 0
	b.inUse.Store(false)
}

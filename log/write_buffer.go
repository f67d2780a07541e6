package log

import (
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
// A buffer is flushed when it is full, before anything else uses the segment's file, and otherwise
// within flushDelay. So the log's own readers and syncs find every byte in the file, and only another
// process can see it lag.
//
// Invariants:
//
//   - Only appends that must be synced before they are acknowledged are buffered. If the process dies,
//     the WAL has those that were.
//   - A buffer's blocks are preallocated. A full disk therefore refuses an append, and not its flush.
//   - A flush that fails keeps its bytes, for the next one. If that is a sync's, the log fails.
const (
	writeBufferBytes = 16 << 10
	// maxBufferedAppend leaves out the appends that would gain little.
	maxBufferedAppend = writeBufferBytes / 2
	// maxWriteBuffers bounds a pool's memory for them. Past it, appends go straight to their files.
	maxWriteBuffers = 2048
	flushDelay      = 200 * time.Millisecond
)

var unusedWriteBuffers = sync.Pool{New: func() any { return new([writeBufferBytes]byte) }}

// writeBuffer holds the last bytes of a segment, until they are written to its file.
type writeBuffer struct {
	// filled is set while there are some.
	filled atomic.Bool

	// mu is held through a flush, and guards the rest.
	mu       sync.Mutex
	memory   *[writeBufferBytes]byte
	position int64
	length   int
	// queued is set while the segment is in the pool's [flusher].
	queued bool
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
	b := &s.buffer
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.length+len(batches) > writeBufferBytes && b.writeLocked(to.file) != nil {
		return false
	}
	flusher := &a.log.pool.flusher
	if b.memory == nil {
		if b.memory = flusher.allocate(); b.memory == nil {
			return false
		}
		b.filled.Store(true)
	}
	if b.length == 0 {
		b.position = s.Size
	}
	b.length += copy(b.memory[b.length:], batches)
	if !b.queued {
		b.queued = true
		flusher.enqueue(s)
	}
	return true
}

func (b *writeBuffer) writeLocked(file vfs.File) error {
	if b.length == 0 {
		return nil
	}
	_, err := file.WriteAt(b.memory[:b.length], b.position)
	if err == nil {
		b.length = 0
	}
	return err
}

// flush writes what the segment has buffered to its file, which the caller has acquired.
func (s *logSegment) flush(file vfs.File) error {
	b := &s.buffer
	if !b.filled.Load() {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.writeLocked(file)
	if err == nil {
		s.freeBufferLocked()
	}
	return err
}

// discardBuffer is for a segment that is no longer used. It has a buffer only if its log has failed.
func (s *logSegment) discardBuffer() {
	s.buffer.mu.Lock()
	defer s.buffer.mu.Unlock()
	s.freeBufferLocked()
}

func (s *logSegment) freeBufferLocked() {
	b := &s.buffer
	if b.memory != nil {
		s.log.pool.flusher.free(b.memory)
	}
	b.memory = nil
	b.length = 0
	b.filled.Store(false)
}

// flusher hands out a pool's write buffers, and flushes those that nothing else has.
type flusher struct {
	buffers atomic.Int32

	mu    sync.Mutex
	queue []*logSegment
	// timer runs while the queue has any.
	timer *time.Timer
}

// allocate returns nil if the pool has all the buffers that it may.
func (f *flusher) allocate() *[writeBufferBytes]byte {
	if f.buffers.Add(1) > maxWriteBuffers {
		f.buffers.Add(-1)
		return nil
	}
	return unusedWriteBuffers.Get().(*[writeBufferBytes]byte)
}

func (f *flusher) free(memory *[writeBufferBytes]byte) {
	unusedWriteBuffers.Put(memory)
	f.buffers.Add(-1)
}

func (f *flusher) enqueue(s *logSegment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.queue = append(f.queue, s)
	if f.timer == nil {
		f.timer = time.AfterFunc(flushDelay, f.flushQueued)
	}
}

func (f *flusher) flushQueued() {
	for _, s := range f.take() {
		s.buffer.mu.Lock()
		s.buffer.queued = false
		s.buffer.mu.Unlock()
		if !s.buffer.filled.Load() {
			continue
		}
		if _, err := s.acquireFlushed(); err == nil {
			s.file.Release()
		} else {
			s.log.pool.syncer.scheduleDirect(s.log) // which tries once more, or fails the log
		}
	}
}

// take empties the queue, and stops the timer.
func (f *flusher) take() []*logSegment {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer != nil {
		f.timer.Stop()
	}
	taken := f.queue
	f.queue = nil
	f.timer = nil
	return taken
}

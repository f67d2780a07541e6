package log

import (
	"sync"
	"sync/atomic"
	"time"
)

var unusedWriteBuffers = sync.Pool{New: func() any { return new([writeBufferBytes]byte) }}

// flusher hands out a pool's write buffers, and flushes those that nothing else has.
type flusher struct {
	buffers atomic.Int32

	mu    sync.Mutex
	queue []*logSegment
	// timer runs while the queue has any.
	timer   *time.Timer
	stopped bool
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
	if f.stopped {
		return
	}
	f.queue = append(f.queue, s)
	if f.timer == nil {
		f.timer = time.AfterFunc(flushDelay, f.flushQueued)
	}
}

func (f *flusher) flushQueued() {
	for _, s := range f.take() {
		if s.freeBufferIfIdle() {
			continue
		}
		if _, err := s.acquireFlushed(); err == nil {
			s.file.Release()
		} else if s.log.writable() == nil {
			s.log.pool.syncer.scheduleDirect(s.log) // which tries once more, or fails the log
		} else {
			continue // The buffer serves the log's readers until it closes.
		}
		f.enqueue(s)
	}
}

// take empties the queue.
func (f *flusher) take() []*logSegment {
	f.mu.Lock()
	defer f.mu.Unlock()
	taken := f.queue
	f.queue = nil
	f.timer = nil
	return taken
}

// stop is for a pool whose logs are closed.
func (f *flusher) stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopped = true
	if f.timer != nil {
		f.timer.Stop()
	}
}

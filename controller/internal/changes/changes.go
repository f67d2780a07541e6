// Package changes carries changed keys from a store's back end, which must not block, to a watcher,
// which may. A [Queue] holds a set of keys, so repeated changes count once. When the set is full,
// or the back end may have missed a change, the watcher gets a resync and reads everything again.
package changes

import (
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// maxKeys bounds a queue. A watcher that falls further behind gets a resync.
const maxKeys = 4096

// A Queue gathers what one watcher has yet to be told.
type Queue struct {
	key   string
	ready chan struct{}

	mu     sync.Mutex
	resync bool
	keys   map[string]struct{}
}

// NewQueue returns a queue for a watch on key. It starts with a resync.
func NewQueue(key string) *Queue {
	q := &Queue{key: key, ready: make(chan struct{}, 1), keys: map[string]struct{}{}}
	q.Resync()
	return q
}

// Covers reports whether a watch on watched reports changes to key, which it does for the key
// itself and its direct children. It never covers a key that a store would refuse, which only
// another program can have written.
func Covers(watched, key string) bool {
	return key == watched || path.Dir(key) == watched && controller.CheckKey(key) == nil
}

// Add notes that key has changed, if the watch covers it.
func (q *Queue) Add(key string) {
	if !Covers(q.key, key) {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.keys) == maxKeys {
		q.resync = true
	}
	if !q.resync {
		q.keys[key] = struct{}{}
	}
	syncx.Signal(q.ready)
}

// Resync notes that anything may have changed.
func (q *Queue) Resync() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.resync = true
	syncx.Signal(q.ready)
}

// Ready receives once for each event that waits to be taken.
func (q *Queue) Ready() <-chan struct{} { return q.ready }

// Take empties the queue. Call it after a receive from Ready.
func (q *Queue) Take() controller.WatchEvent {
	q.mu.Lock()
	defer q.mu.Unlock()
	syncx.ClearSignal(q.ready) // it may have been signalled again since the receive
	event := controller.WatchEvent{Resync: q.resync}
	if !q.resync {
		event.Keys = slices.Sorted(maps.Keys(q.keys))
	}
	q.resync = false
	clear(q.keys)
	return event
}

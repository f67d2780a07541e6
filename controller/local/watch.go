package local

import (
	"context"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/changes"
)

// Each watch has a changes.Queue. A commit adds its keys to every queue while it holds the store's
// lock, and Watch calls back without that lock, so a slow watcher never delays a commit. A queue
// starts with a resync, which is delivered only after the queue is registered, so no change is
// missed.

// Watch implements [controller.Store].
func (s *Store) Watch(ctx context.Context, key string, changed func(controller.WatchEvent)) error {
	if err := s.checkCall(ctx, key); err != nil {
		return err
	}
	queue := changes.NewQueue(key)
	s.mu.Lock()
	s.watchers[queue] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, queue)
	}()
	for {
		select {
		case <-queue.Ready():
			changed(queue.Take())
		case <-ctx.Done():
			return ctx.Err()
		case <-s.closed:
			return controller.ErrStoreClosed
		}
	}
}

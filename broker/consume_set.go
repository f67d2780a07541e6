package broker

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// maxConsumerDrainWait bounds how long a broker that is stopping waits for its consumers to leave their groups.
const maxConsumerDrainWait = time.Second

// A consumerSet holds a broker's running calls of [Broker.Consume] and [Broker.Work], so that they can commit
// and leave their groups while the broker still serves.
type consumerSet struct {
	// runID tells the members of this run of the broker from those of earlier runs.
	runID  string
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu sync.Mutex
	// running has a channel for each call, which is closed once that has left its group.
	running map[chan struct{}]struct{}
}

func newConsumerSet(ctx context.Context) *consumerSet {
	s := &consumerSet{runID: rand.Text()[:8], running: map[chan struct{}]struct{}{}}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	return s
}

// add returns a context that also ends when the broker is about to stop, and a function to call after
// leaving the group.
func (s *consumerSet) add(ctx context.Context) (_ context.Context, left func()) {
	done := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[done] = struct{}{}
	ctx, cancel := syncx.JoinContext(ctx, s.ctx)
	return ctx, func() {
		cancel()
		close(done)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, done)
	}
}

// drain ends every call with [ErrClosed], and waits briefly for them to leave their groups. Only the
// first drain waits.
func (s *consumerSet) drain(ctx context.Context) {
	if s.ctx.Err() != nil {
		return
	}
	s.cancel(ErrClosed)
	s.mu.Lock()
	running := slices.Collect(maps.Keys(s.running))
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, maxConsumerDrainWait)
	defer cancel()
	for _, left := range running {
		select {
		case <-left:
		case <-ctx.Done():
		}
	}
}

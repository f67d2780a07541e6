package wiring

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/share"
	sharestate "github.com/brokerkit/brokerkit/internal/sharestatecore"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A call that fails is repeated when the metadata changes, or else after a pause that doubles between these.
const minShareBackoff, maxShareBackoff = 5 * time.Millisecond, 500 * time.Millisecond

// Initialize is [share.Coordinator.Initialize] for many keys at once, with an error for each.
//
// Like the other calls on state, it works on any broker. Each request goes to its key's coordinator,
// in one message with those of concurrent calls, and is repeated through failovers until ctx ends.
// Its error is then [share.ErrUnavailable], and it may still take effect. The calls create
// [ShareStateTopic], and fail as [Shares.CheckFormat] does.
func (s *Shares) Initialize(ctx context.Context, reqs []share.InitializeRequest) []error {
	_, errs := initializeCall.routeAll(ctx, s, reqs)
	return errs
}

// Read is [share.Coordinator.Read], in the manner of [Shares.Initialize].
func (s *Shares) Read(ctx context.Context, reqs []share.ReadRequest) ([]share.State, []error) {
	return readCall.routeAll(ctx, s, reqs)
}

// Write is [share.Coordinator.Write], in the manner of [Shares.Initialize]. Any number of writes may be
// in flight for one key, since their order does not change the result.
func (s *Shares) Write(ctx context.Context, reqs []share.WriteRequest) []error {
	_, errs := writeCall.routeAll(ctx, s, reqs)
	return errs
}

// Summarize is [share.Coordinator.Summarize], in the manner of [Shares.Initialize].
func (s *Shares) Summarize(ctx context.Context, keys []share.Key) ([]share.Summary, []error) {
	return summarizeCall.routeAll(ctx, s, keys)
}

// Delete is [share.Coordinator.Delete], in the manner of [Shares.Initialize].
func (s *Shares) Delete(ctx context.Context, reqs []share.DeleteRequest) []error {
	_, errs := deleteCall.routeAll(ctx, s, reqs)
	return errs
}

// A stateCall is a call that goes to the coordinator of its request's key.
type stateCall[Req, Result any] struct {
	shareCall[Req, Result]
	key func(Req) share.Key
}

func (c stateCall[Req, Result]) routeAll(ctx context.Context, s *Shares, reqs []Req) ([]Result, []error) {
	results, errs := make([]Result, len(reqs)), make([]error, len(reqs))
	sideBySide(len(reqs), func(i int) { results[i], errs[i] = c.route(ctx, s, reqs[i]) })
	return results, errs
}

// sideBySide calls f for each index below n, as many at once as one message holds, so that the calls
// share round trips and syncs. It starts no goroutine for a single call.
func sideBySide(n int, f func(i int)) {
	var taken atomic.Int64
	work := func() {
		for i := int(taken.Add(1)); i <= n; i = int(taken.Add(1)) {
			f(i - 1)
		}
	}
	var others sync.WaitGroup
	for range min(n, maxBatchCalls) - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
}

// route repeats a request until a coordinator answers it.
func (c stateCall[Req, Result]) route(ctx context.Context, s *Shares, req Req) (Result, error) {
	var none Result
	key := c.key(req)
	if err := sharestate.Key(key).Check(); err != nil { // it may not be possible to encode
		return none, err
	}
	backoff := syncx.Backoff{Min: minShareBackoff, Max: maxShareBackoff}
	for {
		cluster := s.cfg.Node.Metadata()
		result, err := c.try(ctx, s, req)
		// If only the coordinator lacks the partition, one of the two has yet to hear of a change.
		disputed := errors.Is(err, share.ErrUnknownPartition) && s.partitionExists(key)
		if !disputed && !share.Retriable(err) {
			return result, err
		}
		if stopped := s.awaitChange(ctx, cluster, backoff.Next()); stopped != nil {
			return none, fmt.Errorf("%w: %w, after: %s", share.ErrUnavailable, stopped, err.Error())
		}
	}
}

func (c stateCall[Req, Result]) try(ctx context.Context, s *Shares, req Req) (Result, error) {
	var none Result
	leader, err := s.Find(ctx, c.key(req))
	switch {
	case errors.Is(err, controller.ErrNeedsFormat):
		return none, err
	case err != nil:
		return none, fmt.Errorf("%w: %w", share.ErrUnavailable, err)
	case leader.ID != s.cfg.ID:
		return c.send(ctx, s, leader.Addr, req)
	}
	result, err := c.serve(ctx, s, req)
	if err != nil && errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %w", share.ErrUnavailable, err)
	}
	return result, err
}

// awaitChange waits for metadata that is newer than known, for at most pause. It fails if there is
// no point in another try.
func (s *Shares) awaitChange(ctx context.Context, known *controller.Metadata, pause time.Duration) error {
	paused, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	_, err := s.cfg.Node.Await(paused, func(m *controller.Metadata) bool { return m != known })
	switch {
	case s.ctx.Err() != nil:
		return errClosed
	case paused.Err() != nil:
		return ctx.Err()
	}
	return err
}

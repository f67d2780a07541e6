// Package fanout overlaps requests, so that many cost few round trips.
package fanout

import (
	"context"
	"sync"
	"sync/atomic"
)

// Each calls do for 0 to n-1, at most width at a time. It stops at the first
// error, or when ctx ends, and returns once every call has.
func Each(ctx context.Context, n, width int, do func(i int) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(n, width) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					cancel(err)
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

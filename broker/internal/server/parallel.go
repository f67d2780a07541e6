package server

import (
	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit/internal/guard"
)

// maxParallelItems is how many items of one request wait for other brokers at once.
const maxParallelItems = 64

// inParallel calls serve for each index below n, side by side, and waits for all the calls. If one
// panics, it panics in turn on the connection's goroutine, where that costs only the connection.
func inParallel(n int, serve func(i int)) {
	var group errgroup.Group
	group.SetLimit(maxParallelItems)
	for i := range n {
		group.Go(func() error {
			return guard.Call("an item", func() error {
				serve(i)
				return nil
			})
		})
	}
	if err := group.Wait(); err != nil {
		panic(err)
	}
}

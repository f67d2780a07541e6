package server

import (
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/internal/guard"
)

// crewSize is how many items of one request wait for other brokers at once.
const crewSize = 64

// A crew serves the items of one request side by side.
type crew struct {
	running  sync.WaitGroup
	slots    chan struct{}
	panicked atomic.Pointer[error]
}

func newCrew() *crew { return &crew{slots: make(chan struct{}, crewSize)} }

func (c *crew) start(job func()) {
	c.slots <- struct{}{}
	c.running.Go(func() {
		defer func() { <-c.slots }()
		if err := guard.Call("an item", func() error { job(); return nil }); err != nil {
			c.panicked.Store(&err)
		}
	})
}

// wait waits for every job. If one panicked it panics in turn, on the connection's
// goroutine, where that costs only the connection.
func (c *crew) wait() {
	c.running.Wait()
	if err := c.panicked.Load(); err != nil {
		panic(*err)
	}
}

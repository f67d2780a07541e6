package coordinator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/internal/guard"
)

// A Coordinator serves the groups of the partitions that are loaded into it.
// It is safe for concurrent use, keeps none of its callers' memory, and returns
// memory that is the caller's own. A call whose context ends stops waiting, but
// its request may still take effect.
type Coordinator struct {
	opts    Options
	running sync.WaitGroup
	total   tally
	// warned is when a refusal was last logged, in Unix seconds.
	warned atomic.Int64

	mu     sync.RWMutex // taken before a partition's
	loaded map[int32]*partition
	epochs map[int32]int32 // the highest that each partition has been given
	closed bool
}

// New returns a coordinator that has no partition loaded.
func New(opts Options) *Coordinator {
	return &Coordinator{opts: opts.withDefaults(), loaded: make(map[int32]*partition), epochs: make(map[int32]int32)}
}

// Load takes over a partition's groups. It returns at once and replays the
// journal in the background, again and again if that fails. Meanwhile requests
// wait for up to a second, and then get [ErrLoading].
//
// The epoch orders calls of Load and [Coordinator.Unload]: one with a lower epoch
// than an earlier call's is ignored, as is a Load of the epoch that is loaded.
func (c *Coordinator) Load(index, epoch int32, journal Journal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, known := c.epochs[index]
	if c.closed || known && (epoch < last || epoch == last && c.loaded[index] != nil) {
		return
	}
	c.stopLocked(index)
	ctx, cancel := context.WithCancel(context.Background())
	p := &partition{
		opts:    c.opts.core(),
		total:   &c.total,
		log:     c.opts.Logger.With("partition", index, "epoch", epoch),
		journal: journal,
		cancel:  cancel,
		wake:    make(chan struct{}, 1),
		down:    ErrLoading,
		loaded:  make(chan struct{}),
	}
	if confirming, ok := journal.(ConfirmingJournal); ok {
		p.confirmer = &confirmer{journal: confirming, timeout: c.opts.CommitTimeout, wake: make(chan struct{}, 1), stopped: ctx.Done()}
		c.running.Go(func() { p.confirmer.run(ctx) })
	}
	c.loaded[index], c.epochs[index] = p, epoch
	c.running.Go(func() { p.run(ctx) })
}

// Unload gives a partition's groups up. Requests that wait get
// [ErrNotCoordinator], and once it returns nothing more is appended to the journal.
func (c *Coordinator) Unload(index, epoch int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if epoch >= c.epochs[index] {
		c.epochs[index] = epoch
		c.stopLocked(index)
	}
}

// Drop is [Coordinator.Unload] whatever the epoch, and lets the partition's epochs
// start again. It suits a partition that has been deleted, and any caller whose calls
// are in order already.
func (c *Coordinator) Drop(index int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.epochs, index)
	c.stopLocked(index)
}

func (c *Coordinator) stopLocked(index int32) {
	if p := c.loaded[index]; p != nil {
		p.stop()
		delete(c.loaded, index)
	}
}

// Close unloads every partition, and returns once no journal is in use. It always
// returns nil.
func (c *Coordinator) Close() error {
	c.mu.Lock()
	c.closed = true
	for index := range c.loaded {
		c.stopLocked(index)
	}
	c.mu.Unlock()
	c.running.Wait()
	return nil
}

func (c *Coordinator) partitions() []*partition {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.loaded))
}

func (c *Coordinator) partitionOf(group string) (*partition, error) {
	var n int32
	if err := guard.Call("Options.Partitions", func() error { n = c.opts.Partitions(); return nil }); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if p := c.loaded[PartitionFor(group, n)]; p != nil {
		return p, nil
	}
	return nil, ErrNotCoordinator
}

package coordinator

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/shard/host"
)

// A Coordinator serves the groups of the partitions that are loaded into it. It is safe for
// concurrent use. It copies what it keeps of its arguments, and the caller may keep or modify what
// it returns. A call whose context ends stops waiting, but its request may still take effect.
type Coordinator struct {
	host        *host.Host[*machine]
	opts        *Options
	logger      *slog.Logger
	burstLogger *burst.Logger
	usage       totalUsage
	jobs        sync.WaitGroup
	jobTracker  *jobTracker
	// lastLimitWarning is when a refusal was last logged, in Unix seconds.
	lastLimitWarning atomic.Int64
}

// New returns a coordinator that has no partition loaded.
func New(opts Options) *Coordinator {
	opts = opts.withDefaults()
	c := &Coordinator{opts: &opts, logger: opts.Logger, burstLogger: burst.New(opts.Logger), jobTracker: newJobTracker()}
	c.host = host.New(host.Config[*machine]{
		NewMachine:        c.newMachine,
		Partitions:        opts.Partitions,
		Locate:            opts.Locate,
		ConfirmTimeout:    opts.CommitTimeout,
		ErrNotCoordinator: ErrNotCoordinator,
		ErrLoading:        ErrLoading,
		OnErrorReply:      c.warnOfLimit,
		Entities:          "groups",
		Logger:            opts.Logger,
	})
	return c
}

// Load takes over a partition's groups. It returns at once and replays the
// journal in the background, again and again if that fails. Meanwhile requests
// wait for up to a second, and then get [ErrLoading].
//
// The epoch orders calls of Load and [Coordinator.Unload]: one with a lower epoch
// than an earlier call's is ignored, as is a Load of the epoch that is loaded.
func (c *Coordinator) Load(index, epoch int32, journal Journal) { c.host.Load(index, epoch, journal) }

// Unload gives a partition's groups up. Requests that wait get
// [ErrNotCoordinator], and once it returns nothing more is appended to the journal.
func (c *Coordinator) Unload(index, epoch int32) { c.host.Unload(index, epoch) }

// Drop unloads a partition whatever its epoch, and forgets the epoch, so that the next Load may
// have any. Use it for a partition that has been deleted, or in place of [Coordinator.Unload] if
// your calls are already in order.
func (c *Coordinator) Drop(index int32) { c.host.Drop(index) }

// Close unloads every partition, and returns once no journal is in use. It waits up to
// [Options.CommitTimeout] for assignors that are still running. It always returns nil.
func (c *Coordinator) Close() error {
	c.host.Close()
	c.awaitJobs()
	c.burstLogger.Close()
	return nil
}

// ShareConfirmation returns a context for the calls that answer one request about many groups.
// Without it, each call would wait for a [ConfirmingJournal] in turn. With it, they share one
// confirmation of each partition, which begins now. Their answers are then only known to be as
// new as this call, so do not keep the context for a later request.
func (c *Coordinator) ShareConfirmation(ctx context.Context) context.Context {
	return c.host.ShareConfirmation(ctx)
}

package share

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/shard/host"
)

// A Coordinator serves the keys of the partitions that are loaded into it. It is safe for concurrent
// use. It copies what it keeps of its arguments, and the caller may keep or modify what it returns.
// A call whose context ends stops waiting, but its request may still take effect.
type Coordinator struct {
	opts        Options
	host        *host.Host[*machine]
	burstLogger *burst.Logger
	// keys and bytes sum up all the partitions. Each updates them after an event, so partitions that
	// run at the same time can exceed a limit by one request each.
	keys, bytes atomic.Int64
	// pruning counts the calls of [Journal.DeleteBefore].
	pruning sync.WaitGroup
}

// New returns a coordinator that has no partition loaded.
func New(opts Options) *Coordinator {
	opts = opts.withDefaults()
	c := &Coordinator{opts: opts, burstLogger: burst.New(opts.Logger)}
	c.host = host.New(host.Config[*machine]{
		NewMachine:        c.newMachine,
		Partitions:        opts.Partitions,
		ConfirmTimeout:    opts.CommitTimeout,
		ErrNotCoordinator: ErrNotCoordinator,
		ErrLoading:        ErrLoading,
		OnErrorReply:      c.warnOfLimit,
		Entities:          "share state",
		Logger:            opts.Logger,
	})
	return c
}

// Load takes over a partition's keys. It returns at once and replays the journal in the background,
// again and again if that fails. Meanwhile requests wait for up to a second, and then get [ErrLoading].
// If the journal is also a [coordinator.ConfirmingJournal], every answer is confirmed.
//
// The epoch must rise with each change of coordinator. A Load or [Coordinator.Unload] with a lower
// epoch than an earlier call's is ignored, as is a Load of the epoch that is loaded.
func (c *Coordinator) Load(index, epoch int32, journal Journal) { c.host.Load(index, epoch, journal) }

// Unload gives a partition up. Requests that wait get [ErrNotCoordinator], and once it returns
// nothing more is appended to the journal.
func (c *Coordinator) Unload(index, epoch int32) { c.host.Unload(index, epoch) }

// Drop unloads a partition whatever its epoch, and forgets the epoch, so that the next Load may have any.
func (c *Coordinator) Drop(index int32) { c.host.Drop(index) }

// Close unloads every partition, and returns once no journal is in use. It always returns nil.
func (c *Coordinator) Close() error {
	c.host.Close()
	c.pruning.Wait()
	c.burstLogger.Close()
	return nil
}

// ForgetDeleted removes the state of every key that [Options.Deleted] picks. It does not wait for
// the journals.
func (c *Coordinator) ForgetDeleted() { c.host.Broadcast(func(m *machine) { m.ForgetDeleted() }) }

// Stats is a snapshot of a coordinator's loaded partitions.
type Stats struct {
	// Keys is how many have state, and Bytes estimates their memory.
	Keys, Bytes int64
}

// Stats returns a snapshot. It does no I/O, and is not confirmed.
func (c *Coordinator) Stats() Stats { return Stats{Keys: c.keys.Load(), Bytes: c.bytes.Load()} }

// warnOfLimit logs a refusal, since Kafka's error codes cannot tell a client which limit it met.
func (c *Coordinator) warnOfLimit(key string, err error) {
	const longest = 256 // a client chose the group's id
	if errors.Is(err, ErrLimit) {
		c.burstLogger.Log(slog.LevelWarn, "refusing to hold more share state", "", "key", key[:min(len(key), longest)], "error", err)
	}
}

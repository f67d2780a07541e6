package txn

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/shard/host"
)

// A Coordinator serves the transactional ids of the partitions that are loaded into it. It is safe for
// concurrent use. It copies what it keeps of its arguments, and the caller may keep or modify what
// it returns. A call whose context ends stops waiting, but its request may still take effect.
type Coordinator struct {
	opts        Options
	host        *host.Host[*machine]
	burstLogger *burst.Logger
	totals      totals
	// spareIDs holds the producer ids that requests have fetched for the machines, which cannot wait for one.
	spareIDs chan int64
	// writingMarkers counts the calls of WriteMarkers. An open transaction has at most one.
	writingMarkers sync.WaitGroup
}

// maxSpareIDs bounds spareIDs. An id that finds no room is never used, which does no harm.
const maxSpareIDs = 1024

// New returns a coordinator that has no partition loaded.
func New(opts Options) (*Coordinator, error) {
	if opts.NewProducerID == nil || opts.WriteMarkers == nil {
		return nil, errors.New("txn: a coordinator needs both Options.NewProducerID and Options.WriteMarkers")
	}
	opts = opts.withDefaults()
	c := &Coordinator{opts: opts, burstLogger: burst.New(opts.Logger), spareIDs: make(chan int64, maxSpareIDs)}
	c.host = host.New(host.Config[*machine]{
		NewMachine:        c.newMachine,
		Partitions:        opts.Partitions,
		Locate:            opts.Locate,
		ConfirmTimeout:    opts.CommitTimeout,
		ErrNotCoordinator: ErrNotCoordinator,
		ErrLoading:        ErrLoading,
		OnErrorReply:      c.warnOfLimit,
		Entities:          "transactions",
		Logger:            opts.Logger,
	})
	return c, nil
}

// Load takes over a partition's transactional ids. It returns at once and replays the journal in
// the background, again and again if that fails. Meanwhile requests wait for up to a second, and then
// get [ErrLoading]. If the journal is a [coordinator.ConfirmingJournal], every answer is confirmed.
//
// The epoch must rise with each change of coordinator, since markers carry it to fence the last one.
// A Load or [Coordinator.Unload] with a lower epoch than an earlier call's is ignored, as is a Load
// of the epoch that is loaded.
func (c *Coordinator) Load(index, epoch int32, journal coordinator.Journal) {
	c.host.Load(index, epoch, journal)
}

// Unload gives a partition up. Requests that wait get [ErrNotCoordinator], and once it returns
// nothing more is appended to the journal. The next coordinator finishes its transactions.
func (c *Coordinator) Unload(index, epoch int32) { c.host.Unload(index, epoch) }

// Drop unloads a partition whatever its epoch, and forgets the epoch, so that the next Load may have any.
func (c *Coordinator) Drop(index int32) { c.host.Drop(index) }

// Close unloads every partition, and returns once no journal is in use and no marker is being
// written. It always returns nil.
func (c *Coordinator) Close() error {
	c.host.Close()
	c.writingMarkers.Wait()
	c.burstLogger.Close()
	return nil
}

// ShareConfirmation returns a context for the calls that answer one request about many ids, as
// [coordinator.Coordinator.ShareConfirmation] does for groups. Do not keep it for a later request.
func (c *Coordinator) ShareConfirmation(ctx context.Context) context.Context {
	return c.host.ShareConfirmation(ctx)
}

// warnOfLimit logs a refusal, since Kafka's error codes cannot tell a client which limit it met.
func (c *Coordinator) warnOfLimit(id string, err error) {
	if errors.Is(err, ErrLimit) {
		c.burstLogger.Log(slog.LevelWarn, "refusing to hold more for transactions", "", "transactional_id", shortID(id), "error", err)
	}
}

// shortID cuts a transactional id, which a client chose, to a length that suits a log.
func shortID(id string) string {
	const longest = 256
	return id[:min(len(id), longest)]
}

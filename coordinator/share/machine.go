package share

import (
	"context"
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/shard/host"
	core "github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// A machine is one partition's keys as the host drives them. It adds to the pure core what lies
// outside it: the deletion of old records, logging, and the totals that all partitions share.
type machine struct {
	*core.Shard
	coordinator *Coordinator
	log         *slog.Logger
	epoch       int32
	journal     Journal
	// ctx ends when the machine is abandoned.
	ctx    context.Context
	cancel context.CancelFunc
	// reported is this shard's part of the total usage.
	reported core.Usage
}

var _ host.JournalUser = (*machine)(nil)

func (c *Coordinator) newMachine(log *slog.Logger, epoch int32) *machine {
	m := &machine{coordinator: c, log: log, epoch: epoch}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.Shard = core.New(core.Options{
		JournalEnd:    m.journalEnd,
		Deleted:       m.deleted,
		CommitTimeout: c.opts.CommitTimeout,
		PruneInterval: c.opts.PruneInterval,
		Limits:        core.Usage{Keys: int64(c.opts.MaxKeys), Bytes: c.opts.MaxBytes},
	})
	return m
}

// UseJournal takes the journal that was given to [Coordinator.Load].
func (m *machine) UseJournal(journal host.Journal) { m.journal = journal.(Journal) }

// Begin opens an event, and tells the shard how much the other partitions use.
func (m *machine) Begin(now time.Time) {
	m.Shard.Begin(now, core.Usage(m.coordinator.Stats()).Minus(m.reported))
}

// End closes an event: it starts the deletion of what snapshots have replaced, and updates the totals.
func (m *machine) End() {
	if offset, ok := m.TakePrunable(); ok {
		m.coordinator.pruning.Go(func() { m.deleteBefore(offset) })
	}
	m.reportUsage(m.Usage())
}

// Abandon fails the waiting requests, and takes the shard out of the totals.
func (m *machine) Abandon(err error) {
	m.cancel()
	m.Shard.Abandon(err)
	m.reportUsage(core.Usage{})
}

func (m *machine) reportUsage(usage core.Usage) {
	if growth := usage.Minus(m.reported); growth != (core.Usage{}) {
		m.coordinator.keys.Add(growth.Keys)
		m.coordinator.bytes.Add(growth.Bytes)
		m.reported = usage
	}
}

func (m *machine) journalEnd() (end int64, ok bool) {
	err := guard.Call("Journal.EndOffset", func() (err error) {
		end, err = m.journal.EndOffset()
		return err
	})
	if err != nil {
		m.logPruneFailure(err)
	}
	return end, err == nil
}

// deleteBefore is not repeated if it fails, since the next pruning deletes those records too.
func (m *machine) deleteBefore(offset int64) {
	ctx, cancel := context.WithTimeout(m.ctx, m.coordinator.opts.CommitTimeout)
	defer cancel()
	err := guard.Call("Journal.DeleteBefore", func() error { return m.journal.DeleteBefore(ctx, offset) })
	if err != nil && m.ctx.Err() == nil {
		m.logPruneFailure(err)
	}
}

func (m *machine) logPruneFailure(err error) {
	m.log.Info("old records of share state are kept until the next pruning", "error", err)
}

func (m *machine) deleted(key core.Key) (deleted bool) {
	err := guard.Call("Options.Deleted", func() error {
		deleted = m.coordinator.opts.Deleted(Key(key), m.epoch)
		return nil
	})
	if err != nil {
		m.coordinator.burstLogger.Log(slog.LevelError, "keeping share state whose topic may be gone", "", "error", err)
	}
	return deleted
}

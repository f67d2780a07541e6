package txn

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	core "github.com/brokerkit/brokerkit/internal/txncore"
	"github.com/brokerkit/brokerkit/log/record"
)

// A machine is one partition's transactional ids as the host drives them. It adds to the pure core
// what lies outside it: the writing of markers, logging, and the totals that all partitions share.
type machine struct {
	*core.Shard
	coordinator *Coordinator
	log         *slog.Logger
	epoch       int32
	// ctx ends when the machine is abandoned, and with it the writing of its markers.
	ctx    context.Context
	cancel context.CancelFunc

	// reported is this shard's part of the total usage.
	reported core.Usage
	// oldestOpen is nil if no transaction is open. Stats reads it between events.
	oldestOpen atomic.Pointer[time.Time]
}

func (c *Coordinator) newMachine(log *slog.Logger, epoch int32) *machine {
	m := &machine{Shard: core.New(c.opts.core(), c.takeSpareID), coordinator: c, log: log, epoch: epoch}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Start ends the replay.
func (m *machine) Start() {
	m.log.Debug("loaded transactions", "ids", m.Usage().IDs, "open", m.Usage().Open)
	m.coordinator.totals.addMachine(m)
	m.Shard.Start()
}

// Begin opens an event, and tells the shard how much the other partitions use.
func (m *machine) Begin(now time.Time) {
	m.Shard.Begin(now, m.coordinator.totals.usage().Minus(m.reported))
}

// End closes an event: it starts the markers that the event has made due, and updates the totals.
func (m *machine) End() {
	for _, markers := range m.TakeMarkers() {
		m.coordinator.writingMarkers.Go(func() { m.reportMarkers(markers, m.writeMarkers(markers)) })
	}
	outcomes := m.TakeOutcomes()
	for _, id := range outcomes.TimedOut {
		m.log.Info("aborting a transaction that has timed out", "transactional_id", shortID(id))
	}
	m.coordinator.totals.addOutcomes(outcomes)
	m.reportUsage(m.Usage())
	m.reportOldestOpen()
}

// Abandon fails the waiting requests, stops the markers, and takes the shard out of the totals.
func (m *machine) Abandon(err error) {
	m.cancel()
	m.Shard.Abandon(err)
	m.reportUsage(core.Usage{})
	m.coordinator.totals.removeMachine(m)
}

func (m *machine) reportUsage(usage core.Usage) {
	if usage != m.reported {
		m.coordinator.totals.addUsage(usage.Minus(m.reported))
		m.reported = usage
	}
}

func (m *machine) reportOldestOpen() {
	switch oldest, last := m.OldestOpen(), m.oldestOpen.Load(); {
	case oldest.IsZero():
		m.oldestOpen.Store(nil)
	case last == nil || !last.Equal(oldest):
		m.oldestOpen.Store(new(oldest))
	}
}

// writeMarkers makes one attempt, and returns an error for each partition.
func (m *machine) writeMarkers(markers core.Markers) (errs []error) {
	c := m.coordinator
	ctx, cancel := context.WithTimeout(m.ctx, c.opts.CommitTimeout)
	defer cancel()
	err := guard.Call("Options.WriteMarkers", func() error {
		errs = c.opts.WriteMarkers(ctx, Markers{
			ID: markers.ID, Protocol: Protocol(markers.Protocol), Partitions: slices.Clone(markers.Partitions),
			Marker: record.Marker{
				ProducerID: markers.Producer.ID, ProducerEpoch: markers.Producer.Epoch, Commit: markers.Commit, CoordinatorEpoch: m.epoch,
			},
		})
		return nil
	})
	if err == nil && len(errs) != len(markers.Partitions) {
		err = fmt.Errorf("Options.WriteMarkers returned %d errors for %d partitions", len(errs), len(markers.Partitions))
	}
	if err != nil {
		errs = slices.Repeat([]error{err}, len(markers.Partitions))
	}
	failed := slices.IndexFunc(errs, func(err error) bool { return !core.MarkerSettled(err) })
	if failed >= 0 && m.ctx.Err() == nil {
		c.burstLogger.Log(slog.LevelInfo, "a transaction's marker will be tried again", "",
			"transactional_id", shortID(markers.ID), "partition", markers.Partitions[failed], "error", errs[failed])
	}
	return errs
}

// reportMarkers gives the outcome of an attempt to this machine, and never to its successor, whose
// attempts have the same numbers.
func (m *machine) reportMarkers(markers core.Markers, errs []error) {
	// This fails if the machine has been abandoned. Its successor then sends the markers again.
	_ = m.coordinator.host.Inspect(m.ctx, markers.ID, func(current *machine) {
		if current == m {
			m.MarkersDone(markers, errs)
		}
	})
}

package coordinator

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"time"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// A machine is one partition's groups as the host drives them. It adds to the pure core what
// lies outside it: random ids, jobs, logging, and the usage that all partitions share.
type machine struct {
	*core.Shard
	coordinator *Coordinator
	log         *slog.Logger
	// ctx ends when the machine is abandoned, and with it the interest in its jobs.
	ctx    context.Context
	cancel context.CancelFunc
	// reported is this shard's part of the total usage.
	reported core.Usage
}

func (c *Coordinator) newMachine(log *slog.Logger, _ int32) *machine {
	m := &machine{Shard: core.New(c.opts.core(), newUUID), coordinator: c, log: log}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Start ends the replay.
func (m *machine) Start() {
	m.log.Debug("loaded groups", "groups", m.Usage().Groups)
	m.Shard.Start()
}

// Begin opens an event, and tells the shard how much the other partitions use.
func (m *machine) Begin(now time.Time) {
	m.Shard.Begin(now, m.coordinator.usage.load().Minus(m.reported))
}

// End starts the event's jobs, logs its changes of state, and adds its change of usage to the total.
func (m *machine) End() {
	for _, job := range m.TakeJobs() {
		m.coordinator.jobs.Go(func() { m.runJob(job) })
	}
	for _, job := range m.TakeShareJobs() {
		m.coordinator.jobs.Go(func() { m.runShareJob(job) })
	}
	for _, t := range m.TakeTransitions() {
		m.log.Info("group changed state", "group", t.Group, "state", t.State.String(),
			"generation", t.Generation, "members", t.Members, "reason", t.Reason)
	}
	m.reportUsage(m.Usage())
}

// Abandon fails the waiting requests, and takes the shard's usage out of the total.
func (m *machine) Abandon(err error) {
	m.cancel()
	m.Shard.Abandon(err)
	m.reportUsage(core.Usage{})
}

func (m *machine) reportUsage(usage core.Usage) {
	if usage != m.reported {
		m.coordinator.usage.add(usage.Minus(m.reported))
		m.reported = usage
	}
}

// newUUID returns a random UUID, with which Kafka ends a member id.
func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:])  // documented never to fail
	b[6] = b[6]&0x0f | 0x40 // version 4
	b[8] = b[8]&0x3f | 0x80 // the standard variant
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

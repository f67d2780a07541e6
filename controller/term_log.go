package controller

import (
	"log/slog"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// logChange logs a change to a partition, after it has been stored.
func (t *term) logChange(c controllercore.Change) {
	before, after := c.Before, c.After
	attrs := []any{"partition", after.String()}
	if c.Broker != brokerkit.NoBroker {
		attrs = append(attrs, "about_broker", c.Broker)
	}
	attrs = append(attrs, "leader", after.Leader, "former_leader", before.Leader, "leader_epoch", after.LeaderEpoch, "isr", after.ISR, "former_isr", before.ISR)
	if len(after.ELR) > 0 {
		attrs = append(attrs, "elr", after.ELR)
	}
	level := slog.LevelInfo
	msg := "changed the ISR"
	if !slices.Equal(before.Replicas, after.Replicas) {
		msg = "changed the replicas"
		attrs = append(attrs, "replicas", after.Replicas, "former_replicas", before.Replicas)
	}
	switch {
	case after.Leader == brokerkit.NoBroker && before.Leader != brokerkit.NoBroker:
		level = slog.LevelWarn
		msg = "a partition is offline"
	case after.Leader != before.Leader, after.LeaderEpoch != before.LeaderEpoch && slices.Equal(before.Replicas, after.Replicas):
		msg = "elected a leader"
	}
	t.changeLog.Log(level, msg, string(c.Reason), attrs...)
}

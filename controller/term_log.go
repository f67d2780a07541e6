package controller

import (
	"log/slog"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// logChange tells of a decision that has been stored.
func (t *term) logChange(c controllercore.Change) {
	was, is := c.Before, c.After
	attrs := []any{"partition", is.String()}
	if c.Broker != brokerkit.NoBroker {
		attrs = append(attrs, "about_broker", c.Broker)
	}
	attrs = append(attrs, "leader", is.Leader, "former_leader", was.Leader, "leader_epoch", is.LeaderEpoch, "isr", is.ISR, "former_isr", was.ISR)
	if len(is.ELR) > 0 {
		attrs = append(attrs, "elr", is.ELR)
	}
	level, msg := slog.LevelInfo, "changed the ISR"
	if !slices.Equal(was.Replicas, is.Replicas) {
		msg, attrs = "changed the replicas", append(attrs, "replicas", is.Replicas, "former_replicas", was.Replicas)
	}
	switch {
	case is.Leader == brokerkit.NoBroker && was.Leader != brokerkit.NoBroker:
		level, msg = slog.LevelWarn, "a partition is offline"
	case is.Leader != was.Leader, is.LeaderEpoch != was.LeaderEpoch && slices.Equal(was.Replicas, is.Replicas):
		msg = "elected a leader"
	}
	t.changes.Log(level, msg, string(c.Reason), attrs...)
}

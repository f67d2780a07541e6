package replica

import (
	"math"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// topicConfig is the settings in force for a topic. It is immutable.
type topicConfig struct {
	settings.Topic
	overrides map[string]string
	broker    settings.Broker
	// imported is nil unless the topic is or was imported.
	imported *brokerkit.ImportState
	// cleanupPaused is set during an import, and while the settings come from a restored store and may
	// be out of date.
	cleanupPaused bool
}

func (m *Manager) resolveTopic(name string, overrides map[string]string, imported *brokerkit.ImportState, c *clusterState) *topicConfig {
	t := &topicConfig{Topic: settings.ForTopic(overrides, c.dynamic, m.cfg.Settings), overrides: overrides, broker: c.settings}
	if name == topicname.ShareState {
		// Whatever it was created with or has been given since: either cleanup would lose state.
		t.Compact, t.Delete = false, false
	}
	t.imported = imported
	t.cleanupPaused = imported.InProgress()
	if c.restored {
		t.cleanupPaused = true
		t.UncleanElection = false
	}
	return t
}

func (t *topicConfig) env(c *clusterState) replicacore.Env {
	return replicacore.Env{
		BrokerEpoch: c.brokerEpoch, Peers: c.peers, MinISR: t.MinInsyncReplicas, MaxLag: c.settings.ReplicaLagTime, Unclean: t.UncleanElection,
		Compacted: t.Compact,
	}
}

// logOptions translates the settings. Where zero means zero to Kafka but selects a default in
// package log, it passes the smallest positive value instead.
func (t *topicConfig) logOptions(onSync func()) log.Options {
	opts := log.Options{
		SegmentBytes:         t.SegmentBytes,
		SegmentAge:           t.SegmentAge,
		IndexIntervalBytes:   max(t.IndexIntervalBytes, 1),
		SyncRecords:          t.FlushMessages,
		SyncInterval:         max(t.FlushInterval, 1),
		Compact:              t.Compact && !t.cleanupPaused,
		TombstoneRetention:   max(t.TombstoneRetention, 1),
		MinDirtyRatio:        max(t.MinDirtyRatio, math.SmallestNonzeroFloat64),
		MinCompactionLag:     t.MinCompactionLag,
		MaxCompactionLag:     t.MaxCompactionLag,
		ProducerExpiry:       t.broker.ProducerIDExpiration,
		MaxDecompressedBytes: t.broker.MaxDecompressedBytes,
		HoldCleanup:          true,
		IndexKeys:            t.Table,
		OnSync:               onSync,
		OnDamage:             onSync,
	}
	if t.FlushInterval == 0 {
		opts.SyncRecords = 1
	}
	if t.cleanupPaused {
		return opts
	}
	if t.Delete && t.RetentionBytes >= 0 {
		opts.RetentionBytes = max(t.RetentionBytes, 1)
	}
	if t.Delete && t.RetentionAge >= 0 {
		opts.RetentionAge = max(t.RetentionAge, 1)
	}
	return opts
}

// rules returns what the topic asks of a batch that arrives now.
func (t *topicConfig) rules(now time.Time) record.Rules {
	rules := record.Rules{
		MaxBytes:             max(t.MaxMessageBytes, 1),
		MaxDecompressedBytes: t.broker.MaxDecompressedBytes,
		MaxRecordBytes:       t.MaxRecordBytes,
		RequireKeys:          t.Compact,
	}
	if t.LogAppendTime {
		rules.AppendTime = now
	}
	if t.MaxPast != settings.Forever {
		rules.Earliest = now.Add(-t.MaxPast)
	}
	if t.MaxFuture != settings.Forever {
		rules.Latest = now.Add(t.MaxFuture)
	}
	if t.Compression != "producer" {
		codec, err := record.ParseCodec(t.Compression)
		rules.Recompress, rules.Codec = err == nil, codec
	}
	return rules
}

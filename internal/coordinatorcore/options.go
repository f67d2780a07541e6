package coordinatorcore

import (
	"cmp"
	"time"

	"github.com/brokerkit/brokerkit/internal/shard"
)

// Options configures a [Shard]. Package coordinator explains each, and its default.
type Options struct {
	InitialDelay                         time.Duration
	MinSessionTimeout, MaxSessionTimeout time.Duration
	MaxRebalanceTimeout                  time.Duration
	MaxGroupSize                         int
	// Limits bounds what this shard and the others hold together.
	Limits Usage

	MaxMetadataBytes                  int
	Retention, RetentionCheckInterval time.Duration
	CommitTimeout                     time.Duration

	// Consumer, unless nil, adds consumer groups (KIP-848). Without it their records are skipped.
	Consumer *ConsumerOptions
	// Share likewise adds share groups (KIP-932).
	Share *ShareOptions
}

func (o Options) withDefaults() Options {
	o.MinSessionTimeout = positiveOr(o.MinSessionTimeout, 6*time.Second)
	o.MaxSessionTimeout = positiveOr(o.MaxSessionTimeout, 30*time.Minute)
	o.MaxRebalanceTimeout = positiveOr(o.MaxRebalanceTimeout, 24*time.Hour)
	o.MaxGroupSize = positiveOr(o.MaxGroupSize, 10_000)
	o.Limits = Usage{
		Groups:  positiveOr(o.Limits.Groups, 50_000),
		Members: positiveOr(o.Limits.Members, 50_000),
		Offsets: positiveOr(o.Limits.Offsets, 500_000),
		Bytes:   positiveOr(o.Limits.Bytes, 128<<20),
	}
	o.MaxMetadataBytes = max(cmp.Or(o.MaxMetadataBytes, 4096), 0)
	o.Retention = positiveOr(o.Retention, 7*24*time.Hour)
	o.RetentionCheckInterval = positiveOr(o.RetentionCheckInterval, 10*time.Minute)
	o.CommitTimeout = positiveOr(o.CommitTimeout, shard.DefaultCommitTimeout)
	if o.Consumer != nil {
		o.Consumer = new(o.Consumer.WithDefaults())
	}
	return o
}

func positiveOr[T ~int | ~int64](v, otherwise T) T {
	if v > 0 {
		return v
	}
	return otherwise
}

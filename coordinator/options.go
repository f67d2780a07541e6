package coordinator

import (
	"cmp"
	"log/slog"
	"time"
)

// Options configures a [Coordinator]. Zero selects each default.
type Options struct {
	// Partitions returns the number of partitions that groups are spread over, or
	// zero while that is unknown. It is called for every request. Nil means one.
	Partitions func() int32

	// InitialDelay is how long an empty group waits for more members before its
	// first rebalance. The default is not to wait.
	InitialDelay time.Duration
	// MinSessionTimeout and MaxSessionTimeout bound what a member may ask for.
	// The defaults are 6 seconds and 30 minutes.
	MinSessionTimeout, MaxSessionTimeout time.Duration
	// MaxGroupSize is the most members of one group. The default is 10,000.
	MaxGroupSize int

	// MaxMetadataBytes bounds an offset's metadata, which is measured as Kafka
	// does, in UTF-16 code units. The default is 4096; negative allows none.
	MaxMetadataBytes int
	// Retention is how long an offset outlives its use. The default is 7 days.
	Retention time.Duration
	// RetentionCheckInterval is how often expired offsets and groups are removed.
	// The default is 10 minutes.
	RetentionCheckInterval time.Duration
	// CommitTimeout is how long a request waits for the journal to commit.
	// The default is 5 seconds.
	CommitTimeout time.Duration

	// Logger hears of loads, rebalances and failures. Nil discards.
	Logger *slog.Logger
}

func (o Options) withDefaults() Options {
	if o.Partitions == nil {
		o.Partitions = func() int32 { return 1 }
	}
	o.MinSessionTimeout = positiveOr(o.MinSessionTimeout, 6*time.Second)
	o.MaxSessionTimeout = positiveOr(o.MaxSessionTimeout, 30*time.Minute)
	o.MaxGroupSize = positiveOr(o.MaxGroupSize, 10_000)
	o.MaxMetadataBytes = max(cmp.Or(o.MaxMetadataBytes, 4096), 0)
	o.Retention = positiveOr(o.Retention, 7*24*time.Hour)
	o.RetentionCheckInterval = positiveOr(o.RetentionCheckInterval, 10*time.Minute)
	o.CommitTimeout = positiveOr(o.CommitTimeout, 5*time.Second)
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	return o
}

func positiveOr[T ~int | ~int64](v, otherwise T) T {
	if v > 0 {
		return v
	}
	return otherwise
}

package txncore

import (
	"time"

	"github.com/brokerkit/brokerkit/internal/shard"
)

// Options configures a [Shard]. Zero selects each default. Package txn documents those that it has too.
type Options struct {
	MaxTimeout    time.Duration
	IDExpiration  time.Duration
	CommitTimeout time.Duration
	Limits        Usage
	MaxPartitions int

	// MarkerWait is how long a request waits for the last transaction's markers.
	MarkerWait time.Duration
	// MarkerTimeout is how long the driver may take to report on markers before they are sent again.
	MarkerTimeout time.Duration
	// RetryBackoff is the first pause before a failed marker or write is tried again. It doubles
	// up to [maxBackoffFactor] times itself.
	RetryBackoff time.Duration
	// CompleteDelay is how long a Complete record is held back, in case a later record replaces it.
	CompleteDelay time.Duration
}

const maxBackoffFactor = 64

func (o Options) withDefaults() Options {
	setDefault(&o.MaxTimeout, 15*time.Minute)
	setDefault(&o.IDExpiration, 7*24*time.Hour)
	setDefault(&o.CommitTimeout, shard.DefaultCommitTimeout)
	setDefault(&o.Limits.IDs, 100_000)
	setDefault(&o.Limits.Open, 10_000)
	setDefault(&o.Limits.Bytes, 128<<20)
	setDefault(&o.MaxPartitions, 10_000)
	setDefault(&o.MarkerWait, time.Second)
	setDefault(&o.MarkerTimeout, 30*time.Second)
	setDefault(&o.RetryBackoff, 10*time.Millisecond)
	setDefault(&o.CompleteDelay, 100*time.Millisecond)
	return o
}

func setDefault[T ~int | ~int64](option *T, value T) {
	if *option <= 0 {
		*option = value
	}
}

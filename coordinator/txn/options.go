package txn

import (
	"context"
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/shard"
	core "github.com/brokerkit/brokerkit/internal/txncore"
)

// MaxRecordBytes is the size of the largest batch that a coordinator appends. Its journals must
// accept that much, or a transaction could be left with no way to end.
const MaxRecordBytes = core.MaxRecordBytes

// Options configures a [Coordinator]. The first two fields are required. In the others, zero selects
// the default.
type Options struct {
	// NewProducerID returns an id that no producer has ever had.
	NewProducerID func(context.Context) (int64, error)
	// WriteMarkers appends a marker to some partitions, waits until those are committed or its context
	// ends, and returns one error for each partition. It is called for many transactions at once.
	//
	// A partition is finished with after nil, [ErrUnknownPartition] if it has been deleted, or
	// [ErrFenced] if it has seen a later transaction of the producer. After any other error it is
	// tried again. A partition must accept a marker that it already has.
	WriteMarkers func(context.Context, Markers) []error

	// Partitions returns the number of partitions that ids are spread over, or zero while that is
	// unknown. It is called for every request. Nil means one.
	Partitions func() int32
	// Locate, unless nil, says where an id is coordinated instead, for the text of [ErrNotCoordinator].
	Locate func(id string) string

	// MaxTimeout is the longest timeout that a producer may ask for. The default is 15 minutes.
	MaxTimeout time.Duration
	// IDExpiration is how long an id with no open transaction is kept. The default is 7 days.
	IDExpiration time.Duration
	// CommitTimeout is how long a request waits for the journal to commit or confirm, and how long
	// each call of the two functions above may take. The default is 5 seconds.
	CommitTimeout time.Duration

	// MaxIDs and MaxOpen bound the transactional ids and the open transactions of all the loaded
	// partitions together. The defaults are 100,000 and 10,000. A request that would exceed a limit
	// gets [ErrLimit]. Nothing is evicted, and no replay and no End is ever refused.
	MaxIDs, MaxOpen int
	// MaxBytes bounds in the same way an estimate of the memory that they take. New ids are refused
	// from three quarters of it. The default is 128 MiB.
	MaxBytes int64
	// MaxPartitions bounds the partitions of one transaction. The default is 10,000. Their names
	// must also fit in [MaxRecordBytes].
	MaxPartitions int

	// Logger reports timeouts, limits and failures. Nil discards.
	Logger *slog.Logger
}

func (o Options) withDefaults() Options {
	if o.Partitions == nil {
		o.Partitions = func() int32 { return 1 }
	}
	if o.CommitTimeout <= 0 {
		o.CommitTimeout = shard.DefaultCommitTimeout
	}
	o.Logger = guard.Logger(o.Logger)
	return o
}

func (o Options) core() core.Options {
	return core.Options{
		MaxTimeout:    o.MaxTimeout,
		IDExpiration:  o.IDExpiration,
		CommitTimeout: o.CommitTimeout,
		Limits:        core.Usage{IDs: int64(o.MaxIDs), Open: int64(o.MaxOpen), Bytes: o.MaxBytes},
		MaxPartitions: o.MaxPartitions,
		// Each attempt ends within CommitTimeout, so this only covers a report that is lost.
		MarkerTimeout: 6 * o.CommitTimeout,
	}
}

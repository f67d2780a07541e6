package share

import (
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// Options configures a [Coordinator]. Zero selects each default.
type Options struct {
	// Partitions returns the number of partitions that keys are spread over, or zero while that is
	// unknown. It is called for every request. Nil means one.
	Partitions func() int32
	// Exists reports whether a key's partition exists. If not, the key cannot be initialized. Nil means
	// that all do.
	Exists func(Key) bool
	// Deleted reports whether a key's topic is gone for good, so that its state is to be removed. It is
	// asked about every key after a replay, at each PruneInterval, and by [Coordinator.ForgetDeleted].
	// The epoch is the one given to [Coordinator.Load]. It must not wait, or call the coordinator. Nil
	// means that none is.
	Deleted func(key Key, epoch int32) bool

	// CommitTimeout is how long a request waits for the journal to commit or confirm. The default is
	// 5 seconds.
	CommitTimeout time.Duration
	// PruneInterval is how often a journal's records are replaced by a snapshot of each key. The default
	// is 5 minutes. A journal that grows fast is pruned sooner, and one that is idle is left alone.
	PruneInterval time.Duration

	// MaxKeys bounds the keys of all the loaded partitions together. The default is 250,000. A request
	// that would exceed a limit gets [ErrLimit]. Nothing is evicted, and no replay is refused.
	MaxKeys int
	// MaxBytes bounds in the same way an estimate of the memory that they take. New keys are refused
	// from three quarters of it. So that deliveries can finish, a write that delivers no new record, or is
	// to a small state, may use as much again. The default is 128 MiB.
	MaxBytes int64

	// Logger reports limits and failures. Nil discards.
	Logger *slog.Logger
}

func (o Options) withDefaults() Options {
	if o.Partitions == nil {
		o.Partitions = func() int32 { return 1 }
	}
	if o.Exists == nil {
		o.Exists = func(Key) bool { return true }
	}
	if o.Deleted == nil {
		o.Deleted = func(Key, int32) bool { return false }
	}
	if o.CommitTimeout <= 0 {
		o.CommitTimeout = shard.DefaultCommitTimeout
	}
	o.Logger = guard.Logger(o.Logger)
	return o
}

package coordinator

import (
	"log/slog"
	"time"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// Options configures a [Coordinator]. Zero selects each default.
type Options struct {
	// Partitions returns the number of partitions that groups are spread over, or
	// zero while that is unknown. It is called for every request. Nil means one.
	Partitions func() int32
	// Locate, unless nil, says where a group is coordinated instead, for the text of [ErrNotCoordinator].
	Locate func(group string) string

	// InitialDelay is how long an empty group waits for more members before its
	// first rebalance. The default is not to wait.
	InitialDelay time.Duration
	// MinSessionTimeout and MaxSessionTimeout bound what a member may ask for.
	// The defaults are 6 seconds and 30 minutes.
	MinSessionTimeout, MaxSessionTimeout time.Duration
	// MaxRebalanceTimeout is what a member gets if it asks for more. The default is a day.
	MaxRebalanceTimeout time.Duration
	// MaxGroupSize is the most members of one group. The default is 10,000.
	MaxGroupSize int

	// MaxGroups, MaxMembers and MaxOffsets bound all the loaded partitions together.
	// Members include those that have been given an id and have yet to use it. The
	// defaults are 50,000, 50,000 and 500,000.
	//
	// A new group that would exceed one gets [ErrLimit]. Existing groups may exceed it by a
	// quarter, to replace members and to consume new partitions. A replay is
	// never refused, and neither is a request that adds nothing.
	MaxGroups, MaxMembers, MaxOffsets int
	// MaxBytes bounds in the same way an estimate of the memory that these take, with
	// their names, metadata and plans. Members and offsets that are there already may
	// grow until it is exceeded by half. The default is 128 MiB.
	MaxBytes int64

	// MaxMetadataBytes bounds an offset's metadata, which is measured as Kafka
	// does, in UTF-16 code units. The default is 4096; negative allows none.
	MaxMetadataBytes int
	// Retention is how long an offset is kept once its group no longer consumes the topic,
	// counted from its commit or from when the last member left. The default is 7 days.
	Retention time.Duration
	// RetentionCheckInterval is how often expired offsets and groups are removed.
	// The default is 10 minutes.
	RetentionCheckInterval time.Duration
	// CommitTimeout is how long a request waits for the journal to commit, and for a
	// [ConfirmingJournal] to confirm. The default is 5 seconds.
	CommitTimeout time.Duration

	// Consumer, unless nil, adds the consumer groups of KIP-848. Without it, their records in a
	// journal are skipped. Give it to all the coordinators that may load a journal, or to none.
	Consumer *ConsumerProtocol
	// Share, unless nil, likewise adds the share groups of KIP-932. It needs Consumer, whose topics
	// they use.
	Share *ShareOptions

	// Logger reports loads, rebalances and failures. Nil discards.
	Logger *slog.Logger
}

func (o Options) withDefaults() Options {
	if o.Partitions == nil {
		o.Partitions = func() int32 { return 1 }
	}
	if o.CommitTimeout <= 0 {
		o.CommitTimeout = shard.DefaultCommitTimeout
	}
	if o.Share != nil {
		o.Share = new(*o.Share)
	}
	o.Logger = guard.Logger(o.Logger)
	return o
}

func (o Options) core() core.Options {
	opts := core.Options{
		InitialDelay:           o.InitialDelay,
		MinSessionTimeout:      o.MinSessionTimeout,
		MaxSessionTimeout:      o.MaxSessionTimeout,
		MaxRebalanceTimeout:    o.MaxRebalanceTimeout,
		MaxGroupSize:           o.MaxGroupSize,
		Limits:                 core.Usage{Groups: int64(o.MaxGroups), Members: int64(o.MaxMembers), Offsets: int64(o.MaxOffsets), Bytes: o.MaxBytes},
		MaxMetadataBytes:       o.MaxMetadataBytes,
		Retention:              o.Retention,
		RetentionCheckInterval: o.RetentionCheckInterval,
		CommitTimeout:          o.CommitTimeout,
		Share:                  o.Share.core(o.Consumer),
	}
	if o.Consumer != nil {
		opts.Consumer = &o.Consumer.opts
	}
	return opts
}

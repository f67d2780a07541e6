package wiring

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/replica"
)

// ShareStateTopic is the topic in which [Shares] keeps its state. Clients must not be allowed to
// append to it, or to delete its records.
const ShareStateTopic = topicname.ShareState

// sharesFormat is the first format that has share groups.
const sharesFormat = 2

// SharesConfig describes a [Shares]. ID, Node and Replicas are required.
type SharesConfig struct {
	ID       brokerkit.BrokerID
	Node     *controller.Node
	Replicas *replica.Manager
	// Transport may be nil for a lone broker.
	Transport Transport
	// Settings holds broker settings under Kafka's names. Those that begin with share. or group.share.
	// apply.
	Settings map[string]string
	// Logger may be nil, to discard.
	Logger *slog.Logger
}

// Shares is one broker's part in share groups, apart from their membership. It is the share
// coordinator for the partitions of [ShareStateTopic] that the broker leads, and reaches the other
// coordinators for the rest. Through a [ShareSession], it delivers the records of the partitions that the
// broker leads. It is safe for concurrent use.
type Shares struct {
	cfg         SharesConfig
	coordinator *share.Coordinator
	journals    journals
	calls       *batcher[shareOutcome]
	partitions  *sharePartitions

	// ctx ends at Close, which then waits for running.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewShares returns a Shares that has no state yet. It gets that once it has been passed to
// [controller.Node.Start] as an observer.
func NewShares(cfg SharesConfig) (*Shares, error) {
	if cfg.Node == nil || cfg.Replicas == nil {
		return nil, errors.New("wiring: shares need both a node and replicas")
	}
	if err := settings.CheckBroker(cfg.Settings); err != nil {
		return nil, fmt.Errorf("wiring: %w", err)
	}
	cfg.Settings = maps.Clone(cfg.Settings)
	s := &Shares{cfg: cfg, calls: newBatcher[shareOutcome](cfg.Transport, shareSenders)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	state := settings.ForShareState(cfg.Settings)
	s.coordinator = share.New(share.Options{
		Partitions:    s.journals.partitions,
		Exists:        s.partitionExists,
		Deleted:       s.topicDeleted,
		CommitTimeout: state.WriteTimeout,
		PruneInterval: state.PruneInterval,
		MaxKeys:       state.MaxPartitions,
		MaxBytes:      state.MaxTotalBytes,
		Logger:        cfg.Logger,
	})
	s.journals = journals{
		topic: ShareStateTopic, node: cfg.Node, replicas: cfg.Replicas, loaded: map[int32]brokerkit.PartitionState{},
		load: func(index, epoch int32, journal *replica.Journal) { s.coordinator.Load(index, epoch, journal) }, drop: s.coordinator.Drop,
	}
	s.partitions = newSharePartitions(s)
	deleted := cfg.Node.DeletedTopics(s.ctx)
	s.running.Go(func() {
		for range deleted {
			s.coordinator.ForgetDeleted()
		}
	})
	return s, nil
}

// Close gives up all state, and returns once the replicas and the transport are no longer in use.
// It always returns nil.
func (s *Shares) Close() error {
	s.partitions.close()
	s.cancel()
	s.calls.close()
	s.running.Wait()
	return s.coordinator.Close()
}

// Applied implements [controller.Observer].
func (s *Shares) Applied(_ context.Context, update brokerkit.Update) { s.journals.apply(update) }

// Coordinator returns this broker's own share coordinator, which serves only its keys and repeats
// nothing. Do not call its Load, Unload, Drop or Close.
func (s *Shares) Coordinator() *share.Coordinator { return s.coordinator }

// TopicSpec describes [ShareStateTopic] under the settings that begin with share.coordinator.state.topic.
// Unless those say otherwise, it is replicated as [OffsetsTopic] is.
func (s *Shares) TopicSpec() controller.TopicSpec {
	return internalTopicSpec(ShareStateTopic, s.cfg.Settings)
}

// CheckFormat returns [controller.ErrNeedsFormat], with the command that helps, until the cluster's
// format allows share groups.
func (s *Shares) CheckFormat() error {
	if format := s.cfg.Node.Metadata().Format; format != 0 && format < sharesFormat {
		return fmt.Errorf("%w: share groups need format %d, and the cluster has format %d: upgrade every broker, and run `brokerkit store format raise STORE %[2]d`",
			controller.ErrNeedsFormat, sharesFormat, format)
	}
	return nil
}

// EnsureTopic returns [ShareStateTopic], after creating it if need be. It fails as
// [Shares.CheckFormat] does.
func (s *Shares) EnsureTopic(ctx context.Context) (*controller.Topic, error) {
	if s.cfg.Node.Metadata().Format == 0 { // it is not yet known
		if err := s.cfg.Node.Ready(ctx); err != nil {
			return nil, err
		}
	}
	if err := s.CheckFormat(); err != nil {
		return nil, err
	}
	if topic, ok := s.cfg.Node.Metadata().Topic(ShareStateTopic); ok {
		return topic, nil
	}
	return s.cfg.Node.EnsureTopic(ctx, s.TopicSpec())
}

// Find returns the broker that coordinates a key, after [Shares.EnsureTopic]. During a failover its
// error is [controller.ErrNoLeader].
func (s *Shares) Find(ctx context.Context, key share.Key) (controller.Broker, error) {
	topic, err := s.EnsureTopic(ctx)
	if err != nil {
		return controller.Broker{}, fmt.Errorf("wiring: create %s: %w", ShareStateTopic, err)
	}
	return s.cfg.Node.Metadata().Leader(partitionOf(topic, key.String()).TopicPartition)
}

func (s *Shares) partitionExists(key share.Key) bool {
	topic, ok := s.cfg.Node.Metadata().TopicByID(key.TopicID)
	return ok && int(key.Partition) < len(topic.Partitions)
}

// topicDeleted implements [share.Options.Deleted]. A topic's absence proves its deletion only in metadata
// that is at least as new as the coordinator's election, since an earlier coordinator saw the topic, and
// not while a restored store may have forgotten topics that the brokers still hold.
func (s *Shares) topicDeleted(key share.Key, epoch int32) bool {
	cluster := s.cfg.Node.Metadata()
	if _, exists := cluster.TopicByID(key.TopicID); exists || cluster.Restored {
		return false
	}
	topic, ok := cluster.Topic(ShareStateTopic)
	return ok && partitionOf(topic, key.String()).LeaderEpoch >= epoch
}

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
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/replica"
)

// OffsetsTopic is the topic in which [Groups] keeps offsets and plans. Clients must not be
// allowed to append to it.
const OffsetsTopic = topicname.Offsets

// GroupsConfig describes a [Groups]. Node and Replicas are required.
type GroupsConfig struct {
	Node     *controller.Node
	Replicas *replica.Manager
	// Settings holds broker settings under Kafka's names. Those that begin with group.
	// or offset apply.
	Settings map[string]string
	// Assignors are strategies that the members of consumer groups (KIP-848) may name, besides those
	// in group.consumer.assignors. Give every broker the same.
	Assignors []coordinator.ServerAssignor
	// Shares keeps the state of share groups, which are refused without it. Give it to every broker or
	// to none, and close it after the Groups.
	Shares *Shares
	// Logger may be nil, to discard.
	Logger *slog.Logger
}

// Groups is one broker's coordinator in a cluster. It serves the groups whose
// partitions of [OffsetsTopic] the broker leads, keeps them told of the cluster's
// topics, and deletes the offsets of deleted topics. It is safe for concurrent use.
//
// A call about a group works only on the broker that [Groups.Find] returns, unless it says otherwise. On
// any other it fails with [coordinator.ErrNotCoordinator], which names that broker.
// Use it like any coordinator, but do not call Load, Unload or Drop: it does that itself.
type Groups struct {
	*coordinator.Coordinator
	node     *controller.Node
	shares   *Shares
	settings map[string]string
	journals *journals
	// router is nil unless this is the result of WithRouter.
	router OffsetRouter

	stop     context.CancelFunc
	watching *sync.WaitGroup
}

// NewGroups returns a coordinator that has no groups yet. It gets them once it has
// been passed to [controller.Node.Start] as an observer.
func NewGroups(cfg GroupsConfig) (*Groups, error) {
	if cfg.Node == nil || cfg.Replicas == nil {
		return nil, errors.New("wiring: groups need both a node and replicas")
	}
	if err := settings.CheckBroker(cfg.Settings); err != nil {
		return nil, fmt.Errorf("wiring: %w", err)
	}
	consumer, err := newConsumerProtocol(cfg)
	if err != nil {
		return nil, fmt.Errorf("wiring: %w", err)
	}
	g := &Groups{node: cfg.Node, shares: cfg.Shares, settings: maps.Clone(cfg.Settings), journals: new(journals), watching: new(sync.WaitGroup)}
	opts := coordinatorOptions(settings.ForBroker(cfg.Settings))
	opts.Partitions = g.journals.partitions
	opts.Locate = g.journals.locate
	opts.Consumer = consumer
	opts.Share = g.shareOptions()
	opts.Logger = cfg.Logger
	g.Coordinator = coordinator.New(opts)
	*g.journals = journals{
		topic: OffsetsTopic, node: cfg.Node, replicas: cfg.Replicas, loaded: map[int32]brokerkit.PartitionState{},
		load: func(index, epoch int32, journal *replica.Journal) {
			g.Load(index, epoch, offsetsJournal{journal, g.node, index, epoch})
		}, drop: g.Drop,
	}

	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	deleted := g.node.DeletedTopics(ctx)
	g.watching.Go(func() {
		for t := range deleted {
			g.ForgetTopic(t.Name, t.ID)
		}
	})
	return g, nil
}

// Close gives up every group, and returns once the replicas are no longer in use.
// It always returns nil.
func (g *Groups) Close() error {
	g.stop()
	g.watching.Wait()
	return g.Coordinator.Close()
}

// Applied implements [controller.Observer].
func (g *Groups) Applied(_ context.Context, update brokerkit.Update) { g.journals.apply(update) }

// EnsureTopic returns [OffsetsTopic], after creating it if need be. No group can form
// until some broker has called it or [Groups.Find].
func (g *Groups) EnsureTopic(ctx context.Context) (*controller.Topic, error) {
	if t, ok := g.node.Metadata().Topic(OffsetsTopic); ok {
		return t, nil
	}
	t, err := g.node.EnsureTopic(ctx, g.TopicSpec())
	if errors.Is(err, controller.ErrInvalidReplicationFactor) {
		err = errors.Join(err, errors.New("start more brokers, or lower offsets.topic.replication.factor"))
	}
	return t, err
}

// Find returns the broker that coordinates a group, after creating [OffsetsTopic] if
// need be. During a failover its error is [controller.ErrNoLeader].
func (g *Groups) Find(ctx context.Context, group string) (controller.Broker, error) {
	t, err := g.EnsureTopic(ctx)
	if err != nil {
		return controller.Broker{}, fmt.Errorf("wiring: create %s: %w", OffsetsTopic, err)
	}
	index := coordinator.PartitionFor(group, int32(len(t.Partitions)))
	return g.node.Metadata().Leader(t.Partitions[index].TopicPartition)
}

// Offsets is [coordinator.Coordinator.Offsets] without those that were committed with
// the id of an earlier topic of the same name. An offset outlives its topic if the
// deletion came while no broker had the group loaded. After [Groups.WithRouter] it works on any broker.
func (g *Groups) Offsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) ([]coordinator.Offset, error) {
	if g.router != nil {
		return g.router.Offsets(ctx, group, partitions)
	}
	offsets, err := g.Coordinator.Offsets(ctx, group, partitions)
	return g.withoutEarlierTopics(offsets), err
}

package wiring

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/replica"
)

// TransactionsTopic is the topic in which [Transactions] keeps its state. Clients must not be
// allowed to append to it.
const TransactionsTopic = topicname.Transactions

// transactionsFormat is the first format in which logs may hold transactions.
const transactionsFormat = 2

// A Transport carries a request to the [Transactions.Handle] or the [Shares.Handle] of the broker at
// addr, and returns its reply. It is called for several requests at once.
type Transport interface {
	RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error)
}

// TransactionsConfig describes a [Transactions]. ID, Node and Replicas are required.
type TransactionsConfig struct {
	ID       brokerkit.BrokerID
	Node     *controller.Node
	Replicas *replica.Manager
	// Groups takes the markers of offsets that are committed in a transaction. Without it,
	// [OffsetsTopic] is a topic like any other.
	Groups *Groups
	// Transport may be nil for a lone broker.
	Transport Transport
	// Settings holds broker settings under Kafka's names. Those that begin with transaction apply.
	Settings map[string]string
	// Logger may be nil, to discard.
	Logger *slog.Logger
}

// Transactions is one broker's transaction coordinator in a cluster. It serves the transactional ids
// whose partitions of [TransactionsTopic] the broker leads, and has their markers written wherever
// the partitions are. It is safe for concurrent use.
//
// A call about an id works only on the broker that [Transactions.Find] returns, unless it says otherwise.
// Use it like any coordinator, but do not call Load, Unload or Drop: it does that itself.
type Transactions struct {
	*txn.Coordinator
	cfg      TransactionsConfig
	journals journals
	calls    *batcher[[]error]
}

// NewTransactions returns a coordinator that has no transactional ids yet. It gets them once it has
// been passed to [controller.Node.Start] as an observer.
func NewTransactions(cfg TransactionsConfig) (*Transactions, error) {
	if cfg.Node == nil || cfg.Replicas == nil {
		return nil, errors.New("wiring: transactions need both a node and replicas")
	}
	if err := settings.CheckBroker(cfg.Settings); err != nil {
		return nil, fmt.Errorf("wiring: %w", err)
	}
	cfg.Settings = maps.Clone(cfg.Settings)
	t := &Transactions{cfg: cfg}
	limits := settings.ForTransactions(cfg.Settings)
	var err error
	t.Coordinator, err = txn.New(txn.Options{
		NewProducerID: cfg.Node.NextProducerID,
		WriteMarkers:  t.writeMarkers,
		Partitions:    t.journals.partitions,
		Locate:        t.journals.locate,
		MaxTimeout:    limits.MaxTimeout,
		IDExpiration:  limits.IDExpiration,
		MaxIDs:        limits.IDMaxCount,
		MaxOpen:       limits.MaxOpen,
		MaxBytes:      limits.MaxTotalBytes,
		MaxPartitions: limits.MaxPartitions,
		Logger:        cfg.Logger,
	})
	if err != nil {
		return nil, err
	}
	t.journals = journals{
		topic: TransactionsTopic, node: cfg.Node, replicas: cfg.Replicas, loaded: map[int32]brokerkit.PartitionState{},
		load: func(index, epoch int32, journal *replica.Journal) { t.Load(index, epoch, journal) }, drop: t.Drop,
	}
	t.calls = newBatcher[[]error](cfg.Transport, transactionSenders)
	return t, nil
}

// Close gives up every transactional id, and returns once the replicas and the transport are no
// longer in use. It always returns nil.
func (t *Transactions) Close() error {
	defer t.calls.close()
	return t.Coordinator.Close()
}

// Applied implements [controller.Observer].
func (t *Transactions) Applied(_ context.Context, update brokerkit.Update) { t.journals.apply(update) }

// TopicSpec describes [TransactionsTopic] under the settings that begin with transaction.state.log.
// Unless those say otherwise, it is replicated as [OffsetsTopic] is.
func (t *Transactions) TopicSpec() controller.TopicSpec {
	return internalTopicSpec(TransactionsTopic, t.cfg.Settings)
}

// CheckFormat returns [controller.ErrNeedsFormat], with the command that helps, until the cluster's
// format allows transactions.
func (t *Transactions) CheckFormat() error {
	if format := t.cfg.Node.Metadata().Format; format != 0 && format < transactionsFormat {
		return fmt.Errorf("%w: transactions need format %d, and the cluster has format %d: upgrade every broker, and run `brokerkit store format raise STORE %[2]d`",
			controller.ErrNeedsFormat, transactionsFormat, format)
	}
	return nil
}

// EnsureTopic returns [TransactionsTopic], after creating it if need be. No producer can get a
// transactional id until some broker has called it or [Transactions.Find]. It fails as
// [Transactions.CheckFormat] does.
func (t *Transactions) EnsureTopic(ctx context.Context) (*controller.Topic, error) {
	if t.cfg.Node.Metadata().Format == 0 { // it is not yet known
		if err := t.cfg.Node.Ready(ctx); err != nil {
			return nil, err
		}
	}
	if err := t.CheckFormat(); err != nil {
		return nil, err
	}
	if topic, ok := t.cfg.Node.Metadata().Topic(TransactionsTopic); ok {
		return topic, nil
	}
	return t.cfg.Node.EnsureTopic(ctx, t.TopicSpec())
}

// Find returns the broker that coordinates a transactional id, after [Transactions.EnsureTopic].
// During a failover its error is [controller.ErrNoLeader].
func (t *Transactions) Find(ctx context.Context, id string) (controller.Broker, error) {
	topic, err := t.EnsureTopic(ctx)
	if err != nil {
		return controller.Broker{}, fmt.Errorf("wiring: create %s: %w", TransactionsTopic, err)
	}
	return t.cfg.Node.Metadata().Leader(partitionOf(topic, id).TopicPartition)
}

func partitionOf(topic *controller.Topic, id string) brokerkit.PartitionState {
	return topic.Partitions[coordinator.PartitionFor(id, int32(len(topic.Partitions)))]
}

// Init is [txn.Coordinator.Init] after [Transactions.CheckFormat].
func (t *Transactions) Init(ctx context.Context, req txn.InitRequest) (txn.Producer, error) {
	if err := t.CheckFormat(); err != nil {
		return txn.Producer{}, err
	}
	return t.Coordinator.Init(ctx, req)
}

// Add is [txn.Coordinator.Add] for partitions that exist. Others get [txn.ErrUnknownPartition].
func (t *Transactions) Add(ctx context.Context, req txn.AddRequest) error {
	if err := t.CheckFormat(); err != nil {
		return err
	}
	// A marker is skipped if its partition is missing from the metadata. That is right only for a
	// partition that the coordinator has once seen there.
	cluster := t.cfg.Node.Metadata()
	for _, tp := range req.Partitions {
		if _, ok := cluster.Partition(tp); !ok {
			return fmt.Errorf("%w: %s", txn.ErrUnknownPartition, tp)
		}
	}
	return t.Coordinator.Add(ctx, req)
}

// Enroll is what a partition's leader calls before it takes a transaction's first records. Under
// [txn.V2] it adds the partitions to the transaction, and under [txn.Classic] it verifies that the
// producer has. It works on any broker, and calls the coordinator's if that is another.
//
// Under V2 it waits for the markers of the producer's last transaction. [txn.Retriable] accepts
// every failure that may pass.
func (t *Transactions) Enroll(ctx context.Context, req txn.AddRequest) error {
	if err := t.CheckFormat(); err != nil {
		return err
	}
	cluster := t.cfg.Node.Metadata()
	topic, ok := cluster.Topic(TransactionsTopic)
	if !ok {
		return fmt.Errorf("%w: %s does not exist", txn.ErrNotCoordinator, TransactionsTopic)
	}
	leader, err := cluster.Leader(partitionOf(topic, req.ID).TopicPartition)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", txn.ErrNotCoordinator, err)
	case leader.ID == t.cfg.ID:
		return t.enrollHere(ctx, req)
	}
	if err := checkEnrollment(req); err != nil {
		return err
	}
	encoded := appendEnrollment(nil, req)
	if len(encoded) > maxCallBytes {
		return fmt.Errorf("%w: the names of the partitions take %d bytes", txn.ErrLimit, len(encoded))
	}
	return t.startCall(ctx, leader.Addr, enrollCall, encoded, 1)()[0]
}

func (t *Transactions) enrollHere(ctx context.Context, req txn.AddRequest) error {
	if req.Protocol < txn.V2 {
		return t.Verify(ctx, req)
	}
	err := t.Add(ctx, req)
	if errors.Is(err, txn.ErrUnknownPartition) {
		// The caller leads the partition, so one of the two brokers has yet to hear of a change.
		return fmt.Errorf("%w: %w", txn.ErrUnavailable, err)
	}
	return err
}

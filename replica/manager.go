package replica

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

// Manager holds one broker's replicas. It is safe for concurrent use.
type Manager struct {
	cfg    Config
	logger *slog.Logger
	// events takes the lines that many partitions may write at once.
	events       *burst.Logger
	dir          *datadir.Dir
	storeVersion *datadir.StoreVersion

	// ctx ends when the manager closes.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
	closeOnce  func() error

	// Locks are taken in this order: applyMu, Partition.writeMu, Partition.mu, and then any one of
	// mu and the locks of sessions, fetchers, outboxes and resentConflicts.

	// applyMu is held through each update, and guards topics and awaitingDiskSpace.
	applyMu sync.Mutex
	// awaitingDiskSpace holds the partitions whose logs could not be opened on a full disk.
	awaitingDiskSpace map[*Partition]struct{}
	topics            map[string]*topicConfig
	cluster           atomic.Pointer[clusterState]

	mu         sync.RWMutex
	partitions map[brokerkit.TopicPartition]*Partition
	byID       map[partitionID]*Partition
	sessions   map[brokerkit.BrokerID]*fetchSession // by follower
	fetchers   map[brokerkit.BrokerID]*fetcher      // by leader

	proposals, reports outbox[*Partition]
	removals           outbox[brokerkit.Removal]
	// confirmations numbers the calls of ConfirmLeader, and unconfirmed holds the partitions
	// about which the store may have to be asked.
	confirmations atomic.Uint64
	unconfirmed   outbox[*Partition]
	stateReader   StateReader // nil if the controller is not one
	// wakeDiskRetry is signalled when awaitingDiskSpace gains a partition.
	wakeDiskRetry chan struct{}

	resentConflicts resentConflicts

	repairs  repairTracker
	scrubbed scrubCounts

	leaderThrottle, followerThrottle    throttle
	moveSendThrottle, moveFetchThrottle throttle
	isrShrinks, isrExpansions           atomic.Int64
}

// clusterState is what the last update said about everything but partitions. It is immutable.
type clusterState struct {
	brokerEpoch int64
	restored    bool
	peers       map[brokerkit.BrokerID]brokerkit.Peer
	dynamic     map[string]string
	settings    settings.Broker
}

// partitionID names a partition between brokers. A topic's name would not do: it
// can be deleted and used again.
type partitionID struct {
	topic     brokerkit.TopicID
	partition int32
}

// Open locks the data directory and returns a manager with no replicas: logs are
// opened as updates name them. A directory that another broker has used is refused
// with [ErrForeignDirectory].
func Open(cfg Config) (*Manager, error) {
	states, _ := cfg.Controller.(StateReader)
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("replica: %w", err)
	}
	broker := settings.ForBroker(cfg.Settings)
	dir, err := datadir.Open(datadir.Config{ID: cfg.ID, Dir: cfg.Dir, FS: cfg.FS, Logger: cfg.Logger}, broker)
	if err != nil {
		return nil, fmt.Errorf("replica: %w", err)
	}
	m := &Manager{
		cfg:               cfg,
		logger:            cfg.Logger,
		events:            burst.New(cfg.Logger),
		dir:               dir,
		storeVersion:      datadir.LoadStoreVersion(dir.FS, dir.Path),
		awaitingDiskSpace: map[*Partition]struct{}{},
		topics:            map[string]*topicConfig{},
		partitions:        map[brokerkit.TopicPartition]*Partition{},
		byID:              map[partitionID]*Partition{},
		sessions:          map[brokerkit.BrokerID]*fetchSession{},
		fetchers:          map[brokerkit.BrokerID]*fetcher{},
		proposals:         newOutbox[*Partition](),
		reports:           newOutbox[*Partition](),
		stateReader:       states,
		unconfirmed:       newOutbox[*Partition](),
		removals:          newOutbox[brokerkit.Removal](),
		wakeDiskRetry:     make(chan struct{}, 1),
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.resentConflicts.limit = broker.MaxProducers
	m.repairs.wake = make(chan struct{}, 1)
	m.repairs.damaged = map[*Partition]struct{}{}
	m.closeOnce = sync.OnceValue(m.close)
	m.cluster.Store(&clusterState{settings: broker})
	m.background.Go(func() { m.proposals.run(m.ctx, m.sendProposals) })
	m.background.Go(func() { m.reports.run(m.ctx, m.sendReports) })
	m.background.Go(func() { m.removals.run(m.ctx, m.confirmRemovals) })
	m.background.Go(m.diskRetryLoop)
	m.background.Go(m.repairLoop)
	m.background.Go(func() { m.scrub(broker.ScrubRate, broker.ScrubInterval) })
	m.background.Go(m.watchSpace)
	m.background.Go(func() { m.storeVersion.SyncLoop(m.ctx, m.warnOfStoreVersion) })
	m.background.Go(func() { m.saveWatermarks(broker.WatermarkCheckpointInterval) })
	m.background.Go(m.confirmFromStore)
	return m, nil
}

// Partition returns this broker's replica of a partition, or [ErrUnknownPartition].
// The result may be kept. Once the replica is removed, it leads nothing.
func (m *Manager) Partition(tp brokerkit.TopicPartition) (*Partition, error) {
	m.mu.RLock()
	p := m.partitions[tp]
	m.mu.RUnlock()
	switch {
	case m.ctx.Err() != nil:
		return nil, fmt.Errorf("replica: %s: %w", tp, ErrClosed)
	case p == nil:
		return nil, fmt.Errorf("replica: %s: %w", tp, ErrUnknownPartition)
	}
	return p, nil
}

// Partitions returns every replica that the broker holds, by topic and number.
func (m *Manager) Partitions() []*Partition {
	all := m.all()
	slices.SortFunc(all, func(a, b *Partition) int { return a.tp.Compare(b.tp) })
	return all
}

func (m *Manager) all() []*Partition {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.AppendSeq(make([]*Partition, 0, len(m.partitions)), maps.Values(m.partitions))
}

func (m *Manager) lookup(id partitionID) *Partition {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.byID[id]
}

// Close fails whatever is waiting, syncs and closes every log, and unlocks the
// directory. It hands no leadership over and waits for no other broker. Closing
// again returns the same result.
func (m *Manager) Close() error { return m.closeOnce() }

func (m *Manager) close() error {
	m.cancel()
	m.applyMu.Lock()
	intact := allIntact(m.all())
	for _, p := range m.all() {
		p.stop()
	}
	m.applyMu.Unlock()
	m.background.Wait()
	m.events.Close()
	m.saveCatalog()
	m.recordStop(intact)
	if err := m.dir.Pool.Close(); err != nil {
		return fmt.Errorf("replica: %w", err)
	}
	return nil
}

// newBackoff returns the pauses between failed calls to a leader or to the controller.
func newBackoff() syncx.Backoff { return syncx.Backoff{Min: 20 * time.Millisecond, Max: time.Second} }

// inParallel calls f for each item, several at a time so that they share the disk's flushes.
func inParallel[T any](items []T, f func(T)) {
	var group errgroup.Group
	group.SetLimit(16)
	for _, item := range items {
		group.Go(func() error {
			f(item)
			return nil
		})
	}
	_ = group.Wait() // f returns no error
}

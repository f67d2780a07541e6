package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

// A Machine is the state machine of one shard. Calls of its methods never overlap.
type Machine interface {
	// Replay applies the journal's next record. It is called before any event.
	Replay(record.Record) error
	// Start is the first event, and ends the replay.
	Start()
	// Begin opens each event.
	Begin(now time.Time)
	// End closes each event, after its writes have gone to the journal.
	End()
	// Abandon must fail every request that is waiting. It is the last call to a machine
	// that has started.
	Abandon(error)

	// A machine gets these methods by embedding a [shard.Runtime].

	NextWrite() *shard.Batch
	Appended(error)
	Committed()
	Deadline() (time.Time, bool)
	Tick() bool
}

// Config describes one kind of coordinator. Every field but Locate is required.
type Config[M Machine] struct {
	// NewMachine returns an empty machine for each replay. The logger names its partition, and the
	// epoch is the one given to [Host.Load].
	NewMachine func(log *slog.Logger, epoch int32) M
	// Partitions returns how many partitions the keys are spread over, or zero while that
	// is unknown. It is called for every request.
	Partitions func() int32
	// ConfirmTimeout is how long a request waits for a [ConfirmingJournal].
	ConfirmTimeout time.Duration

	// ErrNotCoordinator is the error for a partition that is not loaded, and ErrLoading for
	// one that is being replayed.
	ErrNotCoordinator, ErrLoading error
	// Locate returns what to add to ErrNotCoordinator for a key whose partition is not loaded.
	Locate func(key string) string
	// OnErrorReply hears of each error with which a machine replies to a [Call].
	OnErrorReply func(key string, err error)
	// Entities names the shards' contents in log lines, in the plural: "groups".
	Entities string
	Logger   *slog.Logger
}

// A Host runs a machine for each partition that is loaded into it. It is safe for concurrent use.
type Host[M Machine] struct {
	cfg        Config[M]
	goroutines sync.WaitGroup

	mu     sync.RWMutex
	loaded map[int32]*partition[M]
	epochs map[int32]int32 // the highest that each partition has been given
	closed bool
}

// New returns a host that has no partition loaded.
func New[M Machine](cfg Config[M]) *Host[M] {
	return &Host[M]{cfg: cfg, loaded: make(map[int32]*partition[M]), epochs: make(map[int32]int32)}
}

// Load takes over a partition. It returns at once, and replays the journal in the background.
// It does nothing if an earlier Load or Unload had a higher epoch, or if this epoch is loaded.
func (h *Host[M]) Load(index, epoch int32, journal Journal) {
	h.mu.Lock()
	defer h.mu.Unlock()
	last, known := h.epochs[index]
	if h.closed || known && (epoch < last || epoch == last && h.loaded[index] != nil) {
		return
	}
	h.stopLocked(index)
	ctx, cancel := context.WithCancel(context.Background())
	p := &partition[M]{
		cfg:        &h.cfg,
		log:        h.cfg.Logger.With("partition", index, "epoch", epoch),
		epoch:      epoch,
		journal:    journal,
		cancel:     cancel,
		appended:   make(chan struct{}, 1),
		notServing: h.cfg.ErrLoading,
		replayDone: make(chan struct{}),
	}
	if confirming, ok := journal.(ConfirmingJournal); ok {
		p.confirmer = &confirmer{
			journal:           confirming,
			timeout:           h.cfg.ConfirmTimeout,
			errNotCoordinator: h.cfg.ErrNotCoordinator,
			wake:              make(chan struct{}, 1),
			stopped:           ctx.Done(),
		}
		h.goroutines.Go(func() { p.confirmer.run(ctx) })
	}
	h.loaded[index] = p
	h.epochs[index] = epoch
	h.goroutines.Go(func() { p.run(ctx) })
}

// Unload gives a partition up, unless an earlier Load or Unload had a higher epoch. Waiting
// requests fail, and once it returns nothing more is appended to the journal.
func (h *Host[M]) Unload(index, epoch int32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if epoch >= h.epochs[index] {
		h.epochs[index] = epoch
		h.stopLocked(index)
	}
}

// Drop unloads a partition whatever its epoch, and forgets the epoch.
func (h *Host[M]) Drop(index int32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.epochs, index)
	h.stopLocked(index)
}

// Close unloads every partition, and returns once no journal is in use.
func (h *Host[M]) Close() {
	h.mu.Lock()
	h.closed = true
	for index := range h.loaded {
		h.stopLocked(index)
	}
	h.mu.Unlock()
	h.goroutines.Wait()
}

func (h *Host[M]) stopLocked(index int32) {
	if p := h.loaded[index]; p != nil {
		p.stop()
		delete(h.loaded, index)
	}
}

func (h *Host[M]) partitions() []*partition[M] {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.Collect(maps.Values(h.loaded))
}

func (h *Host[M]) partitionOf(key string) (*partition[M], error) {
	var n int32
	err := guard.Call("Options.Partitions", func() error {
		n = h.cfg.Partitions()
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", shard.ErrUnavailable, err)
	}
	p, err := h.partitionAt(shard.PartitionFor(key, n))
	if err != nil && h.cfg.Locate != nil {
		where := guard.Call("Options.Locate", func() error { return errors.New(h.cfg.Locate(key)) })
		err = fmt.Errorf("%w: %w", err, where)
	}
	return p, err
}

func (h *Host[M]) partitionAt(index int32) (*partition[M], error) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if p := h.loaded[index]; p != nil {
		return p, nil
	}
	return nil, h.cfg.ErrNotCoordinator
}

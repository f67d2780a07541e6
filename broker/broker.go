package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/broker/internal/server"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

// ErrClosed is returned by the calls of a broker that has stopped.
var ErrClosed = errors.New("broker: closed")

// A Broker is a running broker. It is safe for concurrent use.
type Broker struct {
	cfg          Config
	addr         string
	otherAddrs   map[string]string
	store        controller.Store // that of Config, or a lone broker's own
	node         *controller.Node
	replicas     *replica.Manager
	groups       *wiring.Groups
	transactions *wiring.Transactions
	shares       *wiring.Shares
	tables       *wiring.Tables
	server       *server.Server
	producer     *producer
	txSessions   *txSessionPool
	consumers    *consumerSet

	ctx     context.Context // ends, with ErrClosed as its cause, when the broker begins to stop
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	closers []func() error // in the order of opening; stop calls them in reverse

	stopping atomic.Bool
	done     chan struct{}
	err      error // set before done is closed
}

// Start starts a broker. A lone broker is ready when Start returns. One in a
// cluster is listening and registered, and [Broker.Ready] waits for the rest, so
// that brokers can be started one after another. The context bounds only this call.
//
// A directory or a store in a later release's format is refused with brokerkit.ErrFormat,
// and left untouched.
func Start(ctx context.Context, cfg Config) (*Broker, error) {
	b := &Broker{done: make(chan struct{})}
	b.ctx, b.cancel = context.WithCancelCause(context.Background())
	b.consumers = newConsumerSet(b.ctx)
	if err := b.start(ctx, cfg); err != nil {
		b.stop(nil)
		return nil, fmt.Errorf("broker: %w", err)
	}
	go func() {
		<-b.node.Done()
		b.stop(b.node.Err())
	}()
	return b, nil
}

// start opens the listeners, the parts and the server, and then joins the cluster. Each step adds its
// closer to b.closers, so that stop can undo a start that failed half-way.
func (b *Broker) start(ctx context.Context, cfg Config) (err error) {
	defer guard.Recover(&err, "start-up") // a panic becomes an error, so that Start closes what is already open
	if cfg.Listener != nil {
		b.onClose(func() { _ = guard.Call("Listener.Close", cfg.Listener.Close) })
	}
	hasLogger := cfg.Logger != nil
	if cfg, err = cfg.withDefaults(); err != nil {
		return err
	}
	var logLevel *server.LogLevel
	if hasLogger {
		logLevel = &server.LogLevel{}
		cfg.Logger = logLevel.Wrap(cfg.Logger)
	}
	b.cfg = cfg
	listeners, err := b.openListeners(ctx)
	if err != nil {
		return err
	}
	b.addr = listeners[0].Advertise
	b.otherAddrs = map[string]string{}
	for _, p := range listeners[1:] {
		b.otherAddrs[p.Name] = p.Advertise
	}
	if err := b.checkOwnCertificate(ctx); err != nil {
		return err
	}
	if err := b.openParts(ctx); err != nil {
		return err
	}

	b.server = server.New(server.Config{
		ID: cfg.ID, Dir: cfg.Dir, Settings: cfg.Settings, Logger: cfg.Logger, LogLevel: logLevel,
		Store: b.store, Node: b.node, Replicas: b.replicas, Groups: b.groups, Transactions: b.transactions, Shares: b.shares, Tables: b.tables,
		Intercept: interceptor(cfg.Intercept), Authorizer: cfg.Authorizer,
		Clustered: cfg.Store != nil, Peers: slices.Clone(cfg.Identity.Principals), PeerMechanism: cfg.Identity.mechanism(),
		AdvertisedListeners: advertisedListeners(listeners),
	})
	b.onClose(b.server.Close)
	b.producer = newProducer(b)
	b.onClose(b.producer.close)
	b.txSessions = newTxSessionPool(b)
	b.onClose(b.txSessions.close)
	for _, p := range listeners {
		b.serve(p)
	}
	deleted := b.node.DeletedTopics(b.ctx)
	b.running.Go(func() { b.producer.dropDeletedTopics(deleted) })

	// The node is added last so that it is closed first, since it drives the other parts.
	b.closers = append(b.closers, b.node.Close)
	if err := b.node.Start(ctx, b.replicas, b.groups, b.transactions, b.shares); err != nil {
		return err
	}
	b.running.Go(func() { b.txSessions.settleLeftovers(b.ctx) })
	if cfg.Store == nil {
		return b.node.Ready(ctx)
	}
	return nil
}

// openParts opens the store, the controller's node, the replicas and the coordinators.
func (b *Broker) openParts(ctx context.Context) (err error) {
	cfg := b.cfg
	// Both formats are checked before either the directory or the store is written.
	if err := replica.CheckDirectory(replica.Config{ID: cfg.ID, Dir: cfg.Dir, FS: cfg.FS}); err != nil {
		return err
	}
	if cfg.Store == nil {
		store, err := openLoneStore(cfg)
		if err != nil {
			return err
		}
		cfg.Store = store
		b.closers = append(b.closers, store.Close)
	}
	b.store = cfg.Store
	if err := controller.CheckFormat(ctx, cfg.Store); err != nil {
		return err
	}
	peers := func(key peer.Key) *peer.Client {
		client := peer.NewClient(key, b.dialPeer)
		b.onClose(client.Close)
		return client
	}
	b.node, err = controller.New(controller.Config{
		ID: cfg.ID, Addr: b.addr, Listeners: b.otherAddrs, Rack: cfg.Rack, Settings: cfg.Settings, Logger: cfg.Logger,
		Store: cfg.Store, Elector: cfg.Elector, Placement: cfg.Placement, Transport: peers(peer.ControllerKey),
	})
	if err != nil {
		return err
	}
	b.replicas, err = replica.Open(replica.Config{
		ID: cfg.ID, Dir: cfg.Dir, FS: cfg.FS, Settings: cfg.Settings, Logger: cfg.Logger,
		Controller: b.node, Transport: peers(peer.ReplicaKey),
	})
	if err != nil {
		return err
	}
	b.closers = append(b.closers, b.replicas.Close)
	b.shares, err = wiring.NewShares(wiring.SharesConfig{
		ID: cfg.ID, Node: b.node, Replicas: b.replicas, Transport: peers(peer.SharesKey), Settings: cfg.Settings, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	b.closers = append(b.closers, b.shares.Close)
	b.groups, err = wiring.NewGroups(wiring.GroupsConfig{
		Node: b.node, Replicas: b.replicas, Settings: cfg.Settings, Assignors: cfg.Assignors, Shares: b.shares, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	b.closers = append(b.closers, b.groups.Close)
	b.transactions, err = wiring.NewTransactions(wiring.TransactionsConfig{
		ID: cfg.ID, Node: b.node, Replicas: b.replicas, Groups: b.groups, Transport: peers(peer.TransactionsKey),
		Settings: cfg.Settings, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	b.closers = append(b.closers, b.transactions.Close)
	b.tables, err = wiring.NewTables(wiring.TablesConfig{ID: cfg.ID, Node: b.node, Replicas: b.replicas, Transport: peers(peer.TablesKey)})
	if err != nil {
		return err
	}
	b.closers = append(b.closers, b.tables.Close)
	return nil
}

func (b *Broker) onClose(f func()) {
	b.closers = append(b.closers, func() error { f(); return nil })
}

// Ready waits until the broker has joined its cluster and serves clients.
func (b *Broker) Ready(ctx context.Context) error {
	err := b.node.Ready(ctx)
	if errors.Is(err, controller.ErrClosed) {
		return ErrClosed
	}
	return err
}

// Shutdown hands the broker's leaderships to other brokers, so that clients need
// not wait for an election, and then closes it. It closes the broker even if ctx
// ends first. Before all that, it waits briefly for [Broker.Consume] and [Broker.Work] to leave their groups,
// and for the transactions that [Broker.Transact] has open.
func (b *Broker) Shutdown(ctx context.Context) error {
	b.consumers.drain(ctx)
	b.txSessions.drain(ctx)
	var err error
	if b.cfg.Store != nil && b.ctx.Err() == nil {
		err = b.node.Shutdown(ctx)
	}
	return errors.Join(err, b.Close())
}

// Close stops the broker at once, syncs and closes its logs, and returns
// [Broker.Err]. It does not wait for other brokers, except that [Broker.Consume] and [Broker.Work] get
// up to a second to store their progress and leave their groups. Closing again does nothing more.
func (b *Broker) Close() error {
	b.consumers.drain(b.ctx)
	b.stop(nil)
	return b.err
}

// Done is closed once the broker has stopped, because it was closed or has failed.
func (b *Broker) Done() <-chan struct{} { return b.done }

// Err returns the failure that stopped the broker, or that it met while closing.
// It is nil while the broker runs, and after a clean stop.
func (b *Broker) Err() error {
	select {
	case <-b.done:
		return b.err
	default:
		return nil
	}
}

// stop closes the parts in the reverse order of their opening, and returns once the broker has stopped.
// Only the first caller does the work. Later ones wait on a channel and not on a [sync.Once], whose mutex
// would halt the clock of testing/synctest.
func (b *Broker) stop(cause error) {
	if b.stopping.Swap(true) {
		<-b.done
		return
	}
	b.cancel(ErrClosed)
	errs := []error{cause}
	for _, closePart := range slices.Backward(b.closers) {
		errs = append(errs, closePart())
	}
	b.running.Wait()
	b.err = errors.Join(errs...)
	close(b.done)
}

// whileOpen returns a context that also ends, with [ErrClosed], when the broker stops.
func (b *Broker) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	return syncx.JoinContext(ctx, b.ctx)
}

package wiring

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica"
)

// Config describes the parts of one broker. Dir and Store are required.
type Config struct {
	// ID tells the brokers of a cluster apart, and must stay the same for a directory.
	ID brokerkit.BrokerID
	// Dir holds the broker's logs. It is created if need be.
	Dir string
	// Store holds the cluster's metadata. The caller closes it, after the parts.
	Store controller.Store
	// Link reaches the other brokers, and is nil for a lone one. It is closed with the parts, and also
	// if [Open] fails.
	Link *Link
	// Listeners holds addresses for clients, by any names. Every broker finds them in
	// [controller.Broker], and so can send a client to another.
	Listeners map[string]string
	// Settings holds broker settings under Kafka's names. With a Link they apply on top of [ClusterSettings].
	Settings map[string]string
	// Logger may be nil, to discard.
	Logger *slog.Logger

	// Rack, Elector and Placement are as in [controller.Config], and Assignors as in [GroupsConfig].
	Rack      string
	Elector   controller.Elector
	Placement controller.Placement
	Assignors []coordinator.ServerAssignor
	// FS is the file system that holds Dir. Nil is the real disk.
	FS vfs.FS
	// NewObserver, unless nil, makes a part of the caller's own, once the others exist and before the node
	// starts. If that is an [io.Closer], it is closed after the node and before the others.
	NewObserver func(context.Context, *Parts) (controller.Observer, error)
}

// Parts is a running broker, without a protocol for its clients. It is safe for concurrent use. Do not
// change its fields.
type Parts struct {
	Node         *controller.Node
	Replicas     *replica.Manager
	Groups       *Groups
	Transactions *Transactions
	Shares       *Shares
	Tables       *Tables

	alone   bool
	closers []func() error // in the order of opening
	done    chan struct{}
	err     error // set before done is closed
}

// Open opens a broker's parts in order, joins them, and registers the broker. If a step fails, it closes
// what it had opened. The context bounds only this call.
//
// A lone broker is ready when Open returns. For one with a Link, [controller.Node.Ready] waits until the
// controller has admitted it.
//
// A directory or a store in a later release's format is refused with [brokerkit.ErrFormat], and left
// untouched. So is, with another error, a store whose port has less security than the link.
func Open(ctx context.Context, cfg Config) (*Parts, error) {
	p := &Parts{alone: cfg.Link == nil, done: make(chan struct{})}
	if err := p.open(ctx, cfg); err != nil {
		return nil, errors.Join(fmt.Errorf("wiring: open broker %d: %w", cfg.ID, err), p.closeAll())
	}
	go func() {
		<-p.Node.Done()
		p.err = errors.Join(p.Node.Err(), p.closeAll())
		close(p.done)
	}()
	return p, nil
}

func (p *Parts) open(ctx context.Context, cfg Config) (err error) {
	defer guard.Recover(&err, "start-up")
	if !p.alone {
		p.closers = append(p.closers, cfg.Link.Close)
		cfg.Settings = ClusterSettings(cfg.Settings)
	}
	if err := cfg.check(ctx); err != nil {
		return err
	}
	if err := p.openStorage(cfg); err != nil {
		return err
	}
	if err := p.openCoordinators(cfg); err != nil {
		return err
	}
	observers := []controller.Observer{p.Groups, p.Transactions, p.Shares}
	if cfg.NewObserver != nil {
		own, err := cfg.NewObserver(ctx, p)
		if err != nil {
			return err
		}
		if closer, ok := own.(io.Closer); ok {
			p.closers = append(p.closers, func() error { return guard.Call("the observer's Close", closer.Close) })
		}
		if own != nil {
			observers = append(observers, own)
		}
	}
	if !p.alone {
		cfg.Link.Serve(p.Node, p.Replicas)
		cfg.Link.ServeTransactions(p.Transactions)
		cfg.Link.ServeShares(p.Shares)
		cfg.Link.ServeTables(p.Tables)
	}
	if err := p.Node.Start(ctx, p.Replicas, observers...); err != nil || !p.alone {
		return err
	}
	return p.Node.Ready(ctx)
}

// check refuses what it can before either the directory or the store is written.
func (cfg *Config) check(ctx context.Context) error {
	switch {
	case cfg.Dir == "":
		return errors.New("no data directory is set")
	case cfg.Store == nil:
		return errors.New("no store is set")
	case cfg.Link != nil && cfg.Link.open.Err() != nil:
		return errors.New("the link is closed")
	}
	if cfg.Link != nil {
		if tcp, ok := cfg.Link.carrier.(*port); ok {
			if err := tcp.security.checkStore(cfg.Store); err != nil {
				return err
			}
		}
	}
	if err := replica.CheckDirectory(replica.Config{ID: cfg.ID, Dir: cfg.Dir, FS: cfg.FS}); err != nil {
		return err
	}
	return controller.CheckFormat(ctx, cfg.Store)
}

// openStorage makes the node, which does nothing until it is started, and opens the replicas and their tables.
func (p *Parts) openStorage(cfg Config) (err error) {
	node := controller.Config{
		ID: cfg.ID, Listeners: cfg.Listeners, Rack: cfg.Rack, Store: cfg.Store, Elector: cfg.Elector, Placement: cfg.Placement,
		Transport: cfg.Link.ControllerTransport(), Settings: cfg.Settings, Logger: cfg.Logger,
	}
	if !p.alone {
		node.Addr = cfg.Link.Addr()
	}
	if p.Node, err = controller.New(node); err != nil {
		return err
	}
	p.Replicas, err = replica.Open(replica.Config{
		ID: cfg.ID, Dir: cfg.Dir, FS: cfg.FS, Controller: p.Node,
		Transport: cfg.Link.ReplicaTransport(), Settings: cfg.Settings, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, p.Replicas.Close)
	p.Tables, err = NewTables(TablesConfig{ID: cfg.ID, Node: p.Node, Replicas: p.Replicas, Transport: cfg.Link.TablesTransport()})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, p.Tables.Close)
	return nil
}

func (p *Parts) openCoordinators(cfg Config) (err error) {
	p.Shares, err = NewShares(SharesConfig{
		ID: cfg.ID, Node: p.Node, Replicas: p.Replicas,
		Transport: cfg.Link.SharesTransport(), Settings: cfg.Settings, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, p.Shares.Close)
	p.Groups, err = NewGroups(GroupsConfig{
		Node: p.Node, Replicas: p.Replicas, Shares: p.Shares, Assignors: cfg.Assignors, Settings: cfg.Settings, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, p.Groups.Close)
	p.Transactions, err = NewTransactions(TransactionsConfig{
		ID: cfg.ID, Node: p.Node, Replicas: p.Replicas, Groups: p.Groups,
		Transport: cfg.Link.TransactionsTransport(), Settings: cfg.Settings, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, p.Transactions.Close)
	return nil
}

// closeAll closes the node, since it drives the others, and then those in the reverse order of their opening.
func (p *Parts) closeAll() (err error) {
	if p.Node != nil {
		err = p.Node.Close()
	}
	for _, closePart := range slices.Backward(p.closers) {
		err = errors.Join(err, closePart())
	}
	return err
}

// Shutdown hands the broker's leaderships to other brokers, so that clients need not wait for an
// election, and then closes the parts. It closes them even if ctx ends first, or after three session
// timeouts without a controller.
func (p *Parts) Shutdown(ctx context.Context) error {
	var err error
	if !p.alone {
		err = p.Node.Shutdown(ctx)
	}
	return errors.Join(err, p.Close())
}

// Close stops the parts at once, syncs and closes the logs, and returns [Parts.Err]. It does not wait for
// other brokers. Closing again does nothing more.
func (p *Parts) Close() error {
	_ = p.Node.Close() // the rest follows from that
	<-p.done
	return p.err
}

// Done is closed once every part is, because they were closed or the broker has failed.
func (p *Parts) Done() <-chan struct{} { return p.done }

// Err returns the failure that stopped the broker, or that it met while closing. It is nil while the
// broker runs, and after a clean stop.
func (p *Parts) Err() error {
	select {
	case <-p.done:
		return p.err
	default:
		return nil
	}
}

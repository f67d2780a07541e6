package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// shutdownSessions is how many session timeouts a controlled shutdown may take. It is enough for a
// dead controller to be replaced, and for the new one's grace period.
const shutdownSessions = 3

// A Node is one broker's part in the control of its cluster. It is safe for
// concurrent use.
type Node struct {
	cfg            Config
	log            *slog.Logger
	sessionTimeout time.Duration
	limits         Limits
	// voters is nil unless the store has any, and sizer until replicas that can say have started.
	voters VotingStore
	sizer  atomic.Pointer[LogSizer]

	// ctx ends, with ErrClosed, when the node begins to stop.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	started  atomic.Bool
	stopOnce sync.Once
	err      error // set before ctx ends
	done     chan struct{}

	metadata atomic.Pointer[Metadata]
	updated  broadcast
	deleted  deletedNames
	// appliedEpoch is the broker epoch of the last update that the replicas were given. Their
	// proposals and reports are sent under it, so that nothing which they decided under one
	// registration counts in the next.
	appliedEpoch atomic.Int64

	routes      routes
	producerIDs producerIDs
}

// New returns a node that has yet to be started. It does no I/O.
func New(cfg Config) (*Node, error) {
	voters, _ := cfg.Store.(VotingStore) // resolve wraps the store
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("controller: %w", err)
	}
	n := &Node{
		cfg:            cfg,
		log:            cfg.Logger,
		sessionTimeout: settings.ForBroker(cfg.Settings).SessionTimeout,
		limits:         cfg.Store.Limits(),
		voters:         voters,
		done:           make(chan struct{}),
		producerIDs:    producerIDs{lock: make(chan struct{}, 1)},
	}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	n.metadata.Store(&Metadata{Controller: brokerkit.NoBroker})
	return n, nil
}

// Start registers the broker. From then on the node campaigns, and passes the
// controller's decisions to replicas and then to each observer. The context bounds
// only this call.
//
// If it fails, as it does with [ErrDuplicateID], [ErrWrongCluster] and
// [brokerkit.ErrFormat], the node has stopped.
func (n *Node) Start(ctx context.Context, replicas Replicas, observers ...Observer) error {
	if replicas == nil {
		return errors.New("controller: no replicas to start with")
	}
	identity := replicas.Identity()
	if n.started.Swap(true) {
		return errors.New("controller: the node has already been started or closed")
	}
	ctx, cancel := syncx.JoinContext(ctx, n.ctx)
	defer cancel()
	if sizer, ok := replicas.(LogSizer); ok {
		n.sizer.Store(&sizer)
	}
	m := newMember(n, identity, guardedReplicas{replicas, slices.Clone(observers)})
	first, err := m.registerFirst(ctx)
	if err != nil {
		err = fmt.Errorf("controller: register broker %d: %w", n.cfg.ID, err)
		n.stop(err)
		close(n.done)
		return err
	}
	go func() {
		defer close(n.done)
		m.run(first)
	}()
	return nil
}

// Ready waits until the controller has admitted the broker and its replicas have
// taken their roles. If the node stops first, it returns [Node.Err] or [ErrClosed].
func (n *Node) Ready(ctx context.Context) error {
	if n.ctx.Err() == nil && n.ready() {
		return nil
	}
	ctx, cancel := syncx.JoinContext(ctx, n.ctx)
	defer cancel()
	err := n.updated.waitUntil(ctx, n.ready)
	switch {
	case n.ctx.Err() == nil:
		return n.routes.withLastFailure(err)
	case n.err != nil:
		return n.err
	}
	return ErrClosed
}

func (n *Node) ready() bool { return n.Metadata().Controller != brokerkit.NoBroker }

// Metadata returns the node's present view of the cluster. It is never nil, and
// never ahead of what the broker's replicas have applied.
func (n *Node) Metadata() *Metadata { return n.metadata.Load() }

// Changed returns a channel that is closed when the metadata next changes. Call
// it before [Node.Metadata], so as to miss nothing.
func (n *Node) Changed() <-chan struct{} { return n.updated.changed() }

// Shutdown has the controller move the broker out of every leadership and ISR
// that others can keep up, and then closes the node. It closes it even if that
// fails, which it does when ctx ends or after three session timeouts.
func (n *Node) Shutdown(ctx context.Context) error {
	defer n.Close()
	if !n.ready() || n.ctx.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, shutdownSessions*n.sessionTimeout)
	defer cancel()
	backoff := newBackoff()
	for {
		changed := n.Changed()
		_, err := n.adminCall(ctx, request{Op: opShutdown, From: n.caller()})
		if err == nil {
			return nil
		}
		if !errors.Is(err, ErrStaleBroker) || !backoff.Wait(ctx, changed) {
			return fmt.Errorf("controller: hand leadership over: %w", err)
		}
	}
}

func (n *Node) caller() controllercore.Caller {
	return controllercore.Caller{ID: n.cfg.ID, Epoch: n.appliedEpoch.Load()}
}

// Close stops the node and ends its registration, after which the controller
// treats the broker as dead. It waits for no other broker, and always returns nil.
func (n *Node) Close() error {
	n.stop(nil)
	if !n.started.Swap(true) {
		close(n.done)
	}
	<-n.done
	return nil
}

// Done is closed once the node has stopped, because it was closed or has failed.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err returns the failure that stopped the node. It is nil while the node runs,
// and after it was closed. An outage of the store is no failure.
func (n *Node) Err() error {
	if n.ctx.Err() == nil {
		return nil
	}
	return n.err
}

func (n *Node) stop(failure error) {
	n.stopOnce.Do(func() {
		n.err = failure
		n.cancel(ErrClosed)
	})
}

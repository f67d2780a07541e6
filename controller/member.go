package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A member is the running side of a node. It goes through one life after another,
// and in each it campaigns, follows the stream and watches its own registration.
type member struct {
	*Node
	replicas observed
	identity brokerkit.DirectoryIdentity
	follower *controllercore.Follower

	// storeVersion is the last that the replicas have applied.
	storeVersion string

	// last is the latest life, if there has been one.
	last *life
	// triedEpoch is the highest broker epoch that this node may have registered under.
	triedEpoch int64
	// found is what the directory said of itself before this node first wrote an epoch in it.
	found *controllercore.Continuity
}

// A life is one registration. It lasts as long as its session and its key.
type life struct {
	session   Session
	epoch     int64
	version   Version // of the broker's key
	clusterID string
}

func newMember(n *Node, identity brokerkit.DirectoryIdentity, replicas observed) *member {
	return &member{Node: n, replicas: replicas, identity: identity, follower: controllercore.NewFollower(n.cfg.ID)}
}

// run returns when the node stops.
func (m *member) run(l *life) {
	for backoff := newBackoff(); l != nil; l = m.registerAgain() {
		began := time.Now()
		reason := m.live(l)
		if m.alive.Err() != nil {
			return
		}
		m.log.Warn("the broker's registration has ended, so it registers again", "reason", reason)
		// Each life costs an election, so lives that end at once must not follow at once.
		if time.Since(began) > m.sessionTimeout {
			backoff.Reset()
		} else if !backoff.Wait(m.alive, nil) {
			return
		}
	}
}

// persist outlasts a lost connection or session, which a store that fails over gives.
// It tries only a few times, since the cause may as well be a wrong password.
func persist(ctx context.Context, do func() error) error {
	const tries = 5
	backoff := newBackoff()
	for try := 1; ; try++ {
		if err := do(); err == nil || try == tries || refusesForGood(err) || !backoff.Wait(ctx, nil) {
			return err
		}
	}
}

func refusesForGood(err error) bool {
	return errors.Is(err, ErrDuplicateID) || errors.Is(err, ErrWrongCluster) || errors.Is(err, brokerkit.ErrFormat) || errors.Is(err, ErrStoreClosed)
}

// registerAgain outlasts any outage. It returns nil if the node stops.
func (m *member) registerAgain() *life {
	backoff := newBackoff()
	for try := 1; ; try++ {
		l, err := m.outlastHolder(m.alive, func() (*life, error) { return m.register(m.alive) })
		switch {
		case err == nil:
			return l
		case m.alive.Err() != nil:
			return nil
		case refusesForGood(err):
			m.stop(fmt.Errorf("controller: register broker %d again: %w", m.cfg.ID, err))
		case try == 1:
			m.log.Warn("cannot register; leaders keep serving meanwhile", "error", err)
		}
		m.routes.note(err)
		if !backoff.Wait(m.alive, nil) {
			return nil
		}
	}
}

// live returns why the life ended.
func (m *member) live(l *life) error {
	ctx, end := context.WithCancelCause(m.alive)
	defer end(nil)
	var running sync.WaitGroup
	running.Go(func() { end(m.watchKeys(ctx, l)) })
	running.Go(func() { m.campaign(ctx, l) })
	logsDue := make(chan struct{}, 1)
	running.Go(func() { m.follow(ctx, l, logsDue) })
	running.Go(func() { m.reportUnassigned(ctx, logsDue) })
	running.Go(func() { m.reportDisk(ctx, l) })
	select {
	case <-l.session.Done():
		end(ErrSessionLost)
	case <-ctx.Done():
	}
	logPanic(m.log, l.session.Close()) // failing that, it expires
	running.Wait()
	return context.Cause(ctx)
}

// watchKeys keeps the route to the controller current, until the registration is lost.
func (m *member) watchKeys(ctx context.Context, l *life) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	own, changed := controllercore.BrokerKey(m.cfg.ID), make(chan struct{}, 1)
	for _, key := range []string{own, controllercore.ControllerKey} {
		watching.Go(func() { end(m.cfg.Store.Watch(ctx, key, func(WatchEvent) { syncx.Signal(changed) })) })
	}
	backoff := newBackoff()
	failing := false
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		entries, err := m.get(ctx, own, controllercore.ControllerKey)
		if err == nil {
			if entries[0].Session != l.session.ID() || entries[0].Version != l.version {
				return fmt.Errorf("%s was deleted or overwritten", own)
			}
			err = m.locate(ctx, entries[1])
		}
		if err == nil {
			backoff.Reset()
			failing = false
			continue
		}
		if !failing {
			logPanic(m.log, err)
		}
		failing = true
		if backoff.Wait(ctx, nil) {
			syncx.Signal(changed)
		}
	}
}

// locate routes calls to the holder of /controller. While there is none they keep
// going to the last, which may yet answer.
func (m *member) locate(ctx context.Context, holder Entry) error {
	id, err := controllercore.DecodeController(holder.Value)
	if err != nil || holder.Session == 0 {
		return nil // the next controller overwrites it
	}
	entries, err := m.get(ctx, controllercore.BrokerKey(id))
	if err != nil {
		return err
	}
	r, err := controllercore.DecodeRegistration(id, entries[0].Value)
	if err == nil {
		m.routes.setRemote(r)
	}
	return err
}

func (n *Node) get(ctx context.Context, keys ...string) ([]Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return n.cfg.Store.Get(ctx, keys...)
}

func (n *Node) commit(ctx context.Context, txn Txn) ([]Version, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return n.cfg.Store.Commit(ctx, txn)
}

// campaign runs for controller again and again, until ctx ends.
func (m *member) campaign(ctx context.Context, l *life) {
	elector := m.cfg.Elector
	if elector == nil {
		elector = NewElector(m.cfg.Store, l.session, m.cfg.ID)
	}
	backoff := newBackoff()
	for {
		began := time.Now()
		err := m.stand(ctx, elector, l)
		if ctx.Err() != nil {
			return
		}
		m.log.Warn("not the controller; campaigning again", "reason", err)
		m.routes.note(err)
		if time.Since(began) > m.sessionTimeout {
			backoff.Reset()
		}
		if !backoff.Wait(ctx, nil) {
			return
		}
	}
}

// stand runs the elector once. No term outlasts the call, even one that an elector left
// running on another goroutine as it panicked.
func (m *member) stand(ctx context.Context, elector Elector, l *life) error {
	ctx, cancel := context.WithCancel(ctx)
	turn := make(chan struct{}, 1) // full during a term, and for good afterwards
	defer func() {
		cancel()
		turn <- struct{}{}
	}()
	return guard.Call("Elector.Run", func() error {
		return elector.Run(ctx, func(leading context.Context) error {
			leading, cancel := syncx.JoinContext(leading, ctx)
			defer cancel()
			select {
			case turn <- struct{}{}:
				defer func() { <-turn }()
				return m.lead(leading, l)
			case <-leading.Done():
				return context.Cause(leading)
			}
		})
	})
}

// follow applies the metadata stream until ctx ends. It signals logsDue after each full update.
func (m *member) follow(ctx context.Context, l *life, logsDue chan struct{}) {
	if err := m.loadStoreVersion(); err != nil {
		m.stop(fmt.Errorf("controller: %w", err))
		return
	}
	m.follower.Registered(l.epoch)
	backoff := newBackoff()
	for ctx.Err() == nil {
		poll := m.follower.Poll()
		reply, err := m.ask(ctx, request{Op: opPoll, From: poll.From, After: poll.After, StoreVersion: m.storeVersion})
		stuck := err != nil || len(reply.Deltas) > 0
		for _, delta := range reply.Deltas {
			update, ok := m.follower.Accept(delta)
			if !ok {
				continue
			}
			m.appliedEpoch.Store(l.epoch)
			// An update that is cut short would leave the replicas unfit, so it outlasts the life.
			if err := m.replicas.apply(m.alive, update); err != nil {
				m.stop(fmt.Errorf("controller: apply the cluster's metadata: %w", err))
				return
			}
			m.metadata.Store(newMetadata(m.follower.Image()))
			m.updated.announce()
			m.storeVersion = cmp.Or(update.StoreVersion, m.storeVersion)
			if update.Full {
				syncx.Signal(logsDue)
			}
			stuck = false
			backoff.Reset()
		}
		if stuck {
			backoff.Wait(ctx, nil)
		}
	}
}

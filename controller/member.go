package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A member is the part of a [Node] that runs in the background, from Start until the node stops.
//
// It registers the broker, and registers it again whenever the session or the broker's key is lost.
// Each registration has a higher broker epoch than the last, and runs these goroutines, which all
// end with it:
//
//   - watchKeys notices that the registration is lost, and keeps the route to the controller
//     current.
//   - campaign runs for controller, and runs a [term] whenever it wins.
//   - followMetadata polls the metadata stream, and applies it to the replicas.
//   - reportUnassigned and reportDisk tell the controller about the broker's disk.
type member struct {
	*Node
	replicas guardedReplicas
	identity brokerkit.DirectoryIdentity
	stream   *controllercore.StreamReader

	// storeVersion is the last store version that the replicas have applied.
	storeVersion string

	// lastRegistration is the latest registration, or nil before the first.
	lastRegistration *registration
	// highestTriedEpoch is the highest broker epoch that this node may have registered under.
	highestTriedEpoch int64
	// initialContinuity is what the data directory held before this node first recorded an epoch in
	// it.
	initialContinuity *controllercore.Continuity
}

// A registration is the broker's membership of the cluster under one broker epoch. It ends when its
// session does, or when the broker's key is deleted or overwritten.
type registration struct {
	session   Session
	epoch     int64
	version   Version // of the broker's key
	clusterID string
}

func newMember(n *Node, identity brokerkit.DirectoryIdentity, replicas guardedReplicas) *member {
	return &member{Node: n, replicas: replicas, identity: identity, stream: controllercore.NewStreamReader(n.cfg.ID)}
}

// run serves one registration after another, and returns when the node stops.
func (m *member) run(reg *registration) {
	for backoff := newBackoff(); reg != nil; reg = m.registerAgain() {
		began := time.Now()
		reason := m.runRegistration(reg)
		if m.ctx.Err() != nil {
			return
		}
		m.log.Warn("the broker's registration has ended, so it registers again", "reason", reason)
		// Each registration costs an election, so back off when they keep ending quickly.
		if time.Since(began) > m.sessionTimeout {
			backoff.Reset()
		} else if !backoff.Wait(m.ctx, nil) {
			return
		}
	}
}

// runRegistration runs the goroutines of one registration until it ends, and returns why it ended.
func (m *member) runRegistration(reg *registration) error {
	ctx, end := context.WithCancelCause(m.ctx)
	defer end(nil)
	var running sync.WaitGroup
	running.Go(func() { end(m.watchKeys(ctx, reg)) })
	running.Go(func() { m.campaign(ctx, reg) })
	logsDue := make(chan struct{}, 1)
	running.Go(func() { m.followMetadata(ctx, reg, logsDue) })
	running.Go(func() { m.reportUnassigned(ctx, logsDue) })
	running.Go(func() { m.reportDisk(ctx, reg) })
	select {
	case <-reg.session.Done():
		end(ErrSessionLost)
	case <-ctx.Done():
	}
	logPanic(m.log, reg.session.Close()) // if closing fails, the session expires
	running.Wait()
	return context.Cause(ctx)
}

// watchKeys keeps the route to the controller current, until the registration is lost.
func (m *member) watchKeys(ctx context.Context, reg *registration) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	own := controllercore.BrokerKey(m.cfg.ID)
	changed := make(chan struct{}, 1)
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
			if entries[0].Session != reg.session.ID() || entries[0].Version != reg.version {
				return fmt.Errorf("%s was deleted or overwritten", own)
			}
			err = m.routeToController(ctx, entries[1])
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

// routeToController routes calls to the broker that holds /controller. While nobody holds it, calls
// keep going to the last holder, which may still answer.
func (m *member) routeToController(ctx context.Context, holder Entry) error {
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

// get reads from the store, within storeTimeout.
func (n *Node) get(ctx context.Context, keys ...string) ([]Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return n.cfg.Store.Get(ctx, keys...)
}

// commit writes to the store, within storeTimeout.
func (n *Node) commit(ctx context.Context, txn Txn) ([]Version, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return n.cfg.Store.Commit(ctx, txn)
}

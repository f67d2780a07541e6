package controller

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// The controller's term, and fencing.
//
// A term is one broker's time as controller, under one controller epoch. The goal is that only the
// latest term can change the cluster or answer a request. The elector cannot ensure that: a
// controller may pause, be replaced, and resume while it still believes that it leads. So the
// elector only chooses who tries, and the store enforces the rule.
//
// A term starts in four steps:
//
//  1. It starts watching the keys that brokers and operators write.
//  2. It raises the controller epoch in a conditional transaction. From then on the writes of every
//     earlier term fail, and reads show all that those terms wrote.
//  3. It waits until its watches are in place, so that it misses no later change.
//  4. It reads the cluster's state into a [controllercore.Core].
//
// The fence is the versions that these keys then have: the controller epoch and its copy, the
// format, and the store version. Every write of the term is conditional on them. So the term can
// write nothing once another term has begun, the format has been raised, or the store has gone back
// to an older state.
//
// The term then loops. It takes the requests and watch events that have queued up, lets the core
// decide them, and stores the core's writes. Only after that does it publish the delta and reply.
//
// The invariants:
//
//   - Nobody learns of a decision before it is in the store.
//   - Even a request that writes nothing is answered only after the fence has been checked. The
//     exception is a poll, which returns only what is already stored.
//   - Only the loop uses the core, and makes the term's reads and writes. So nothing that it
//     reads is older than what it has written.
//   - Any failure ends the term, since a failed write may or may not have been applied. Nothing is
//     undone or retried: the next term loads whatever was stored.

// maxBatch bounds how many calls are decided and stored together.
const maxBatch = 256

var (
	errFenced   = errors.New("controller: the controller epoch, the format, the store's version or /controller has been changed by another")
	errRestored = errors.New("controller: the store is older than it was, so the next term elects every leader from the logs")
)

// A term is one broker's time as controller, under one controller epoch.
type term struct {
	node         *Node
	registration *registration
	// ctx ends with the term.
	ctx       context.Context
	calls     chan *call
	watches   watchQueue
	publisher publisher
	// jobs runs the balancer's one job, whose outcome waits in jobOutcomes.
	jobs        sync.WaitGroup
	jobOutcomes chan func(now time.Time)

	// changeLog logs elections and changes of ISR, and summarises a burst of them.
	changeLog *burst.Logger

	core *controllercore.Core
	// fence holds the conditions of every write. They fail once another term begins, the format is
	// raised or the store goes back.
	fence  []Condition
	format int
	// elrSince is as in [controllercore.Config].
	elrSince int32
}

// A call is a request on its way through the loop.
type call struct {
	ctx   context.Context
	req   request
	reply reply
	done  chan struct{} // closed once reply may be sent
}

// runTerm makes this node the controller until ctx ends or something fails, and returns why the
// term ended.
func (n *Node) runTerm(ctx context.Context, reg *registration) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	t := &term{node: n, registration: reg, ctx: ctx, calls: make(chan *call), watches: watchQueue{wake: make(chan struct{}, 1)}}
	t.jobOutcomes = make(chan func(time.Time), 1)
	t.changeLog = burst.New(n.log)
	defer t.changeLog.Close()
	n.routes.setLocal(t) // calls wait for the loop
	defer n.routes.setLocal(nil)

	keys := append(controllercore.WatchedDirs(), electionKeys()...)
	placed := make(chan struct{}, len(keys))
	for _, key := range keys {
		watching.Go(func() {
			inPlace := sync.OnceFunc(func() { placed <- struct{}{} })
			end(n.cfg.Store.Watch(ctx, key, func(event WatchEvent) {
				t.watches.add(key, event)
				inPlace()
			}))
		})
	}
	epoch, err := t.raiseEpoch(ctx)
	for i := 0; i < len(keys) && err == nil; i++ {
		select {
		case <-placed:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err == nil {
		err = t.load(ctx, epoch)
	}
	if err == nil {
		n.log.Info("became the controller", "controller_epoch", epoch, "format", t.format)
		err = t.run(ctx)
	}
	end(err)
	t.jobs.Wait()
	return context.Cause(ctx)
}

// electionKeys returns the keys whose change may end a term.
func electionKeys() []string {
	return []string{controllercore.ControllerKey, controllercore.ControllerEpochKey, controllercore.FormatKey}
}

// raiseEpoch increments the controller epoch, which fences every earlier controller, and sets this
// term's fence. It is also a barrier: afterwards the store shows all that they wrote.
func (t *term) raiseEpoch(ctx context.Context) (int32, error) {
	entries, err := t.node.get(ctx, controllercore.ControllerEpochKey, controllercore.TermKey, controllercore.FormatKey, controllercore.ELRTermsKey,
		controllercore.TopicsDir, controllercore.TopicConfigDir, controllercore.BrokerConfigDir, controllercore.DeleteDir,
		controllercore.GroupConfigDir, controllercore.UserConfigDir, controllercore.ClientConfigDir, controllercore.IPConfigDir)
	if err != nil {
		return 0, err
	}
	var (
		epochEntry    = entries[0]
		termEntry     = entries[1]
		formatEntry   = entries[2]
		elrTermsEntry = entries[3]
		dirs          = entries[4:]
	)
	if t.format, err = controllercore.DecodeFormat(formatEntry.Value, t.node.cfg.formats); err != nil {
		return 0, fmt.Errorf("controller: %w", err)
	}
	epoch := controllercore.NextControllerEpoch(epochEntry.Value, termEntry.Value)
	value := controllercore.EncodeEpoch(int64(epoch))
	txn := Txn{
		If: []Condition{unchanged(epochEntry), unchanged(termEntry), unchanged(formatEntry)},
		Then: []Write{
			{Key: epochEntry.Key, Value: value},
			{Key: termEntry.Key, Value: value},
			{Key: controllercore.ControllerKey, Value: controllercore.EncodeController(t.node.cfg.ID, time.Now()), Ephemeral: true},
		},
		Session: t.registration.session.ID(),
	}
	if t.format < controllercore.ELRFormat {
		var terms []byte
		t.elrSince, terms = controllercore.ExtendELRTerms(elrTermsEntry.Value, epoch)
		txn.Then = append(txn.Then, Write{Key: elrTermsEntry.Key, Value: terms})
	}
	for _, dir := range dirs { // for operators: zkCli.sh cannot create a key whose parent is missing
		if !dir.Exists() && t.format >= controllercore.FirstFormatOf(dir.Key) {
			txn.Then = append(txn.Then, Write{Key: dir.Key})
		}
	}
	versions, err := t.node.commit(ctx, txn)
	if err != nil {
		return 0, fmt.Errorf("controller: raise the controller epoch: %w", err)
	}
	t.fence = []Condition{{epochEntry.Key, versions[0]}, {termEntry.Key, versions[1]}, unchanged(formatEntry)}
	return epoch, nil
}

// load builds the core from the store, and adds the store version to the fence.
func (t *term) load(ctx context.Context, epoch int32) error {
	n := t.node
	t.watches.take() // discard the events so far: everything is about to be read
	keys, err := t.read(ctx, controllercore.LoadedDirs(), nil)
	if err != nil {
		return err
	}
	entries, err := n.get(ctx, controllercore.LoadedKeys(keys)...)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.Exists() {
			keys[e.Key] = t.coreValue(e)
		}
		if e.Key == controllercore.StoreVersionKey {
			t.fence = append(t.fence, unchanged(e))
		}
	}
	t.core, err = controllercore.Load(controllercore.Config{
		ID: n.cfg.ID, Epoch: epoch, TermID: rand.Int64(), ClusterID: t.registration.clusterID, Format: t.format, Settings: n.cfg.Settings,
		Place: n.cfg.Placement.bind(ctx, n.log), Logger: n.log, ELRSince: t.elrSince,
	}, time.Now(), keys)
	if err != nil {
		err = fmt.Errorf("controller: load the cluster's state: %w", err)
		// A node that is already serving keeps running, and can lead once the key is repaired.
		if !n.ready() {
			n.stop(err)
		}
	}
	return err
}

// run is the term's loop. Each pass handles whatever queued up during the last, until one fails.
func (t *term) run(ctx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var batch []*call
	// The first pass checks the fence, since load has discarded the watch events.
	for checkFence := true; ; checkFence = false {
		if err := t.processBatch(ctx, batch, checkFence); err != nil {
			return err
		}
		t.startBalanceJob(ctx)
		batch = nil
		timer.Stop()
		if deadline, ok := t.core.Deadline(); ok {
			timer.Reset(time.Until(deadline))
		}
		select {
		case c := <-t.calls:
			batch = t.collectBatch(c)
		case finish := <-t.jobOutcomes:
			finish(time.Now())
		case <-t.watches.wake:
		case <-timer.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// collectBatch returns first and the calls that are already waiting behind it.
func (t *term) collectBatch(first *call) []*call {
	batch := []*call{first}
	for len(batch) < maxBatch {
		select {
		case c := <-t.calls:
			batch = append(batch, c)
		default:
			return batch
		}
	}
	return batch
}

// processBatch decides a batch of calls, stores the result, and only then publishes it and replies.
func (t *term) processBatch(ctx context.Context, batch []*call, checkFence bool) error {
	changed := t.watches.take()
	if checkFence || changed.election {
		if err := t.checkStillController(ctx); err != nil {
			return err
		}
	}
	if err := t.observe(ctx, changed); err != nil {
		return err
	}
	now := time.Now()
	decided := false
	t.core.Tick(now)
	for _, c := range batch {
		if c.ctx.Err() == nil {
			c.reply = t.dispatch(now, c.req)
			decided = decided || c.req.Op != opPoll
		}
	}

	step := t.core.Flush()
	err := t.write(ctx, step.Writes)
	if len(step.Writes) == 0 && decided {
		// No write has tested the fence, so check that we are still the controller before
		// replying: even an error could rest on stale state.
		err = t.checkStillController(ctx)
	}
	if err != nil {
		return err
	}
	if step.EndsTerm {
		return errRestored
	}
	streamEnd := t.publisher.publish(step.Delta)
	for _, change := range step.Changes {
		t.logChange(change)
	}
	err = t.writeBack(ctx, step.WriteBacks)
	for _, c := range batch {
		if c.ctx.Err() == nil {
			c.reply.Offset = streamEnd
			close(c.done)
		}
	}
	return err
}

// checkStillController returns errFenced unless the fence holds and this session still owns
// /controller.
func (t *term) checkStillController(ctx context.Context) error {
	keys := slicex.Map(t.fence, func(c Condition) string { return c.Key })
	entries, err := t.node.get(ctx, append(keys, controllercore.ControllerKey)...)
	if err != nil {
		return err
	}
	holder := entries[len(t.fence)]
	id, _ := controllercore.DecodeController(holder.Value)
	if !slices.Equal(slicex.Map(entries[:len(t.fence)], unchanged), t.fence) || holder.Session != t.registration.session.ID() || id != t.node.cfg.ID {
		return errFenced
	}
	return nil
}

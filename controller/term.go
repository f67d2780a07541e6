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

// maxBatch bounds how many calls share one round of writes.
const maxBatch = 256

var (
	errDeposed  = errors.New("controller: the controller epoch, the format, the store's version or /controller has been changed by another")
	errRestored = errors.New("controller: the store is older than it was, so the next term elects every leader from the logs")
)

// A term is one reign of one controller. Its loop owns the core, and alone reads
// and writes the store, so that nothing it reads is older than what it has written.
// Any failure ends the term: the next one loads whatever was stored.
type term struct {
	node *Node
	life *life
	// alive ends with the term.
	alive context.Context
	calls chan *call
	news  news
	feed  feed

	changes *burst.Logger

	core *controllercore.Core
	// fence holds only until another term begins, the format rises or the store goes back. Every
	// write is conditional on it.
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

// lead is the controller until ctx ends or something fails.
func (n *Node) lead(ctx context.Context, l *life) error {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	t := &term{node: n, life: l, alive: ctx, calls: make(chan *call), news: news{wake: make(chan struct{}, 1)}}
	t.changes = burst.New(n.log)
	defer t.changes.Close()
	n.routes.setLocal(t) // calls wait for the loop
	defer n.routes.setLocal(nil)

	keys := append(controllercore.WatchedDirs(), electionKeys()...)
	placed := make(chan struct{}, len(keys))
	for _, key := range keys {
		watching.Go(func() {
			inPlace := sync.OnceFunc(func() { placed <- struct{}{} })
			end(n.cfg.Store.Watch(ctx, key, func(event WatchEvent) { t.news.add(key, event); inPlace() }))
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
	return context.Cause(ctx)
}

// electionKeys returns the keys whose change may end a term.
func electionKeys() []string {
	return []string{controllercore.ControllerKey, controllercore.ControllerEpochKey, controllercore.FormatKey}
}

// raiseEpoch fences every earlier controller. It is also the barrier after which
// the store shows all that they wrote.
func (t *term) raiseEpoch(ctx context.Context) (int32, error) {
	entries, err := t.node.get(ctx, controllercore.ControllerEpochKey, controllercore.TermKey, controllercore.FormatKey, controllercore.ELRTermsKey,
		controllercore.TopicsDir, controllercore.TopicConfigDir, controllercore.BrokerConfigDir, controllercore.DeleteDir)
	if err != nil {
		return 0, err
	}
	if t.format, err = controllercore.DecodeFormat(entries[2].Value, t.node.cfg.formats); err != nil {
		return 0, fmt.Errorf("controller: %w", err)
	}
	epoch := controllercore.NextControllerEpoch(entries[0].Value, entries[1].Value)
	value := controllercore.EncodeEpoch(int64(epoch))
	txn := Txn{
		If: slicex.Map(entries[:3], unchanged),
		Then: []Write{
			{Key: entries[0].Key, Value: value},
			{Key: entries[1].Key, Value: value},
			{Key: controllercore.ControllerKey, Value: controllercore.EncodeController(t.node.cfg.ID, time.Now()), Ephemeral: true},
		},
		Session: t.life.session.ID(),
	}
	if t.format < controllercore.ELRFormat {
		var terms []byte
		t.elrSince, terms = controllercore.ExtendELRTerms(entries[3].Value, epoch)
		txn.Then = append(txn.Then, Write{Key: entries[3].Key, Value: terms})
	}
	for _, dir := range entries[4:] { // zkCli.sh creates no key without its parent
		if !dir.Exists() {
			txn.Then = append(txn.Then, Write{Key: dir.Key})
		}
	}
	versions, err := t.node.commit(ctx, txn)
	if err != nil {
		return 0, fmt.Errorf("controller: raise the controller epoch: %w", err)
	}
	t.fence = []Condition{{entries[0].Key, versions[0]}, {entries[1].Key, versions[1]}, unchanged(entries[2])}
	return epoch, nil
}

func (t *term) load(ctx context.Context, epoch int32) error {
	n := t.node
	t.news.take() // all of it is about to be read
	keys, err := t.read(ctx, controllercore.LoadedDirs(), nil)
	if err != nil {
		return err
	}
	entries, err := n.get(ctx, controllercore.FurtherKeys(keys)...)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.Exists() {
			keys[e.Key] = t.valueOf(e)
		}
		if e.Key == controllercore.StoreVersionKey {
			t.fence = append(t.fence, unchanged(e))
		}
	}
	t.core, err = controllercore.Load(controllercore.Config{
		ID: n.cfg.ID, Epoch: epoch, TermID: rand.Int64(), ClusterID: t.life.clusterID, Format: t.format, Settings: n.cfg.Settings,
		Place: n.cfg.Placement.bind(ctx, n.log), Logger: n.log, ELRSince: t.elrSince,
	}, time.Now(), keys)
	if err != nil {
		err = fmt.Errorf("controller: load the cluster's state: %w", err)
		if !n.ready() { // one that is serving goes on, and leads once the key is repaired
			n.stop(err)
		}
	}
	return err
}

// run does a round for whatever has gathered during the last, until one fails.
func (t *term) run(ctx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var batch []*call
	for doubt := true; ; doubt = false {
		if err := t.round(ctx, batch, doubt); err != nil {
			return err
		}
		batch = nil
		timer.Stop()
		if deadline, ok := t.core.Deadline(); ok {
			timer.Reset(time.Until(deadline))
		}
		select {
		case c := <-t.calls:
			batch = t.gather(c)
		case <-t.news.wake:
		case <-timer.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (t *term) gather(first *call) []*call {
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

// round decides, stores, and only then tells.
func (t *term) round(ctx context.Context, batch []*call, doubt bool) error {
	changed := t.news.take()
	if doubt || changed.election {
		if err := t.confirm(ctx); err != nil {
			return err
		}
	}
	if err := t.observe(ctx, changed); err != nil {
		return err
	}
	now, decided := time.Now(), false
	t.core.Tick(now)
	for _, c := range batch {
		if c.ctx.Err() == nil {
			c.reply, decided = t.decide(now, c.req), decided || c.req.Op != opPoll
		}
	}

	step := t.core.Flush()
	err := t.write(ctx, step.Writes)
	if len(step.Writes) == 0 && decided { // a deposed controller must not even refuse
		err = t.confirm(ctx)
	}
	if err != nil {
		return err
	}
	if step.Last {
		return errRestored
	}
	position := t.feed.publish(step.Delta)
	for _, change := range step.Changes {
		t.logChange(change)
	}
	err = t.answer(ctx, step.Answers)
	for _, c := range batch {
		if c.ctx.Err() == nil {
			c.reply.Position = position
			close(c.done)
		}
	}
	return err
}

// confirm returns an error unless this is still the latest term.
func (t *term) confirm(ctx context.Context) error {
	keys := slicex.Map(t.fence, func(c Condition) string { return c.Key })
	entries, err := t.node.get(ctx, append(keys, controllercore.ControllerKey)...)
	if err != nil {
		return err
	}
	holder := entries[len(t.fence)]
	id, _ := controllercore.DecodeController(holder.Value)
	if !slices.Equal(slicex.Map(entries[:len(t.fence)], unchanged), t.fence) || holder.Session != t.life.session.ID() || id != t.node.cfg.ID {
		return errDeposed
	}
	return nil
}

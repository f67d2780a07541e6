package coordinator

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"time"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/log/record"
)

const (
	// loadPatience is how long a request waits for a replay before it is told to
	// retry. Most replays are over far sooner than a client's backoff would be.
	loadPatience = time.Second
	// A replay that fails is tried again after a pause that doubles between these.
	minReloadPause, maxReloadPause = 100 * time.Millisecond, 10 * time.Second
	// maxDeletedTopics bounds those that wait for a replay. Retention takes the rest.
	maxDeletedTopics = 1 << 16
)

// A partition drives a shard for one epoch: it owns the lock, the clock and the journal.
//
// Requests run on their callers' goroutines. The partition's own goroutine
// replays the journal, and then tells the shard of commits, in order.
type partition struct {
	opts    core.Options
	total   *tally
	log     *slog.Logger
	journal Journal
	// confirmer is nil unless the journal is a [ConfirmingJournal].
	confirmer *confirmer
	cancel    context.CancelFunc
	// wake tells the goroutine that waits is no longer empty.
	wake chan struct{}

	mu    sync.Mutex
	shard *core.Shard // nil unless serving
	// counted is the shard's part of total.
	counted core.Usage
	// down is why shard is nil.
	down error
	// loaded is closed when the replay in progress ends.
	loaded  chan struct{}
	stopped bool
	// deleted holds the topics that were deleted while shard was nil.
	deleted []core.DeletedTopic
	// waits has one function for each append that the shard has not seen commit.
	waits   []func(context.Context) error
	alarm   *time.Timer
	alarmAt time.Time // zero unless the alarm is set
}

// run serves the journal's groups until ctx ends.
func (p *partition) run(ctx context.Context) {
	pause := minReloadPause
	for {
		err := p.load(ctx)
		if err == nil {
			pause = minReloadPause
			err = p.followCommits(ctx)
		}
		p.mu.Lock()
		p.dropShardLocked(fmt.Errorf("%w: its journal failed: %w", ErrNotCoordinator, err))
		p.mu.Unlock()

		// A journal fails when its epoch ends, and Unload then follows at once.
		// Only a failure that outlasts the pause is worth a warning.
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		p.log.Warn("loading groups again after the journal failed", "error", err)
		pause = min(2*pause, maxReloadPause)
	}
}

func (p *partition) load(ctx context.Context) error {
	p.mu.Lock()
	if p.loaded == nil && !p.stopped {
		p.down, p.loaded = ErrLoading, make(chan struct{})
	}
	p.mu.Unlock()

	s := core.New(p.opts, newUUID)
	if err := p.replay(ctx, s); err != nil {
		return err
	}
	p.log.Debug("loaded groups", "groups", s.Held().Groups)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return context.Canceled
	}
	p.shard = s
	p.stepLocked((*core.Shard).Start)
	for _, topic := range p.deleted {
		p.stepLocked(func(s *core.Shard) { s.Forget(topic) })
	}
	p.deleted = nil
	p.endLoadLocked()
	return nil
}

func (p *partition) replay(ctx context.Context, s *core.Shard) (err error) {
	defer guard.Recover(&err, "Journal.Replay")
	for rec, err := range p.journal.Replay(ctx) {
		if err == nil {
			err = s.Replay(rec)
		}
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// append turns a panic into a wait that fails, since the records may have been added.
func (p *partition) append(recs []record.Record) (wait func(context.Context) error, err error) {
	panicked := guard.Call("Journal.Append", func() error {
		wait, err = p.journal.Append(recs...)
		return nil
	})
	if panicked != nil {
		return func(context.Context) error { return panicked }, nil
	}
	return wait, err
}

// followCommits returns when an append's fate is unknown or ctx ends.
func (p *partition) followCommits(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.wake:
		}
		p.mu.Lock()
		waits := p.waits
		p.waits = nil
		p.mu.Unlock()
		for _, wait := range waits {
			if err := guard.Call("a wait of Journal.Append", func() error { return wait(ctx) }); err != nil {
				return err
			}
			if err := p.step((*core.Shard).Committed); err != nil {
				return err
			}
		}
	}
}

// stop fails the requests that wait and tells the goroutine to end.
func (p *partition) stop() {
	p.cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropShardLocked(ErrNotCoordinator)
	p.stopped = true
}

func (p *partition) dropShardLocked(why error) {
	if p.stopped {
		return
	}
	if p.shard != nil {
		p.shard.Abandon(why)
	}
	if p.alarm != nil {
		p.alarm.Stop()
	}
	p.countLocked(core.Usage{})
	p.shard, p.down, p.waits, p.alarmAt = nil, why, nil, time.Time{}
	p.endLoadLocked()
}

func (p *partition) endLoadLocked() {
	if p.loaded != nil {
		close(p.loaded)
		p.loaded = nil
	}
}

// do is step for a request, which waits a little for a replay to end.
func (p *partition) do(ctx context.Context, event func(*core.Shard)) error {
	p.mu.Lock()
	loaded := p.loaded
	p.mu.Unlock()
	if loaded != nil {
		select {
		case <-loaded:
		case <-time.After(loadPatience):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return p.step(event)
}

// step gives the shard one event, or says why there is no shard.
func (p *partition) step(event func(*core.Shard)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shard == nil {
		return p.down
	}
	p.stepLocked(event)
	return nil
}

func (p *partition) stepLocked(event func(*core.Shard)) {
	s := p.shard
	s.Begin(time.Now(), p.total.load().Minus(p.counted))
	event(s)
	for recs := s.NextWrite(); recs != nil; recs = s.NextWrite() {
		wait, err := p.append(recs)
		if err == nil {
			p.waits = append(p.waits, wait)
			select {
			case p.wake <- struct{}{}:
			default:
			}
		}
		s.Appended(err)
	}
	for _, n := range s.Notes() {
		p.log.Info("group changed state", "group", n.Group, "state", n.State.String(),
			"generation", n.Generation, "members", n.Members, "reason", n.Reason)
	}
	p.countLocked(s.Held())
	p.setAlarmLocked()
}

func (p *partition) countLocked(held core.Usage) {
	if held != p.counted {
		p.total.add(held.Minus(p.counted))
		p.counted = held
	}
}

// setAlarmLocked only ever brings the alarm forward. Most events put a deadline
// off, and waking for nothing now and then is cheaper than following each.
func (p *partition) setAlarmLocked() {
	at, ok := p.shard.Deadline()
	if !ok || !p.alarmAt.IsZero() && !at.Before(p.alarmAt) {
		return
	}
	p.alarmAt = at
	if p.alarm == nil {
		p.alarm = time.AfterFunc(time.Until(at), p.ring)
	} else {
		p.alarm.Reset(time.Until(at))
	}
}

func (p *partition) ring() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for fired := p.shard != nil; fired; {
		p.stepLocked(func(s *core.Shard) {
			if fired = s.Tick(); !fired {
				p.alarmAt = time.Time{}
			}
		})
	}
}

func (p *partition) forget(topic core.DeletedTopic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.shard != nil:
		p.stepLocked(func(s *core.Shard) { s.Forget(topic) })
	case len(p.deleted) < maxDeletedTopics:
		p.deleted = append(p.deleted, topic)
	}
}

// newUUID returns a random UUID, with which Kafka ends a member id.
func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

package host

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	// maxReplayWait is how long a request waits for a replay before it is told to
	// retry. Most replays end far sooner than a client's backoff would.
	maxReplayWait = time.Second
	// After a failure, the journal is replayed again after a pause that doubles between these.
	minReloadBackoff, maxReloadBackoff = 100 * time.Millisecond, 10 * time.Second
	// maxDeferredEvents bounds the broadcast events that wait for a replay. Later ones are dropped.
	maxDeferredEvents = 1 << 16
)

// A partition drives the machines of one journal for one epoch: a new one after each failure.
type partition[M Machine] struct {
	cfg     *Config[M]
	log     *slog.Logger
	epoch   int32
	journal Journal
	// confirmer is nil unless the journal is a [ConfirmingJournal].
	confirmer *confirmer
	cancel    context.CancelFunc
	// appended tells the partition's goroutine that commitWaits is no longer empty.
	appended chan struct{}

	mu sync.Mutex
	// notServing is why there is no machine. It is nil exactly when there is one.
	notServing error
	machine    M
	// replayDone is closed when the replay in progress ends. It is nil if there is none.
	replayDone chan struct{}
	stopped    bool
	// deferred holds the events that were broadcast while there was no machine.
	deferred []func(M)
	// commitWaits has a function for each append that the goroutine has yet to take up, oldest first.
	commitWaits []func(context.Context) error
	timer       *time.Timer
	timerAt     time.Time // zero unless timer is set
}

// run loads and serves the journal, again after each failure, until ctx ends.
func (p *partition[M]) run(ctx context.Context) {
	backoff := syncx.Backoff{Min: minReloadBackoff, Max: maxReloadBackoff}
	for {
		err := p.load(ctx)
		if err == nil {
			backoff.Reset()
			err = p.followCommits(ctx)
		}
		p.mu.Lock()
		p.abandonLocked(fmt.Errorf("%w: its journal failed: %w", p.cfg.ErrNotCoordinator, err))
		p.mu.Unlock()

		// A journal fails when its epoch ends, and Unload then follows at once.
		// Only a failure that outlasts the backoff is worth a warning.
		if !backoff.Wait(ctx, nil) {
			return
		}
		p.log.Warn("loading "+p.cfg.Entities+" again after the journal failed", "error", err)
	}
}

// load replays the journal into a new machine, without the mutex, and starts serving from it.
func (p *partition[M]) load(ctx context.Context) error {
	p.mu.Lock()
	if p.replayDone == nil && !p.stopped {
		p.notServing = p.cfg.ErrLoading
		p.replayDone = make(chan struct{})
	}
	p.mu.Unlock()

	m := p.cfg.NewMachine(p.log, p.epoch)
	if err := replay(ctx, p.journal, m); err != nil {
		return err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return context.Canceled
	}
	p.machine = m
	p.notServing = nil
	p.runEventLocked(func(m M) { m.Start() })
	for _, event := range p.deferred {
		p.runEventLocked(event)
	}
	p.deferred = nil
	p.endReplayLocked()
	return nil
}

func (p *partition[M]) endReplayLocked() {
	if p.replayDone != nil {
		close(p.replayDone)
		p.replayDone = nil
	}
}

// followCommits tells the machine of each commit, in order. It returns when an append's outcome
// is unknown or ctx ends.
func (p *partition[M]) followCommits(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.appended:
		}
		p.mu.Lock()
		waits := p.commitWaits
		p.commitWaits = nil
		p.mu.Unlock()
		for _, wait := range waits {
			if err := guard.Call("a wait of Journal.Append", func() error { return wait(ctx) }); err != nil {
				return err
			}
			if err := p.runEvent(func(m M) { m.Committed() }); err != nil {
				return err
			}
		}
	}
}

// stop fails the requests that wait, and tells the goroutines to end.
func (p *partition[M]) stop() {
	p.cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.abandonLocked(p.cfg.ErrNotCoordinator)
	p.stopped = true
}

// abandonLocked discards the machine, if there is one. Waiting and later requests fail with why.
func (p *partition[M]) abandonLocked(why error) {
	if p.stopped {
		return
	}
	if p.notServing == nil {
		p.machine.Abandon(why)
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	var none M
	p.machine = none
	p.notServing = why
	p.commitWaits = nil
	p.timerAt = time.Time{}
	p.endReplayLocked()
}

// runRequest is runEvent after a short wait for any replay to end.
func (p *partition[M]) runRequest(ctx context.Context, event func(M)) error {
	p.mu.Lock()
	replayDone := p.replayDone
	p.mu.Unlock()
	if replayDone != nil {
		select {
		case <-replayDone:
		case <-time.After(maxReplayWait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return p.runEvent(event)
}

// runEvent gives the machine one event, or says why there is no machine.
func (p *partition[M]) runEvent(event func(M)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.notServing != nil {
		return p.notServing
	}
	p.runEventLocked(event)
	return nil
}

// runOrDefer gives the machine one event, or keeps the event for the next machine.
func (p *partition[M]) runOrDefer(event func(M)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.notServing == nil:
		p.runEventLocked(event)
	case len(p.deferred) < maxDeferredEvents:
		p.deferred = append(p.deferred, event)
	}
}

// runEventLocked runs an event and appends its writes. There must be a machine.
func (p *partition[M]) runEventLocked(event func(M)) {
	m := p.machine
	m.Begin(time.Now())
	event(m)
	for b := m.NextWrite(); b != nil; b = m.NextWrite() {
		wait, err := appendBatch(p.journal, b)
		if err == nil {
			p.commitWaits = append(p.commitWaits, wait)
			syncx.Signal(p.appended)
		}
		m.Appended(err)
	}
	m.End()
	p.setTimerLocked()
}

// setTimerLocked only ever moves the timer earlier. Most events postpone a deadline, and
// waking for nothing now and then is cheaper than resetting the timer for each.
func (p *partition[M]) setTimerLocked() {
	at, ok := p.machine.Deadline()
	if !ok || !p.timerAt.IsZero() && !at.Before(p.timerAt) {
		return
	}
	p.timerAt = at
	if p.timer == nil {
		p.timer = time.AfterFunc(time.Until(at), p.fireTimers)
	} else {
		p.timer.Reset(time.Until(at))
	}
}

// fireTimers runs an event for each timer of the machine that is due. The last event finds
// none, and sets the partition's timer for the next deadline.
func (p *partition[M]) fireTimers() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.notServing != nil {
		return
	}
	for fired := true; fired; {
		p.runEventLocked(func(m M) {
			fired = m.Tick()
			if !fired {
				p.timerAt = time.Time{}
			}
		})
	}
}

package wiring

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/internal/sharestatecore"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/replica"
)

// The driver of share partitions
//
// Package sharepartitioncore has the rules, and says why they keep their promises. A share partition
// has no goroutine of its own. Requests, its timer and the outcomes of its writes each give the core
// an event under the partition's lock, and then call advanceLocked, which starts what the core wants
// done. Writes and dead letters run in the background, so they go on if a request gives up.
//
// A share partition lives for one leader epoch and one state epoch. When either ends it is dropped,
// with its locks, and the next fetch loads a new one.

const (
	// shareIdleTime is how long a share partition is kept after its last use.
	shareIdleTime = time.Minute
	// shareProbeInterval bounds how long fetches find nothing because they missed a reset of offsets.
	shareProbeInterval = 10 * time.Second
	// shareRetryPause follows a write that the coordinator refused, or dead letters that failed.
	shareRetryPause = 250 * time.Millisecond
	// shareFullReportInterval is how often it is logged that a partition is full.
	shareFullReportInterval = time.Minute
)

// errShareReload is why a share partition is dropped if another can take its place at once.
var errShareReload = errors.New("its state must be read again")

type sharePartition struct {
	all         *sharePartitions
	key         share.Key
	name        brokerkit.TopicPartition
	replica     *replica.Partition
	leaderEpoch int32
	// ctx ends, with the reason, when the partition is dropped.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// reading is full while a fetch reads the log, so that others do not read the same batches.
	reading chan struct{}

	// mu comes before sharePartitions.mu, and is never held across I/O.
	mu sync.Mutex
	// core is nil until the state is loaded, and stateEpoch does not change after that.
	core       *sharepartitioncore.Partition
	stateEpoch int32
	// watchers are the fetches that wait for records. They are woken when nextAvailable falls.
	watchers      []chan<- struct{}
	nextAvailable int64
	writeWaiters  []writeWaiter
	timer         *time.Timer
	timerAt       time.Time
	used, probed  time.Time
	reportedFull  time.Time
	// probedSession is the number of the last session to be opened before the last probe, and
	// newestSession the highest of those that have found nothing here.
	probedSession, newestSession uint64
	probing                      bool
}

type writeWaiter struct {
	write  sharepartitioncore.WriteID
	stored chan struct{}
}

func shareOptions(g settings.Group) sharepartitioncore.Options {
	opts := sharepartitioncore.Options{
		LockDuration: g.LockDuration, DeliveryLimit: g.DeliveryLimit, MaxInFlight: int64(g.MaxRecordLocks),
		Renew: g.Renew, DeadLetters: g.DeadLetterTopic != "",
	}
	if g.Queue {
		opts.Backoff = g.Backoff
		opts.MaxBackoff = g.MaxBackoff
		opts.LateAcks = opts.DeadLetters
	}
	if g.Queue && !opts.DeadLetters {
		opts.DeliveryLimit = sharepartitioncore.NoDeliveryLimit
	}
	return opts
}

// update gives the core an event, unless it is not loaded or has been dropped.
func (p *sharePartition) update(event func(*sharepartitioncore.Partition)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.activeLocked() {
		event(p.core)
		p.advanceLocked()
	}
}

// prepare is update for a request that has more to change before it calls flush, so that one write has it all.
func (p *sharePartition) prepare(event func(*sharepartitioncore.Partition)) (active bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.activeLocked() {
		return false
	}
	event(p.core)
	p.wakeWatchersLocked()
	return true
}

func (p *sharePartition) flush() { p.update(func(*sharepartitioncore.Partition) {}) }

func (p *sharePartition) activeLocked() bool { return p.core != nil && p.ctx.Err() == nil }

// advanceLocked starts what the core wants done, and wakes those who waited for what it has done.
func (p *sharePartition) advanceLocked() {
	if write, due := p.core.TakeWrite(); due {
		p.all.start(func() { p.write(write) })
	}
	if letters := p.core.TakeDeadLetters(); letters != nil {
		p.all.start(func() { p.sendDeadLetters(letters) })
	}
	if deadline, ok := p.core.NextDeadline(); ok && deadline.Before(p.timerAt) {
		p.setTimerLocked(deadline)
	}
	p.writeWaiters = slices.DeleteFunc(p.writeWaiters, func(w writeWaiter) bool {
		stored := p.core.IsStored(w.write)
		if stored {
			close(w.stored)
		}
		return stored
	})
	p.wakeWatchersLocked()
	p.reportFullLocked()
	p.all.counters.add(p.core.TakeCounts())
}

func (p *sharePartition) reportFullLocked() {
	if !p.core.Full() || time.Since(p.reportedFull) < shareFullReportInterval {
		return
	}
	p.reportedFull = time.Now()
	unfinished, from := p.core.InFlight(), p.core.StartOffset()
	p.all.start(func() {
		p.log(slog.LevelWarn, "new jobs wait, since too many of a partition's have failed and are still to be retried",
			"unfinished", unfinished, "limit_runs", sharepartitioncore.MaxRuns, "from", from)
	})
}

func (p *sharePartition) wakeWatchersLocked() {
	next, ok := p.core.NextAvailable()
	if !ok {
		next = math.MaxInt64
	}
	if next < p.nextAvailable {
		for _, ch := range p.watchers {
			syncx.Signal(ch)
		}
	}
	p.nextAvailable = next
}

// watch signals ch whenever there may be more to acquire, and when the partition is dropped.
func (p *sharePartition) watch(ch chan<- struct{}) (stop func()) {
	stopLog := p.replica.Notify(ch)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers = append(p.watchers, ch)
	return func() {
		stopLog()
		p.mu.Lock()
		defer p.mu.Unlock()
		i := slices.Index(p.watchers, ch)
		p.watchers = slices.Delete(p.watchers, i, i+1)
	}
}

func (p *sharePartition) write(w sharepartitioncore.Write) {
	ranges := slicex.Map(w.Ranges, func(r sharestatecore.Range) share.Range {
		return share.Range{First: r.First, Last: r.Last, State: share.RecordState(r.State), Deliveries: r.Deliveries, Refunds: r.Refunds, RetryAtMs: r.RetryAtMs}
	})
	_, err := writeCall.route(p.ctx, p.all.shares, share.WriteRequest{
		Key: p.key, StateEpoch: p.stateEpoch, LeaderEpoch: p.leaderEpoch, StartOffset: w.StartOffset, Ranges: ranges, Replace: w.Replace,
	})
	switch {
	case err == nil:
		p.update(func(core *sharepartitioncore.Partition) { core.WriteStored(w.ID) })
	case errors.Is(err, share.ErrFencedLeader):
		p.drop(fmt.Errorf("%w: %w", replica.ErrNotLeader, err))
	case errors.Is(err, share.ErrFencedState), errors.Is(err, share.ErrUninitialized), errors.Is(err, share.ErrUnknownPartition):
		p.drop(errShareReload)
	case p.checkLeading() == nil:
		p.log(slog.LevelWarn, "cannot store a share partition's state, and will try again", "err", err)
		if errors.Is(err, share.ErrLimit) {
			p.update(func(core *sharepartitioncore.Partition) { core.WriteRefused(time.Now()) })
		}
		syncx.Sleep(p.ctx, shareRetryPause)
		p.update(func(core *sharepartitioncore.Partition) { core.WriteFailed(w.ID) })
	}
}

// awaitStored waits until a write that has been flushed is stored.
func (p *sharePartition) awaitStored(ctx context.Context, write sharepartitioncore.WriteID) error {
	p.mu.Lock()
	if p.core.IsStored(write) {
		p.mu.Unlock()
		return nil
	}
	stored := make(chan struct{})
	p.writeWaiters = append(p.writeWaiters, writeWaiter{write, stored})
	p.mu.Unlock()
	select {
	case <-stored:
		return nil
	case <-p.ctx.Done():
		return context.Cause(p.ctx)
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writeWaiters = slices.DeleteFunc(p.writeWaiters, func(w writeWaiter) bool { return w.stored == stored })
	return fmt.Errorf("%w: the state of %s was not stored in time: %w", share.ErrUnavailable, p.name, ctx.Err())
}

func (p *sharePartition) setTimerLocked(at time.Time) {
	p.timerAt = at
	p.timer.Reset(time.Until(at))
}

// onTimer ends the locks and the backoffs that have run out, and drops the partition if nobody has a use for it.
func (p *sharePartition) onTimer() {
	if p.checkLeading() != nil {
		return
	}
	opts := shareOptions(p.all.groupSettings(p.key.Group))
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	unused := len(p.watchers) == 0 && now.Sub(p.used) >= shareIdleTime
	if p.ctx.Err() != nil || unused && (p.core == nil || p.core.Idle()) {
		p.dropLocked(errShareReload)
		return
	}
	p.setTimerLocked(now.Add(shareIdleTime))
	if p.core != nil {
		p.core.SetOptions(opts)
		p.core.Expire(now)
		p.advanceLocked()
	}
}

// checkLeading drops the partition if its leader epoch has ended, and returns why it is dropped, if it is.
func (p *sharePartition) checkLeading() error {
	if _, err := p.replica.Earliest(p.leaderEpoch); isEpochOver(err) {
		p.drop(errShareReload)
	}
	return context.Cause(p.ctx)
}

func isEpochOver(err error) bool {
	return errors.Is(err, replica.ErrNotLeader) || errors.Is(err, replica.ErrFencedEpoch) || errors.Is(err, replica.ErrUnknownPartition)
}

func (p *sharePartition) drop(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropLocked(cause)
}

func (p *sharePartition) dropLocked(cause error) {
	p.all.remove(p)
	p.cancel(cause)
	p.timer.Stop()
	for _, ch := range p.watchers {
		syncx.Signal(ch)
	}
}

func (p *sharePartition) log(level slog.Level, msg string, attrs ...any) {
	p.all.events.Log(level, msg, "", append([]any{"group", p.key.Group, "partition", p.name}, attrs...)...)
}

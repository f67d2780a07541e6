package replica

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

// AnyEpoch in place of a leader epoch skips the check of that epoch. Zero does
// not: it is a partition's first.
const AnyEpoch int32 = -1

// Partition is this broker's replica of one partition. It is safe for concurrent
// use. Unless it leads, it answers appends and reads with [ErrNotLeader].
type Partition struct {
	m     *Manager
	tp    brokerkit.TopicPartition
	id    partitionID
	name  string
	entry *datadir.Entry
	topic atomic.Pointer[topicConfig]

	// writeMu is held while the log changes or a role begins, so that nothing is written under a
	// role that has ended. Readers never take it.
	writeMu sync.Mutex
	// missedNoTombstones is set once the log has been empty or has caught up. writeMu guards it.
	missedNoTombstones bool

	// mu is never held across I/O.
	mu   sync.Mutex
	core *replicacore.Replica
	// log changes under both locks. It is not nil while the replica has a role.
	log *log.Log
	// storageErr is why the log is damaged, lost, failed or not yet open.
	storageErr error
	// countedISR is the ISR as of the last change that was counted.
	countedISR []brokerkit.BrokerID
	// producersRefused is the last fetch state for which a leader could send no producers.
	producersRefused *replicacore.FetchState

	// confirming counts those who wait for a confirmation.
	confirming int
	// inSyncLog is the last log with which the replica was in the ISR. inSyncEnd is where that log ended
	// when it first was, or has since been truncated to.
	inSyncLog *log.Log
	inSyncEnd int64

	// repairs holds the log's damaged ranges. repairedAt is when one last ceased to be damaged.
	repairs    map[log.Span]*repair
	repairedAt time.Time
	// matched is the last fetch state that a leader answered with Append. rewind is set while a
	// repair wants to fetch from before it: see follower_rewind.go.
	matched replicacore.FetchState
	rewind  *rewoundFetch

	waiters   []*waiter
	listeners []chan<- struct{}
	followers []*sessionPartition // while it leads: its entries in its followers' sessions
	fetcher   *fetcher            // while it follows
	// timer fires at timerDue, which is zero while it is not set.
	timer    *time.Timer
	timerDue time.Time
}

func (m *Manager) newPartition(s brokerkit.PartitionState) *Partition {
	p := &Partition{
		m:     m,
		tp:    s.TopicPartition,
		id:    partitionID{s.TopicID, s.Partition},
		name:  s.String(),
		entry: &datadir.Entry{TopicID: s.TopicID},
		core:  replicacore.Postponed(m.cfg.ID),
	}
	p.topic.Store(m.topics[s.Topic])
	return p
}

// TopicID returns the id of the partition's topic.
func (p *Partition) TopicID() brokerkit.TopicID { return p.id.topic }

// Status describes a replica at one moment.
type Status struct {
	brokerkit.TopicPartition
	TopicID brokerkit.TopicID

	// Leader is the controller's choice. Leading says whether this replica acts on it.
	Leader        brokerkit.BrokerID
	LeaderEpoch   int32
	Leading       bool
	Replicas, ISR []brokerkit.BrokerID

	Start, HighWatermark, End int64
	// LastStable is the offset below which the end of every transaction is committed.
	LastStable int64
	// OldestTransaction is when the oldest open transaction began, or zero if none is open.
	OldestTransaction time.Time
	// Size is the log's length in bytes.
	Size int64
	// Err matches [ErrStorage] if the log is missing or damaged or its disk has
	// failed, and is nil otherwise.
	Err error
}

// Status describes the replica, whatever its role.
func (p *Partition) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.core.State()
	s := Status{
		TopicPartition: p.tp,
		TopicID:        p.id.topic,
		Leader:         state.Leader,
		LeaderEpoch:    state.LeaderEpoch,
		Leading:        p.core.Leading(),
		Replicas:       slices.Clone(state.Replicas),
		ISR:            slices.Clone(state.ISR),
		HighWatermark:  p.core.HighWatermark(),
	}
	if p.log != nil {
		b := p.boundsLocked()
		s.Start, s.LastStable, s.End = b.logStart, b.lastStable, p.log.EndOffset()
		s.OldestTransaction = p.log.OldestTransaction()
		s.Size = p.log.Size()
	}
	if p.storageErr != nil {
		s.Err = p.wrap(storageError{p.storageErr})
	} else if damage := p.unrepairedLocked(); damage != nil {
		s.Err = p.wrap(storageError{damage})
	}
	return s
}

// Notify sends on ch, without blocking, whenever the high watermark, the role or
// the ISR changes. Give ch room for one, and call Notify before looking: then no
// change is missed. One channel may serve many partitions.
func (p *Partition) Notify(ch chan<- struct{}) (stop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = append(p.listeners, ch)
	stopped := false
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !stopped {
			p.listeners = removeOne(p.listeners, ch)
			stopped = true
		}
	}
}

// removeOne removes one occurrence of an item, not keeping the order.
func removeOne[T comparable](items []T, item T) []T {
	i := slices.Index(items, item)
	last := len(items) - 1
	if i < 0 {
		return items
	}
	items[i] = items[last]
	return slices.Delete(items, last, last+1)
}

// applyEffectsLocked does what the core asked for after an event. It then releases the waiters that
// are done, and sets the timer.
func (p *Partition) applyEffectsLocked(effects replicacore.Effects) {
	if effects.Has(replicacore.WatermarkAdvanced|replicacore.StateChanged) && p.log != nil {
		// A replica that is out of sync may have a key and lack its tombstone, and would bring it back.
		state := p.core.State()
		p.log.HoldTombstones(len(state.ISR) < len(state.Replicas))
	}
	if effects.Has(replicacore.WatermarkAdvanced) {
		highWatermark := p.core.HighWatermark()
		p.log.SetCleanupLimit(highWatermark)
		p.m.dir.Catalog.SetWatermark(p.entry, highWatermark)
	}
	if effects.Has(replicacore.StateChanged) {
		p.assignFetcherLocked()
		p.countISRLocked()
		p.noteInSyncLocked()
	}
	if effects.Has(replicacore.WatermarkAdvanced | replicacore.StateChanged) {
		for _, ch := range p.listeners {
			syncx.Signal(ch)
		}
	}
	if effects.Has(replicacore.StateChanged) {
		p.wakeFollowersLocked()
	} else if effects.Has(replicacore.WatermarkAdvanced) {
		for _, f := range p.followers {
			f.session.enqueueLingering(f)
		}
	}
	if effects.Has(replicacore.Propose) {
		p.logProposalLocked()
		p.m.proposals.add(p)
	}
	if effects.Has(replicacore.Report) {
		p.m.reports.add(p)
	}
	p.waiters = slices.DeleteFunc(p.waiters, (*waiter).releaseLocked)
	p.setTimerLocked()
}

// setTimerLocked makes sure of a tick no later than the core's deadline. Under load the deadline
// keeps moving later, and an early tick is cheaper than moving the timer each time.
func (p *Partition) setTimerLocked() {
	if !p.core.Leading() {
		if p.timer != nil {
			p.timer.Stop()
			p.timerDue = time.Time{}
		}
		return
	}
	now := time.Now()
	due, ok := p.core.Deadline(now)
	if !ok || !p.timerDue.IsZero() && !due.Before(p.timerDue) {
		return
	}
	p.timerDue = due
	if p.timer == nil {
		p.timer = time.AfterFunc(due.Sub(now), p.onTimer)
	} else {
		p.timer.Reset(due.Sub(now))
	}
}

func (p *Partition) onTimer() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timerDue = time.Time{}
	p.applyEffectsLocked(p.core.Tick(time.Now()))
}

// onSync is called by the log after each sync, and when it fails or meets damage.
func (p *Partition) onSync() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log == nil {
		return
	}
	if err := p.log.Err(); err != nil {
		p.failLocked(err)
		return
	}
	p.noteDamageLocked()
	if p.fetcher != nil {
		p.fetcher.synced(p)
	}
	p.applyEffectsLocked(p.core.Tick(time.Now()))
}

// stop ends the replica's role for good. It leaves the log open.
func (p *Partition) stop() {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.applyEffectsLocked(p.core.Stop())
}

func (p *Partition) configure(t *topicConfig, c *clusterState) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if p.topic.Swap(t) != t && p.log != nil {
		if err := p.log.SetOptions(t.logOptions(p.onSync)); err != nil {
			p.m.logger.Warn("could not change a log's settings", "partition", p.tp, "err", err)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.applyEffectsLocked(p.core.Configure(time.Now(), t.env(c)))
}

// apply gives the replica a new state, and returns what a lost log now needs.
func (p *Partition) apply(state brokerkit.PartitionState, full bool) replicacore.LostLogAction {
	state.Replicas, state.ISR = slices.Clone(state.Replicas), slices.Clone(state.ISR)
	state.Adding, state.Removing = slices.Clone(state.Adding), slices.Clone(state.Removing)
	state.ELR, state.Uncompared = slices.Clone(state.ELR), slices.Clone(state.Uncompared)
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	effects := p.core.Apply(time.Now(), state)
	if full {
		effects |= p.core.RepeatReport()
	}
	p.applyEffectsLocked(effects)
	return p.core.LostLogAction()
}

// coreLog adapts a log to [replicacore.Log].
type coreLog struct{ *log.Log }

func (l coreLog) EndOfEpoch(epoch int32) replicacore.EpochEnd {
	if last := l.LastEpoch(); last == replicacore.NoEpoch {
		return replicacore.EpochEnd{Epoch: epoch, EndOffset: l.EndOffset()}
	} else if epoch >= last {
		return replicacore.EpochEnd{Epoch: last, EndOffset: l.EndOffset()}
	}
	found, end := l.Log.EndOfEpoch(epoch)
	return replicacore.EpochEnd{Epoch: found, EndOffset: end}
}

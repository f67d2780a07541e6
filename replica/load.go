package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// opening is a log on its way to a partition.
type opening struct {
	p   *Partition
	log *log.Log
	err error
	// refills is set if it is to be an empty one, in place of one that is lost.
	refills bool
}

// openLogs opens or creates the logs of new partitions.
func (m *Manager) openLogs(ctx context.Context, partitions []*Partition, full bool) error {
	var all, unlisted []*opening
	for _, p := range partitions {
		o := &opening{p: p}
		all = append(all, o)
		if e, _ := m.dir.catalog.find(p.name); e != nil && e.topicID == p.id.topic {
			p.entry = e
		} else {
			unlisted = append(unlisted, o)
		}
	}
	return m.load(ctx, all, unlisted, full)
}

func (m *Manager) load(ctx context.Context, all, unlisted []*opening, full bool) error {
	inParallel(all, func(o *opening) {
		if o.err = ctx.Err(); o.err == nil {
			o.log, o.err = m.dir.open(o.p.name, o.p.id.topic, o.p.topic.Load().logOptions(o.p.onSync))
		}
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	if full {
		m.list(unlisted, m.dir.catalog.markComplete)
	} else {
		m.list(unlisted, func() {})
	}
	m.lowerWatermarks(all)
	for _, o := range all {
		o.p.install(o.log, o.err)
	}
	return nil
}

// list makes logs durable and then enters them in the catalog, all with one write.
// It fails those for which it cannot.
func (m *Manager) list(logs []*opening, beforeSaving func()) {
	var err error
	if len(logs) > 0 {
		err = m.dir.pool.Sync()
	}
	inParallel(logs, func(o *opening) {
		if o.err == nil {
			o.err = cmp.Or(err, m.dir.syncLabel(o.p.name))
		}
		if o.err == nil || isLoss(o.err) {
			m.dir.catalog.put(o.p.name, o.p.entry)
		}
	})
	beforeSaving()
	if len(logs) > 0 {
		err = m.dir.catalog.save()
	}
	for _, o := range logs {
		o.failIf(err)
	}
}

// lowerWatermarks durably replaces each saved watermark that lies past the end of its
// log, as a lazy flush policy can leave it. Other records will take those offsets.
//
// A log that syncs every batch has no such excuse: recovery took damage for a torn tail.
func (m *Manager) lowerWatermarks(logs []*opening) {
	var lowered []*opening
	for _, o := range logs {
		switch watermark := o.p.entry.watermark.Load(); {
		case o.log == nil || watermark <= o.log.EndOffset():
		case o.p.topic.Load().logOptions(nil).SyncRecords == 1:
			o.failIf(&shortError{o.log.EndOffset(), watermark})
		default:
			m.dir.catalog.setWatermark(o.p.entry, o.log.EndOffset())
			lowered = append(lowered, o)
		}
	}
	if len(lowered) == 0 {
		return
	}
	err := m.dir.catalog.save()
	for _, o := range lowered {
		o.failIf(err)
	}
}

// shortError means that a log has lost committed records from its end.
type shortError struct{ end, watermark int64 }

func (e *shortError) Error() string {
	return fmt.Sprintf("the log ends at offset %d, and was committed up to %d", e.end, e.watermark)
}

func (e *shortError) Unwrap() error { return log.ErrCorrupt }

// failIf keeps the first error, and closes the log if there is one.
func (o *opening) failIf(err error) {
	if o.err = cmp.Or(o.err, err); o.err != nil && o.log != nil {
		o.err, o.log = errors.Join(o.err, o.log.Close()), nil
	}
}

// isLoss reports whether an error blames the log's files rather than the disk.
func isLoss(err error) bool { return errors.Is(err, errMissing) || errors.Is(err, log.ErrCorrupt) }

// install gives a partition that has never had one its log, or the reason it has none.
func (p *Partition) install(l *log.Log, err error) {
	watermark := p.entry.watermark.Load()
	if isLoss(err) {
		watermark = min(watermark, p.m.dir.readableEnd(err))
	}
	p.write.Lock()
	defer p.write.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.core.Configure(now, p.topic.Load().env(p.m.cluster.Load()))
	switch {
	case err == nil:
		p.log, p.cause = l, nil
		p.noteOpenedLocked()
		p.settleLocked(p.core.Open(now, coreLog{l}, watermark))
	case isLoss(err):
		p.cause = err
		p.m.events.Log(slog.LevelError, "a log is missing or damaged", "", "partition", p.tp, "err", err)
		p.settleLocked(p.core.Open(now, nil, watermark))
	case vfs.IsFull(err):
		p.crampLocked(err)
	default:
		p.failLocked(err)
	}
}

// crampLocked has a log that found the disk full tried again. Applying must be held.
func (p *Partition) crampLocked(cause error) {
	if !vfs.IsFull(p.cause) {
		p.m.events.Log(slog.LevelError, "a log waits for room on the disk", "", "partition", p.tp, "err", cause)
	}
	p.cause, p.m.cramped[p] = cause, struct{}{}
	signal(p.m.full)
}

// awaitRoom tries again to open or restore the logs that found the disk full.
func (m *Manager) awaitRoom() {
	for {
		select {
		case <-m.full:
		case <-m.ctx.Done():
			return
		}
		if sleep(m.ctx, time.Second) {
			m.retryCramped()
		}
	}
}

func (m *Manager) retryCramped() {
	m.applying.Lock()
	defer m.applying.Unlock()
	var postponed []*opening
	cramped := drain(m.cramped)
	for _, p := range cramped {
		p.mu.Lock()
		if p.core.Status() == 0 {
			postponed = append(postponed, &opening{p: p})
		}
		p.mu.Unlock()
	}
	if m.load(m.ctx, postponed, postponed, false) != nil {
		return
	}
	m.restoreLogs(slices.DeleteFunc(cramped, func(p *Partition) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.core.Remedy() == replicacore.Leave
	}))
	m.refreshSessions()
}

// restoreLogs carries out the remedies of lost replicas.
func (m *Manager) restoreLogs(lost []*Partition) {
	var all []*opening
	for _, p := range lost {
		all = append(all, &opening{p: p})
	}
	inParallel(all, func(o *opening) {
		p := o.p
		p.closeLog()
		p.mu.Lock()
		restore := m.dir.replace
		if o.refills = p.core.Remedy() != replicacore.Salvage; !o.refills {
			restore = m.dir.salvage
		}
		p.mu.Unlock()
		m.dir.catalog.setWatermark(p.entry, 0)
		o.log, o.err = restore(p.name, p.id.topic, p.topic.Load().logOptions(p.onSync))
	})
	m.list(all, func() {})
	for _, o := range all {
		if o.err != nil && o.refills {
			m.dir.abandon(o.p.name)
		}
		o.p.restore(o.log, o.err)
	}
}

func (p *Partition) restore(l *log.Log, err error) {
	p.write.Lock()
	defer p.write.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		if vfs.IsFull(err) {
			p.crampLocked(err)
		} else {
			p.failLocked(err)
		}
		return
	}
	p.log, p.cause = l, nil
	p.settleLocked(p.core.Restore(time.Now(), coreLog{l}) | replicacore.Advanced)
}

// closeLog closes the log of a replica that has stopped using it.
func (p *Partition) closeLog() {
	p.write.Lock()
	p.mu.Lock()
	l := p.log
	p.log = nil
	p.mu.Unlock()
	p.write.Unlock()
	if l == nil {
		return
	}
	if err := l.Close(); err != nil {
		p.m.logger.Warn("could not close a log", "partition", p.tp, "err", err)
	}
}

// coreLog shows a log to the rules of replication.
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

package replica

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

// logLoad is the opening of one partition's log, and its result.
type logLoad struct {
	p   *Partition
	log *log.Log
	err error
	// refills is set if the log is to be an empty one, in place of one that is lost.
	refills bool
}

// openLogs opens or creates the logs of new partitions.
func (m *Manager) openLogs(ctx context.Context, partitions []*Partition, full bool) error {
	var all, unlisted []*logLoad
	for _, p := range partitions {
		o := &logLoad{p: p}
		all = append(all, o)
		if e, _ := m.dir.Catalog.Find(p.name); e != nil && e.TopicID == p.id.topic {
			p.entry = e
		} else {
			unlisted = append(unlisted, o)
		}
	}
	return m.load(ctx, all, unlisted, full)
}

// load opens all the logs, adds the unlisted ones to the catalog, and gives each to its partition.
// With full, they complete the list of the broker's replicas.
func (m *Manager) load(ctx context.Context, all, unlisted []*logLoad, full bool) error {
	inParallel(all, func(o *logLoad) {
		o.err = ctx.Err()
		if o.err == nil {
			o.log, o.err = m.dir.OpenLog(o.p.name, o.p.id.topic, o.p.topic.Load().logOptions(o.p.onSync))
		}
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	if full {
		m.addToCatalog(unlisted, m.dir.Catalog.MarkComplete)
	} else {
		m.addToCatalog(unlisted, func() {})
	}
	m.lowerWatermarks(all)
	for _, o := range all {
		o.p.install(o.log, o.err)
	}
	return nil
}

// addToCatalog makes logs durable and then enters them in the catalog, all with one write. If it
// cannot for a log, it sets that load's error.
func (m *Manager) addToCatalog(logs []*logLoad, beforeSaving func()) {
	var err error
	if len(logs) > 0 {
		err = m.dir.Pool.Sync()
	}
	inParallel(logs, func(o *logLoad) {
		if o.err == nil {
			o.err = cmp.Or(err, m.dir.SyncLogDir(o.p.name))
		}
		if o.err == nil || isLoss(o.err) {
			m.dir.Catalog.Put(o.p.name, o.p.entry)
		}
	})
	beforeSaving()
	if len(logs) > 0 {
		err = m.dir.Catalog.Save()
	}
	for _, o := range logs {
		o.failIf(err)
	}
}

// lowerWatermarks durably replaces each saved watermark that lies past the end of its
// log, as a lazy flush policy can leave it. Other records will take those offsets.
//
// A log that syncs every batch cannot end below its watermark unless recovery took damage for a
// torn tail and dropped it. Such a log counts as lost.
func (m *Manager) lowerWatermarks(logs []*logLoad) {
	var lowered []*logLoad
	for _, o := range logs {
		switch watermark := o.p.entry.Watermark(); {
		case o.log == nil || watermark <= o.log.EndOffset():
		case o.p.topic.Load().logOptions(nil).SyncRecords == 1:
			o.failIf(&datadir.ShortLogError{End: o.log.EndOffset(), Watermark: watermark})
		default:
			m.dir.Catalog.SetWatermark(o.p.entry, o.log.EndOffset())
			lowered = append(lowered, o)
		}
	}
	if len(lowered) == 0 {
		return
	}
	err := m.dir.Catalog.Save()
	for _, o := range lowered {
		o.failIf(err)
	}
}

// failIf keeps the first error, and closes the log if there is one.
func (o *logLoad) failIf(err error) {
	o.err = cmp.Or(o.err, err)
	if o.err != nil && o.log != nil {
		o.err = errors.Join(o.err, o.log.Close())
		o.log = nil
	}
}

// isLoss reports whether an error blames the log's files rather than the disk.
func isLoss(err error) bool {
	return errors.Is(err, datadir.ErrLogMissing) || errors.Is(err, log.ErrCorrupt)
}

// install gives a partition that has never had one its log, or the reason it has none.
func (p *Partition) install(l *log.Log, err error) {
	watermark := p.entry.Watermark()
	if isLoss(err) {
		watermark = min(watermark, p.m.dir.EstimateReadableEnd(err))
	}
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.core.Configure(now, p.topic.Load().env(p.m.cluster.Load()))
	switch {
	case err == nil:
		p.log = l
		p.m.dir.Space.AddLogBytes(l.Size())
		p.storageErr = nil
		p.noteOpenedLocked()
		p.applyEffectsLocked(p.core.Open(now, coreLog{l}, watermark))
	case isLoss(err):
		p.storageErr = err
		p.m.events.Log(slog.LevelError, "a log is missing or damaged", "", "partition", p.tp, "err", err)
		p.applyEffectsLocked(p.core.Open(now, nil, watermark))
	case vfs.IsFull(err):
		p.awaitDiskSpaceLocked(err)
	default:
		p.failLocked(err)
	}
}

// awaitDiskSpaceLocked queues a log that could not be opened on a full disk, to be retried. applyMu
// must be held.
func (p *Partition) awaitDiskSpaceLocked(cause error) {
	if !vfs.IsFull(p.storageErr) {
		p.m.events.Log(slog.LevelError, "a log waits for room on the disk", "", "partition", p.tp, "err", cause)
	}
	p.storageErr = cause
	p.m.awaitingDiskSpace[p] = struct{}{}
	syncx.Signal(p.m.wakeDiskRetry)
}

// diskRetryLoop tries again to open or restore the logs that found the disk full.
func (m *Manager) diskRetryLoop() {
	for {
		select {
		case <-m.wakeDiskRetry:
		case <-m.ctx.Done():
			return
		}
		if syncx.Sleep(m.ctx, time.Second) {
			m.retryAwaitingDiskSpace()
		}
	}
}

func (m *Manager) retryAwaitingDiskSpace() {
	m.applyMu.Lock()
	defer m.applyMu.Unlock()
	var postponed []*logLoad
	waiting := drain(m.awaitingDiskSpace)
	for _, p := range waiting {
		p.mu.Lock()
		if p.core.Status() == 0 {
			postponed = append(postponed, &logLoad{p: p})
		}
		p.mu.Unlock()
	}
	if m.load(m.ctx, postponed, postponed, false) != nil {
		return
	}
	m.restoreLogs(slices.DeleteFunc(waiting, func(p *Partition) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.core.LostLogAction() == replicacore.KeepFiles
	}))
	m.refreshSessions()
}

// restoreLogs gives each lost replica a log again: an empty one, or what can be salvaged, as its
// core's remedy says.
func (m *Manager) restoreLogs(lost []*Partition) {
	all := slicex.Map(lost, func(p *Partition) *logLoad { return &logLoad{p: p} })
	inParallel(all, func(o *logLoad) {
		p := o.p
		p.closeLog()
		p.mu.Lock()
		restore := m.dir.ReplaceLog
		o.refills = p.core.LostLogAction() != replicacore.Salvage
		if !o.refills {
			restore = m.dir.SalvageLog
		}
		p.mu.Unlock()
		m.dir.Catalog.SetWatermark(p.entry, 0)
		o.log, o.err = restore(p.name, p.id.topic, p.topic.Load().logOptions(p.onSync))
	})
	m.addToCatalog(all, func() {})
	for _, o := range all {
		if o.err != nil && o.refills {
			m.dir.RemoveIfEmpty(o.p.name)
		}
		o.p.restore(o.log, o.err)
	}
}

// restore gives a lost replica its new log, or the reason why it has none.
func (p *Partition) restore(l *log.Log, err error) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		if vfs.IsFull(err) {
			p.awaitDiskSpaceLocked(err)
		} else {
			p.failLocked(err)
		}
		return
	}
	p.log = l
	p.storageErr = nil
	p.applyEffectsLocked(p.core.Restore(time.Now(), coreLog{l}) | replicacore.WatermarkAdvanced)
}

// closeLog closes the log of a replica that has stopped using it.
func (p *Partition) closeLog() {
	p.writeMu.Lock()
	p.mu.Lock()
	l := p.log
	p.log = nil
	p.mu.Unlock()
	p.writeMu.Unlock()
	if l == nil {
		return
	}
	if err := l.Close(); err != nil {
		p.m.logger.Warn("could not close a log", "partition", p.tp, "err", err)
	}
}

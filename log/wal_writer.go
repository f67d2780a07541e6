package log

import (
	"errors"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log/internal/wal"
)

const (
	// confirmDelay is how long the last frame may stay the last. Damage to a last frame looks like a
	// torn write, so an empty frame is then written after it.
	confirmDelay = 500 * time.Millisecond
	// The offsets that a frame has made durable are published for read-only logs before its appends
	// return, if that takes a write of at most maxPublishedAtOnce, and otherwise within publishDelay.
	maxPublishedAtOnce = 10 << 10
	publishDelay       = 20 * time.Millisecond
	// minNotifiedApart is how many logs a frame must have for another goroutine to notify them.
	minNotifiedApart = 32
)

// walWriter is the goroutine that writes a pool's WAL: see wal.go. All logs that ask for a sync
// while it writes one frame share the next.
type walWriter struct {
	wal *poolWAL

	// queueMu guards queue, which holds the logs that wait, each at most once.
	queueMu sync.Mutex
	queue   []*Log
	// wake is signalled when the queue ceases to be empty.
	wake          chan struct{}
	stop, stopped chan struct{}

	// The rest is the goroutine's own.
	files        walFiles
	acknowledged *wal.Acknowledged
	// taken, syncs and entries are reused for each frame.
	taken   []*Log
	syncs   []walSync
	entries []wal.Entry
	// notifier runs at most one goroutine, which has notified until it ends.
	notifier sync.WaitGroup
	notified []walSync
	// publishDue and confirmDue are nil unless their timer runs.
	publishDue, confirmDue <-chan time.Time
	// loggedAt is when the last frame was begun.
	loggedAt time.Time
	// publishFailing is set so that a run of failures is logged once.
	publishFailing bool
}

// startWALWriter creates the WAL's files in its empty directory.
func startWALWriter(w *poolWAL) (_ *walWriter, identity uint64, err error) {
	acknowledged, err := wal.CreateAcknowledged(w.dir)
	if err != nil {
		return nil, 0, err
	}
	identity, files, err := wal.Create(w.dir)
	if err != nil {
		return nil, 0, errors.Join(err, acknowledged.Close())
	}
	wr := &walWriter{wal: w, acknowledged: acknowledged, wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
	wr.files.init(w, files)
	go wr.run()
	return wr, identity, nil
}

// enqueue asks for an entry of a log.
func (wr *walWriter) enqueue(l *Log) {
	wr.queueMu.Lock()
	wr.queue = append(wr.queue, l)
	first := len(wr.queue) == 1
	wr.queueMu.Unlock()
	if first {
		syncx.Signal(wr.wake)
	}
}

func (wr *walWriter) run() {
	defer close(wr.stopped)
	checkpointDue := time.NewTicker(checkpointInterval)
	defer checkpointDue.Stop()
	for {
		select {
		case <-wr.wake:
			wr.syncQueued()
		case <-wr.publishDue:
			wr.publishDue = nil
			wr.publish()
		case <-wr.confirmDue:
			wr.confirmIfIdle()
		case <-checkpointDue.C:
			wr.files.checkpointIfUsed()
		case <-wr.stop:
			wr.syncQueued() // The logs are closed, so this writes nothing. It releases their waiters.
			return
		}
	}
}

// syncQueued gives each log in the queue its sync.
func (wr *walWriter) syncQueued() {
	wr.queueMu.Lock()
	wr.taken, wr.queue = wr.queue, wr.taken[:0]
	wr.queueMu.Unlock()
	for rest := wr.taken; len(rest) > 0; {
		rest = wr.collect(rest)
		wr.writeFrame()
	}
	clear(wr.taken)
}

// collect takes the entries of as many logs as one frame holds, and returns the other logs.
func (wr *walWriter) collect(logs []*Log) (rest []*Log) {
	now := time.Now()
	for size := 0; len(logs) > 0 && wal.HasRoom(len(wr.entries), size); logs = logs[1:] {
		s, entry, ok := logs[0].syncer.beginWALSync(now)
		if !ok {
			wr.wal.pool.syncer.queueDirect(logs[0], nil)
			continue
		}
		wr.syncs = append(wr.syncs, s)
		wr.entries = append(wr.entries, entry)
		wr.loggedAt = now
		size += len(entry.Data)
	}
	return logs
}

// writeFrame makes the collected entries durable. If the WAL cannot take them, their logs sync directly.
func (wr *walWriter) writeFrame() {
	if len(wr.syncs) == 0 {
		return
	}
	pool := wr.wal.pool
	written := wr.files.append(wr.entries, wr.syncs)
	for i := range wr.syncs {
		pool.wal.copies.free(wr.syncs[i].copied)
	}
	if written {
		pool.observeSync(wr.loggedAt)
		wr.acknowledge()
	} else {
		for _, s := range wr.syncs {
			pool.syncer.queueDirect(s.log, s.pending)
		}
	}
	clear(wr.syncs)
	clear(wr.entries)
	wr.syncs = wr.syncs[:0]
	wr.entries = wr.entries[:0]
}

func (wr *walWriter) acknowledge() {
	for i := range wr.syncs {
		s := &wr.syncs[i]
		s.commit()
		if s.raised {
			wr.acknowledged.Set(s.attachment, s.end)
		}
	}
	if wr.acknowledged.Unwritten() <= maxPublishedAtOnce {
		wr.publish()
	} else if wr.publishDue == nil {
		wr.publishDue = time.After(publishDelay)
	}
	wr.notify()
	if wr.confirmDue == nil {
		wr.confirmDue = time.After(confirmDelay)
	}
}

// notify tells those who wait for the frame. If they are many, the next frame need not wait for that.
func (wr *walWriter) notify() {
	if len(wr.syncs) < minNotifiedApart {
		notifyAll(wr.syncs)
		return
	}
	wr.notifier.Wait()
	wr.notified, wr.syncs = wr.syncs, wr.notified[:0]
	wr.notifier.Go(func() {
		notifyAll(wr.notified)
		clear(wr.notified)
	})
}

func notifyAll(syncs []walSync) {
	for i := range syncs {
		syncs[i].notify()
	}
}

// publish tells read-only logs in other processes what is durable.
func (wr *walWriter) publish() {
	if wr.acknowledged.Unwritten() == 0 {
		return
	}
	err := wr.acknowledged.Write()
	if err != nil && !wr.publishFailing {
		wr.wal.pool.opts.Logger.Warn("could not note what is acknowledged: read-only openers will lag", "dir", wr.wal.dir.Path, "err", err)
	}
	wr.publishFailing = err != nil
	if err != nil && wr.publishDue == nil {
		wr.publishDue = time.After(saveInterval)
	}
}

func (wr *walWriter) confirmIfIdle() {
	if wait := confirmDelay - time.Since(wr.loggedAt); wait > 0 {
		wr.confirmDue = time.After(wait)
		return
	}
	wr.confirmDue = nil
	wr.files.confirm()
}

func (wr *walWriter) close() error {
	close(wr.stop)
	<-wr.stopped
	wr.notifier.Wait()
	return errors.Join(wr.files.close(), wr.acknowledged.Close())
}

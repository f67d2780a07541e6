package wiring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/replica"
)

const (
	// shareWriteWait is how long a request waits for its writes. Clients allow five seconds or more.
	shareWriteWait = 3 * time.Second
	// maxAcquiredRanges bounds a result: at so many, a fetch turns to no further partition.
	maxAcquiredRanges = 4096
)

// A shareFetch is one [ShareRequest] in progress.
type shareFetch struct {
	ShareRequest
	session *ShareSession
	// group is looked up again after each wait, since the isolation level may have changed.
	group settings.Group
	// parts and results run parallel to the request's partitions.
	parts   []shareFetchPart
	results []ShareResult
	// changed is nil until the fetch has had to wait.
	changed chan struct{}
}

type shareFetchPart struct {
	// acknowledged took the acknowledgements, which ackWrite stores.
	acknowledged *sharePartition
	ackWrite     sharepartitioncore.WriteID
	// source is what is fetched from. It differs from acknowledged if that was dropped meanwhile.
	source       *sharePartition
	stopWatching func()
	// read is set once records are reserved.
	read *shareRead
}

func newShareFetch(s *ShareSession, req ShareRequest) *shareFetch {
	n := len(req.Partitions)
	return &shareFetch{ShareRequest: req, session: s, group: s.all.groupSettings(s.group), parts: make([]shareFetchPart, n), results: make([]ShareResult, n)}
}

func (f *shareFetch) key(i int) share.Key {
	return share.Key{Group: f.session.group, TopicID: f.Partitions[i].TopicID, Partition: f.Partitions[i].Partition}
}

// acknowledge applies the acknowledgements in memory. Their writes wait for what is acquired next.
func (f *shareFetch) acknowledge() {
	for i, req := range f.Partitions {
		if len(req.Acks) > 0 {
			f.results[i].AckErr = f.acknowledgePart(i, slicex.Map(req.Acks, func(a ShareAck) sharepartitioncore.Ack { return sharepartitioncore.Ack(a) }))
		}
	}
}

func (f *shareFetch) acknowledgePart(i int, acks []sharepartitioncore.Ack) (err error) {
	part := &f.parts[i]
	all := f.session.all
	if p := all.loaded(f.key(i)); p != nil {
		active := p.prepare(func(core *sharepartitioncore.Partition) {
			p.used = time.Now()
			core.SetOptions(shareOptions(f.group))
			part.ackWrite, err = core.Acknowledge(p.used, f.session.member, acks)
		})
		if active {
			part.acknowledged = p
			return err
		}
	}
	if err := sharepartitioncore.CheckAcks(acks); err != nil {
		return err
	}
	if slices.ContainsFunc(acks, func(a sharepartitioncore.Ack) bool { return a.Late && !a.Unreceived }) {
		return f.loadForLateAcks(i)
	}
	return f.whyNotHeld(i)
}

// loadForLateAcks begins to load a share partition, and returns the error that has the member ask again.
func (f *shareFetch) loadForLateAcks(i int) error {
	p, err := f.session.all.open(f.key(i))
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: the state of %s has yet to be read", share.ErrUnavailable, p.name)
}

// whyNotHeld is the error for acknowledgements whose share partition is not loaded, or no longer.
func (f *shareFetch) whyNotHeld(i int) error {
	if _, _, err := f.session.all.leading(f.key(i)); err != nil {
		return err
	}
	return fmt.Errorf("%w: this leader has no locks for the group", ErrRecordNotHeld)
}

// acquire reserves records, and waits for some if there are none. It leaves every write under way.
func (f *shareFetch) acquire(ctx context.Context) {
	if f.MaxRecords <= 0 || f.MaxBytes <= 0 {
		f.flush()
		return
	}
	if f.tryAcquire(ctx, f.MaxWait <= 0) {
		return
	}
	f.changed = make(chan struct{}, 1)
	defer func() {
		for i := range f.parts {
			f.setSource(i, nil)
		}
	}()
	for i, part := range f.parts {
		f.setSource(i, part.source)
	}
	timeout := time.NewTimer(f.MaxWait)
	defer timeout.Stop()
	for last := false; !f.tryAcquire(ctx, last); {
		select {
		case <-f.changed:
		case <-timeout.C:
			last = true
		case <-f.StopWaiting:
			last = true
		case <-ctx.Done():
			return
		}
		f.group = f.session.all.groupSettings(f.session.group)
	}
}

// setSource makes p the partition to fetch from, and watches it if the fetch is waiting.
func (f *shareFetch) setSource(i int, p *sharePartition) {
	part := &f.parts[i]
	if part.stopWatching != nil {
		part.stopWatching()
		part.stopWatching = nil
	}
	part.source = p
	if p != nil && f.changed != nil {
		part.stopWatching = p.watch(f.changed)
	}
}

// tryAcquire looks at each partition once, and reports whether the fetch is to be answered now.
func (f *shareFetch) tryAcquire(ctx context.Context, last bool) (done bool) {
	defer f.flush()
	sources := 0
	for i, req := range f.Partitions {
		if req.Acquire {
			sources++
			f.results[i].Err = f.openSource(i)
			done = done || f.results[i].Err != nil
		}
	}
	done = done || last || sources == 0
	if f.WaitOnly {
		return done || f.hasRecords()
	}
	if done || f.hasMinBytes() {
		done = f.reserve(ctx) || done
	}
	return done
}

// openSource finds a partition's source, or replaces one that has been dropped.
func (f *shareFetch) openSource(i int) error {
	p := f.parts[i].source
	if p != nil {
		if err := p.checkLeading(); !errors.Is(err, errShareReload) {
			return err
		}
	}
	p, err := f.session.all.open(f.key(i))
	f.setSource(i, p)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used = time.Now()
	if p.activeLocked() {
		p.core.SetOptions(shareOptions(f.group))
	}
	if p.ctx.Err() != nil && f.changed != nil { // it was dropped before it was watched
		syncx.Signal(f.changed)
	}
	return nil
}

// hasRecords reports whether an acquisition would find anything to deliver, to skip or to report.
func (f *shareFetch) hasRecords() bool {
	for _, part := range f.parts {
		next, available := part.nextAvailable()
		if available {
			got, err := part.source.read(next, 1, true, f.group.ReadCommitted)
			got.Region.Close()
			if !errors.Is(err, replica.ErrRepairing) && (err != nil || got.Next > next) {
				return true
			}
		}
		if part.source != nil {
			part.source.probe(f.session.number)
		}
	}
	return false
}

func (part shareFetchPart) nextAvailable() (next int64, available bool) {
	if part.source != nil {
		part.source.prepare(func(core *sharepartitioncore.Partition) { next, available = core.NextAvailable() })
	}
	return next, available
}

// hasMinBytes reports whether the logs have enough from the first available offsets on.
func (f *shareFetch) hasMinBytes() bool {
	missing := int64(min(f.MinBytes, f.MaxBytes))
	if missing <= 1 {
		return true
	}
	for _, part := range f.parts {
		next, available := part.nextAvailable()
		if !available {
			continue
		}
		got, err := part.source.read(next, min(missing, shareReadBytes), true, f.group.ReadCommitted)
		got.Region.Close()
		missing -= got.Region.Len()
		end := got.HighWatermark
		if f.group.ReadCommitted {
			end = got.LastStable
		}
		if err != nil || missing <= 0 || got.Next < end {
			return true
		}
	}
	return false
}

// reserve takes what it can, and reports whether there is anything to answer. Only the first partition
// to give records may exceed MaxBytes, or give records that are failing. So the session's next fetch
// begins just after that one, and every partition with records comes first in its turn.
func (f *shareFetch) reserve(ctx context.Context) (found bool) {
	var records, bytes int64
	var ranges int
	turn := f.session.turn.Load()
	for n := range uint64(len(f.parts)) {
		i := int((turn + n) % uint64(len(f.parts)))
		part := &f.parts[i]
		if records >= int64(f.MaxRecords) || bytes >= int64(f.MaxBytes) || ranges >= maxAcquiredRanges {
			break
		}
		if part.source == nil || f.results[i].Err != nil {
			continue
		}
		read := &shareRead{
			p: part.source, readCommitted: f.group.ReadCommitted, maxBytes: int64(f.MaxBytes) - bytes, atLeastOne: bytes == 0,
			cached: f.Partitions[i].Cached,
		}
		err := read.run(ctx, sharepartitioncore.Request{
			Member: f.session.member, MaxRecords: int64(f.MaxRecords) - records, Strict: f.Strict, HasOtherRecords: bytes > 0,
		})
		switch {
		case read.bytes > 0: // after an error, the next fetch meets it again
			part.read = read
			if bytes == 0 {
				f.session.turn.Store(uint64(i) + 1)
			}
			if read.acquisition.Failing() {
				return true
			}
			records += read.acquisition.Records()
			bytes += read.bytes
			ranges += len(read.acquisition.Acquired())
			found = true
		case isEpochOver(err):
			f.results[i].Err = fmt.Errorf("%w: %w", replica.ErrNotLeader, err)
			found = true
		case err != nil:
			f.results[i].Err = err
			found = true
		case read.unfinished && f.changed != nil:
			syncx.Signal(f.changed)
		default:
			part.source.probe(f.session.number)
		}
	}
	return found
}

// flush starts the writes of all the partitions together, so that they share a sync.
func (f *shareFetch) flush() {
	for _, part := range f.parts {
		if part.source != nil {
			part.source.flush()
		}
		if part.acknowledged != nil && part.acknowledged != part.source {
			part.acknowledged.flush()
		}
	}
}

// complete waits for the writes, and hands over the records whose acquisition is stored.
func (f *shareFetch) complete(ctx context.Context) []ShareResult {
	timed, cancel := context.WithTimeout(ctx, shareWriteWait)
	defer cancel()
	for i, part := range f.parts {
		if part.ackWrite != 0 {
			err := part.acknowledged.awaitStored(timed, part.ackWrite)
			if errors.Is(err, errShareReload) {
				err = fmt.Errorf("%s: %w, or the group's offsets were reset", part.acknowledged.name, replica.ErrNotLeader)
			}
			f.results[i].AckErr = err
		}
		if part.read != nil {
			// A fetch that could not store its acquisition has found nothing, and its client asks again.
			if err := part.read.p.awaitStored(timed, part.read.acquisition.Write()); errors.Is(err, replica.ErrNotLeader) {
				f.results[i].Err = err
			}
		}
	}
	for i, part := range f.parts {
		if part.read != nil {
			f.deliver(ctx, part.read, &f.results[i])
		}
	}
	return f.results
}

func (f *shareFetch) deliver(ctx context.Context, read *shareRead, result *ShareResult) {
	delivered := false
	read.p.update(func(*sharepartitioncore.Partition) {
		if ctx.Err() != nil || f.session.closed.Load() {
			read.acquisition.Cancel()
		} else {
			delivered = read.acquisition.Deliver(time.Now())
		}
	})
	if !delivered {
		read.close()
		return
	}
	result.Batches = read.regions
	result.Acquired = slicex.Map(read.acquisition.Acquired(), func(a sharepartitioncore.Acquired) ShareAcquired { return ShareAcquired(a) })
}

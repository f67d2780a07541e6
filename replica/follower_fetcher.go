package replica

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	// A call to a leader is given up after a time that starts short, in case the
	// link has died silently, and grows in case it is only slow.
	minRequestTimeout, maxRequestTimeout = 5 * time.Second, 160 * time.Second
	// refetchDelay is the pause of a partition that could not use its answer.
	refetchDelay = 250 * time.Millisecond
)

// fetcher follows every partition that one broker leads, with two goroutines. One
// polls and writes what it gets. The other speaks while the poll waits: of syncs
// that have finished, and of changes for which the poll should be cut short.
type fetcher struct {
	m      *Manager
	leader brokerkit.BrokerID
	// wake rouses the polling goroutine when it is idle, and nudge the other.
	wake, wakeProgress chan struct{}
	deferTimeout       lingerTimer // of a held poll

	mu sync.Mutex
	// dirty holds the partitions that the next poll must mention, and safer those
	// that should not wait for it.
	dirty, newlySynced map[*Partition]struct{}
	// sequence is that of the newest poll, and outdated whether to cut it short.
	sequence       int64
	interruptFetch bool
	deferred       deferredFetch
	// leaderCtx ends, and is replaced, when the leader restarts or moves.
	leaderCtx       context.Context
	cancelLeaderCtx context.CancelFunc

	// The polling goroutine owns the rest. asked is the leader's session as it
	// should be after the poll numbered previous, which is zero if there is none.
	requested      map[partitionID]requestedPartition
	previous       int64
	paused         map[*Partition]time.Time
	requestTimeout time.Duration
	// reply holds the latest, until the leader has had nothing to say for a whole poll.
	reply []byte
}

// requestedPartition is the position that the leader's answers refer to.
type requestedPartition struct {
	p     *Partition
	state replicacore.Position
}

// assignFetcherLocked puts the partition with its leader's fetcher, or with none.
func (p *Partition) assignFetcherLocked() {
	var next *fetcher
	if leader, following := p.core.Following(); following {
		next = p.m.fetcher(leader)
	}
	if p.fetcher != nil && p.fetcher != next {
		p.fetcher.roleChanged(p)
	}
	if p.fetcher = next; next != nil {
		next.roleChanged(p)
	}
}

func (m *Manager) fetcher(leader brokerkit.BrokerID) *fetcher {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f := m.fetchers[leader]; f != nil {
		return f
	}
	f := &fetcher{
		m: m, leader: leader,
		wake: make(chan struct{}, 1), wakeProgress: make(chan struct{}, 1),
		dirty: map[*Partition]struct{}{}, newlySynced: map[*Partition]struct{}{},
		requested: map[partitionID]requestedPartition{}, paused: map[*Partition]time.Time{},
		requestTimeout: minRequestTimeout,
	}
	f.deferTimeout.wake = f.wake
	f.leaderCtx, f.cancelLeaderCtx = context.WithCancel(m.ctx)
	m.fetchers[leader] = f
	m.background.Go(f.fetchLoop)
	m.background.Go(f.progressLoop)
	return f
}

// cancelStaleFetches abandons calls to leaders that have died, restarted or moved.
func (m *Manager) cancelStaleFetches(old, now *clusterState) {
	m.mu.RLock()
	fetchers := slices.Collect(maps.Values(m.fetchers))
	m.mu.RUnlock()
	for _, f := range fetchers {
		was, is := old.peers[f.leader], now.peers[f.leader]
		if was.Addr != is.Addr || was.Epoch != is.Epoch || old.brokerEpoch != now.brokerEpoch {
			f.mu.Lock()
			f.cancelLeaderCtx()
			f.leaderCtx, f.cancelLeaderCtx = context.WithCancel(m.ctx)
			f.mu.Unlock()
		}
	}
}

// roleChanged notes that a partition has joined, left or changed its role.
func (f *fetcher) roleChanged(p *Partition) {
	f.mu.Lock()
	f.dirty[p], f.interruptFetch = struct{}{}, true
	f.mu.Unlock()
	syncx.Signal(f.wake)
	syncx.Signal(f.wakeProgress)
}

// synced notes that a partition's safe end has risen.
func (f *fetcher) synced(p *Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dirty[p] = struct{}{}; f.deferred.noteSync(p) {
		syncx.Signal(f.wake)
		return
	}
	f.newlySynced[p] = struct{}{}
	syncx.Signal(f.wakeProgress)
}

func (f *fetcher) markDirty(p *Partition) {
	f.mu.Lock()
	f.dirty[p] = struct{}{}
	f.mu.Unlock()
}

func drain(set map[*Partition]struct{}) []*Partition {
	all := slices.AppendSeq(make([]*Partition, 0, len(set)), maps.Keys(set))
	clear(set)
	return all
}

func (f *fetcher) progressLoop() {
	c := leaderClient{f: f}
	for {
		select {
		case <-f.wakeProgress:
		case <-f.m.ctx.Done():
			return
		}
		req := request{kind: kindProgress}
		f.mu.Lock()
		synced, leaderCtx := drain(f.newlySynced), f.leaderCtx
		if f.interruptFetch {
			req.sequence, f.interruptFetch = f.sequence, false
		}
		f.mu.Unlock()
		for _, p := range synced {
			if at, ok := p.fetchState(f); ok && !p.needsProducers(at) {
				req.partitions = append(req.partitions, partitionRequest{p.id, at})
			}
		}
		if req.sequence != 0 || len(req.partitions) > 0 {
			_, _ = c.call(leaderCtx, &req, minRequestTimeout, nil) // if this is lost, the next poll says it all
		}
	}
}

func (f *fetcher) fetchLoop() {
	pause := newBackoff()
	failing := false
	c := &leaderClient{f: f}
	for f.m.ctx.Err() == nil {
		req, leaderCtx := f.nextRequest(c)
		if len(f.requested) == 0 && len(req.forgotten) == 0 {
			f.idle(req.wait)
			continue
		}
		began := time.Now()
		responses, err := f.fetch(leaderCtx, c, req)
		if err == nil {
			if time.Since(began) < req.wait+f.requestTimeout/4 {
				f.requestTimeout = max(f.requestTimeout/2, minRequestTimeout)
			}
			f.previous = req.sequence
			failing = false
			pause.Reset()
			f.processResponses(responses)
			if p := f.smallReplyPartition(responses); p != nil {
				f.deferFetch(p)
			}
			continue
		}
		f.resetSession()
		if errors.Is(err, context.DeadlineExceeded) {
			f.requestTimeout = min(2*f.requestTimeout, maxRequestTimeout)
		}
		if !failing && leaderCtx.Err() == nil && !errors.Is(err, errUnknownBroker) && !errors.Is(err, errNoSession) {
			f.m.logger.Warn("could not fetch from a leader", "leader", f.leader, "err", err)
		}
		failing = true
		pause.Wait(leaderCtx, nil)
	}
}

// nextRequest describes what has changed since the last.
func (f *fetcher) nextRequest(c *leaderClient) (*request, context.Context) {
	broker := &f.m.cluster.Load().settings
	req := &request{
		kind: kindFetch, previous: f.previous, wait: broker.ReplicaFetchWait,
		maxBytes: broker.ReplicaFetchResponseMaxBytes, maxPartitionBytes: broker.ReplicaFetchMaxBytes,
	}
	for p, until := range f.paused {
		if left := time.Until(until); left > 0 {
			req.wait = min(req.wait, left)
		} else {
			delete(f.paused, p)
			f.markDirty(p)
		}
	}
	f.mu.Lock()
	f.sequence++
	dirty, leaderCtx := drain(f.dirty), f.leaderCtx
	req.sequence, f.interruptFetch = f.sequence, false
	f.mu.Unlock()

	producers := producersFetch{c: c, leaderCtx: leaderCtx}
	for _, p := range dirty {
		at, following := p.fetchState(f)
		if _, paused := f.paused[p]; following && !paused {
			delay := p.throttleDelay()
			if delay == 0 && !producers.ensureProducers(p, at) {
				delay = refetchDelay
			}
			if delay > 0 {
				f.paused[p], req.wait = time.Now().Add(delay), min(req.wait, delay)
			}
		}
		if _, paused := f.paused[p]; following && !paused {
			f.requested[p.id] = requestedPartition{p, at}
			req.partitions = append(req.partitions, partitionRequest{p.id, at})
		} else if f.requested[p.id].p == p {
			delete(f.requested, p.id)
			req.forgotten = append(req.forgotten, p.id)
		}
	}
	return req, leaderCtx
}

// idle waits for a partition to follow, or for a paused one to resume.
func (f *fetcher) idle(resume time.Duration) {
	var resumed <-chan time.Time
	if len(f.paused) > 0 {
		resumed = time.After(resume)
	}
	select {
	case <-f.wake:
	case <-resumed:
	case <-f.m.ctx.Done():
	}
}

// resetSession makes the next poll list every partition: there is no knowing what
// the leader made of the last.
func (f *fetcher) resetSession() {
	for _, q := range f.requested {
		f.markDirty(q.p)
	}
	clear(f.requested)
	f.previous = 0
}

// fetch returns answers that are valid until the next.
func (f *fetcher) fetch(leaderCtx context.Context, c *leaderClient, req *request) (responses []partitionResponse, err error) {
	if f.reply, err = c.call(leaderCtx, req, req.wait+f.requestTimeout, f.reply); err == nil {
		responses, err = decodeReply(f.reply)
	}
	if len(responses) == 0 {
		f.reply = nil
	}
	return responses, err
}

// processResponses applies a reply.
func (f *fetcher) processResponses(responses []partitionResponse) {
	for _, a := range responses {
		q, asked := f.requested[a.id]
		if !asked {
			continue
		}
		if a.refusal != nil {
			// The leader keeps the partition in the session, and answers when it can.
			f.m.logger.Debug("a leader refused a fetch", "leader", f.leader, "partition", q.p.tp, "err", a.refusal)
			continue
		}
		moved, err := q.p.applyResponse(q.state, a)
		if vfs.IsFull(err) { // which has been logged, once for all partitions
			f.paused[q.p] = time.Now().Add(spaceCheckInterval)
		} else if err != nil {
			f.m.warnUnlessClosed("could not use what a leader sent", "leader", f.leader, "partition", q.p.tp, "err", err)
			f.paused[q.p] = time.Now().Add(refetchDelay)
		}
		if len(a.batches) > 0 && q.p.throttled() {
			f.m.followerThrottle.spend(int64(len(a.batches)))
		}
		if moved || err != nil {
			f.markDirty(q.p)
		}
	}
}

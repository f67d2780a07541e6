package replica

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// A follower's fetch, and its session.
//
// The goal is to copy each leader's records with little delay, at a cost that grows with the
// partitions that changed and not with those that exist (as in KIP-227). A broker has one fetcher
// for each leader, and the leader has one fetchSession for each follower. One round goes:
//
//  1. nextRequest lists each dirty partition with its fetch state: the leader epoch, and the log's
//     start, safe end, end and last epoch. The first fetch of a session lists every partition.
//  2. The leader merges those into the session (leader_session.go), and compares each with its own
//     log (leader_fetch.go). If the follower's end and last epoch show that its log is a prefix of
//     the leader's, its safe end counts towards the high watermark.
//  3. The leader holds the request until it has records or a truncation to send, or the wait is up.
//     A new high watermark alone first lingers, in case records follow (linger.go).
//  4. applyResponse appends or truncates, and marks the partition dirty. The next fetch goes out
//     while the disk syncs. A small reply is the exception (follower_deferred_fetch.go).
//  5. When the sync ends, that fetch is probably waiting at the leader. So a second goroutine sends
//     a progress request with the new safe end. It also uses one to interrupt the fetch when a
//     partition joins, leaves or changes its role.
//
// Any message may be lost, and a request may arrive late or twice. These rules make that safe:
//
//   - Each fetch has a sequence number, and names the one before it. The leader serves an
//     incremental fetch only if that is the last one it served. It serves a full one only if it is
//     newer.
//   - After any failed fetch the follower cannot know what the leader has seen, so it starts a new
//     session.
//   - A response is applied only if the log and the role are still those that the request
//     described.
//   - A progress request only repeats what the next fetch will say, so losing one costs only time.
//
// The rules for one partition are in package replicacore, and the messages are in wire.go.

const (
	// The timeout of a call to a leader starts short, in case the connection has died silently. It
	// doubles each time it expires, in case the connection is only slow.
	minRequestTimeout = 5 * time.Second
	maxRequestTimeout = 160 * time.Second
	// refetchDelay is how long a partition stays out of the session after it could not use a
	// response.
	refetchDelay = 250 * time.Millisecond
)

// fetcher follows every partition that one broker leads, with two goroutines. fetchLoop fetches,
// and writes what it gets. progressLoop speaks while a fetch waits at the leader: it reports syncs
// that have finished, and interrupts the fetch when it is out of date.
type fetcher struct {
	m      *Manager
	leader brokerkit.BrokerID
	// wake wakes fetchLoop when it is idle or defers a fetch, and wakeProgress wakes progressLoop.
	wake, wakeProgress chan struct{}
	deferTimeout       lingerTimer // ends the wait of a deferred fetch
	// answered is when the leader last answered a fetch, as a time.Duration since began.
	began    time.Time
	answered atomic.Int64

	mu sync.Mutex
	// toList holds the partitions that the next fetch must list. newlySynced holds those whose safe
	// end has risen, which progressLoop reports without waiting for that fetch.
	toList, newlySynced map[*Partition]struct{}
	// sequence is that of the newest fetch. interruptFetch is set if the leader should answer it
	// at once.
	sequence       int64
	interruptFetch bool
	deferred       deferredFetch
	// leaderCtx is the parent of every call. It is cancelled and replaced when the leader restarts
	// or moves.
	leaderCtx       context.Context
	cancelLeaderCtx context.CancelFunc

	// requested and the fields below belong to fetchLoop. requested mirrors the leader's session
	// as it should be after the fetch whose sequence is previous. That is zero if there is no
	// session.
	requested map[partitionID]requestedPartition
	previous  int64
	// paused holds the partitions that are out of the session for a throttle or an error, and
	// until when.
	paused         map[*Partition]time.Time
	requestTimeout time.Duration
	// reply is the buffer of the latest reply, for reuse. It is freed when a fetch returns
	// nothing.
	reply []byte
}

// requestedPartition is a partition in the session, with the fetch state that was last sent for it.
// The leader's responses refer to that state.
type requestedPartition struct {
	p     *Partition
	state replicacore.FetchState
}

// assignFetcherLocked gives the partition to its leader's fetcher, or to none if it does not
// follow.
func (p *Partition) assignFetcherLocked() {
	var next *fetcher
	if leader, following := p.core.Following(); following {
		next = p.m.fetcher(leader)
	}
	if p.fetcher != nil && p.fetcher != next {
		p.fetcher.roleChanged(p)
	}
	p.fetcher = next
	if next != nil {
		next.roleChanged(p)
	}
}

// fetcher returns the fetcher for a leader. One that it starts runs until the manager closes.
func (m *Manager) fetcher(leader brokerkit.BrokerID) *fetcher {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f := m.fetchers[leader]; f != nil {
		return f
	}
	f := &fetcher{
		m: m, leader: leader, began: time.Now(),
		wake: make(chan struct{}, 1), wakeProgress: make(chan struct{}, 1),
		toList: map[*Partition]struct{}{}, newlySynced: map[*Partition]struct{}{},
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
	f.toList[p] = struct{}{}
	f.interruptFetch = true
	f.mu.Unlock()
	syncx.Signal(f.wake)
	syncx.Signal(f.wakeProgress)
}

// synced notes that a partition's safe end has risen.
func (f *fetcher) synced(p *Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.toList[p] = struct{}{}
	if f.deferred.noteSync(p) {
		syncx.Signal(f.wake)
		return
	}
	f.newlySynced[p] = struct{}{}
	syncx.Signal(f.wakeProgress)
}

// listInNextFetch has the next fetch list a partition, and does not interrupt the present one.
func (f *fetcher) listInNextFetch(p *Partition) {
	f.mu.Lock()
	f.toList[p] = struct{}{}
	f.mu.Unlock()
}

// drain empties a set, and returns what was in it.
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
		synced := drain(f.newlySynced)
		leaderCtx := f.leaderCtx
		if f.interruptFetch {
			req.sequence = f.sequence
			f.interruptFetch = false
		}
		f.mu.Unlock()
		for _, p := range synced {
			if at, ok := p.fetchState(f); ok && !p.needsProducers(at) {
				req.partitions = append(req.partitions, partitionRequest{p.id, at})
			}
		}
		if req.sequence != 0 || len(req.partitions) > 0 {
			_, _ = c.call(leaderCtx, &req, minRequestTimeout, nil) // the next fetch repeats whatever is lost here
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
			f.answered.Store(int64(time.Since(f.began)))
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

// nextRequest builds a fetch from what has changed since the last, and updates requested to match.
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
			f.listInNextFetch(p)
		}
	}
	f.mu.Lock()
	f.sequence++
	dirty := drain(f.toList)
	leaderCtx := f.leaderCtx
	req.sequence = f.sequence
	f.interruptFetch = false
	f.mu.Unlock()

	producers := producersFetch{c: c, leaderCtx: leaderCtx}
	for _, p := range dirty {
		at, following := p.fetchState(f)
		if _, paused := f.paused[p]; following && !paused {
			delay := p.fetchThrottles().delay()
			if delay == 0 && !producers.ensureProducers(p, at) {
				delay = refetchDelay
			}
			if delay > 0 {
				f.paused[p] = time.Now().Add(delay)
				req.wait = min(req.wait, delay)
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

// resetSession makes the next fetch a full one. After a failure the follower cannot know whether
// the leader applied the last.
func (f *fetcher) resetSession() {
	for _, q := range f.requested {
		f.listInNextFetch(q.p)
	}
	clear(f.requested)
	f.previous = 0
}

// fetch makes one round trip. The responses are valid until the next.
func (f *fetcher) fetch(leaderCtx context.Context, c *leaderClient, req *request) (responses []partitionResponse, err error) {
	f.reply, err = c.call(leaderCtx, req, req.wait+f.requestTimeout, f.reply)
	if err == nil {
		responses, err = decodeReply(f.reply)
	}
	if len(responses) == 0 {
		f.reply = nil
	}
	return responses, err
}

// processResponses applies a reply to its partitions, and pauses those for which that fails.
func (f *fetcher) processResponses(responses []partitionResponse) {
	for _, a := range responses {
		q, asked := f.requested[a.id]
		if !asked {
			continue
		}
		if a.leaderErr != nil {
			// The leader keeps the partition in the session, and answers when it can.
			f.m.logger.Debug("a leader refused a fetch", "leader", f.leader, "partition", q.p.tp, "err", a.leaderErr)
			continue
		}
		moved, err := q.p.applyResponse(q.state, a)
		if vfs.IsFull(err) { // which has been logged, once for all partitions
			f.paused[q.p] = time.Now().Add(spaceCheckInterval)
		} else if err != nil {
			f.m.warnUnlessClosed("could not use what a leader sent", "leader", f.leader, "partition", q.p.tp, "err", err)
			f.paused[q.p] = time.Now().Add(refetchDelay)
		}
		if len(a.batches) > 0 {
			q.p.fetchThrottles().spend(int64(len(a.batches)))
		}
		if moved || err != nil {
			f.listInNextFetch(q.p)
		}
	}
}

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
	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	// A call to a leader is given up after a time that starts short, in case the
	// link has died silently, and grows in case it is only slow.
	shortestPatience, longestPatience = 5 * time.Second, 160 * time.Second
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
	wake, nudge chan struct{}
	overdue     reminder // of a held poll

	mu sync.Mutex
	// moved holds the partitions that the next poll must mention, and safer those
	// that should not wait for it.
	moved, safer map[*Partition]struct{}
	// sequence is that of the newest poll, and outdated whether to cut it short.
	sequence int64
	outdated bool
	hold     hold
	// link ends, and is replaced, when the leader restarts or moves.
	link    context.Context
	cutLink context.CancelFunc

	// The polling goroutine owns the rest. asked is the leader's session as it
	// should be after the poll numbered previous, which is zero if there is none.
	asked    map[partitionID]question
	previous int64
	paused   map[*Partition]time.Time
	patience time.Duration
	// reply holds the latest, until the leader has had nothing to say for a whole poll.
	reply []byte
}

// question is the position that the leader's answers refer to.
type question struct {
	p  *Partition
	at replicacore.Position
}

// followLocked puts the partition with its leader's fetcher, or with none.
func (p *Partition) followLocked() {
	var next *fetcher
	if leader, following := p.core.Following(); following {
		next = p.m.fetcher(leader)
	}
	if p.fetcher != nil && p.fetcher != next {
		p.fetcher.changed(p)
	}
	if p.fetcher = next; next != nil {
		next.changed(p)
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
		wake: make(chan struct{}, 1), nudge: make(chan struct{}, 1),
		moved: map[*Partition]struct{}{}, safer: map[*Partition]struct{}{},
		asked: map[partitionID]question{}, paused: map[*Partition]time.Time{},
		patience: shortestPatience,
	}
	f.overdue.wake = f.wake
	f.link, f.cutLink = context.WithCancel(m.ctx)
	m.fetchers[leader] = f
	m.background.Go(f.pollLoop)
	m.background.Go(f.progressLoop)
	return f
}

// redirectFetchers abandons calls to leaders that have died, restarted or moved.
func (m *Manager) redirectFetchers(old, now *cluster) {
	m.mu.RLock()
	fetchers := slices.Collect(maps.Values(m.fetchers))
	m.mu.RUnlock()
	for _, f := range fetchers {
		was, is := old.peers[f.leader], now.peers[f.leader]
		if was.Addr != is.Addr || was.Epoch != is.Epoch || old.brokerEpoch != now.brokerEpoch {
			f.mu.Lock()
			f.cutLink()
			f.link, f.cutLink = context.WithCancel(m.ctx)
			f.mu.Unlock()
		}
	}
}

// changed notes that a partition has joined, left or changed its role.
func (f *fetcher) changed(p *Partition) {
	f.mu.Lock()
	f.moved[p], f.outdated = struct{}{}, true
	f.mu.Unlock()
	signal(f.wake)
	signal(f.nudge)
}

// synced notes that a partition's safe end has risen.
func (f *fetcher) synced(p *Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.moved[p] = struct{}{}; f.hold.noteSync(p) {
		signal(f.wake)
		return
	}
	f.safer[p] = struct{}{}
	signal(f.nudge)
}

func (f *fetcher) mention(p *Partition) {
	f.mu.Lock()
	f.moved[p] = struct{}{}
	f.mu.Unlock()
}

func drain(set map[*Partition]struct{}) []*Partition {
	all := slices.AppendSeq(make([]*Partition, 0, len(set)), maps.Keys(set))
	clear(set)
	return all
}

func (f *fetcher) progressLoop() {
	c := caller{f: f}
	for {
		select {
		case <-f.nudge:
		case <-f.m.ctx.Done():
			return
		}
		req := request{kind: kindProgress}
		f.mu.Lock()
		safer, link := drain(f.safer), f.link
		if f.outdated {
			req.sequence, f.outdated = f.sequence, false
		}
		f.mu.Unlock()
		for _, p := range safer {
			if at, ok := p.position(f); ok && !p.needsProducers(at) {
				req.positions = append(req.positions, position{p.id, at})
			}
		}
		if req.sequence != 0 || len(req.positions) > 0 {
			_, _ = c.call(link, &req, shortestPatience, nil) // if this is lost, the next poll says it all
		}
	}
}

func (f *fetcher) pollLoop() {
	var pause backoff
	c := &caller{f: f}
	for f.m.ctx.Err() == nil {
		req, link := f.nextPoll(c)
		if len(f.asked) == 0 && len(req.leaving) == 0 {
			f.idle(req.wait)
			continue
		}
		began := time.Now()
		answers, err := f.poll(link, c, req)
		if err == nil {
			if time.Since(began) < req.wait+f.patience/4 {
				f.patience = max(f.patience/2, shortestPatience)
			}
			f.previous, pause = req.sequence, 0
			f.take(answers)
			if p := f.trickle(answers); p != nil {
				f.holdPoll(p)
			}
			continue
		}
		f.endSession()
		if errors.Is(err, context.DeadlineExceeded) {
			f.patience = min(2*f.patience, longestPatience)
		}
		if pause == 0 && link.Err() == nil && !errors.Is(err, errUnknownBroker) && !errors.Is(err, errNoSession) {
			f.m.logger.Warn("could not fetch from a leader", "leader", f.leader, "err", err)
		}
		sleep(link, pause.next())
	}
}

// nextPoll describes what has changed since the last.
func (f *fetcher) nextPoll(c *caller) (*request, context.Context) {
	broker := &f.m.cluster.Load().settings
	req := &request{
		kind: kindPoll, previous: f.previous, wait: broker.ReplicaFetchWait,
		maxBytes: broker.ReplicaFetchResponseMaxBytes, maxPartitionBytes: broker.ReplicaFetchMaxBytes,
	}
	for p, until := range f.paused {
		if left := time.Until(until); left > 0 {
			req.wait = min(req.wait, left)
		} else {
			delete(f.paused, p)
			f.mention(p)
		}
	}
	f.mu.Lock()
	f.sequence++
	moved, link := drain(f.moved), f.link
	req.sequence, f.outdated = f.sequence, false
	f.mu.Unlock()

	producers := producersFetch{c: c, link: link}
	for _, p := range moved {
		at, following := p.position(f)
		if _, paused := f.paused[p]; following && !paused {
			delay := p.throttleDelay()
			if delay == 0 && !producers.complete(p, at) {
				delay = refetchDelay
			}
			if delay > 0 {
				f.paused[p], req.wait = time.Now().Add(delay), min(req.wait, delay)
			}
		}
		if _, paused := f.paused[p]; following && !paused {
			f.asked[p.id] = question{p, at}
			req.positions = append(req.positions, position{p.id, at})
		} else if f.asked[p.id].p == p {
			delete(f.asked, p.id)
			req.leaving = append(req.leaving, p.id)
		}
	}
	return req, link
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

// endSession makes the next poll list every partition: there is no knowing what
// the leader made of the last.
func (f *fetcher) endSession() {
	for _, q := range f.asked {
		f.mention(q.p)
	}
	clear(f.asked)
	f.previous = 0
}

// poll returns answers that are valid until the next.
func (f *fetcher) poll(link context.Context, c *caller, req *request) (answers []answer, err error) {
	if f.reply, err = c.call(link, req, req.wait+f.patience, f.reply); err == nil {
		answers, err = decodeReply(f.reply)
	}
	if len(answers) == 0 {
		f.reply = nil
	}
	return answers, err
}

// take applies a reply.
func (f *fetcher) take(answers []answer) {
	for _, a := range answers {
		q, asked := f.asked[a.id]
		if !asked {
			continue
		}
		if a.refusal != nil {
			// The leader keeps the partition in the session, and answers when it can.
			f.m.logger.Debug("a leader refused a fetch", "leader", f.leader, "partition", q.p.tp, "err", a.refusal)
			continue
		}
		moved, err := q.p.follow(q.at, a)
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
			f.mention(q.p)
		}
	}
}

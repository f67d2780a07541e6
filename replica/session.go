package replica

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/zerocopy"
)

const (
	// maxSessionPartitions bounds the memory that one follower can claim.
	maxSessionPartitions = 1 << 20
	// maxReplyBytes keeps every length in a reply within 32 bits.
	maxReplyBytes = 1 << 30
)

// session is what a leader remembers of one follower between polls, so that a poll
// costs in proportion to the partitions that changed and not to those that exist.
type session struct {
	m        *Manager
	follower brokerkit.BrokerID
	wake     chan struct{}
	news     reminder

	// turn holds a token while a poll is served, which then owns the next fields.
	turn  chan struct{}
	last  stamp
	open  bool // whether the poll after last may build on it
	feeds map[partitionID]*feed
	// unsettled holds the feeds that may need an answer though their partition
	// does not change: those refused, throttled or outside the ISR.
	unsettled map[*feed]struct{}
	timeout   *time.Timer
	// replied is the latest confirmation to have begun before the last reply, and confirmed
	// the latest that the present poll vouches for.
	replied, confirmed uint64

	mu sync.Mutex
	// ready holds the feeds to look at, longest waiting first.
	ready []*feed
	// recheck asks for a look at the unsettled feeds too.
	recheck bool
	// The poll named by interrupted must not wait, nor any while others are queued for the
	// turn: the follower has given up on it. Neither outlasts a wrong number in a message.
	interrupted stamp
	queued      int
	// polled is when the latest poll arrived.
	polled time.Time
	// unordered lets the next poll start a session whatever its stamp.
	unordered bool
}

// Handle serves a request from another broker's [Transport], and adds the reply to
// a message, which the caller must send and then reset. Records are added as file
// regions. It may wait for replica.fetch.wait.max.ms, and keeps none of req.
//
// It trusts the sender to be the broker that it says it is. After an error, it is
// enough to fail the sender's round trip in any way.
func (m *Manager) Handle(ctx context.Context, req []byte, reply *zerocopy.Message) error {
	if err := m.handle(ctx, req, reply); err != nil {
		return fmt.Errorf("replica: %w", err)
	}
	return nil
}

func (m *Manager) handle(ctx context.Context, data []byte, reply *zerocopy.Message) error {
	switch {
	case m.ctx.Err() != nil:
		return ErrClosed
	case len(data) == 0:
		return errMalformed
	case data[0] != wireVersion && (len(data) < 2 || data[0] != requestKind(data[1]).version()):
		reply.AddBytes(encodeReplyHeader(statusBadVersion, 0))
		return nil
	}
	req, err := decodeRequest(data[1:])
	if err != nil {
		return err
	}
	if peer, live := m.cluster.Load().peers[req.from]; !live || req.brokerEpoch != peer.Epoch {
		reply.AddBytes(encodeReplyHeader(statusUnknownBroker, 0))
		return nil
	}
	if req.kind == kindProducers {
		return m.serveProducers(req, reply)
	}
	if req.kind == kindCopy {
		return m.serveCopy(req, reply)
	}
	s := m.session(req.from)
	if req.kind == kindPoll {
		return s.poll(ctx, req, reply)
	}
	for _, at := range req.positions {
		if p := m.lookup(at.id); p != nil {
			p.noteProgress(req.from, at.Position)
		}
	}
	if req.sequence != 0 {
		s.interrupt(req.stamp)
	}
	reply.AddBytes(encodeReplyHeader(statusOK, 0))
	return nil
}

func (m *Manager) session(follower brokerkit.BrokerID) *session {
	m.mu.RLock()
	s := m.sessions[follower]
	m.mu.RUnlock()
	if s != nil {
		return s
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sessions[follower] == nil {
		wake := make(chan struct{}, 1)
		m.sessions[follower] = &session{
			m: m, follower: follower,
			wake: wake, news: reminder{wake: wake}, turn: make(chan struct{}, 1),
			feeds: map[partitionID]*feed{}, unsettled: map[*feed]struct{}{}, timeout: time.NewTimer(0),
		}
	}
	return m.sessions[follower]
}

// refreshSessions lets followers that heard of an update before this broker did
// be answered now, and frees the sessions of brokers that have died.
func (m *Manager) refreshSessions() {
	m.mu.RLock()
	sessions := slices.Collect(maps.Values(m.sessions))
	m.mu.RUnlock()
	peers := m.cluster.Load().peers
	for _, s := range sessions {
		s.mu.Lock()
		s.recheck = true
		s.mu.Unlock()
		signal(s.wake)
		if _, live := peers[s.follower]; !live {
			select {
			case s.turn <- struct{}{}:
				s.clear()
				<-s.turn
			default: // still polling; a later update will find it idle
			}
		}
	}
}

// forgetPollOrder follows a full update, which may come from a restored store. A follower
// that has also lost its directory then has a broker epoch that it had before.
func (m *Manager) forgetPollOrder() {
	m.mu.RLock()
	sessions := slices.Collect(maps.Values(m.sessions))
	m.mu.RUnlock()
	for _, s := range sessions {
		s.mu.Lock()
		s.unordered = true
		s.mu.Unlock()
	}
}

// admits reports whether a poll continues the session, or starts one and is no late arrival.
func (s *session) admits(req *request) bool {
	if req.previous != 0 {
		return req.after(s.last) && s.open && s.last == stamp{req.brokerEpoch, req.previous}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unordered || req.after(s.last)
}

func (s *session) interrupt(poll stamp) {
	s.mu.Lock()
	s.interrupted = poll
	s.mu.Unlock()
	signal(s.wake)
}

// takeTurn ends the poll that is being served, if any is, and waits for it to return.
func (s *session) takeTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	default:
	}
	s.addQueued(1)
	defer s.addQueued(-1)
	signal(s.wake)
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session) addQueued(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queued += n
}

// enqueue has the next or the waiting poll look at a feed.
func (s *session) enqueue(f *feed) {
	s.mu.Lock()
	s.enqueueLocked(f)
	s.mu.Unlock()
	signal(s.wake)
}

// enqueueNews is enqueue for what can linger.
func (s *session) enqueueNews(f *feed) {
	s.mu.Lock()
	s.enqueueLocked(f)
	s.mu.Unlock()
	s.news.note(time.Now())
}

func (s *session) enqueueLocked(f *feed) {
	if !f.queued {
		f.queued, s.ready = true, append(s.ready, f)
	}
}

func (s *session) poll(ctx context.Context, req *request, reply *zerocopy.Message) error {
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	defer func() { <-s.turn }()
	if !s.admits(req) {
		reply.AddBytes(encodeReplyHeader(statusNoSession, 0))
		return nil
	}
	if err := s.update(req); err != nil {
		s.clear()
		return err
	}
	out := &outgoing{room: min(req.maxBytes, maxReplyBytes), perPartition: req.maxPartitionBytes}
	if err := s.gather(ctx, req, out); err != nil {
		s.clear() // its feeds believe that they have told what was never sent
		return err
	}
	s.replied = s.m.confirmations.Load()
	out.encode(reply)
	return nil
}

// update applies a poll's changes to the session.
func (s *session) update(req *request) error {
	if req.previous == 0 {
		s.clear()
	}
	s.last, s.open, s.confirmed = req.stamp, true, s.replied
	for _, id := range req.leaving {
		if f := s.feeds[id]; f != nil {
			s.drop(f)
		}
	}
	for _, at := range req.positions {
		f := s.feeds[at.id]
		if f == nil {
			if len(s.feeds) == maxSessionPartitions {
				return fmt.Errorf("broker %d fetches more than %d partitions", s.follower, maxSessionPartitions)
			}
			f = &feed{session: s, id: at.id}
			s.feeds[at.id] = f
		}
		f.move(at.Position)
		s.mu.Lock()
		s.enqueueLocked(f)
		s.mu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recheck, s.polled, s.unordered = true, time.Now(), false
	return nil
}

func (s *session) silence() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.polled)
}

func (s *session) drop(f *feed) {
	f.detach()
	delete(s.feeds, f.id)
	delete(s.unsettled, f)
}

// clear empties the session, so that the follower must start another.
func (s *session) clear() {
	for _, f := range s.feeds {
		s.drop(f)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready, s.open, s.replied = nil, false, 0
}

// gather waits until there is something worth sending, or the poll's time is up.
func (s *session) gather(ctx context.Context, req *request, out *outgoing) error {
	deadline := time.Now().Add(req.wait)
	defer s.timeout.Stop()
	for {
		unsignal(s.wake) // what it stood for is about to be seen
		arose := s.news.take()
		interrupted := s.collect(req.stamp, out)
		now := time.Now()
		if out.urgent || interrupted || !now.Before(deadline) {
			return nil
		}
		if len(out.feeds) > 0 {
			if arose = cmp.Or(arose, now); now.Sub(arose) >= linger {
				return nil
			}
			s.news.note(arose)
		}
		wait := deadline.Sub(now)
		if out.throttled > 0 {
			wait = min(wait, out.throttled)
		}
		deadline = now.Add(wait)
		s.timeout.Reset(wait)
		select {
		case <-s.wake:
		case <-s.timeout.C:
		case <-ctx.Done():
			return ctx.Err()
		case <-s.m.ctx.Done():
			return ErrClosed
		}
	}
}

// collect looks at the feeds that are ready, until the reply is full. The rest keep
// their places at the head of the queue, so no partition starves.
func (s *session) collect(poll stamp, out *outgoing) (interrupted bool) {
	s.mu.Lock()
	if s.recheck {
		for f := range s.unsettled {
			s.enqueueLocked(f)
		}
	}
	s.recheck = false
	n := len(s.ready)
	interrupted = poll == s.interrupted || s.queued > 0
	s.mu.Unlock()

	for ; n > 0 && !out.full(); n-- {
		s.mu.Lock()
		f := s.ready[0]
		s.ready, f.queued = s.ready[1:], false
		s.mu.Unlock()
		if s.feeds[f.id] != f {
			continue
		}
		settled := f.serve(out)
		out.urgent = out.urgent || f.askAgain
		if settled && !f.askAgain {
			delete(s.unsettled, f)
		} else {
			s.unsettled[f] = struct{}{}
		}
	}
	return interrupted
}

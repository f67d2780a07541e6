package replica

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/zerocopy"
)

const (
	// maxSessionPartitions bounds the memory that one follower can claim.
	maxSessionPartitions = 1 << 20
	// maxReplyBytes keeps every length in a reply within 32 bits.
	maxReplyBytes = 1 << 30
)

// fetchSession is what a leader remembers of one follower between polls, so that a poll
// costs in proportion to the partitions that changed and not to those that exist.
type fetchSession struct {
	m               *Manager
	follower        brokerkit.BrokerID
	wake            chan struct{}
	watermarkUpdate lingerTimer

	// serving holds a token while a poll is served, which then owns the next fields.
	serving    chan struct{}
	last       fetchID
	open       bool // whether the poll after last may build on it
	partitions map[partitionID]*sessionPartition
	// needRecheck holds the feeds that may need an answer though their partition
	// does not change: those refused, throttled or outside the ISR.
	needRecheck map[*sessionPartition]struct{}
	timeout     *time.Timer
	// confirmationAtReply is the latest confirmation to have begun before the last reply, and confirmed
	// the latest that the present poll vouches for.
	confirmationAtReply, confirmationVouched uint64

	mu sync.Mutex
	// ready holds the feeds to look at, longest waiting first.
	ready []*sessionPartition
	// recheck asks for a look at the unsettled feeds too.
	recheck bool
	// The poll named by interrupted must not wait, nor any while others are queued for the
	// turn: the follower has given up on it. Neither outlasts a wrong number in a message.
	interrupted    fetchID
	waitingFetches int
	// lastFetchAt is when the latest poll arrived.
	lastFetchAt time.Time
	// acceptAnyID lets the next poll start a session whatever its stamp.
	acceptAnyID bool
}

// accepts reports whether a poll continues the session, or starts one and is no late arrival.
func (s *fetchSession) accepts(req *request) bool {
	if req.previous != 0 {
		return req.after(s.last) && s.open && s.last == fetchID{req.brokerEpoch, req.previous}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.acceptAnyID || req.after(s.last)
}

func (s *fetchSession) interrupt(id fetchID) {
	s.mu.Lock()
	s.interrupted = id
	s.mu.Unlock()
	syncx.Signal(s.wake)
}

// acquire ends the poll that is being served, if any is, and waits for it to return.
func (s *fetchSession) acquire(ctx context.Context) error {
	select {
	case s.serving <- struct{}{}:
		return nil
	default:
	}
	s.addWaiting(1)
	defer s.addWaiting(-1)
	syncx.Signal(s.wake)
	select {
	case s.serving <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *fetchSession) addWaiting(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waitingFetches += n
}

// enqueue has the next or the waiting poll look at a feed.
func (s *fetchSession) enqueue(f *sessionPartition) {
	s.mu.Lock()
	s.enqueueLocked(f)
	s.mu.Unlock()
	syncx.Signal(s.wake)
}

// enqueueLingering is enqueue for what can linger.
func (s *fetchSession) enqueueLingering(f *sessionPartition) {
	s.mu.Lock()
	s.enqueueLocked(f)
	s.mu.Unlock()
	s.watermarkUpdate.start(time.Now())
}

func (s *fetchSession) enqueueLocked(f *sessionPartition) {
	if !f.queued {
		f.queued, s.ready = true, append(s.ready, f)
	}
}

func (s *fetchSession) serveFetch(ctx context.Context, req *request, reply *zerocopy.Message) error {
	if err := s.acquire(ctx); err != nil {
		return err
	}
	defer func() { <-s.serving }()
	if !s.accepts(req) {
		reply.AddBytes(encodeReplyHeader(statusNoSession, 0))
		return nil
	}
	if err := s.update(req); err != nil {
		s.clear()
		return err
	}
	out := &replyBuilder{bytesLeft: min(req.maxBytes, maxReplyBytes), maxPartitionBytes: req.maxPartitionBytes}
	if err := s.awaitData(ctx, req, out); err != nil {
		s.clear() // its feeds believe that they have told what was never sent
		return err
	}
	s.confirmationAtReply = s.m.confirmations.Load()
	out.encode(reply)
	return nil
}

// update applies a poll's changes to the session.
func (s *fetchSession) update(req *request) error {
	if req.previous == 0 {
		s.clear()
	}
	s.last, s.open, s.confirmationVouched = req.fetchID, true, s.confirmationAtReply
	for _, id := range req.forgotten {
		if f := s.partitions[id]; f != nil {
			s.drop(f)
		}
	}
	for _, at := range req.partitions {
		f := s.partitions[at.id]
		if f == nil {
			if len(s.partitions) == maxSessionPartitions {
				return fmt.Errorf("broker %d fetches more than %d partitions", s.follower, maxSessionPartitions)
			}
			f = &sessionPartition{session: s, id: at.id}
			s.partitions[at.id] = f
		}
		f.setState(at.Position)
		s.mu.Lock()
		s.enqueueLocked(f)
		s.mu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recheck, s.lastFetchAt, s.acceptAnyID = true, time.Now(), false
	return nil
}

func (s *fetchSession) sinceLastFetch() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.lastFetchAt)
}

func (s *fetchSession) drop(f *sessionPartition) {
	f.unsubscribe()
	delete(s.partitions, f.id)
	delete(s.needRecheck, f)
}

// clear empties the session, so that the follower must start another.
func (s *fetchSession) clear() {
	for _, f := range s.partitions {
		s.drop(f)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready, s.open, s.confirmationAtReply = nil, false, 0
}

// awaitData waits until there is something worth sending, or the poll's time is up.
func (s *fetchSession) awaitData(ctx context.Context, req *request, out *replyBuilder) error {
	deadline := time.Now().Add(req.wait)
	defer s.timeout.Stop()
	for {
		syncx.ClearSignal(s.wake) // what it stood for is about to be seen
		pendingSince := s.watermarkUpdate.take()
		interrupted := s.serveReady(req.fetchID, out)
		now := time.Now()
		if out.urgent || interrupted || !now.Before(deadline) {
			return nil
		}
		if len(out.partitions) > 0 {
			if pendingSince = cmp.Or(pendingSince, now); now.Sub(pendingSince) >= linger {
				return nil
			}
			s.watermarkUpdate.start(pendingSince)
		}
		wait := deadline.Sub(now)
		if out.throttleDelay > 0 {
			wait = min(wait, out.throttleDelay)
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

// serveReady looks at the feeds that are ready, until the reply is full. The rest keep
// their places at the head of the queue, so no partition starves.
func (s *fetchSession) serveReady(id fetchID, out *replyBuilder) (interrupted bool) {
	s.mu.Lock()
	if s.recheck {
		for f := range s.needRecheck {
			s.enqueueLocked(f)
		}
	}
	s.recheck = false
	n := len(s.ready)
	interrupted = id == s.interrupted || s.waitingFetches > 0
	s.mu.Unlock()

	for ; n > 0 && !out.full(); n-- {
		s.mu.Lock()
		f := s.ready[0]
		s.ready, f.queued = s.ready[1:], false
		s.mu.Unlock()
		if s.partitions[f.id] != f {
			continue
		}
		settled := f.serve(out)
		out.urgent = out.urgent || f.needsConfirmation
		if settled && !f.needsConfirmation {
			delete(s.needRecheck, f)
		} else {
			s.needRecheck[f] = struct{}{}
		}
	}
	return interrupted
}

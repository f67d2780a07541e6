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

// fetchSession is what a leader remembers of one follower between fetches. follower_fetcher.go
// describes the protocol.
//
// Each partition in the session subscribes to its Partition, which puts it in the ready queue when
// there is something new. A fetch looks only at that queue and at needRecheck, and waits on wake
// while it has nothing to send.
type fetchSession struct {
	m        *Manager
	follower brokerkit.BrokerID
	wake     chan struct{}
	// watermarkUpdate wakes the fetch once a new high watermark has lingered.
	watermarkUpdate lingerTimer

	// serving is a lock, held by the fetch that is being served. It guards the fields down to mu.
	serving    chan struct{}
	last       fetchID
	open       bool // whether an incremental fetch may follow last
	partitions map[partitionID]*sessionPartition
	// needRecheck holds the partitions that may need a response though nothing wakes them: those
	// that are refused or throttled, or whose follower is outside the ISR or owes a confirmation.
	needRecheck map[*sessionPartition]struct{}
	timeout     *time.Timer
	// confirmationAtReply is the number of the latest confirmation of leadership that began before
	// the last reply. confirmationVouched is the latest for which the present fetch is evidence.
	// See leader_confirm.go.
	confirmationAtReply, confirmationVouched uint64

	mu sync.Mutex
	// ready holds the partitions to look at, longest waiting first.
	ready []*sessionPartition
	// recheck asks for a look at those in needRecheck too.
	recheck bool
	// interrupted names a fetch that must be answered at once. It is matched exactly, so a wrong
	// sequence number in a message cannot cancel later fetches.
	interrupted fetchID
	// waitingFetches counts those that wait for serving. While there are any, the fetch that holds
	// it must not wait: the follower has given up on it.
	waitingFetches int
	// lastFetchAt is when the latest fetch arrived.
	lastFetchAt time.Time
	// acceptAnyID lets the next fetch start a session even if its id is not newer than last.
	acceptAnyID bool
}

// accepts reports whether a fetch continues the session, or starts a new one and is not a late
// arrival.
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

// acquire takes the serving lock. It first interrupts the fetch that holds it, if one does.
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

// enqueue has the waiting fetch, or else the next, look at a partition.
func (s *fetchSession) enqueue(f *sessionPartition) {
	s.mu.Lock()
	s.enqueueLocked(f)
	s.mu.Unlock()
	syncx.Signal(s.wake)
}

// enqueueLingering is enqueue for a new high watermark, which wakes the fetch only after linger.
func (s *fetchSession) enqueueLingering(f *sessionPartition) {
	s.mu.Lock()
	s.enqueueLocked(f)
	s.mu.Unlock()
	s.watermarkUpdate.start(time.Now())
}

func (s *fetchSession) enqueueLocked(f *sessionPartition) {
	if !f.queued {
		f.queued = true
		s.ready = append(s.ready, f)
	}
}

// serveFetch applies a fetch to the session, waits for something to send, and encodes the reply.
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
		s.clear() // its partitions have recorded responses that will never be sent
		return err
	}
	s.confirmationAtReply = s.m.confirmations.Load()
	out.encode(reply)
	return nil
}

// update applies a fetch's changes to the session.
func (s *fetchSession) update(req *request) error {
	if req.previous == 0 {
		s.clear()
	}
	s.last = req.fetchID
	s.open = true
	s.confirmationVouched = s.confirmationAtReply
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
		f.setState(at.FetchState)
		s.mu.Lock()
		s.enqueueLocked(f)
		s.mu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recheck = true
	s.lastFetchAt = time.Now()
	s.acceptAnyID = false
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
	s.ready = nil
	s.open = false
	s.confirmationAtReply = 0
}

// awaitData waits until there is something worth sending, or the fetch's time is up.
func (s *fetchSession) awaitData(ctx context.Context, req *request, out *replyBuilder) error {
	deadline := time.Now().Add(req.wait)
	defer s.timeout.Stop()
	for {
		syncx.ClearSignal(s.wake) // whatever sent it is about to be looked at
		pendingSince := s.watermarkUpdate.take()
		interrupted := s.serveReady(req.fetchID, out)
		now := time.Now()
		if out.urgent || interrupted || !now.Before(deadline) {
			return nil
		}
		if len(out.partitions) > 0 {
			pendingSince = cmp.Or(pendingSince, now)
			if now.Sub(pendingSince) >= linger {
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

// serveReady looks at the partitions that are ready, until the reply is full. The rest keep their
// places at the head of the queue, so no partition starves.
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
		s.ready = s.ready[1:]
		f.queued = false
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

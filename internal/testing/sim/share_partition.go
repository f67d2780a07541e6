package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// shareWriteWait is how long a request waits for its writes.
const shareWriteWait = 600 * time.Millisecond

// sharePartition drives a share partition's core for one leader epoch and one state epoch, as package
// wiring does.
type sharePartition struct {
	r           *replica
	w           *world
	oracle      *shareOracle
	leaderEpoch int32
	// core is nil until the state has been read.
	core       *sharepartitioncore.Partition
	stateEpoch int32
	waiting    []*shareFetch
	timerAt    time.Time
	// locks is the oracle's own record of who holds each offset.
	locks map[int64]shareLock
}

// A shareRequest is a member's ShareFetch for one partition.
type shareRequest struct {
	sharepartitioncore.Request
	acks []sharepartitioncore.Ack
	// leaving releases all that the member holds, and acquires nothing.
	leaving bool
}

// A shareFetch is a request that waits for its writes.
type shareFetch struct {
	acquisition *sharepartitioncore.Acquisition
	ackWrite    sharepartitioncore.WriteID
	// accepted and reserved are the oracle's.
	accepted []*shareRecord
	reserved reservation
	reply    func([]sharepartitioncore.Acquired, error)
}

func (p *process) serveShareFetch(o *partitionOracle, req shareRequest, reply func([]sharepartitioncore.Acquired, error)) {
	r := p.replicas[o.partition]
	if r == nil || !r.core.Leading() || r.core.Status() != brokerkit.ReplicaIntact {
		reply(nil, errRetry)
		return
	}
	if r.share == nil || !r.share.active() {
		r.share = &sharePartition{r: r, w: r.w, oracle: r.w.shares.oracles[o.partition], leaderEpoch: r.core.State().LeaderEpoch}
		r.share.load()
	}
	if r.share.core == nil {
		reply(nil, nil)
		return
	}
	if r.share.leaderEpoch < o.state.LeaderEpoch {
		r.w.stats["deposed share leader asked"]++
	}
	r.share.fetch(req, reply)
}

func (s *sharePartition) active() bool {
	return s.r.share == s && s.r.core.CheckLeader(s.leaderEpoch) == nil && s.r.core.Status() == brokerkit.ReplicaIntact
}

func (s *sharePartition) drop() {
	if s.r.share == s {
		s.r.share = nil
	}
}

func (s *sharePartition) load() {
	req := sharestatecore.ReadRequest{Key: s.oracle.key, LeaderEpoch: s.leaderEpoch}
	s.r.p.askShareCoordinator(req.Key, readShareState(req), func(stored sharestatecore.State, err error) {
		if err != nil || !s.active() || stored.WrittenEpoch != sharestatecore.NoEpoch {
			s.start(stored, err)
			return
		}
		s.r.newConfirmer().confirm(func(unconfirmed error) { s.start(stored, unconfirmed) })
	})
}

// start takes the state that was read, or why it could not be.
func (s *sharePartition) start(stored sharestatecore.State, err error) {
	if err != nil || !s.active() {
		s.w.tracef("broker %d cannot read the share state of %s in epoch %d: %v", s.r.p.id, s.r.oracle, s.leaderEpoch, err)
		s.drop()
		return
	}
	epoch := s.leaderEpoch
	if stored.WrittenEpoch != sharestatecore.NoEpoch {
		epoch = min(epoch, stored.WrittenEpoch)
	}
	log := sharepartitioncore.Log{ResetOffset: s.r.log.start, SharedEnd: s.r.core.EndOfEpoch(epoch).EndOffset}
	s.w.note("share partition loaded", "broker %d, %s, epoch %d: %+v, %+v", s.r.p.id, s.r.oracle, s.leaderEpoch, stored, log)
	s.oracle.loaded(s.r.log, stored)
	if len(stored.Ranges) > 0 {
		s.w.stats["records in flight inherited"]++
	}
	if sharepartitioncore.StoredEnd(stored) > log.SharedEnd {
		s.w.stats["share state beyond the log"]++
	}
	s.core = sharepartitioncore.New(s.w.now(), s.w.shares.options, stored, log)
	s.stateEpoch = stored.StateEpoch
	s.locks = map[int64]shareLock{}
	s.advance()
}

func (s *sharePartition) fetch(req shareRequest, reply func([]sharepartitioncore.Acquired, error)) {
	w := s.w
	f := &shareFetch{acquisition: s.core.Begin(req.Request), reply: reply}
	if len(req.acks) > 0 {
		var err error
		if f.ackWrite, err = s.core.Acknowledge(w.now(), req.Member, req.acks); err != nil {
			w.note("acknowledgement refused", "broker %d, %s, %+v: %v", s.r.p.id, s.r.oracle, req, err)
		} else {
			f.accepted = s.oracle.acknowledged(s, req)
		}
	}
	if req.leaving {
		s.core.ReleaseMember(req.Member)
		s.oracle.left(s, req.Member)
	} else {
		s.reserve(f.acquisition)
	}
	f.reserved = s.oracle.reserved(s, req.Member, f.acquisition.Acquired())
	s.waiting = append(s.waiting, f)
	s.advance()
	if slices.Contains(s.waiting, f) {
		s.r.p.after(shareWriteWait, func() { s.giveUp(f) })
	}
}

// reserve offers the acquisition what it wants of the committed records, each as a batch.
func (s *sharePartition) reserve(a *sharepartitioncore.Acquisition) {
	if s.core.AdvanceLogStart(s.r.log.start) > 0 {
		s.w.stats["share records lost to retention"]++
	}
	for wanted, ok := a.Next(); ok; wanted, ok = a.Next() {
		n := min(min(wanted.To, s.r.core.HighWatermark())-wanted.From, wanted.Records)
		if n <= 0 {
			break
		}
		var batches []sharepartitioncore.Batch
		for i, rec := range s.r.log.read(wanted.From, int(n)) {
			b := sharepartitioncore.Batch{First: wanted.From + int64(i), Last: wanted.From + int64(i)}
			if deliverable(rec) {
				b.Records = 1
			}
			batches = append(batches, b)
		}
		if batches == nil { // the record is damaged
			break
		}
		a.Offer(wanted.From, batches)
	}
	if a.Records() == 0 && s.w.chance(0.15) {
		s.probe()
	}
}

// probe is how a partition that has nothing to deliver learns that it has been reset.
func (s *sharePartition) probe() {
	s.r.p.askShareCoordinator(s.oracle.key, summarizeShareState(s.oracle.key), func(stored sharestatecore.State, err error) {
		if err == nil && (stored.StateEpoch != s.stateEpoch || stored.LeaderEpoch != s.leaderEpoch) {
			s.drop()
		}
	})
}

// deliverable is false for some records, which stand for control batches.
func deliverable(rec record) bool { return rec.id%11 != 0 }

// advance follows each event. It starts what the core wants done, and answers those who waited.
func (s *sharePartition) advance() {
	w := s.w
	s.waiting = slices.DeleteFunc(s.waiting, s.complete)
	if write, due := s.core.TakeWrite(); due {
		s.write(write)
	}
	if letters := s.core.TakeDeadLetters(); letters != nil {
		s.sendDeadLetters(letters)
	}
	if err := s.core.Check(); err != nil {
		w.failf("the share partition of %s on broker %d: %w", s.r.oracle, s.r.p.id, err)
	}
	if due, ok := s.core.NextDeadline(); ok && (s.timerAt.IsZero() || due.Before(s.timerAt)) {
		s.timerAt = due
		s.r.p.after(due.Sub(w.now()), func() {
			if s.active() && s.timerAt.Equal(due) {
				s.timerAt = time.Time{}
				s.core.Expire(w.now())
				s.advance()
			}
		})
	}
	counts := s.core.TakeCounts()
	if counts.Expired > 0 {
		w.stats["lock ended"]++
	}
	if counts.Exhausted > 0 {
		w.stats["delivery limit reached"]++
	}
}

// complete answers a request if its writes are stored.
func (s *sharePartition) complete(f *shareFetch) bool {
	if !s.core.IsStored(f.ackWrite) || !s.core.IsStored(f.acquisition.Write()) {
		return false
	}
	s.oracle.confirmed(f.accepted)
	if f.acquisition.Records() > 0 && f.acquisition.Deliver(s.w.now()) {
		s.oracle.delivered(s, f.reserved)
		f.reply(f.acquisition.Acquired(), nil)
	} else {
		f.reply(nil, nil)
	}
	return true
}

func (s *sharePartition) giveUp(f *shareFetch) {
	i := slices.Index(s.waiting, f)
	if i < 0 || !s.active() {
		return
	}
	s.w.note("share fetch timed out", "broker %d, %s", s.r.p.id, s.r.oracle)
	s.waiting = slices.Delete(s.waiting, i, i+1)
	f.acquisition.Cancel()
	f.reply(nil, errRetry)
	s.advance()
}

func (s *sharePartition) write(write sharepartitioncore.Write) {
	w := s.w
	req := sharestatecore.WriteRequest{
		Key: s.oracle.key, StateEpoch: s.stateEpoch, LeaderEpoch: s.leaderEpoch,
		StartOffset: write.StartOffset, Ranges: write.Ranges, Replace: write.Replace,
	}
	w.tracef("broker %d writes %+v", s.r.p.id, req)
	s.r.p.askShareCoordinator(req.Key, writeShareState(req), func(_ sharestatecore.State, err error) {
		switch {
		case errors.Is(err, sharestatecore.ErrFencedLeader):
			w.note("share leader fenced", "broker %d, %s", s.r.p.id, s.r.oracle)
			s.drop()
		case errors.Is(err, sharestatecore.ErrFencedState), errors.Is(err, sharestatecore.ErrUninitialized):
			w.note("share state fenced", "broker %d, %s", s.r.p.id, s.r.oracle)
			s.drop()
		case !s.active():
		case err == nil:
			s.core.WriteStored(write.ID)
			s.advance()
		default:
			w.note("share write in doubt", "broker %d, %s: %v", s.r.p.id, s.r.oracle, err)
			s.r.p.after(w.upTo(requestTimeout), func() {
				if s.active() {
					s.core.WriteFailed(write.ID)
					s.advance()
				}
			})
		}
	})
}

// sendDeadLetters takes some time, and may fail.
func (s *sharePartition) sendDeadLetters(letters []sharepartitioncore.DeadLetters) {
	s.r.p.after(s.w.upTo(requestTimeout), func() {
		if !s.active() {
			return
		}
		if !s.w.faultsOff {
			letters = letters[:s.w.rng.IntN(len(letters)+1)]
		}
		s.oracle.deadLettered(s, letters)
		s.core.DeadLettersDone(letters)
		s.advance()
	})
}

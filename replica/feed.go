package replica

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// feed is one partition in one follower's session. The poll that has the session's
// turn owns it, but for queued, which the session's lock guards.
type feed struct {
	session *session
	id      partitionID
	queued  bool

	at replicacore.Position
	// p is the partition that wakes the feed, or nil while the follower is refused.
	p *Partition
	// told is the last answer, which need not be repeated.
	told answer
	// askAgain is set while a confirmation of leadership waits for the follower's next poll.
	askAgain bool
	// listed is set while told is in a reply that has yet to be sent, with region.
	listed bool
	region zerocopy.Region
}

// outgoing is a reply being gathered.
type outgoing struct {
	feeds []*feed
	// room is the bytes of records that may still be added. The batch that uses it
	// up is sent whole, so even a limit of one byte delivers everything.
	room, perPartition int
	// urgent is set once the follower has something to do.
	urgent bool
	// throttled is how long until a throttled feed may be served, if one is waiting.
	throttled time.Duration
}

func (o *outgoing) full() bool { return o.urgent && o.room <= 0 }

func (o *outgoing) add(f *feed, a answer) {
	if f.told = a; !f.listed {
		f.listed, o.feeds = true, append(o.feeds, f)
	}
}

func (o *outgoing) encode(reply *zerocopy.Message) {
	e := encodeReplyHeader(statusOK, len(o.feeds))
	for _, f := range o.feeds {
		e.answer(f.told, f.region.Len())
	}
	reply.AddBytes(e)
	for _, f := range o.feeds {
		if f.region.Len() > 0 {
			reply.AddRegion(f.region)
		}
		f.listed, f.region = false, zerocopy.Region{}
	}
}

// move takes the follower's new position. If its role or log has changed, it may
// have thrown the last answer away.
func (f *feed) move(to replicacore.Position) {
	if to.BrokerEpoch != f.at.BrokerEpoch || to.LeaderEpoch != f.at.LeaderEpoch || to.Cuts != f.at.Cuts {
		f.told = answer{}
	}
	f.at = to
}

func (f *feed) detach() {
	if p := f.p; p != nil {
		p.mu.Lock()
		p.feeds = without(p.feeds, f)
		p.mu.Unlock()
		f.p = nil
	}
}

func (p *Partition) wakeFeedsLocked() {
	for _, f := range p.feeds {
		f.session.enqueue(f)
	}
}

// followedLocked reports whether the whole ISR is still fetching from this leader. If
// not, it may have been replaced without hearing of it.
func (p *Partition) followedLocked() bool {
	limit, followed := p.m.cluster.Load().settings.ReplicaFetchWait+500*time.Millisecond, 1
	for _, f := range p.feeds {
		if p.core.InISR(f.session.follower) && f.session.silence() <= limit {
			followed++
		}
	}
	return followed >= len(p.core.State().ISR)
}

// serve adds any news of the partition to the reply. It reports whether there can
// be no more until the partition or the follower's position changes.
func (f *feed) serve(out *outgoing) (settled bool) {
	a, v, inISR, err := f.observe()
	if err == nil && a.Verb == replicacore.Append {
		settled, err = f.read(out, v, inISR)
	}
	if err != nil {
		f.detach()
		if f.told.refusal == nil || f.told.refusal.Error() != err.Error() {
			out.add(f, answer{id: f.id, refusal: err})
		}
		return false
	}
	if f.region.Len() > 0 || a.Verb != replicacore.Append {
		out.urgent = true
	} else if f.told.refusal == nil && f.told.Answer == a {
		return settled
	}
	out.add(f, answer{id: f.id, Answer: a})
	return settled
}

// observe shows the follower's position to the partition, and subscribes to it.
func (f *feed) observe() (a replicacore.Answer, v view, inISR bool, err error) {
	p, follower := f.p, f.session.follower
	f.askAgain = false
	if p == nil {
		if p = f.session.m.lookup(f.id); p == nil {
			return a, v, false, ErrUnknownPartition
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	a, effects, err := p.core.Observe(time.Now(), follower, f.at)
	if err != nil {
		return a, v, false, err
	}
	f.askAgain = p.core.FollowerConfirms(follower, f.session.confirmed)
	p.settleLocked(effects)
	if f.p == nil {
		f.p, p.feeds = p, append(p.feeds, f)
	}
	v, err = p.viewLocked(f.at.LeaderEpoch)
	return a, v, p.core.InISR(follower), err
}

// read finds the records that the follower lacks, synced or not, so that both
// disks sync at once.
func (f *feed) read(out *outgoing, v view, inISR bool) (settled bool, err error) {
	p, m := f.p, f.session.m
	end := v.log.EndOffset()
	if f.at.End >= end {
		return inISR, nil
	}
	if p.withholds(f.session.follower) {
		return false, nil
	}
	throttled := !inISR && p.topic.Load().LeaderThrottled.Has(p.tp.Partition, int32(m.cfg.ID))
	if throttled {
		if delay := m.leaderThrottle.delay(); delay > 0 {
			out.throttled = delay
			return false, nil
		}
	}
	region, next, err := v.log.Read(f.at.End, end, min(out.room, out.perPartition), true)

	// The log was read without a lock. Had the role changed first, these could be
	// the records of another history.
	p.mu.Lock()
	deposed := p.core.CheckLeader(v.epoch)
	suspect := region.Len() > 0 && p.core.Served(f.session.follower, f.at.End)
	p.mu.Unlock()
	if suspect && deposed == nil {
		err = v.log.Verify(f.at.End, next)
	}
	if deposed == nil && err == nil {
		f.region = region
		out.room -= int(region.Len())
		if throttled {
			m.leaderThrottle.spend(region.Len())
		}
		return inISR, nil
	}
	region.Close()
	switch {
	case deposed != nil:
		return false, deposed
	case errors.Is(err, log.ErrOutOfRange): // retention has just passed the follower
		return false, nil
	}
	_ = p.readFailed(v, err) // its followers would otherwise be evicted for the leader's fault
	return false, storageError{err}
}

// noteProgress takes a position that came outside a poll. Whatever the follower
// needs to be told, its poll will tell it.
func (p *Partition) noteProgress(from brokerkit.BrokerID, at replicacore.Position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, effects, err := p.core.Observe(time.Now(), from, at); err == nil {
		p.settleLocked(effects)
	}
}

package replica

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// sessionPartition is one partition in one follower's session. The poll that has the session's
// turn owns it, but for queued, which the session's lock guards.
type sessionPartition struct {
	session *fetchSession
	id      partitionID
	queued  bool

	state replicacore.Position
	// p is the partition that wakes the feed, or nil while the follower is refused.
	p *Partition
	// lastResponse is the last answer, which need not be repeated.
	lastResponse partitionResponse
	// needsConfirmation is set while a confirmation of leadership waits for the follower's next poll.
	needsConfirmation bool
	// inReply is set while told is in a reply that has yet to be sent, with region.
	inReply bool
	region  zerocopy.Region
}

// replyBuilder is a reply being gathered.
type replyBuilder struct {
	partitions []*sessionPartition
	// bytesLeft is the bytes of records that may still be added. The batch that uses it
	// up is sent whole, so even a limit of one byte delivers everything.
	bytesLeft, maxPartitionBytes int
	// urgent is set once the follower has something to do.
	urgent bool
	// throttleDelay is how long until a throttled feed may be served, if one is waiting.
	throttleDelay time.Duration
}

func (o *replyBuilder) full() bool { return o.urgent && o.bytesLeft <= 0 }

func (o *replyBuilder) add(f *sessionPartition, a partitionResponse) {
	if f.lastResponse = a; !f.inReply {
		f.inReply, o.partitions = true, append(o.partitions, f)
	}
}

func (o *replyBuilder) encode(reply *zerocopy.Message) {
	e := encodeReplyHeader(statusOK, len(o.partitions))
	for _, f := range o.partitions {
		e.partitionResponse(f.lastResponse, f.region.Len())
	}
	reply.AddBytes(e)
	for _, f := range o.partitions {
		if f.region.Len() > 0 {
			reply.AddRegion(f.region)
		}
		f.inReply, f.region = false, zerocopy.Region{}
	}
}

// setState takes the follower's new position. If its role or log has changed, it may
// have thrown the last answer away.
func (f *sessionPartition) setState(to replicacore.Position) {
	if to.BrokerEpoch != f.state.BrokerEpoch || to.LeaderEpoch != f.state.LeaderEpoch || to.Cuts != f.state.Cuts {
		f.lastResponse = partitionResponse{}
	}
	f.state = to
}

func (f *sessionPartition) unsubscribe() {
	if p := f.p; p != nil {
		p.mu.Lock()
		p.followers = removeOne(p.followers, f)
		p.mu.Unlock()
		f.p = nil
	}
}

func (p *Partition) wakeFollowersLocked() {
	for _, f := range p.followers {
		f.session.enqueue(f)
	}
}

// isrIsFetchingLocked reports whether the whole ISR is still fetching from this leader. If
// not, it may have been replaced without hearing of it.
func (p *Partition) isrIsFetchingLocked() bool {
	limit, followed := p.m.cluster.Load().settings.ReplicaFetchWait+500*time.Millisecond, 1
	for _, f := range p.followers {
		if p.core.InISR(f.session.follower) && f.session.sinceLastFetch() <= limit {
			followed++
		}
	}
	return followed >= len(p.core.State().ISR)
}

// serve adds any news of the partition to the reply. It reports whether there can
// be no more until the partition or the follower's position changes.
func (f *sessionPartition) serve(out *replyBuilder) (settled bool) {
	a, v, inISR, err := f.observe()
	if err == nil && a.Verb == replicacore.Append {
		settled, err = f.read(out, v, inISR)
	}
	if err != nil {
		f.unsubscribe()
		if f.lastResponse.refusal == nil || f.lastResponse.refusal.Error() != err.Error() {
			out.add(f, partitionResponse{id: f.id, refusal: err})
		}
		return false
	}
	if f.region.Len() > 0 || a.Verb != replicacore.Append {
		out.urgent = true
	} else if f.lastResponse.refusal == nil && f.lastResponse.Answer == a {
		return settled
	}
	out.add(f, partitionResponse{id: f.id, Answer: a})
	return settled
}

// observe shows the follower's position to the partition, and subscribes to it.
func (f *sessionPartition) observe() (a replicacore.Answer, v leaderView, inISR bool, err error) {
	p, follower := f.p, f.session.follower
	f.needsConfirmation = false
	if p == nil {
		if p = f.session.m.lookup(f.id); p == nil {
			return a, v, false, ErrUnknownPartition
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	a, effects, err := p.core.Observe(time.Now(), follower, f.state)
	if err != nil {
		return a, v, false, err
	}
	f.needsConfirmation = p.core.FollowerConfirms(follower, f.session.confirmationVouched)
	p.applyEffectsLocked(effects)
	if f.p == nil {
		f.p, p.followers = p, append(p.followers, f)
	}
	v, err = p.viewLocked(f.state.LeaderEpoch)
	return a, v, p.core.InISR(follower), err
}

// read finds the records that the follower lacks, synced or not, so that both
// disks sync at once.
func (f *sessionPartition) read(out *replyBuilder, v leaderView, inISR bool) (settled bool, err error) {
	p, m := f.p, f.session.m
	end := v.log.EndOffset()
	if f.state.End >= end {
		return inISR, nil
	}
	if p.withholdsRecordsFrom(f.session.follower) {
		return false, nil
	}
	throttled := !inISR && p.topic.Load().LeaderThrottled.Has(p.tp.Partition, int32(m.cfg.ID))
	if throttled {
		if delay := m.leaderThrottle.delay(); delay > 0 {
			out.throttleDelay = delay
			return false, nil
		}
	}
	region, next, err := v.log.Read(f.state.End, end, min(out.bytesLeft, out.maxPartitionBytes), true)

	// The log was read without a lock. Had the role changed first, these could be
	// the records of another history.
	p.mu.Lock()
	notLeader := p.core.CheckLeader(v.epoch)
	suspect := region.Len() > 0 && p.core.NoteServed(f.session.follower, f.state.End)
	p.mu.Unlock()
	if suspect && notLeader == nil {
		err = v.log.Verify(f.state.End, next)
	}
	if notLeader == nil && err == nil {
		f.region = region
		out.bytesLeft -= int(region.Len())
		if throttled {
			m.leaderThrottle.spend(region.Len())
		}
		return inISR, nil
	}
	region.Close()
	switch {
	case notLeader != nil:
		return false, notLeader
	case errors.Is(err, log.ErrOutOfRange): // retention has just passed the follower
		return false, nil
	}
	_ = p.handleReadError(v, err) // its followers would otherwise be evicted for the leader's fault
	return false, storageError{err}
}

// noteProgress takes a position that came outside a poll. Whatever the follower
// needs to be told, its poll will tell it.
func (p *Partition) noteProgress(from brokerkit.BrokerID, at replicacore.Position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, effects, err := p.core.Observe(time.Now(), from, at); err == nil {
		p.applyEffectsLocked(effects)
	}
}

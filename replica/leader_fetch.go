package replica

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// sessionPartition is one partition in one follower's fetch session. It belongs to the fetch that
// is being served, except for queued, which the session's lock guards.
type sessionPartition struct {
	session *fetchSession
	id      partitionID
	queued  bool

	// state is what the follower last said of its log.
	state replicacore.FetchState
	// p is the partition to whose changes this is subscribed, or nil while the follower is
	// refused.
	p *Partition
	// lastResponse need not be sent again, unless it has records or asks for a truncation.
	lastResponse partitionResponse
	// needsConfirmation is set while a confirmation of leadership waits for the follower's next fetch.
	needsConfirmation bool
	// inReply is set while lastResponse and region are in a reply that has yet to be sent.
	inReply bool
	region  zerocopy.Region
}

// replyBuilder gathers the reply to one fetch.
type replyBuilder struct {
	partitions []*sessionPartition
	// bytesLeft is how many bytes of records may still be added. The batch that uses them up is
	// sent whole, so even a limit of one byte delivers everything.
	bytesLeft, maxPartitionBytes int
	// urgent is set once the follower has something to do, so the reply must not linger.
	urgent bool
	// throttleDelay is how long until a throttled partition may be served, if one is waiting.
	throttleDelay time.Duration
}

func (o *replyBuilder) full() bool { return o.urgent && o.bytesLeft <= 0 }

func (o *replyBuilder) add(f *sessionPartition, a partitionResponse) {
	f.lastResponse = a
	if !f.inReply {
		f.inReply = true
		o.partitions = append(o.partitions, f)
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
		f.inReply = false
		f.region = zerocopy.Region{}
	}
}

// setState takes the follower's new fetch state. If its role has changed or its log was truncated,
// it may have discarded the last response, which must then be sent again.
func (sp *sessionPartition) setState(to replicacore.FetchState) {
	if to.BrokerEpoch != sp.state.BrokerEpoch || to.LeaderEpoch != sp.state.LeaderEpoch || to.Truncations != sp.state.Truncations {
		sp.lastResponse = partitionResponse{}
	}
	sp.state = to
}

func (sp *sessionPartition) unsubscribe() {
	if p := sp.p; p != nil {
		p.mu.Lock()
		p.followers = removeOne(p.followers, sp)
		p.mu.Unlock()
		sp.p = nil
	}
}

// wakeFollowersLocked has each follower's fetch look at the partition at once.
func (p *Partition) wakeFollowersLocked() {
	for _, f := range p.followers {
		f.session.enqueue(f)
	}
}

// isrIsFetchingLocked reports whether the whole ISR is still fetching from this leader. If not, the
// leader may have been replaced without hearing of it.
func (p *Partition) isrIsFetchingLocked() bool {
	limit := p.m.cluster.Load().settings.ReplicaFetchWait + 500*time.Millisecond
	followed := 1
	for _, f := range p.followers {
		if p.core.InISR(f.session.follower) && f.session.sinceLastFetch() <= limit {
			followed++
		}
	}
	return followed >= len(p.core.State().ISR)
}

// serve adds to the reply whatever the follower has yet to hear of the partition. It reports
// settled if there can be no more until the partition or the follower's fetch state changes.
func (sp *sessionPartition) serve(out *replyBuilder) (settled bool) {
	a, v, inISR, err := sp.observe()
	if err == nil && a.Action == replicacore.Append {
		settled, err = sp.read(out, v, inISR)
	}
	if err != nil {
		sp.unsubscribe()
		if sp.lastResponse.leaderErr == nil || sp.lastResponse.leaderErr.Error() != err.Error() {
			out.add(sp, partitionResponse{id: sp.id, leaderErr: err})
		}
		return false
	}
	if sp.region.Len() > 0 || a.Action != replicacore.Append {
		out.urgent = true
	} else if sp.lastResponse.leaderErr == nil && sp.lastResponse.Answer == a {
		return settled
	}
	out.add(sp, partitionResponse{id: sp.id, Answer: a})
	return settled
}

// observe gives the follower's fetch state to the partition's core, and subscribes to the
// partition's changes.
func (sp *sessionPartition) observe() (a replicacore.Answer, v leaderView, inISR bool, err error) {
	p := sp.p
	follower := sp.session.follower
	sp.needsConfirmation = false
	if p == nil {
		p = sp.session.m.lookup(sp.id)
		if p == nil {
			return a, v, false, ErrUnknownPartition
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	a, effects, err := p.core.OnFetch(time.Now(), follower, sp.state)
	if err != nil {
		return a, v, false, err
	}
	sp.needsConfirmation = p.core.FollowerConfirms(follower, sp.session.confirmationVouched)
	p.applyEffectsLocked(effects)
	if sp.p == nil {
		sp.p = p
		p.followers = append(p.followers, sp)
	}
	v, err = p.viewLocked(sp.state.LeaderEpoch)
	return a, v, p.core.InISR(follower), err
}

// read finds the records that the follower lacks. It reads to the log's end, synced or not, so that
// the leader and the follower can sync in parallel. A follower outside the ISR is never settled:
// each of its fetches must reach the core, which may then propose it for the ISR.
func (sp *sessionPartition) read(out *replyBuilder, v leaderView, inISR bool) (settled bool, err error) {
	p := sp.p
	end := v.log.EndOffset()
	if sp.state.End >= end {
		return inISR, nil
	}
	if p.withholdsRecordsFrom(sp.session.follower) {
		return false, nil
	}
	var limits throttles
	if !inISR {
		limits = p.sendThrottles(sp.session.follower)
		if delay := limits.delay(); delay > 0 {
			out.throttleDelay = delay
			return false, nil
		}
	}
	region, next, err := v.log.Read(sp.state.End, end, min(out.bytesLeft, out.maxPartitionBytes), true)

	// The log was read without the partition's lock. If this broker ceased to lead meanwhile, the
	// log may have been truncated and these may be another leader's records.
	p.mu.Lock()
	notLeader := p.core.CheckLeader(v.epoch)
	suspect := region.Len() > 0 && p.core.NoteServed(sp.session.follower, sp.state.End)
	p.mu.Unlock()
	if suspect && notLeader == nil {
		err = v.log.Verify(sp.state.End, next)
	}
	if notLeader == nil && err == nil {
		sp.region = region
		out.bytesLeft -= int(region.Len())
		limits.spend(region.Len())
		return inISR, nil
	}
	region.Close()
	switch {
	case notLeader != nil:
		return false, notLeader
	case errors.Is(err, log.ErrOutOfRange): // retention has just passed the follower
		return false, nil
	}
	_ = p.handleReadError(v, err) // or followers would leave the ISR for the leader's fault
	return false, storageError{err}
}

// noteProgress takes a fetch state from a progress request. It drops the core's answer: whatever
// the follower needs to be told, its fetch will tell it.
func (p *Partition) noteProgress(from brokerkit.BrokerID, at replicacore.FetchState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, effects, err := p.core.OnFetch(time.Now(), from, at); err == nil {
		p.applyEffectsLocked(effects)
	}
}

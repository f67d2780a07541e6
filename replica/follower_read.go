package replica

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// maxLeaderSilence is how long, beyond a fetch's own wait, a follower serves consumers without an
// answer from its leader. One that is cut off would otherwise keep them waiting for records that it
// will never get.
const maxLeaderSilence = 2 * time.Second

// ReadAsFollower is [Partition.Read] on an in-sync follower, for a consumer that is nearer to it than
// to the leader. It returns what the follower knows to be committed. Only the leader can tell whether
// an offset is out of range or a history has diverged, so those give [ErrNotLeader].
func (p *Partition) ReadAsFollower(req ReadRequest) (ReadResult, error) {
	result, err := p.read(req, p.followerViewLocked)
	if req.Offset < result.StartOffset {
		p.reportStart()
	}
	switch {
	case errors.Is(err, ErrRepairing), errors.Is(err, ErrFencedEpoch), errors.Is(err, ErrUnknownEpoch):
		return result, err
	case err != nil || result.Diverging != nil:
		return ReadResult{}, p.wrap(ErrNotLeader)
	}
	return result, nil
}

// reportStart tells the leader where the log starts. Retention moves that without a word to the leader,
// which would go on sending consumers here for records that only it still has.
func (p *Partition) reportStart() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fetcher != nil {
		p.fetcher.listInNextFetch(p)
	}
}

func (p *Partition) followerViewLocked(leaderEpoch int32) (leaderView, error) {
	if err := p.core.CheckFollowerRead(max(leaderEpoch, AnyEpoch)); err != nil {
		return leaderView{}, p.wrap(err)
	}
	if p.fetcher == nil || p.fetcher.silence() > p.longestSilence() {
		return leaderView{}, p.wrap(ErrNotLeader)
	}
	return leaderView{log: p.log, epoch: p.core.State().LeaderEpoch, bounds: p.boundsLocked()}, nil
}

func (p *Partition) longestSilence() time.Duration {
	return p.m.cluster.Load().settings.ReplicaFetchWait + maxLeaderSilence
}

// silence returns how long ago the leader last answered a fetch.
func (f *fetcher) silence() time.Duration {
	return time.Since(f.began) - time.Duration(f.answered.Load())
}

// FollowerToRead returns the follower, among some candidates, that a leader should send a consumer
// to. It is in sync, and has the offset. It reports false if there is none.
func (p *Partition) FollowerToRead(offset int64, candidates []brokerkit.BrokerID) (brokerkit.BrokerID, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var fetching []brokerkit.BrokerID // the others would send the consumer back
	for _, f := range p.followers {
		if slices.Contains(candidates, f.session.follower) && f.session.sinceLastFetch() <= p.longestSilence() {
			fetching = append(fetching, f.session.follower)
		}
	}
	return p.core.FollowerToRead(offset, fetching)
}
